"""Cutting each step's batch among processes and micro-batches, and loading it ahead of time."""

import itertools
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from melisma.config import TrainConfig
from melisma.errors import MelismaError
from melisma.io.devices import map_tensors
from melisma.training.distributed import ProcessGroup

Loaded = TypeVar("Loaded")

ACCELERATOR_WORKERS = 2  # on a CPU, a worker would only take a core from the model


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


@dataclass(frozen=True)
class _MicroBatches:
    batches: list[Any]
    error: str | None = None  # a `DataLoader` would bury a user's mistake under its worker's traceback

    def pin_memory(self) -> "_MicroBatches":
        """`DataLoader` calls this on CUDA, which then copies the batches while the CPU goes on."""
        pinned = [map_tensors(each, _pinned) if hasattr(each, "tensors") else each for each in self.batches]
        return _MicroBatches(pinned, self.error)


class StepDataset(Dataset[_MicroBatches]):
    """Indexed by step: the micro-batches that one process takes."""

    def __init__(self, load: Callable[[int, range], Any], shares: list[range]) -> None:
        self.load, self.shares = load, shares

    def __getitem__(self, step: int) -> _MicroBatches:
        try:
            return _MicroBatches([self.load(step, positions) for positions in self.shares])
        except MelismaError as error:
            return _MicroBatches([], str(error))


class StepLoader(Generic[Loaded]):
    """A `DataLoader` over the steps, which starts at whichever is asked for."""

    def __init__(self, load: Callable[[int, range], Loaded], config: TrainConfig, group: ProcessGroup) -> None:
        self._dataset = StepDataset(load, micro_batches(config, group.rank, group.size))
        default = ACCELERATOR_WORKERS if group.device.type == "cuda" else 0
        # A trainer holds locks and open files, so its workers can only be forked, which is safe on Linux alone.
        wanted = default if config.loader_workers is None else config.loader_workers
        self._workers = wanted if sys.platform == "linux" else 0
        self._pins = group.device.type == "cuda"
        self._steps: Iterator[_MicroBatches] | None = None
        self._next = 0

    def __call__(self, step: int) -> list[Loaded]:
        if self._steps is None or step != self._next:
            self._steps = iter(self._from(step))
        self._next = step + 1
        if (loaded := next(self._steps)).error:
            raise MelismaError(loaded.error)
        return loaded.batches

    def close(self) -> None:
        if self._workers and self._steps is not None:
            cast(Any, self._steps)._shutdown_workers()  # now, and not when a traceback lets go of them
        self._steps = None

    def _from(self, step: int) -> DataLoader[_MicroBatches]:
        return DataLoader(
            self._dataset,
            batch_size=None,
            sampler=itertools.count(step),
            num_workers=self._workers,
            pin_memory=self._pins,
            worker_init_fn=_ignore_stop_signals,
            multiprocessing_context="fork" if self._workers else None,
            generator=torch.Generator(),  # or its seed would come from the stream that dropout uses
        )


def _ignore_stop_signals(worker: int) -> None:
    """They reach the whole process group, and the trainer needs its workers until it has finished the step."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _pinned(tensor: Tensor) -> Tensor:
    """In page-locked memory, from which CUDA copies while the CPU goes on."""
    return tensor.pin_memory() if tensor.is_cpu else tensor
