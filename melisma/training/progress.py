"""How far a run has come, and how far it is to go."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from melisma.config import TrainConfig
from melisma.io.console import counted

FORCING_SIGNALS = 3
MARGIN = 1.2  # on an estimate of the time that more steps will take


@dataclass
class Progress:
    """Stored with each checkpoint, and the same on every process."""

    step: int = 0
    seconds: float = 0.0  # of training, over all restarts, preparation aside
    skipped: int = 0
    best_step: int | None = None
    best_score: float | None = None
    best_scores: dict[str, float] = field(default_factory=dict)  # all that was measured at the best step
    since_best: int = 0  # validations
    validated_step: int | None = None
    validation_digest: str = ""  # of the clips that the best score was measured on
    judging_seconds: float = 0.0  # the part of `seconds` that went on validation and previews
    preview_seconds: float = 0.0  # what the last preview took

    def record(self, score: float | None, scores: dict[str, float]) -> None:
        """Count a validation of this step. A lower `score` is better."""
        self.since_best += 1
        if score is not None and (self.best_score is None or score < self.best_score):
            self.best_step, self.best_score, self.best_scores, self.since_best = self.step, score, scores, 0

    def minutes_for(self, steps: int) -> int:
        """That so many steps would take at this pace."""
        return max(math.ceil(MARGIN * self.seconds / max(self.step, 1) * steps / 60), 1)

    def unjudged(self, validation_digest: str = "") -> "Progress":
        """The same point, with no best score: for when the clips or the best weights are no longer at hand."""
        return Progress(self.step, self.seconds, self.skipped, validation_digest=validation_digest)


@dataclass(frozen=True)
class RunLimits:
    steps: int | None
    seconds: float | None
    epoch_steps: int

    @classmethod
    def of(cls, config: TrainConfig, epoch_steps: int, default_minutes: float) -> "RunLimits":
        steps = min(filter(None, [config.max_steps, (config.max_epochs or 0) * epoch_steps]), default=None)
        minutes = config.max_minutes or (None if steps else default_minutes)
        return cls(steps, minutes and 60 * minutes, epoch_steps)

    def share_done(self, progress: Progress) -> float:
        """Of the limit that is nearest; the run ends at 1."""
        by_steps = progress.step / self.steps if self.steps else 0
        return max(by_steps, progress.seconds / self.seconds if self.seconds else 0)

    def seconds_left(self, progress: Progress) -> float:
        share = min(self.share_done(progress), 1)
        return progress.seconds * (1 - share) / share if share else 0.0

    def shortfall(self, progress: Progress, enough: int) -> str | None:
        """What to tell a user whose run reached a limit with fewer steps than `enough`."""
        if progress.step >= enough or self.share_done(progress) < 1:
            return None
        minutes = progress.minutes_for(enough)
        options = [f"--minutes {minutes}"] if self.seconds and self.seconds < 60 * minutes else []
        options += [f"train.max_steps={enough}"] if self.steps and self.steps < enough else []
        had = "1 step is" if progress.step == 1 else f"{progress.step} steps are"
        return (
            f"{had} too few to sing well, which takes {enough} or more. "
            f"To go on from here, run the same command with {' '.join(options)}"
        )

    def __str__(self) -> str:
        limits = [self.steps and counted(self.steps, "step"), self.seconds and counted(self.seconds / 60, "minute")]
        return " or ".join(str(limit) for limit in limits if limit)


def limits_reached(config: TrainConfig, epoch_steps: int, progress: Progress) -> dict[str, bool]:
    """For each limit that is set, by its key."""
    done = {"max_steps": progress.step, "max_epochs": progress.step / epoch_steps, "max_minutes": progress.seconds / 60}
    return {key: value >= limit for key, value in done.items() if (limit := getattr(config, key))}


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in the list yielded, so that the loop can stop between steps. A third forces it."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if received.count(signal.SIGINT) >= FORCING_SIGNALS:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
