"""A step on an accelerator waits for it only once."""

from contextlib import closing
from dataclasses import dataclass

import pytest
import torch
from helpers import AMPHION_MODEL, ROOT, random_batch
from second import needs_stand_in
from standin import watched
from toy import ToyTrainer, toy_config

from melisma.config.loader import load_config
from melisma.io.devices import pick_device, to_device
from melisma.training.factory import make_trainer
from melisma.training.loader import StepLoader
from melisma.training.optim import Step

pytestmark = needs_stand_in


def started(config, make):
    (trainer := make(config)).run(prepare_only=True)
    trainer._start(None)
    trainer.reporter.close()
    return trainer


def second_step(config, make=make_trainer):
    """What the device saw of it. The first step may fill caches."""
    trainer = started(config, make)
    if extractor := getattr(trainer, "extractor", None):
        extractor.pitch = lambda _: pytest.fail("it tracked the pitch again")
    with closing(StepLoader(trainer.load_batch, trainer.config.train, trainer.group)) as loader:
        for _ in range(2):
            with watched() as traffic:
                batches = trainer._load(loader)
                trainer._train_step(Step(batches, sum(batch.weight for batch in batches)), False, 0)
    assert (trainer.progress.step, trainer.progress.skipped) == (2, 0)
    return traffic


def second_validation(config):
    trainer = started(config, make_trainer)
    (indices,) = trainer.validation_batches("all")
    for _ in range(2):
        with watched() as traffic, torch.no_grad():
            trainer.validate_batch("all", indices)
    return len(indices), traffic.waits


@pytest.fixture
def config(recordings, tiny, tmp_path):
    settings = [*tiny, f"data.recordings={recordings}", f"run.dir={tmp_path}"]
    return lambda *more, file=None: load_config(file, [*settings, *more])


@pytest.mark.parametrize("settings", [["train.accumulate=2"], ["data.online=true"], AMPHION_MODEL])
def test_a_voices_step_waits_once(there, config, settings):
    traffic = there(second_step, config(*settings))
    assert traffic.waits == ["training/optim.py:_apply"]
    assert (torch.float16 in traffic.uploads) == ("data.online=true" not in settings)  # it is widened there


@pytest.mark.parametrize(("kind", "optimisers"), [("gan", 2), ("wavernn", 1)])
def test_a_vocoders_step_waits_once_for_each_optimiser(there, config, kind, optimisers):
    small = ["vocoder_training.gan={rounds: 1, width: 4, blocks: 1}", "vocoder_training.discriminators.width=2"]
    mel = "features.mel={sample_rate: 16000, fft_size: 256, hop: 32, bands: 32}"  # a GRU goes sample by sample
    made = config(*small, mel, f"data.crop_frames={32 if kind == 'gan' else 1}", file=ROOT / f"egs/vocoder/{kind}.json")
    assert there(second_step, made).waits == optimisers * ["training/optim.py:_apply"]


def test_validation_goes_in_batches_that_wait_once(there, config, recordings):
    waited = there(second_validation, config(f"data.valid_sets.all={recordings}"))
    assert waited == (8, ["training/svc/trainer.py:validate_batch"])


@dataclass(frozen=True)
class Nested:
    inner: object
    rest: dict


def places_once_moved():
    batch = Nested(random_batch([3]).features, {"a": [torch.ones(1)], "name": "kept"})
    copy = to_device(batch, pick_device())
    return copy.inner.mel.is_cpu, copy.rest["a"][0].is_cpu, copy.rest["name"], batch.inner.mel.is_cpu


def test_a_trainers_own_batch_is_moved_for_it(there, tmp_path):
    assert len(there(second_step, toy_config(tmp_path), ToyTrainer).waits) == 2
    assert there(places_once_moved) == (False, False, "kept", True)


def types_under_autocast(dtype):
    ones = torch.ones(2, 2, device=(device := pick_device()), requires_grad=True)
    with torch.autocast(device.type, dtype):
        half = torch.nn.functional.linear(ones, ones)
        made = [half, half.relu(), half.exp(), half.sum(), half.softmax(0), torch.addcmul(half, half, ones)]
    half.sum().backward()
    return [each.dtype for each in (*made, ones.grad)]


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_autocast_casts_as_cuda_does(there, half):
    assert there(types_under_autocast, half) == [half] * 2 + [torch.float32] * 5
