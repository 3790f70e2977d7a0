"""Choosing where to compute, and moving tensors there."""

import copy
import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from melisma.errors import MelismaError
from melisma.io.console import log


def pick_device(name: str = "auto") -> torch.device:
    present, kind = present_devices(), name.partition(":")[0]
    if name == "auto":
        if problem := _problem(name := present[0]):
            log.warning(f"Using the CPU: {problem}.")
        return torch.device("cpu" if problem else name)
    if kind not in present:
        raise MelismaError(f"The device {name} is not available here. Use auto, or one of: {', '.join(present)}.")
    if problem := _problem(name):
        raise MelismaError(f"Cannot use {name}: {problem}. Or use the CPU, with --device cpu.")
    return torch.device(name)


def present_devices() -> list[str]:
    """The best first."""
    return ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available() + ["cpu"]


def _problem(name: str) -> str | None:
    """What keeps a device that torch lists from doing the work, and the remedy."""
    kind, _, index = name.partition(":")
    if kind == "mps" and not torch.backends.mps.is_macos_or_newer(15, 1):
        return "before macOS 15.1 the GPU cannot convolve more than 65,536 samples at once. Update macOS"
    if kind != "cuda":
        return None
    # Every process of a launcher looks at all of its machine's cards, so that they choose alike.
    cards = [int(index)] if index else range(min(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()))
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # none under ROCm
    for card in cards if built else ():
        major, minor = torch.cuda.get_device_capability(card)
        # Machine code serves later cards of its own generation, and PTX any later card.
        if not any(
            (int(a), int(b)) <= (major, minor) and (form == "compute" or int(a) == major) for form, a, b in built
        ):
            return (
                f"this build of PyTorch has no kernels for CUDA card {card}, of compute capability {major}.{minor}. "
                "Install one that has, from pytorch.org"
            )
    return None


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Whether CUDA may round float32 products to 10 bits. Left alone, its convolutions do and its matmuls do not."""
    switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn]
    before = [switch.allow_tf32 for switch in switches]
    for switch in switches:
        switch.allow_tf32 = allowed
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.allow_tf32 = value


def core_count() -> int:
    """The cores that this process may use. Slurm does not always bind a job to those that it was given."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(cores, int(allotted)) if allotted.isdecimal() else cores


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, without waiting for the work that a GPU has queued. That is unsafe towards a CPU or MPS."""
    return tensor.to(device, non_blocking=device.type not in {"cpu", "mps"})


def double(tensor: Tensor) -> Tensor:
    """In float64, and so on the CPU if it was on MPS, which has none."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def to_device(batch: Any, device: torch.device) -> Any:
    """By the batch's own `to`, if it has one."""
    return batch.to(device) if hasattr(batch, "to") else map_tensors(batch, lambda tensor: upload(tensor, device))


def has_bfloat16(device: torch.device) -> bool:
    """In hardware, where a large matrix product then takes about a third of the time."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of any object, with `change` applied to the tensors in its attributes, containers and dataclasses."""

    return tree_map(partial(_mapped, batch, change), batch)


def _mapped(batch: Any, change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Not a closure: one that calls itself would keep every batch alive until Python next collects cycles."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, type) or not (value is batch or dataclasses.is_dataclass(value)):
        return value
    changed = copy.copy(value)
    for name in [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]:
        object.__setattr__(changed, name, tree_map(partial(_mapped, batch, change), getattr(value, name)))
    return changed
