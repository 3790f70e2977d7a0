"""A step on an accelerator: nothing is left on the CPU, and the device is waited for once."""

import sys
from contextlib import closing, nullcontext
from dataclasses import dataclass

import pytest
import scipy.stats
import torch
from accelerator import META, watched
from helpers import ROOT, random_batch
from toy import ToyTrainer, toy_config

from melisma.config.loader import load_config
from melisma.io.devices import moved
from melisma.training.factory import make_trainer
from melisma.training.loader import StepLoader
from melisma.training.optim import Step
from melisma.training.svc.collator import by_length
from melisma.training.svc.noise import as_index, as_normal, uniform
from melisma.training.validation import score_sets


def on_device(trainer, monkeypatch):
    """Prepare on the CPU, and then set up as if on a GPU."""
    trainer.run(prepare_only=True)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)
    monkeypatch.setattr(trainer.group, "distribute", lambda module: module)
    monkeypatch.setattr(trainer, "before_training", lambda: None)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which `meta` lacks
    trainer.group.device = META
    trainer._start(None)
    trainer.reporter.close()
    if extractor := getattr(trainer, "extractor", None):
        for part in [extractor, *extractor.encoders]:
            part.device = META
        for part in [extractor.mel, *(encoder.network for encoder in extractor.encoders)]:
            part.to(META)
        if trainer.config.data.online:
            trainer.loader._means = moved(trainer.loader._means, META)
    return trainer


def second_step(trainer):
    """What the device saw of it. The first step may fill caches."""
    with closing(StepLoader(trainer.load_batch, trainer.config.train, trainer.group)) as loader:
        for _ in range(2):
            with watched() as device:
                batches = trainer._load(loader)
                trainer._train_step(Step(batches, sum(batch.weight for batch in batches)), False, 0)
    assert (trainer.progress.step, trainer.progress.skipped) == (2, 0)
    return device


@pytest.fixture
def trainer(recordings, tiny, tmp_path):
    settings = [*tiny, f"data.recordings={recordings}", f"run.dir={tmp_path}", "train.device=cpu"]
    return lambda *more, file=None: make_trainer(load_config(file, [*settings, *more]))


@pytest.mark.parametrize("setting", ["train.accumulate=2", "data.online=true", "model.encoder=tables"])
def test_a_voices_step_waits_once(trainer, monkeypatch, setting):
    more = ["model.denoiser=dilated", "model.scaling=min_max", "model.dilated.width=8"] if "tables" in setting else []
    made = on_device(trainer(setting, *more), monkeypatch)
    monkeypatch.setattr(made.extractor, "pitch", lambda _: pytest.fail("it tracked the pitch again"))
    device = second_step(made)
    assert device.waits == ["training/optim.py:_apply"]
    assert (torch.float16 in device.uploads) == ("online" not in setting)  # cached features are widened there


@pytest.mark.parametrize(("kind", "optimisers"), [("gan", 2), ("wavernn", 1)])
def test_a_vocoders_step_waits_once_for_each_optimiser(trainer, monkeypatch, kind, optimisers):
    small = ["vocoder_training.gan={rounds: 1, width: 4, blocks: 1}", "vocoder_training.discriminators.width=2"]
    mel = "features.mel={sample_rate: 16000, fft_size: 256, hop: 32, bands: 32}"  # `meta` runs a GRU sample by sample
    made = trainer(
        *small, mel, f"data.crop_frames={32 if kind == 'gan' else 1}", file=ROOT / f"egs/vocoder/{kind}.json"
    )
    assert second_step(on_device(made, monkeypatch)).waits == optimisers * ["training/optim.py:_apply"]


def test_a_trainers_own_batch_is_moved_for_it(tmp_path, monkeypatch):
    assert len(second_step(on_device(ToyTrainer(toy_config(tmp_path)), monkeypatch)).waits) == 2

    @dataclass(frozen=True)
    class Nested:
        inner: object
        rest: dict

    batch = Nested(random_batch([3]).features, {"a": [torch.ones(1)], "name": "kept"})
    there = moved(batch, META)
    assert (there.inner.mel.device, there.rest["a"][0].device, there.rest["name"]) == (META, META, "kept")
    assert batch.inner.mel.is_cpu


def test_the_stand_in_notices_a_batch_that_was_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(ToyTrainer, "to_device", lambda _, loaded: loaded)
    with pytest.raises(AssertionError, match="mixes devices"):
        second_step(on_device(ToyTrainer(toy_config(tmp_path)), monkeypatch))


def test_validation_goes_in_batches_that_wait_once(trainer, recordings, monkeypatch):
    made = on_device(trainer(f"data.valid_sets.all={recordings}"), monkeypatch)
    (indices,) = made.validation_batches("all")
    for _ in range(2):
        with watched() as device, torch.no_grad():
            made.validate_batch("all", indices)
    assert (len(indices), device.waits) == (8, ["training/svc/trainer.py:validate_batch"])


def test_batches_score_what_single_clips_do(trainer, recordings):
    (made := trainer(f"data.valid_sets.all={recordings}", "train.optimizer.warmup_steps=0")).run()
    batches = by_length(made.corpus.valid["all"], 500)
    assert 1 < len(batches) < 8
    together = score_sets({"all": 8}, made.validate, made.group, lambda _: batches, made.validate_batch)
    assert together == pytest.approx(score_sets({"all": 8}, made.validate, made.group), rel=1e-4)


def test_hashed_noise_is_normal_and_independent():
    values = uniform(torch.tensor([0, 1, 2, 2**62]), 50_000)
    noise = as_normal(values.clone())
    assert scipy.stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    lagged = torch.cat([noise[:, lag:][:, :49_000] for lag in (0, 1, 128)])
    assert (torch.corrcoef(lagged) - torch.eye(12)).abs().max() < 0.02
    assert scipy.stats.chisquare(as_index(values.flatten(), 1000).bincount(minlength=1000)).pvalue > 0.01
    assert torch.equal(uniform(torch.tensor([2]), 10)[0], values[2, :10])
