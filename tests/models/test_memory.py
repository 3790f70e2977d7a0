"""The envelope, a singer's memory, and the layers that read it."""

from dataclasses import replace

import pytest
import torch
from helpers import TINY_MODEL, make_model, random_batch, vowel

from melisma.config import MelConfig, SamplingConfig
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import MelTransform, band_edges_hz
from melisma.models.svc.generator import MelGenerator
from melisma.modules.memory import EMPTY, FRAMES_PER_SLOT
from melisma.modules.reference import ReferenceFrames

WITH_MEMORY = [*TINY_MODEL, "model.memory.slots=16", "model.memory.key_width=8"]
MEL = MelConfig()


def frames(count, seed=0):
    features = random_batch([count] * (seed + 1)).features.map(lambda value: value[seed:])
    return ReferenceFrames.of(features, torch.ones(1, 1, 128, dtype=torch.bool))


@pytest.fixture
def model():
    model = make_model(WITH_MEMORY)
    for row in range(2):
        model.remember(row, frames(200, row))
    return model


def sung(model, singer, batch=None, steps=2):
    batch = batch or random_batch([30])
    inputs = replace(batch.inputs(model), singer=singer)
    return MelGenerator(model, SamplingConfig(steps=steps, centring=0))(inputs, torch.zeros_like(batch.features.mel))


@pytest.mark.parametrize("hz", [110, 233, 640])
def test_equal_harmonics_have_a_flat_envelope(hz):
    mel = MelTransform(MEL)(torch.from_numpy(vowel(hz, harmonics=[1] * (5000 // hz))))[10:-10]
    envelope = Envelope(MEL)(mel, torch.full((len(mel),), float(hz)), torch.ones(len(mel), dtype=torch.bool))
    within = (band_edges_hz(MEL)[1:-1] > hz) & (band_edges_hz(MEL)[1:-1] < 2500)
    assert mel[:, within].std() > 0.5
    assert envelope[:, within].std() < 0.1


def test_a_flat_mel_is_its_own_envelope_at_any_level():
    mel = torch.tensor([-11.0, 0, 3])[:, None].expand(3, 128)
    envelope = Envelope(MEL)(mel, torch.tensor([50.0, 300, 2000]), torch.tensor([True, False, True]))
    torch.testing.assert_close(envelope, mel, atol=1e-3, rtol=0)


def test_a_memory_keeps_nothing_of_the_order_of_its_frames(model):
    before, own, order = model.memories.slots[0].clone(), frames(200), torch.randperm(200)
    model.remember(0, ReferenceFrames(*(each[:, order] for each in vars(own).values())))
    torch.testing.assert_close(model.memories.slots[0], before, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model.memories.slots[1], before, atol=0.1)


@pytest.mark.parametrize(("count", "used"), [(3, 1), (40, 40 // FRAMES_PER_SLOT), (2000, 16)])
def test_a_memory_has_a_fixed_size_and_holds_means_of_many_frames(model, count, used):
    model.remember(0, frames(count))
    weights = model.memories.slots[0, :, 0]
    assert (len(weights), int((weights > EMPTY).sum())) == (16, used)
    assert float(weights.exp().sum()) == pytest.approx(count)


def test_the_mel_follows_the_memory_and_not_its_empty_slots(model):
    model.remember(0, frames(40))
    own, other = (model.singer(shares[None]).pruned() for shares in torch.eye(2))
    assert (sung(model, replace(own, memory=other.memory)) - sung(model, own)).abs().mean() > 0.01
    littered = own.memory.clone()
    littered[:, :, 40 // FRAMES_PER_SLOT :, 1:].normal_()
    torch.testing.assert_close(sung(model, replace(own, memory=littered)), sung(model, own))


def test_a_glide_between_two_singers_is_their_blend(model):
    own, other = (model.singer(shares[None]).pruned() for shares in torch.eye(2))
    blend = model.singer(torch.tensor([[0.7, 0.3]]))
    torch.testing.assert_close(sung(model, own.towards(other, 0.3)), sung(model, blend), atol=1e-4, rtol=0)
    assert own.memory.shape[1] == own.towards(other, 1).memory.shape[1] == 1


def test_a_singer_without_a_memory_gets_the_prior_that_reads_none(model):
    model.memories.is_filled[0] = 0
    batch, singer = random_batch([30]), model.singer(torch.eye(2)[:1]).pruned()
    unaided = model.encoder(replace(batch.inputs(model), singer=singer)).recalled.unaided
    torch.testing.assert_close(sung(model, singer), unaided.clamp(min=-11.5129), atol=1e-3, rtol=0)


def test_padding_changes_nothing(model):
    alone, padded = random_batch([20]), random_batch([20, 50])
    first, both = (sung(model, model.singer(batch.singer), batch) for batch in (alone, padded))
    torch.testing.assert_close(both[0, :20], first[0], atol=1e-4, rtol=0)
