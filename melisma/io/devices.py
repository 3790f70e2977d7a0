"""Choosing where to compute, and moving tensors there."""

import copy
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from melisma.errors import MelismaError


def pick_device(name: str = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available.get(name.partition(":")[0]):
        usable = ", ".join(kind for kind, present in available.items() if present)
        raise MelismaError(f"The device {name} is not available here. Use auto, or one of: {usable}.")
    return torch.device(name)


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


def moved(batch: Any, device: torch.device) -> Any:
    """By the batch's own `to`, if it has one."""
    return batch.to(device) if hasattr(batch, "to") else map_tensors(batch, lambda tensor: upload(tensor, device))


def map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of any object, with `change` applied to the tensors in its attributes, containers and dataclasses."""

    def mapped(value: Any) -> Any:
        if isinstance(value, Tensor):
            return change(value)
        if isinstance(value, type) or not (value is batch or dataclasses.is_dataclass(value)):
            return value
        changed = copy.copy(value)
        for name in [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]:
            object.__setattr__(changed, name, tree_map(mapped, getattr(value, name)))
        return changed

    return tree_map(mapped, batch)
