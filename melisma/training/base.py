"""The training loop. Everything that could make two processes disagree is settled by a sum over all of them."""

import math
import time
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from melisma.config import Config
from melisma.configfile import dump_config
from melisma.console import duration_text, log
from melisma.errors import MelismaError, first_line
from melisma.models.weights import with_prefix
from melisma.seeds import Stream, derive
from melisma.training.checkpoints import Checkpoint, Checkpoints, Identity
from melisma.training.feed import Feed, Loaded, micro_batches
from melisma.training.folder import RunFolder
from melisma.training.group import Group
from melisma.training.learner import OUT_OF_MEMORY, SCALE_BACK_OFF, B, Step, Update, is_out_of_memory
from melisma.training.progress import Limits, Progress, stop_requests
from melisma.training.reporting import Reporter
from melisma.training.task import Task
from melisma.training.validation import score_sets
from melisma.training.weights import Weights


class BaseTrainer(Task[Loaded, B]):
    """Subclass it and fill in the hooks of `Task`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.group = Group(config.train, config.run)
        self.folder = RunFolder(Path(config.run.dir or "runs/run"), self.group.rank)
        self.checkpoints = Checkpoints(self.folder.path / "checkpoints", config.train.keep_checkpoints)
        self.progress = Progress()
        self._rates: dict[str, float] = {}
        self._skips_in_a_row = 0
        self._last_batch: B | None = None
        self._saved = (-1, 0.0)  # the step and the seconds of the last checkpoint

    def run(self, *, prepare_only: bool = False) -> None:
        """Prepare, resume if there is a checkpoint, and train until a limit or a signal."""
        micro_batches(self.config.train, self.group.rank, self.group.size)
        with ExitStack() as stack:
            self.group.on_main(stack.enter_context(closing(self.folder)).lock)
            checkpoint = self._open()
            if not prepare_only:
                signals = stack.enter_context(stop_requests())
                self._start(checkpoint)
                stack.enter_context(closing(self.reporter))
                feed = stack.enter_context(closing(Feed(self.load_batch, self.config.train, self.group)))
                self._finish(interrupted=self._loop(feed, signals))
        self.group.close()

    def _open(self) -> Checkpoint | None:
        self.folder.open_log()
        checkpoint = self.group.on_main(lambda: self.checkpoints.to_resume(self.config.train.resume_from))
        if checkpoint:
            checkpoint.check(self._identity())  # before the long work, as far as it can be told
        self.prepare()
        if checkpoint:
            checkpoint.check(self._identity())
        self.group.sum([0])  # the main process may tidy what the others were reading until now
        self.group.on_main(lambda: self.folder.write_config(self.config))
        self.group.on_main(self.describe_data)
        return checkpoint

    def _identity(self) -> Identity:
        return {"trainer": self.config.trainer, **self.identity()}

    def _start(self, checkpoint: Checkpoint | None) -> None:
        train, group = self.config.train, self.group
        torch.manual_seed(self.config.seed)
        self.weights = Weights(self.build(), train, group)
        self.limits = Limits.of(train, math.ceil(self.items_per_epoch() / train.batch_size), self.default_minutes)
        if checkpoint:
            self.weights.load_state(checkpoint.tensors())
            self.progress = checkpoint.progress
            self._saved = (self.progress.step, self.progress.seconds)
            log.info(f"Resuming from step {self.progress.step} ({checkpoint.folder}).")
        if self.progress.validation_digest != self.validation_digest:
            self.progress = self.progress.unjudged(self.validation_digest)
        if checkpoint:
            group.on_main(self._export_if_best)  # a crash may have come between the checkpoint and the export
        self.reporter = Reporter(self.folder.path, group, self.limits, self.progress.step, dump_config(self.config))
        if not self.validation_sizes():
            log.warning("There is nothing left to validate on, so the last weights are kept, not the best.")
        self.before_training()
        processes = f"{group.size} processes" if group.size > 1 else "one process"
        log.info(f"Training up to {self.limits} on {group.device.type} in {group.precision}, with {processes}.")

    def _loop(self, feed: Feed[Loaded], signals: list[int]) -> bool:
        """Returns whether a signal ended it."""
        train, progress = self.config.train, self.progress
        origin = time.monotonic() - progress.seconds
        while True:
            clock = (time.monotonic() - origin) * self.group.is_main
            progress.seconds, signalled = self.group.sum([clock, len(signals)])
            if signalled or self.limits.share_done(progress) >= 1 or (train.stop_early and self._has_stalled()):
                return bool(signalled)
            self._train_step(feed)
            if progress.step % train.log_every == 0:
                self.reporter.interval(progress, self._rates)
            improved = progress.step % train.valid_every == 0 and self._validate()
            overdue = progress.seconds - self._saved[1] >= 60 * train.save_minutes
            if improved or overdue or progress.step % train.save_every == 0:
                self._save()
            if progress.step % self.config.preview.every == 0 and self._can_afford_preview():
                self._preview(progress.step)

    def _train_step(self, feed: Feed[Loaded]) -> None:
        progress, began = self.progress, time.monotonic()
        torch.manual_seed(derive(self.config.seed, Stream.DROPOUT, progress.step, self.group.rank))
        batches: list[B] = []
        try:
            batches = [self.to_device(loaded) for loaded in feed(progress.step)]
            self._last_batch = batches[0]
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        weight, failures = self.group.sum([sum(batch.weight for batch in batches), not batches])
        loaded, share = time.monotonic(), self.limits.share_done(progress)
        self._rates = {name: each.set_rate(progress.step, share) for name, each in self.weights.learners.items()}
        update = Update(skipped=OUT_OF_MEMORY) if failures else self.step(Step(batches, weight))
        if update.gradient_norms:
            self.weights.update_average(progress.step)
        progress.step += 1
        self.reporter.add(progress, update, weight * self.seconds_per_weight, loaded - began, time.monotonic() - loaded)
        self._count_skip(update.skipped, batches)

    def _count_skip(self, reason: str | None, batches: list[B]) -> None:
        self.progress.skipped += reason is not None
        if reason is None:
            self._skips_in_a_row = 0
        elif reason != SCALE_BACK_OFF:
            self._skips_in_a_row += 1
            kept = self.folder.path / "skipped"
            log.warning(f"Skipped step {self.progress.step}: {reason}. Its batch is in {kept}.")
            self.folder.keep_skipped(self.progress.step, reason, batches)
            if self._skips_in_a_row >= self.config.train.max_skips:
                self._save()
                advice = "Lower train.optimizer.learning_rate, use train.precision=fp32, or look at the files named"
                if reason == OUT_OF_MEMORY:
                    advice = "Raise train.accumulate or set train.gradient_checkpointing=true. The batches are"
                raise MelismaError(
                    f"Stopped after {self._skips_in_a_row} skipped steps in a row: {reason}.\n{advice} in {kept}."
                )

    def _validate(self) -> bool:
        """Returns whether these are the best weights so far."""
        progress, sizes, began = self.progress, self.validation_sizes(), time.monotonic()
        if not sizes or progress.validated_step == progress.step:
            return False
        scores = score_sets(sizes, self.validate, self.group)
        self.reporter.scalars(progress.step, scores)
        log.info(f"step {progress.step} validation | {_listed(scores)}")
        progress.validated_step = progress.step
        progress.judging_seconds += self.group.on_main(lambda: time.monotonic() - began)
        score = scores.get(f"valid/{next(iter(sizes))}/{self.score_name}")
        if score is not None and (progress.best_score is None or score < progress.best_score):
            progress.best_step, progress.best_score, progress.best_scores = progress.step, score, scores
            progress.since_best = 0
            return True
        progress.since_best += 1
        if progress.since_best == self.config.train.patience and progress.best_step is not None:
            log.warning(
                f"Training has stopped helping: nothing has beaten step {progress.best_step}, whose result is kept. "
                "More recordings would help more than more steps."
            )
        return False

    def _has_stalled(self) -> bool:
        return self.progress.since_best >= self.config.train.patience

    def _can_afford_preview(self) -> bool:
        """Validation and previews share one allowance, with room kept in it for a last preview."""
        progress, done = self.progress, self.limits.share_done(self.progress)
        spent, allowed = progress.judging_seconds, self.config.preview.time_share * progress.seconds
        cost = progress.preview_seconds
        return done < 1 and spent + cost <= allowed and (spent + 2 * cost) * done <= allowed

    def _preview(self, step: int) -> dict[str, float]:
        def work() -> tuple[dict[str, float], float]:
            began = time.monotonic()
            try:
                with torch.no_grad():
                    if self.config.preview.training_batch and self._last_batch is not None:
                        self.preview_batch(self.progress.step, self._last_batch)
                    scores = self.preview(step)
            except Exception as error:  # a night's training is worth more than any preview
                log.warning(f"The preview failed ({first_line(error)}). The process's log has the details.")
                log.debug("The preview's traceback", exc_info=True)
                scores = {}
            if scores:
                self.reporter.scalars(self.progress.step, scores)
                log.info(f"step {step} | {_listed(scores)}")
            return scores, time.monotonic() - began

        scores, self.progress.preview_seconds = self.group.on_main(work)
        self.progress.judging_seconds += self.progress.preview_seconds
        return scores

    def _save(self) -> None:
        def work() -> None:
            self.checkpoints.save(self.weights.state(), self.progress, self._identity())
            self._export_if_best()

        self.group.on_main(work)
        self._saved = (self.progress.step, self.progress.seconds)

    def _export_if_best(self) -> None:
        if self.progress.best_step in {None, self.progress.step}:
            self.export()

    def _finish(self, interrupted: bool) -> None:
        progress = self.progress
        self.reporter.interval(progress, self._rates)
        if not interrupted:
            self._validate()
        self._save()
        scores = progress.best_scores
        if self.group.on_main(self._return_to_best) and self._rates and not interrupted:
            scores = scores | self._preview(progress.best_step or progress.step)
        ending = "Stopped" if interrupted else "Finished"
        again = "The same command goes on from here." if interrupted else "Raise the limit to go on."
        log.info(f"{ending} at step {progress.step}, after {duration_text(progress.seconds)}. {again}")
        if progress.best_step is not None:
            log.info(f"The best was step {progress.best_step} | {_listed(scores)}")
        for line in self.closing_lines() if self.group.is_main else []:
            log.info(line)

    def _return_to_best(self) -> bool:
        """Export the best weights with today's settings, and leave them in `weights.average` for the last preview."""
        best = self.progress.best_step
        if best is not None and best != self.progress.step:
            try:
                tensors = Checkpoint.open(self.checkpoints.path(best)).tensors()
            except (OSError, ValueError):
                return False
            self.weights.average.load_state_dict(with_prefix(tensors, "average/"))
            self.export()
        return True


def _listed(scores: dict[str, float]) -> str:
    """`stage/set/name` figures, grouped by set."""
    sets: dict[str, list[str]] = {}
    for key, value in scores.items():
        stage, name, figure = key.split("/", 2)
        if value or figure != "non_finite":
            sets.setdefault(name if stage == "valid" else f"{name} {stage}", []).append(f"{figure} {value:.3g}")
    return " | ".join(f"{name}: {' '.join(figures)}" for name, figures in sets.items())
