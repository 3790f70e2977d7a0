"""Choosing where to compute."""

import os

import torch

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
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
