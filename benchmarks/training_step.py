"""A training step's arithmetic, as a share of the rate of a large matmul that is timed between the steps."""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
from harness import hardware, now, seconds
from torch.utils.flop_counter import FlopCounterMode

from melisma.config.loader import load_config
from melisma.training.optim import Step, Update
from melisma.training.svc.batches import Batch
from melisma.training.svc.diffusion import PART, DiffusionTrainer

MATMUL_SIZE = 2048
TURNS, TURN_STEPS = 30, 5
WARM_TURNS = 4  # the first steps also work out each clip's mean content


class TimedTrainer(DiffusionTrainer):
    """The real loop, with its loading and logging. The matmuls' own time is left out."""

    turns: list[tuple[float, float]]  # the seconds of a step, and of the matmul after it
    operations: int
    began: float

    def before_training(self) -> None:
        super().before_training()
        self.turns, self.began = [], now()

    def step(self, step: Step[Batch]) -> Update:
        if self.progress.step == 0:
            self.operations = self._operations(step.batches[0])
        update = super().step(step)
        if (self.progress.step + 1) % TURN_STEPS == 0:
            each = (now() - self.began) / TURN_STEPS
            square = torch.randn(MATMUL_SIZE, MATMUL_SIZE, device=self.group.device)
            self.turns.append((each, seconds(lambda: square @ square, 3)))
            self.began = now()
        return update

    def _operations(self, batch: Batch) -> int:
        """In the matrix products of the forward and backward passes."""
        with FlopCounterMode(display=False) as counter:
            torch.stack([loss.total for loss in self.weights.live[PART](batch).values()]).sum().backward()
        return sum(count for name, count in counter.get_flop_counts()["Global"].items() if "mm" in str(name))


def measure(recordings: Path, start: str, run: Path) -> str:
    settings = {"data.recordings": recordings, "train.init_from": start, "train.max_steps": TURNS * TURN_STEPS}
    settings |= {"run.dir": run, "preview.clips": 0}
    trainer = TimedTrainer(load_config(None, [f"{key}={value}" for key, value in settings.items()]))
    trainer.run()
    turns = [(step, 2 * MATMUL_SIZE**3 / matmul) for step, matmul in trainer.turns[WARM_TURNS:]]
    step, peak = (statistics.median(each) for each in zip(*turns, strict=True))
    share = statistics.median(trainer.operations / step / peak for step, peak in turns)
    return f"from {start}: {1000 * step:.0f} ms a step, {share:.0%} of a large matmul's {peak / 1e9:.0f} GFLOPS"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lines = [measure(args.recordings, start, Path(scratch, start)) for start in ("base", "scratch")]
    print("\n".join([hardware(), *lines]))


if __name__ == "__main__":
    main()
