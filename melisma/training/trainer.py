"""The training loop. Everything that could make two processes disagree is settled by a sum over all of them."""

import math
import shlex
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import torch

from melisma.config import Config
from melisma.config.loader import dump_config
from melisma.dsp.seeds import SeedUse, derive
from melisma.errors import MelismaError, first_line
from melisma.io.allocator import keep_freed_memory
from melisma.io.atomic import recover
from melisma.io.console import duration_text, log
from melisma.io.devices import tf32
from melisma.io.tensors import AVERAGE, with_prefix
from melisma.training.checkpoints import Checkpoint, CheckpointManager, Identity
from melisma.training.distributed import ProcessGroup
from melisma.training.folder import RunFolder
from melisma.training.loader import Loaded, StepLoader, micro_batches
from melisma.training.logging import Reporter, listed
from melisma.training.optim import OUT_OF_MEMORY, SCALE_BACK_OFF, B, Step, Update, is_out_of_memory
from melisma.training.progress import Progress, RunLimits, limits_reached, stop_requests
from melisma.training.resolution import Resolution
from melisma.training.task import Task
from melisma.training.validation import score_sets
from melisma.training.weights import Weights

EARLY_LOG_STEPS = 5  # between two reports before the first regular one, so that a short run has curves


class BaseTrainer(Task[Loaded, B]):
    """Subclass it and fill in the hooks of `Task`."""

    def __init__(self, config: Config) -> None:
        self.resolution = Resolution(config, self.default_run)
        self.group = ProcessGroup(self.config.train, self.config.run)
        self.folder = RunFolder(self.resolution.run, self.group.rank)
        self.checkpoints = CheckpointManager(self.folder.path / "checkpoints", self.config.train.keep_checkpoints)
        self.progress = Progress()
        self._rates: dict[str, float] = {}
        self._skips_in_a_row = 0
        self._last_batch: B | None = None
        self._saved = (-1, 0.0)  # the step and the seconds of the last checkpoint

    def run(self, *, prepare_only: bool = False) -> None:
        """Prepare, resume if there is a checkpoint, and train until a limit or a signal."""
        micro_batches(self.config.train, self.group.rank, self.group.size)
        if self.group.device.type == "cpu":
            keep_freed_memory()
        with ExitStack() as stack:
            stack.enter_context(closing(self.folder))
            stack.enter_context(tf32(False))
            self.group.on_main(lambda: self.folder.lock([*filter(None, [self.result]), *self.outputs]))
            checkpoint = self._open()
            if not prepare_only:
                signals = stack.enter_context(stop_requests())
                self._start(checkpoint)
                stack.enter_context(closing(self.reporter))
                loader = stack.enter_context(closing(StepLoader(self.load_batch, self.config.train, self.group)))
                self._finish(interrupted=self._loop(loader, signals))
        self.group.close()

    def _open(self) -> Checkpoint | None:
        self.folder.open_log()
        checkpoint = self.group.on_main(self._find_checkpoint)
        if checkpoint:
            checkpoint.check(self._identity(), self.free_to_change)  # before the long work, as far as it can be told
        self.prepare()
        if checkpoint:
            checkpoint.check(self._identity(), self.free_to_change)
            self._lift_reached_limits(checkpoint.progress)
        self.resolution.report()
        self.group.sum([0])  # the main process may tidy what the others were reading until now
        self.group.on_main(lambda: self.apply_changes(self.resolution.changed()))
        self.group.on_main(lambda: self.folder.write_settings(self.resolution))
        self.group.on_main(self.describe_data)
        return checkpoint

    def _lift_reached_limits(self, progress: Progress) -> None:
        """A run that its steps ended goes on when it is given more minutes, and the other way round."""
        reached = limits_reached(self.config.train, self._epoch_steps(), progress)
        stated = [key for key in reached if self.resolution.is_stated(f"train.{key}")]
        if stated and not any(reached[key] for key in stated):
            self.resolution.settle({"train": {key: None for key in reached if reached[key]}})

    def _epoch_steps(self) -> int:
        return self.config.train.epoch_steps or math.ceil(self.items_per_epoch() / self.config.train.batch_size)

    def _find_checkpoint(self) -> Checkpoint | None:
        if self.result:
            recover(self.folder.path / self.result)
        checkpoint = self.checkpoints.to_resume(self.config.train.resume_from)
        if not self._is_own(checkpoint):
            self.folder.check_no_result(self.result)
        return checkpoint

    def _is_own(self, checkpoint: Checkpoint | None) -> bool:
        return checkpoint is not None and checkpoint.folder.parent == self.checkpoints.folder

    def _identity(self) -> Identity:
        return {"trainer": self.config.trainer, **self.identity()}

    def _start(self, checkpoint: Checkpoint | None) -> None:
        train, group = self.config.train, self.group
        torch.manual_seed(self.config.seed)
        self.weights = Weights(self.build(), train, group)
        if self.keeps_start:
            self.weights.keep_start()
        self.check_export()
        self.limits = RunLimits.of(train, self._epoch_steps(), self.default_minutes)
        if not limits_reached(train, self._epoch_steps(), self.progress):
            log.info(f"No limit was set, so it is {self.limits}, which suits this run. --minutes sets another.")
        if checkpoint:
            self.weights.load_state(checkpoint.tensors())
            self.progress = checkpoint.progress
            self._saved = (self.progress.step if self._is_own(checkpoint) else -1, self.progress.seconds)
            log.info(f"Resuming from step {self.progress.step} ({checkpoint.folder}).")
        if self._is_own(checkpoint):
            group.on_main(self._export_if_best)  # a crash may have come between the checkpoint and the export
        self.reporter = Reporter(self.folder.path, group, self.limits, self.progress.step, dump_config(self.config))
        if not self.validation_sizes():
            log.warning("There is nothing left to validate on, so the last weights are kept, not the best.")
        self.before_training()
        self._rescore_best()
        processes = f"{group.size} processes" if group.size > 1 else "one process"
        threads = f"{torch.get_num_threads()} CPU threads" if torch.get_num_threads() > 1 else "one CPU thread"
        log.info(
            f"Training up to {self.limits} on {group.device.type} in {group.precision}, with {processes} of {threads}."
        )

    def _rescore_best(self) -> None:
        """The stored score may be of other clips, settings or code, and must not be compared with new ones."""
        progress, changed = self.progress, self.progress.validation_digest != self.validation_digest
        progress.validation_digest, score = self.validation_digest, None
        if self.validation_sizes() and (best := self.group.on_main(lambda: self.checkpoints.whole(progress.best_step))):
            with self.weights.average_from(best.tensors()):
                score, scores = self._score()
        if score is not None:
            progress.best_score, progress.best_scores = score, scores
            if changed:
                progress.validated_step, progress.since_best = progress.best_step, 0
                log.info(f"Validation has changed, so step {progress.best_step} is scored again | {listed(scores)}")
        elif changed:
            if (step := progress.best_step) is not None:
                self.group.on_main(lambda: self.folder.set_aside(self.result, step))
            self.progress = progress.unjudged(self.validation_digest)

    def _loop(self, loader: StepLoader[Loaded], signals: list[int]) -> bool:
        """Returns whether a signal ended it."""
        train, progress = self.config.train, self.progress
        origin = time.monotonic() - progress.seconds
        self._validate_if_due(signals)  # a stop may have come between the checkpoint and its validation
        while True:
            began, signalled = time.monotonic(), float(len(signals))
            batches = [] if signalled or self._has_ended() else self._load(loader)
            own = [(began - origin) * self.group.is_main, signalled, sum(each.weight for each in batches), not batches]
            progress.seconds, signalled, weight, failures = self.group.sum(own)
            if signalled or self._has_ended():
                return bool(signalled)
            self._train_step(Step(batches, weight), bool(failures), time.monotonic() - began)
            if progress.step % (train.log_every if progress.step >= train.log_every else EARLY_LOG_STEPS) == 0:
                self.reporter.interval(progress, self._rates)
            if progress.step % train.save_every == 0 or progress.seconds - self._saved[1] >= 60 * train.save_minutes:
                self._save()
            self._validate_if_due(signals)
            if progress.step % self.config.preview.every == 0 and self._can_afford_preview() and self._secure(signals):
                self._preview(progress.step)

    def _has_ended(self) -> bool:
        has_stalled = self.progress.since_best >= self.config.train.patience
        return self.limits.share_done(self.progress) >= 1 or (self.config.train.stop_early and has_stalled)

    def _load(self, loader: StepLoader[Loaded]) -> list[B]:
        """This process's micro-batches for the next step, or none if memory ran out."""
        torch.manual_seed(derive(self.config.seed, SeedUse.DROPOUT, self.progress.step, self.group.rank))
        try:
            return [self.to_device(loaded) for loaded in loader(self.progress.step)]
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        return []

    def _train_step(self, step: Step[B], failed: bool, waited: float) -> None:
        progress, began, share = self.progress, time.monotonic(), self.limits.share_done(self.progress)
        self._last_batch = step.batches[0] if step.batches else self._last_batch
        self._rates = {name: each.set_rate(progress.step, share) for name, each in self.weights.optimizers.items()}
        update = Update(skipped=OUT_OF_MEMORY) if failed else self.step(step)
        if update.gradient_norms:
            self.weights.update_average(progress.step)
        progress.step += 1
        self.reporter.add(progress, update, step.weight * self.seconds_per_weight, waited, time.monotonic() - began)
        self._count_skip(update.skipped, step.batches)

    def _count_skip(self, reason: str | None, batches: Sequence[B]) -> None:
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

    def _secure(self, signals: list[int]) -> bool:
        """Save before slow work, since a launcher kills its workers seconds after a signal. False if one has come."""
        if self._saved[0] != self.progress.step:
            self._save()
        return not self.group.sum([len(signals)])[0]

    def _validate_if_due(self, signals: list[int]) -> None:
        step = self.progress.step
        is_due = step and step % self.config.train.valid_every == 0 and step != self.progress.validated_step
        if is_due and (not self.validation_sizes() or self._secure(signals)):
            self._validate()

    def _score(self) -> tuple[float | None, dict[str, float]]:
        """The figure that chooses the best weights, and all the figures."""
        sizes = self.validation_sizes()
        scores = score_sets(sizes, self.validate, self.group, self.validation_batches, self.validate_batch)
        return scores.get(f"valid/{next(iter(sizes), '')}/{self.score_name}"), scores

    def _validate(self) -> None:
        progress, began = self.progress, time.monotonic()
        score, scores = self._score()
        if figures := scores | self.group.on_main(self.monitor):
            self.reporter.scalars(progress.step, figures)
            log.info(f"step {progress.step} validation | {listed(figures)}")
        progress.validated_step = progress.step
        progress.judging_seconds += self.group.on_main(lambda: time.monotonic() - began)
        if not scores:
            return
        progress.record(score, scores)
        if progress.since_best == self.config.train.patience and progress.best_step is not None:
            log.warning(
                f"Training has stopped helping: nothing has beaten step {progress.best_step}, whose result is kept. "
                "More recordings would help more than more steps."
            )
        self._save()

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
                log.info(f"step {step} | {listed(scores)}")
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
        self._save()
        self.reporter.interval(progress, self._rates)
        if not interrupted and progress.validated_step != progress.step:
            self._validate()
        scores = progress.best_scores
        if self.group.on_main(self._return_to_best) and self._rates and not interrupted:
            scores = scores | self._preview(progress.best_step or progress.step)
        self.reporter.publish(progress, is_finished=not interrupted)
        ending = "Stopped" if interrupted else "Finished"
        again = "The same command goes on from here." if interrupted else f"Raise the limit to go on: {self._command()}"
        log.info(f"{ending} at step {progress.step}, after {duration_text(progress.seconds)}. {again}")
        if progress.best_step is not None:
            log.info(f"The best was step {progress.best_step} | {listed(scores)}")
        for line in self.closing_lines() if self.group.is_main else []:
            log.info(line)
        if not interrupted and (advice := self.limits.shortfall(progress, self.enough_steps)):
            # A number of steps was the user's own choice. What a number of minutes comes to may surprise them.
            (log.info if progress.step == self.limits.steps else log.warning)(advice)

    def _command(self) -> str:
        """That doubles the limit. It names no config file, which would override what was typed beside it."""
        progress, steps, seconds = self.progress, self.limits.steps, self.limits.seconds
        limit = f"train.max_steps={2 * progress.step}"
        if seconds and not (steps and progress.step >= steps):
            limit = f"train.max_minutes={2 * max(seconds, progress.seconds) / 60:.3g}"
        is_ours = type(self).__module__.startswith("melisma.")
        return f"melisma train --out {shlex.quote(str(self.folder.path))} {limit}" if is_ours else limit

    def _return_to_best(self) -> bool:
        """Export the best weights with today's settings, and leave them in `weights.average` for the last preview."""
        if self.progress.best_step in {None, self.progress.step}:
            return True
        if best := self.checkpoints.whole(self.progress.best_step):
            self.weights.average.load_state_dict(with_prefix(best.tensors(), AVERAGE))
            self.export()
        return best is not None
