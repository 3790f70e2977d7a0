"""What users stored with release 6a14dff opens, converts and resumes."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import RATE, last_progress, last_state, phrase, random_batch
from make_released import RELEASED, RUNS, write_recordings
from safetensors.torch import load_file

from melisma import MelismaError, Voice
from melisma.config import VocoderConfig
from melisma.config.loader import load_config
from melisma.formats.recognizer import load_recognizer
from melisma.formats.vocoder_choice import build_vocoder
from melisma.formats.voice import load_bundle


@torch.no_grad()
def test_each_model_computes_what_it_did():
    made = {}
    for name in ("imported", "run"):
        config, model = (bundle := load_bundle(RELEASED / name)).config, bundle.model
        batch = random_batch([12], config.features.mel.bands, sum(config.content_widths), len(config.singers))
        made[name] = batch.generate(model, config.sampling)[0]
    for name in ("gan", "wavernn"):
        made[name] = build_vocoder(VocoderConfig(str(RELEASED / name)))(made["run"], batch.features.melody[0])
    torch.testing.assert_close(made, load_file(RELEASED / "outputs.safetensors"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "vocoder"),
    [("run", None), ("run/checkpoints/step-00000002", None), ("imported", None), ("run", "gan"), ("run", "wavernn")],
)
def test_a_voice_converts(name, vocoder):
    voice, song = Voice.load(RELEASED / name, vocoder=vocoder and RELEASED / vocoder), phrase(seconds=1)
    sung = voice.convert(song, RATE, voice.singers[0], steps=4)
    assert len(sung) == len(song)
    assert song.std() / 2 < sung.std() < 1


def test_the_recogniser_transcribes_in_its_alphabet():
    recognizer = load_recognizer(str(RELEASED / "recognizer"), torch.device("cpu"))
    assert recognizer.meta.alphabet == " alo"
    assert set(recognizer(phrase(seconds=1), RATE).text) <= set(" alo")


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_from_its_own_config(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    write_recordings(tmp_path / "released/recordings")
    run, before = tmp_path / "released" / name, last_state(RELEASED / name)
    assert "Resuming from step 2" in cli("train", "--config", f"{name}/config.json", "train.max_steps=3")
    after = last_state(run)
    assert (last_progress(run)["step"], after.keys()) == (3, before.keys())
    assert {float(after[key]) for key in after if key.endswith("step")} == {3}  # the optimisers went on


def test_a_config_keeps_the_values_of_its_old_keys():
    assert "disguise" in json.loads((RELEASED / "run/config.json").read_text())["data"]
    run, gan, recognizer = (load_config(RELEASED / name / "config.json") for name in ("run", "gan", "recognizer"))
    assert (run.data.content_shift, run.model.prior.loud_band_weight) == (1, 2)
    assert (run.train.optimizer.min_lr_ratio, run.train.loader_workers) == (0.5, 0)
    assert (gan.vocoder_training.discriminators.width, recognizer.recognizer.whisper_lr_ratio) == (1, 0.5)
    assert Voice.load(RELEASED / "run").config.model.prior.loud_band_weight == 2
    with pytest.raises(MelismaError, match=r"now called vocoder_training\.discriminators"):
        load_config(None, ["vocoder_training.critics.width=1"])


def test_a_voice_is_fine_tuned(cli, recordings, tmp_path):
    cli("train", recordings, "--from", RELEASED / "run", "--out", tmp_path, "train.max_steps=1", "preview.clips=0")
    assert np.isfinite(Voice.load(tmp_path).convert(phrase(seconds=1), RATE, "alto")).all()
