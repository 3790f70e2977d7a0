"""The processes of one run, and the few things that they must agree on."""

import atexit
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.tracking import get_available_trackers
from accelerate.utils import gather_object

from melisma.config import RunConfig, TrainConfig
from melisma.errors import MelismaError, first_line
from melisma.io.devices import pick_device, tf32
from melisma.training import launcher

T = TypeVar("T")

RESUME_ADVICE = "Start the same command again to go on from the last checkpoint."


class ProcessGroup:
    def __init__(self, train: TrainConfig, run: RunConfig) -> None:
        available = sorted(map(str, get_available_trackers()))
        if missing := [name for name in run.trackers if name not in available]:
            raise MelismaError(
                f"The tracker {missing[0]} is not installed. Install it, or use: {', '.join(available)}."
            )
        launcher.refuse_sharding()
        launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
        device = pick_device("cpu" if train.device == "auto" and launcher.asks_for("CPU") else train.device)
        # Without cpu=True, processes on a machine with no GPU would each believe that they are alone.
        cpu = device.type == "cpu" or (launched and device.type == "mps")
        self.precision = launcher.choose_precision(train.precision, device)
        self._allows_tf32 = train.precision != "fp32"
        timeout, threads = timedelta(minutes=train.timeout_minutes), launcher.thread_count()
        handlers = [
            InitProcessGroupKwargs(backend=None, timeout=timeout),
            # A trainer may leave a parameter out of a step. It also stops DDP from regrouping its buckets after the
            # first step, which changes the order of the sums and so would make a resumed run differ in its last bits.
            DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True),
        ]
        if not launched:
            AcceleratorState._reset_state(reset_partial_state=True)  # a program may train more than once
        # Each optimiser has its own precision: Accelerate's one scaler cannot serve two of them, nor a CPU.
        trackers: Any = [name for name in run.trackers if name != "tensorboard"]
        self.accelerator = Accelerator(
            cpu=cpu, mixed_precision="no", kwargs_handlers=handlers, log_with=trackers or None, project_dir=run.dir
        )
        self.device: torch.device = self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.size: int = self.accelerator.num_processes
        self.is_main = self.rank == 0
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        self._hosts = torch.distributed.new_group(backend="gloo", timeout=timeout) if self.size > 1 else None

    def distribute(self, module: torch.nn.Module) -> Any:
        """Wrap a module so that its gradients are averaged over the processes."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # Accelerate has no other way yet
            return self.accelerator.prepare_model(module)

    def fast_matmuls(self) -> AbstractContextManager[None]:
        """TF32 on CUDA, for the training step alone: features and scores keep their precision."""
        return tf32(self._allows_tf32)

    def sum(self, values: Sequence[float]) -> list[float]:
        """Each value added up over all processes, from CPU to CPU, so that no GPU has to finish its work first."""
        if self.size == 1:
            return [float(value) for value in values]
        with _connected():
            torch.distributed.all_reduce(sums := torch.tensor(values, dtype=torch.float64), group=self._hosts)
        return sums.tolist()

    def sum_on_device(self, values: torch.Tensor) -> torch.Tensor:
        """As `sum`, in place. On a GPU it joins the queue, and nothing waits for it."""
        if self.size > 1:
            with _connected():
                torch.distributed.all_reduce(values)
        return values

    def gather(self, values: list[T]) -> list[T]:
        """Every process's list, joined in the order of their ranks."""
        with _connected():
            return gather_object(values) if self.size > 1 else values

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` once. Every process gets its result, or stops with its error."""
        outcome: list[Any] = []
        if self.is_main:
            try:
                outcome = [work(), None]
            except MelismaError as error:
                outcome = [None, str(error)]
            except OSError as error:
                outcome = [None, f"Cannot write to the run's folder ({error}).\nFree some space. {RESUME_ADVICE}"]
        result, problem = self.gather(outcome)
        if problem:
            raise MelismaError(problem)
        return result

    def close(self) -> None:
        # gloo's threads need the GIL to let go of the last collective's tensors, and DDP's destructor holds the GIL
        # while it waits for them. A barrier lets them finish first, but may itself hold those tensors. So the process
        # group is kept until exit, and DDP is never the one to destroy it.
        atexit.register(lambda group: None, torch.distributed.group.WORLD)
        with _connected():
            self.accelerator.wait_for_everyone()
        self.accelerator.end_training()


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise MelismaError(f"Lost touch with another process ({first_line(error)}).\n{RESUME_ADVICE}") from None
