"""Where figures go: the console, `metrics.jsonl`, TensorBoard and any other Accelerate tracker."""

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from melisma.config.trees import flatten
from melisma.io.atomic import atomic
from melisma.io.console import advance, duration_text, log, progress_bar
from melisma.io.text import write_json
from melisma.training.distributed import ProcessGroup
from melisma.training.optim import Update
from melisma.training.places import PROGRESS
from melisma.training.progress import Progress, RunLimits


class Reporter:
    """Every process has one, and writes its own text log. Only the main one writes anything else."""

    def __init__(
        self, folder: Path, group: ProcessGroup, limits: RunLimits, first_step: int, settings: dict[str, Any]
    ) -> None:
        self.group, self.limits, self.metrics = group, limits, folder / "metrics.jsonl"
        self._board = None
        if group.is_main:
            _forget_after(self.metrics, first_step)
            self._board = SummaryWriter(str(folder / "logs"), purge_step=first_step + 1, flush_secs=15)
            # With the session's start alone, the HParams tab offers every scalar as a metric.
            values = {key: each if isinstance(each, int | float) else str(each) for key, each in flatten(settings)}
            self._board._get_file_writer().add_summary(hparams(values, {})[1], first_step + 1)
        group.accelerator.init_trackers("melisma", {key: str(value) for key, value in flatten(settings)})
        self._bar = progress_bar("Training", shown=group.is_main)
        self._reset()

    @property
    def board(self) -> SummaryWriter:
        assert self._board is not None, "only the main process reports"
        return self._board

    def add(self, progress: Progress, update: Update, audio_seconds: float, waited: float, computed: float) -> None:
        """Count one step towards the next line."""
        norms = {f"gradient_norm/{name}": norm for name, norm in update.gradient_norms.items()}
        for name, value in ({f"loss/{name}": loss for name, loss in update.losses.items()} | norms).items():
            self._series[name].append(value)
        self._series["data_seconds"].append(waited)
        self._series["compute_seconds"].append(computed)
        self._audio_seconds += audio_seconds
        advance(self._bar, self.limits.share_done(progress))

    def interval(self, progress: Progress, rates: dict[str, float]) -> None:
        """Report the means of the steps since the last call, if there were any."""
        if not self._series:
            return
        means = {name: sum(values) / len(values) for name, values in self._series.items()}
        speed = self._audio_seconds / (time.monotonic() - self._since)
        values = {
            "epoch": progress.step / self.limits.epoch_steps,
            **means,
            **{f"learning_rate/{name}": rate for name, rate in rates.items()},
            "audio_seconds_per_second": speed,
            "skipped_steps": progress.skipped,
            "minutes": progress.seconds / 60,
        }
        self.scalars(progress.step, values)
        self.publish(progress)

        def joined(prefix: str, form: str) -> str:
            return "/".join(format(value, form) for name, value in values.items() if name.startswith(prefix)) or "-"

        losses = "".join(f" {name[5:]} {value:.3f}" for name, value in means.items() if name.startswith("loss/"))
        log.info(
            f"step {progress.step} epoch {values['epoch']:.1f} |{losses} | lr {joined('learning_rate', '.1e')} "
            f"norm {joined('gradient_norm', '.2f')} | data {1000 * means['data_seconds']:.0f} ms "
            f"compute {1000 * means['compute_seconds']:.0f} ms audio {speed:.0f} s/s | skipped {progress.skipped} | "
            f"{duration_text(self.limits.seconds_left(progress))} left"
        )
        self._reset()

    def publish(self, progress: Progress, is_finished: bool = False) -> None:
        """How far the run is, for a program that watches it."""
        if self.group.is_main:
            share, left = min(self.limits.share_done(progress), 1), self.limits.seconds_left(progress)
            write_json(
                self.metrics.parent / PROGRESS, {"share_done": share, "seconds_left": left, "is_finished": is_finished}
            )

    def scalars(self, step: int, values: dict[str, float]) -> None:
        if not self.group.is_main:
            return
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self.board.add_scalar(name, value, step)
        self.group.accelerator.log(values, step=step)

    def close(self) -> None:
        self._bar.close()
        if self._board is not None:
            self._board.close()

    def _reset(self) -> None:
        self._series: dict[str, list[float]] = defaultdict(list)
        self._audio_seconds, self._since = 0.0, time.monotonic()


def listed(scores: dict[str, float]) -> str:
    """`stage/set/name` figures, grouped by set."""
    sets: dict[str, list[str]] = {}
    for key, value in scores.items():
        stage, name, figure = key.split("/", 2)
        if value or figure != "non_finite":
            sets.setdefault(name if stage == "valid" else f"{name} {stage}", []).append(f"{figure} {value:.3g}")
    return " | ".join(f"{name}: {' '.join(figures)}" for name, figures in sets.items())


def _forget_after(metrics: Path, step: int) -> None:
    """Drop the lines of steps that a crash undid, and a line that it tore."""
    if not metrics.exists():
        return
    with atomic(metrics) as scratch, metrics.open("rb") as lines, scratch.open("wb") as kept:
        for line in lines:
            try:
                if line.endswith(b"\n") and json.loads(line)["step"] <= step:
                    kept.write(line)
            except ValueError:
                continue
