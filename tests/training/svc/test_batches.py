"""Batches: how long they live, validation in them, and the noise that they draw from their seeds."""

import gc
import weakref

import pytest
import scipy.stats
import torch

from melisma.config.loader import load_config
from melisma.training.factory import make_trainer
from melisma.training.svc.collator import by_length
from melisma.training.svc.noise import as_index, as_normal, uniform
from melisma.training.validation import score_sets


def test_batches_score_what_single_clips_do(recordings, tiny, tmp_path):
    folders = [f"data.recordings={recordings}", f"data.valid_sets.all={recordings}", f"run.dir={tmp_path}"]
    (made := make_trainer(load_config(None, [*tiny, *folders, "train.optimizer.warmup_steps=0"]))).run()
    batches = by_length(made.corpus.valid["all"], 500)
    assert 1 < len(batches) < 8
    together = score_sets({"all": 8}, made.validate, made.group, lambda _: batches, made.validate_batch)
    assert together == pytest.approx(score_sets({"all": 8}, made.validate, made.group), rel=1e-4)


def test_a_steps_batch_is_freed_without_the_cycle_collector(recordings, tiny, tmp_path, monkeypatch, request):
    """It runs so seldom in a large corpus that gigabytes of batches would wait for it."""
    folders = [f"data.recordings={recordings}", f"run.dir={tmp_path}"]
    made, contents, alive = make_trainer(load_config(None, [*tiny, *folders, "train.max_steps=4"])), [], []
    step = made.step

    def watched(taken):
        contents.append(weakref.ref(taken.batches[0].features.content))
        alive.append(sum(each() is not None for each in contents))
        return step(taken)

    monkeypatch.setattr(made, "step", watched)
    request.addfinalizer(gc.enable)
    gc.disable()
    made.run()
    assert alive == [1, 1, 1, 1]


def test_hashed_noise_is_normal_and_independent():
    values = uniform(torch.tensor([0, 1, 2, 2**62]), 50_000)
    noise = as_normal(values.clone())
    assert scipy.stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    lagged = torch.cat([noise[:, lag:][:, :49_000] for lag in (0, 1, 128)])
    assert (torch.corrcoef(lagged) - torch.eye(12)).abs().max() < 0.02
    assert scipy.stats.chisquare(as_index(values.flatten(), 1000).bincount(minlength=1000)).pvalue > 0.01
    assert torch.equal(uniform(torch.tensor([2]), 10)[0], values[2, :10])
