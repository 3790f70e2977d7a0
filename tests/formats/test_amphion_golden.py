"""The imported golden experiment against the outputs of Amphion's own code, within the golden README's tolerances."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from helpers import SHARED, needs_shared
from safetensors.torch import load_file

from melisma.config import SamplingConfig
from melisma.config.loader import configure
from melisma.dsp.mel import MelTransform
from melisma.features.content import align_box
from melisma.features.extractor import loudness
from melisma.features.pitch import PitchTracker
from melisma.formats.amphion.importer import import_amphion
from melisma.formats.amphion.launch import read_any_config
from melisma.formats.voice import load_bundle
from melisma.modules.inputs import Features
from melisma.training.svc.batches import Batch
from melisma.training.svc.diffusion import DiffusionObjective

GOLDEN = SHARED / "amphion/golden"
TARGET = 1  # duo_tenor
pytestmark = needs_shared("amphion/golden")


def assert_close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    import_amphion(GOLDEN / "tiny", folder, singer_ids="experiment")
    loaded = load_bundle(folder)
    loaded.model.requires_grad_(False)
    return loaded


@pytest.fixture(scope="module")
def golden():
    return {
        k: v for name in ("batch", "forward", "sampling") for k, v in load_file(GOLDEN / f"{name}.safetensors").items()
    }


@pytest.fixture
def batch(golden):
    """With an all-true mask, since Amphion lets padding leak."""
    content, mel = torch.cat([golden["whisper_feat"], golden["contentvec_feat"]], -1), golden["mel"]
    # Amphion's padding is voiced at 0 Hz, which this reproduces.
    features = Features(mel, content, golden["frame_pitch"], golden["frame_uv"] == 0, golden["frame_energy"].log(), mel)
    mask, bands = torch.ones(2, 56, 1, dtype=torch.bool), torch.ones(2, 1, 100, dtype=torch.bool)
    return Batch(features, mask, bands, torch.eye(3)[golden["spk_id"][:, 0]], (0, 1), ("a", "b"))


def test_features(bundle, batch):
    expected, config = np.load(GOLDEN / "features.npz"), bundle.config.features
    audio = soundfile.read(GOLDEN / "vowel.wav", dtype="float32")[0]
    mel, melody = MelTransform(config.mel)(torch.from_numpy(audio)), PitchTracker(config.pitch, config.mel)(audio)
    assert_close(mel.T, expected["mel"], 2e-3)
    assert_close(loudness(mel).exp(), expected["energy"], 1e-4)
    assert_close(melody.pitch * melody.voiced, expected["f0"], 0.01)
    assert_close(~melody.voiced, expected["uv"], 0)
    assert_close(melody.shifted(3).pitch * melody.voiced, expected["f0_up3"], 0.01)
    to_median = 12 * np.log2(bundle.config.singers[TARGET].median_hz / np.median(melody.pitch[melody.voiced]))
    assert_close(melody.shifted(float(to_median)).pitch * melody.voiced, expected["f0_autoshift"], 0.01)
    as_target = bundle.model.encoder(replace(batch, singer=torch.eye(3)[[TARGET] * 2]).inputs(bundle.model))
    assert_close(bundle.model.scaling.encode(mel, as_target)[0].T, expected["mel_normalised"], 2e-3)
    for kind in ("whisper", "contentvec"):
        assert_close(
            align_box(torch.from_numpy(expected[f"{kind}_raw"]), 93, config.mel), expected[f"{kind}_aligned"], 1e-5
        )


def test_conditioner_and_noise_prediction(bundle, golden, batch):
    model, steps = bundle.model, golden["timesteps"]
    assert_close(model.encoder.parts["pitch"].index(batch.inputs(model)), golden["f0_index"], 0)
    assert_close(model.encoder.parts["loudness"].index(batch.inputs(model)), golden["energy_index"], 0)
    condition = model.encoder(batch.inputs(model))
    assert_close(condition.hidden, golden["conditioner"], 1e-5)
    assert_close(
        DiffusionObjective(model).scheduler.add_noise(golden["mel"], golden["noise"], steps), golden["noisy_mel"], 1e-5
    )
    assert_close(model.diffusion.step_encoder(steps), golden["step_embedding"], 2e-4)
    assert_close(model.diffusion(golden["noisy_mel"], steps, condition), golden["noise_pred"], 2e-4)


def test_the_trainers_loss(bundle, golden, batch, monkeypatch):
    model, condition = bundle.model, bundle.model.encoder(batch.inputs(bundle.model))
    mel = model.scaling.decode(golden["mel"], condition)
    real = replace(batch, features=replace(batch.features, mel=mel), mask=golden["mask"].bool())
    monkeypatch.setattr(model.encoder, "forward", lambda _: condition)  # the network alone gets the all-true mask
    losses = DiffusionObjective(model)(real, (golden["timesteps"], golden["noise"]))
    assert list(losses) == ["noise"]
    assert_close(losses["noise"].total / real.weight, golden["loss"][0], 1e-5)


@pytest.mark.parametrize("steps", [8, 10])
@pytest.mark.parametrize("sampler", ["ddim", "pndm"])
def test_samples(bundle, golden, batch, sampler, steps):
    model, condition, visited = bundle.model, bundle.model.encoder(batch.inputs(bundle.model)), []

    def predict(noisy, timesteps):
        visited.append(int(timesteps[0]))
        return model.diffusion(noisy, timesteps, condition)

    sampling = replace(bundle.config.sampling, sampler=sampler, steps=steps)
    result = model.diffusion.objective.sampler(sampling)(predict, golden["initial_noise"], None)
    assert visited == golden[f"{sampler}_{steps}_timesteps"].tolist()
    assert_close(result, golden[f"{sampler}_{steps}_mel"], 1e-3)
    if (sampler, steps) == ("pndm", 10):
        as_target = model.encoder(replace(batch, singer=torch.eye(3)[[TARGET] * 2]).inputs(bundle.model))
        assert_close(model.scaling.decode(result, as_target)[0], golden["pndm_10_logmel_item0"], 5e-3)


def test_the_short_config_translates_to_the_experiments_model(bundle):
    config = configure(read_any_config(GOLDEN / "exp_config.json", "tiny"))
    assert (config.model, config.features.mel, config.features.pitch) == (
        bundle.config.model,
        bundle.config.features.mel,
        bundle.config.features.pitch,
    )
    assert (config.run.dir, config.train.batch_size, config.train.max_epochs) == ("ckpts/svc/tiny", 2, 1)
    assert config.sampling == SamplingConfig("pndm", 50, 1.0, contrast=0)
