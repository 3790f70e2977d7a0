"""Cutting each step's batch among processes and micro-batches, and loading it ahead of time."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor

from melisma.config import TrainConfig
from melisma.errors import MelismaError
from melisma.io.devices import map_tensors
from melisma.training.distributed import Group

Loaded = TypeVar("Loaded")

ACCELERATOR_THREADS = 2  # on a CPU, a loading thread would only take a core from the model


def micro_batches(config: TrainConfig, rank: int, processes: int) -> list[range]:
    """The positions in the whole step's batch that one process takes. Shares may differ by one."""
    parts = processes * config.accumulate
    if config.batch_size < parts:
        raise MelismaError(
            f"A batch of {config.batch_size} cannot fill {processes} processes times {config.accumulate} "
            "micro-batches. Raise train.batch_size, which counts all of them, or lower train.accumulate."
        )
    own = range(rank * config.accumulate, (rank + 1) * config.accumulate)
    return [range(config.batch_size * part // parts, config.batch_size * (part + 1) // parts) for part in own]


class Feed(Generic[Loaded]):
    def __init__(self, load: Callable[[int, range], Loaded], config: TrainConfig, group: Group) -> None:
        self._load, self._shares = load, micro_batches(config, group.rank, group.size)
        default = 0 if group.device.type == "cpu" else ACCELERATOR_THREADS
        self._threads = default if config.loader_threads is None else config.loader_threads
        self._pins = group.device.type == "cuda"
        # A new thread starts on the first GPU, and pinning from there would claim memory on it for every process.
        settle = partial(torch.cuda.set_device, group.device.index or 0) if self._pins else None
        self._pool = ThreadPoolExecutor(max(self._threads, 1), initializer=settle)
        self._ahead: dict[int, Future[list[Loaded]]] = {}

    def __call__(self, step: int) -> list[Loaded]:
        if not self._threads:
            return self._step(step)
        for later in range(step, step + self._threads + 1):
            if later not in self._ahead:
                self._ahead[later] = self._pool.submit(self._step, later)
        return self._ahead.pop(step).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _step(self, step: int) -> list[Loaded]:
        batches = [self._load(step, positions) for positions in self._shares]
        return [map_tensors(each, _pinned) if self._pins and hasattr(each, "tensors") else each for each in batches]


def _pinned(tensor: Tensor) -> Tensor:
    """In page-locked memory, from which CUDA copies while the CPU goes on."""
    return tensor.pin_memory() if tensor.is_cpu else tensor
