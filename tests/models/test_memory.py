"""The envelope, a singer's memory, and the layers that read it."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TINY_MODEL, make_model, random_batch, vowel

from melisma.config import MelConfig, MemoryConfig, SamplingConfig
from melisma.dsp.blocks import true_runs
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import MelTransform, band_edges_hz
from melisma.models.svc import generator
from melisma.models.svc.generator import MelGenerator
from melisma.modules.memory import EMPTY, SLOT_PERIOD, MemoryRead, padded, sampled, without_order
from melisma.modules.reference import ReferenceFrames

WITH_MEMORY = [*TINY_MODEL, "model.memory.slots=16"]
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


def sung(model, singer, batch=None, steps=2, guidance=0.5):
    batch, sampling = batch or random_batch([30]), SamplingConfig(steps=steps, guidance=guidance)
    inputs = replace(batch.inputs(model), singer=singer)
    return MelGenerator(model, sampling)(inputs, torch.zeros_like(batch.features.mel))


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


def test_a_memory_holds_no_stretch_of_100_ms():
    """Each frame has a column of its own, which shows where it went."""
    marked = torch.cat([torch.zeros(500, 1), torch.eye(500), torch.rand(500, 1, generator=torch.manual_seed(0))], 1)
    held = sampled(marked, 50)[:, 1:-1]
    samples = torch.zeros(500 * MEL.hop + MEL.fft_size, dtype=torch.bool)
    for frame in held.any(0).nonzero()[:, 0]:
        samples[frame * MEL.hop :][: MEL.fft_size] = True
    runs = np.array(true_runs(samples.numpy())) / MEL.sample_rate
    assert len(runs) == 50
    assert np.diff(runs).max() < 0.06
    assert np.diff(runs[:, 0]).min() > 0.1


def test_no_order_can_be_read_from_a_voices_slots():
    """Here the keys tell the time outright. A fit on half of the slots then places the other half, or does not."""
    generator, times = torch.Generator().manual_seed(0), torch.arange(400.0)
    shapes = torch.randn(400, 4, generator=generator) @ torch.randn(4, 128, generator=generator)
    shapes += 0.01 * torch.randn(400, 128, generator=generator)
    slots = torch.cat([torch.zeros(400, 1), shapes, shapes[:, :7], times[:, None] / 400], 1)

    def placed(stored):
        true = times[torch.cdist(stored[:, 1:129], shapes).argmin(1)].numpy()
        columns = np.column_stack([stored[:, 1:], np.ones(400)])
        guess = columns[1::2] @ np.linalg.lstsq(columns[::2], true[::2], rcond=1e-6)[0]
        return np.corrcoef(guess, true[1::2])[0, 1], np.corrcoef(true, times)[0, 1]

    shared = without_order(padded(slots, 500), 128)
    assert min(placed(slots)) > 0.99
    assert np.abs(placed(shared[:400])).max() < 0.2
    torch.testing.assert_close(shared[:400, 129:136], shared[:400, 1:8], atol=0.05, rtol=0)  # like still finds like
    assert without_order(shared, 128) is shared


@pytest.mark.parametrize(("count", "used"), [(1, 1), (100, 100 // SLOT_PERIOD), (2000, 16)])
def test_a_memory_has_a_fixed_size(model, count, used):
    model.remember(0, frames(count))
    weights = model.memories.slots[0, :, 0]
    assert (len(weights), int((weights > EMPTY).sum())) == (16, used)


def test_the_mel_follows_the_memory_and_not_its_empty_slots(model):
    model.remember(0, frames(40))
    own, other = (model.singer(shares[None]).pruned() for shares in torch.eye(2))
    assert (sung(model, replace(own, memory=other.memory)) - sung(model, own)).abs().mean() > 0.01
    littered = own.memory.clone()
    littered[:, :, 40 // SLOT_PERIOD :, 1:].normal_()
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
    torch.testing.assert_close(sung(model, singer, guidance=0), unaided.clamp(min=-11.5129), atol=1e-3, rtol=0)


def test_no_guidance_moves_a_band_by_more_than_9_db(model, monkeypatch):
    monkeypatch.setattr(generator, "FOCUS", 0)
    singer = model.singer(torch.eye(2)[:1])
    plain, little, much = (MelGenerator(model, SamplingConfig(steps=0, guidance=each)) for each in (0, 0.01, 3))
    inputs = replace(random_batch([30]).inputs(model), singer=singer)
    moves = [8.686 * (each._guided(inputs).prior - plain._guided(inputs).prior).abs().max() for each in (little, much)]
    assert moves[1] < 9 < 14 < 300 * moves[0]


def test_padding_changes_nothing(model):
    alone, longer = random_batch([20]), random_batch([20, 50])
    first, both = (sung(model, model.singer(batch.singer), batch) for batch in (alone, longer))
    torch.testing.assert_close(both[0, :20], first[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("old", "new", "share", "kept"), [(16, 16, 0.25, (12, 4)), (3, 16, 0.5, (3, 13)), (16, 5, 1, (0, 5))]
)
def test_new_recordings_get_their_share_of_a_memory(model, old, new, share, kept):
    table = copy.deepcopy(model.memories)
    for count, mark, part in ((old, -1.0, 1), (new, 1.0, share)):
        slots = torch.full((count, table.slots.shape[2]), mark)
        table.fill(0, padded(slots, 16), part)
    assert tuple(int((table.slots[0, :, 1] == mark).sum()) for mark in (-1, 1)) == kept


def test_each_frame_retrieves_the_slot_of_its_own_sound():
    """The slots' keys are the frames' own in another order, and each slot's shape is its number."""
    config, order = MemoryConfig(slots=8, key_width=8), torch.tensor([3, 7, 0, 5, 1, 6, 2, 4])
    read, keys, shapes = MemoryRead(config, 128, 4, 0), torch.eye(8), torch.arange(8.0)[:, None].expand(-1, 128)
    memory = torch.cat([torch.zeros(8, 1), shapes, torch.zeros(8, config.description_width), keys.repeat(1, 3)], 1)
    singer = SimpleNamespace(memory=memory[None, None], shares=torch.ones(1, 1), remembered=1)
    inputs = SimpleNamespace(singer=singer, bands=True)
    change, _ = read(keys[order][None], torch.zeros(1, 8, 4), torch.zeros(1, 8, 128), inputs)
    torch.testing.assert_close(change[0], shapes[order], atol=1e-3, rtol=0)
