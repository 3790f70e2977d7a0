"""BigVGAN against NVIDIA's generator, which is installed apart because it does not get on with today's libraries."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile
import torch
from helpers import BIN, COMMIT, RATE, ROOT, Payload, converted, finish, in_hub_cache, phrase, start, write
from safetensors.torch import load_file

from melisma import MelismaError
from melisma.config import MelConfig, VocoderConfig
from melisma.dsp.blocks import overlapped
from melisma.dsp.mel import MelTransform
from melisma.formats.vocoder_choice import ChosenVocoder, build_vocoder


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bigvgan")
    finish(start([BIN / "pip", "install", "--no-deps", "--target", folder / "package", "bigvgan==2.4.1"]))
    finish(start([BIN / "python", ROOT / "tests/formats/bigvgan_reference.py", folder], PYTHONPATH=folder / "package"))
    return folder


@torch.no_grad()
@pytest.mark.parametrize("name", ["44k", "24k", "older"])
def test_the_generator_and_the_mel_are_the_references(published, name, tmp_path):
    chosen = ChosenVocoder.load(VocoderConfig(str(published / name)))
    example = load_file(published / name / "example.safetensors")
    assert example["audio"].std() > 0.1
    assert (chosen.vocoder(example["mel"], None) - example["audio"]).abs().max() < 1e-4
    assert torch.allclose(MelTransform(chosen.vocoder.mel)(example["source"]), example["mel"], atol=1e-3)
    copy = build_vocoder(VocoderConfig(str(tmp_path / chosen.store_in(tmp_path).name)))
    assert torch.equal(copy(example["mel"], None), chosen.vocoder(example["mel"], None))


@torch.no_grad()
def test_chunks_give_the_audio_of_one_piece(published):
    vocoder = build_vocoder(VocoderConfig(str(published / "44k")), MelConfig())
    mel = MelTransform(MelConfig())(torch.from_numpy(phrase(seconds=1)))

    def in_chunks(context):
        chunks = overlapped(lambda a, b: vocoder(mel[a:b], None).numpy().reshape(-1, 512), len(mel), 50, context)
        return np.concatenate(list(chunks)).ravel()

    whole = vocoder(mel, None).numpy()
    assert np.abs(in_chunks(vocoder.context_frames) - whole).max() < 1e-4 < np.abs(in_chunks(2) - whole).max()


def test_a_hub_id_resynthesizes_at_its_own_rate_and_is_refused_for_another(cli, published, run, tmp_path, monkeypatch):
    in_hub_cache(published / "24k", "someone/bigvgan", tmp_path / "hub", monkeypatch)
    song, more = (
        write(tmp_path / "song.wav", phrase(seconds=1)),
        ["-o", tmp_path / "out.wav", "--vocoder=someone/bigvgan"],
    )
    cli("resynthesize", song, *more)
    assert len(converted(phrase(seconds=1), soundfile.read(tmp_path / "out.wav")[0])) == RATE
    assert "sample_rate is 24000, not 44100" in cli("convert", run, song, *more, succeeds=False)
    assert ChosenVocoder.load(VocoderConfig("someone/bigvgan")).store_in(tmp_path).revision == COMMIT


def test_a_pickle_runs_no_code_and_a_cut_off_one_is_named(published, tmp_path):
    weights = shutil.copytree(published / "44k", tmp_path / "copy") / "bigvgan_generator.pt"
    for damage in (
        lambda: os.truncate(weights, 5000),
        lambda: torch.save({"generator": Payload(tmp_path / "ran")}, weights),
    ):
        damage()
        with pytest.raises(MelismaError, match="damaged, or holds more than tensors"):
            build_vocoder(VocoderConfig(str(weights.parent)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"upsample_initial_channel": 16_384}, "does not fit its config"),
        ({"upsample_rates": [8, 4]}, "a kernel size for each rate"),
        ({"hop_size": 256}, "do not multiply"),
        ({"activation": "relu"}, "activation must be one of"),
    ],
)
def test_a_wrong_config_is_refused(published, tmp_path, change, message):
    config = shutil.copytree(published / "44k", tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(MelismaError, match=message):
        build_vocoder(VocoderConfig(str(config.parent)))
