"""`BaseTrainer` in one process, on the toy GAN."""

import errno
import json
import os
import shutil
import time
from pathlib import Path

import pytest
import torch
from helpers import (
    BIN,
    ROOT,
    assert_identical,
    finish,
    last_progress,
    last_state,
    metrics,
    relative_distance,
    start,
    torchrun,
)
from safetensors.torch import load_file
from toy import TARGET, ToyTrainer, toy_config

from melisma import MelismaError
from melisma.training.loader import micro_batches


def train(run, *settings, trainer=ToyTrainer):
    made = trainer(toy_config(run, *settings))
    made.run()
    return made


def steps_saved(run):
    return [int(path.name[5:]) for path in sorted(run.glob("checkpoints/step-*"))]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_two_optimisers_learn_together_in_each_precision(tmp_path, precision):
    train(tmp_path, "train.max_steps=400", f"train.precision={precision}")
    state = last_state(tmp_path)
    assert float(state["average/generator.offset"]) == pytest.approx(TARGET, abs=0.3)
    assert {value.dtype for name, value in state.items() if "scaler" not in name} == {torch.float32}
    assert ("optimizer.critic/scaler" in state) == (precision == "fp16")


def test_fp16_back_offs_are_counted_and_never_stop_a_run(tmp_path):
    train(tmp_path, "train.max_steps=30", "train.precision=fp16", "train.max_skips=1")
    assert 0 < last_progress(tmp_path)["skipped"] < 15
    assert last_state(tmp_path)["optimizer.critic/scaler"][0] < 2**16
    assert not (tmp_path / "skipped").exists()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_finished_run_goes_on_to_the_bits_of_an_unbroken_one(tmp_path, precision):
    settings = [f"train.precision={precision}", "train.device=cpu"]
    train(tmp_path / "whole", "train.max_steps=20", *settings)
    train(tmp_path / "parts", "train.max_steps=10", *settings)
    train(tmp_path / "parts", "train.max_steps=20", "train.loader_workers=2", *settings)
    assert_identical(last_state(tmp_path / "whole"), last_state(tmp_path / "parts"))


def test_a_run_can_start_from_another_runs_checkpoint(tmp_path):
    train(tmp_path / "first", "train.max_steps=20", "train.save_every=10", "train.device=cpu")
    earlier = f"train.resume_from={tmp_path / 'first/checkpoints/step-00000010'}"
    train(tmp_path / "second", "train.max_steps=20", earlier, "train.log_every=5", "train.device=cpu")
    assert [line["step"] for line in metrics(tmp_path / "second")] == [15, 20]
    assert_identical(last_state(tmp_path / "first"), last_state(tmp_path / "second"))
    with pytest.raises(MelismaError, match="would lose the later"):
        train(tmp_path / "first", "train.max_steps=30", earlier)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        (["train.max_epochs=2"], 14),
        (["train.max_epochs=2", "train.epoch_steps=3"], 6),
        (["train.max_epochs=2", "train.max_steps=5"], 5),
    ],
)
def test_a_run_ends_at_its_first_limit(tmp_path, settings, steps):
    assert train(tmp_path, *settings).progress.step == steps


def test_minutes_are_a_total_and_the_rate_falls_to_fit_them(tmp_path):
    class SlowToPrepare(ToyTrainer):
        def prepare(self):
            time.sleep(1)

    first = train(tmp_path, "train.max_minutes=0.015", "train.log_every=5", trainer=SlowToPrepare).progress
    assert first.step > 20
    assert first.seconds >= 0.9
    assert metrics(tmp_path)[-1]["learning_rate/critic"] < 0.2 * 0.05
    assert train(tmp_path, "train.max_minutes=0.015").progress.step == first.step
    more = train(tmp_path, "train.max_minutes=0.04").progress
    assert more.step > first.step
    assert more.seconds >= 2.4


def test_each_interval_logs_every_figure(tmp_path):
    train(tmp_path, "train.max_steps=10", "train.log_every=5")
    first, _ = metrics(tmp_path)
    by_learner = {
        f"{figure}/{name}" for figure in ("learning_rate", "gradient_norm") for name in ("critic", "generator")
    }
    timing = {"data_seconds", "compute_seconds", "audio_seconds_per_second", "minutes"}
    assert (
        set(first) == {"step", "epoch", "loss/real", "loss/fake", "loss/fooling", "skipped_steps"} | by_learner | timing
    )
    assert (first["step"], first["epoch"], first["learning_rate/critic"]) == pytest.approx((5, 5 / 7, 0.05 * 5 / 20))
    assert "step 10" in (tmp_path / "logs/process-0.log").read_text()


def test_the_gradient_is_clipped_and_its_norm_is_logged_unclipped(tmp_path):
    trainer = train(tmp_path, "train.max_steps=1", "train.optimizer.clip_norm=0.001")
    assert float(trainer.weights.live["generator"].offset.grad.abs()) == pytest.approx(0.001, rel=1e-2)
    assert metrics(tmp_path)[0]["gradient_norm/generator"] > 0.01


def test_wandb_gets_the_figures_offline(tmp_path):
    command = [BIN / "python", ROOT / "tests/toy.py", tmp_path / "run", "train.max_steps=3", "run.trackers=[wandb]"]
    finish(start(command, cwd=tmp_path, WANDB_MODE="offline", WANDB_DIR=tmp_path, WANDB_ERROR_REPORTING="false"))
    assert b"loss/fooling" in next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()


def test_an_unknown_tracker_and_too_small_a_batch_are_refused(tmp_path):
    with pytest.raises(MelismaError, match="tracker wandbb is not installed"):
        train(tmp_path / "run", "run.trackers=[wandbb]")
    with pytest.raises(MelismaError, match="cannot fill"):
        train(tmp_path / "run", "train.accumulate=16")
    assert not (tmp_path / "run").exists()


def test_an_uneven_batch_is_covered_once(tmp_path):
    config = toy_config(tmp_path, "train.accumulate=2").train
    shares = [share for rank in range(3) for share in micro_batches(config, rank, 3)]
    assert [position for share in shares for position in share] == list(range(15))
    assert {len(share) for share in shares} == {2, 3}


def test_the_hooks_run_when_they_should(tmp_path):
    calls = []

    class Hooked(ToyTrainer):
        def before_training(self):
            calls.append(("before", self.progress.step))

        def preview_batch(self, step, batch):
            calls.append(("batch", step, batch.weight))

    settings = ["preview.every=2", "preview.time_share=1", "preview.training_batch=true"]
    train(tmp_path, "train.max_steps=3", *settings, trainer=Hooked)
    train(tmp_path, "train.max_steps=4", "preview.training_batch=false", trainer=Hooked)
    assert calls == [("before", 0), ("batch", 2, 15), ("batch", 3, 15), ("before", 3)]


def test_previews_keep_to_their_share_and_a_broken_one_stops_nothing(tmp_path, said):
    previews = []

    class Costly(ToyTrainer):
        def preview(self, step):
            previews.append(step)
            self.progress.judging_seconds += 1000
            raise ValueError("no picture")

    assert train(tmp_path, "train.max_steps=30", "preview.every=5", trainer=Costly).progress.step == 30
    assert previews == [5, 30]
    assert any("preview failed (no picture)" in message for message in said)


class Overfitting(ToyTrainer):
    """Its first set is best at step 4. Its second has clips of unequal weight, and one that is NaN."""

    def validation_sizes(self):
        return {"own": 1, "other": 3}

    def validate(self, name, index):
        if name == "own":
            return {"loss": abs(self.progress.step - 4.0)}, 1
        return [({"loss": 1.0}, 1), ({"loss": float("nan")}, 5), ({"loss": 9.0}, 3)][index]

    def export(self):
        (self.folder.path / "exported").write_text(str(float(self.weights.average["generator"].offset)))


def test_the_best_is_kept_and_the_log_says_when_training_stopped_helping(tmp_path, said):
    settings = ["train.valid_every=2", "train.save_every=2", "train.keep_checkpoints=2", "train.max_steps=20"]
    train(tmp_path, *settings, trainer=Overfitting)
    best = load_file(tmp_path / "checkpoints/step-00000004/state.safetensors")["average/generator.offset"]
    assert float((tmp_path / "exported").read_text()) == best != last_state(tmp_path)["average/generator.offset"]
    assert steps_saved(tmp_path) == [4, 18, 20]
    assert sum("stopped helping" in message for message in said) == 1
    other = {key[12:]: value for key, value in metrics(tmp_path)[0].items() if key.startswith("valid/other")}
    assert other == {"loss": 2.5, "clips": 2, "non_finite": 1}
    assert train(tmp_path / "early", *settings, "train.stop_early=true", trainer=Overfitting).progress.step == 12


def test_checkpoints_are_saved_by_time_too(tmp_path):
    train(tmp_path, "train.max_steps=5", "train.save_minutes=1e-9")
    assert steps_saved(tmp_path) == [3, 4, 5]
    assert {path.name for path in tmp_path.glob("checkpoints/*/*")} == {"state.json", "state.safetensors"}


@pytest.mark.parametrize("damage", ["cut tensors", "flipped bit", "cut state", "missing state"])
def test_a_damaged_newest_checkpoint_is_passed_over(tmp_path, said, damage):
    settings = ["train.max_steps=10", "train.save_every=5", "train.log_every=1", "train.device=cpu"]
    train(tmp_path, *settings)
    whole, newest = {k: v.clone() for k, v in last_state(tmp_path).items()}, tmp_path / "checkpoints/step-00000010"
    file = newest / ("state.json" if "state" in damage else "state.safetensors")
    data = file.read_bytes()
    file.unlink()
    if damage != "missing state":
        file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]) if damage == "flipped bit" else data[:100])
    with (tmp_path / "metrics.jsonl").open("a") as torn:
        torn.write('{"step": 1')
    train(tmp_path, *settings)
    assert any("is damaged" in message for message in said)
    assert any("Resuming from step 5" in message for message in said)
    assert_identical(last_state(tmp_path), whole)
    assert [line["step"] for line in metrics(tmp_path)] == list(range(1, 11))


def test_with_no_whole_checkpoint_or_a_newer_format_nothing_is_overwritten(tmp_path):
    train(tmp_path, "train.max_steps=2")
    state = tmp_path / "checkpoints/step-00000002/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format_version": 2}))
    with pytest.raises(MelismaError, match="newer Melisma"):
        train(tmp_path, "train.max_steps=4")
    os.truncate(state, 5)
    with pytest.raises(MelismaError, match=r"No checkpoint .* is whole"):
        train(tmp_path, "train.max_steps=4")


def test_a_full_disk_during_a_save_loses_nothing(tmp_path, monkeypatch, said):
    train(tmp_path, "train.max_steps=5")

    def fill_up(path, data, write=Path.write_bytes):
        write(path, data[:50])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(
            Path,
            "write_bytes",
            lambda path, data, write=Path.write_bytes: (
                fill_up(path, data, write) if "checkpoints" in path.parts else write(path, data)
            ),
        )
        with pytest.raises(MelismaError, match=r"No space left.*\n.*Free some space"):
            train(tmp_path, "train.max_steps=10")
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-00000005"]
    assert train(tmp_path, "train.max_steps=10").progress.step == 10
    assert sum("Resuming from step 5" in message for message in said) == 2


def test_a_second_run_on_the_same_folder_is_refused(tmp_path):
    class Intruded(ToyTrainer):
        def before_training(self):
            before = (tmp_path / "config.json").read_text()
            with pytest.raises(MelismaError, match="Another run is using"):
                train(tmp_path, "train.max_steps=99")
            assert (tmp_path / "config.json").read_text() == before

    assert train(tmp_path, "train.max_steps=2", trainer=Intruded).progress.step == 2


def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path):
    shutil.copy(ROOT / "egs/svc/diffusion.json", tmp_path / "config.json")
    with pytest.raises(MelismaError, match="is not a run"):
        train(tmp_path, "train.max_steps=1")


@pytest.mark.slow
def test_two_processes_with_two_optimisers_agree_with_one(tmp_path):
    train(tmp_path / "one", "train.max_steps=10")
    finish(
        start(
            [
                *torchrun(2),
                "tests/toy.py",
                tmp_path / "two",
                "train.max_steps=10",
                "train.accumulate=2",
                "train.device=cpu",
            ]
        )
    )
    assert relative_distance(last_state(tmp_path / "one"), last_state(tmp_path / "two")) < 1e-4
