"""What users stored with the releases 6a14dff and b1d85e0 opens, converts and resumes."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import RATE, converted, db, is_same_sound, last_progress, last_state, phrase, pitch_accuracy, random_batch
from make_released import RELEASED, RUNS, write_recordings
from make_second_release import PRESET, SECOND, heard, sung
from safetensors.torch import load_file

from melisma import MelismaError, Voice
from melisma.config import VocoderConfig
from melisma.config.loader import load_config
from melisma.formats.card import card_terms
from melisma.formats.preset import load_preset
from melisma.formats.vocoder_choice import build_vocoder
from melisma.formats.voice import load_bundle
from melisma.training.jobs import Job


@torch.no_grad()
def test_each_model_computes_what_it_did():
    """A voice without a memory sings its prior."""
    made, then = {}, load_file(RELEASED / "outputs.safetensors")
    for name in ("imported", "run"):
        config, model = (bundle := load_bundle(RELEASED / name)).config, bundle.model
        batch = random_batch([12], config.features.mel.bands, sum(config.content_widths), len(config.singers))
        made[name] = batch.generate(model, config.sampling)[0]
    for name in ("gan", "wavernn"):
        made[name] = build_vocoder(VocoderConfig(str(RELEASED / name)))(then["run"], batch.features.melody[0])
    torch.testing.assert_close(made, then | load_file(RELEASED / "c82451b/prior.safetensors"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "vocoder"),
    [("run", None), ("run/checkpoints/step-00000002", None), ("imported", None), ("run", "gan"), ("run", "wavernn")],
)
def test_a_voice_converts(name, vocoder):
    voice, song = Voice.load(RELEASED / name, vocoder=vocoder and RELEASED / vocoder), phrase(seconds=1)
    output = voice.convert(song, RATE, voice.singers[0], steps=4)
    assert len(output) == len(song)
    assert song.std() / 2 < output.std() < 1
    assert db(output - song) > db(song) - 6  # it is not the song itself


def test_the_recogniser_hears_what_it_did():
    now, then = heard(), json.loads((SECOND / "heard.json").read_text())
    np.testing.assert_allclose(now["posteriors"], then["posteriors"], atol=2e-3)
    assert now["texts"] == then["texts"]
    assert then["texts"]["greedy"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_from_its_own_config(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    write_recordings(tmp_path / "released/recordings")
    run, before = tmp_path / "released" / name, last_state(RELEASED / name)
    assert "Resuming from step 2" in cli("train", "--config", f"{name}/config.json", "train.max_steps=3")
    after = last_state(run)
    assert last_progress(run)["step"] == 3
    assert {float(after[key]) for key in before if key.endswith("step")} == {3}  # the optimisers went on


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
    song = phrase(seconds=1)
    assert db(converted(song, Voice.load(tmp_path).convert(song, RATE, "alto"))) == pytest.approx(db(song), abs=3)


def test_a_voice_of_the_second_release_and_its_zip_sing_what_they_did(cli, second):
    cli("import-voice", "voice.zip", "-o", "imported")
    before = np.load(RELEASED / "c82451b/second.npy")
    for voice in ("run", "imported"):
        assert is_same_sound(sung(voice, singer="alto"), before, 2048)
    assert not is_same_sound(sung("run", singer="alto", formant=2), before, 2048)
    assert card_terms(second / "imported")["consent"] == "given"


@pytest.mark.parametrize("name", ["own-base", "run", "tuned"])
def test_a_run_of_the_second_release_resumes_with_its_settings(cli, second, name):
    before = load_config(second / name / "config.json")
    stored = last_state(second / name)
    assert "Resuming from step 2" in cli("train", "--out", name, "train.max_steps=3")
    after = load_config(second / name / "config.json")
    assert (after.model, after.sampling, after.train.optimizer) == (
        before.model,
        before.sampling,
        before.train.optimizer,
    )
    assert Voice.load(name).singers == Voice.load(SECOND / name).singers
    assert {
        float(last_state(second / name)[key])
        for key in stored
        if key.endswith("/step") and "reference.output" not in key
    } == {3}


def test_its_base_preset_and_job_open(second):
    assert pitch_accuracy(phrase(0, 1), sung("own-base", reference="recordings/alto/phrase-01.flac"), 12) > 0.8
    assert load_preset("preset.json") == PRESET | {"singer": "alto:3,baritone:1"}
    assert (Job(second / "job").singer, Job(second / "job").status().state) == ("Ada", "stopped")
    assert load_config("job/job.json").preview.every == 50
