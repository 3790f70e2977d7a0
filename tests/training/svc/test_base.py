"""Training a base model, and starting a voice from one."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, ROOT, assert_identical, last_progress, last_state, metrics, phrase, praat_pitch, vowel
from throats import band_levels_db

from melisma import Voice
from melisma.audio.writing import write_audio
from melisma.config import MelConfig
from melisma.config.loader import load_config
from melisma.data.clips import frame_row
from melisma.data.crops import Crop
from melisma.data.synthetic import SINGERS
from melisma.dsp.stretch import stretched
from melisma.formats.diction import shipped_diction
from melisma.formats.voice import BASE_FOLDER, load_bundle
from melisma.io.tensors import load_tensors
from melisma.training.factory import make_trainer
from melisma.training.resolution import Resolution
from melisma.training.svc import collator
from melisma.training.svc.starting import choose_tuning_strength, tuning_minutes

QUICK = ["train.max_steps=2", "train.batch_size=4", "preview.clips=0", "data.content_versions=1"]


@pytest.fixture(scope="module")
def recipe():
    return runpy.run_path(str(ROOT / "egs/base/make_data.py"))


@pytest.fixture(scope="module")
def base_settings(recipe, recordings, tiny, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name in ("train", "valid"):
        (data / name).mkdir()
    for speaker in recordings.iterdir():
        recipe["write_speaker"](data, {"baritone"}, speaker)
    sets = [data / "train", f"data.valid_sets.unseen={data / 'valid'}"]
    small = ["model.reference.width=8", "train.max_minutes=null"]
    return [*sets, "--config", ROOT / "egs/base/base.json", *tiny, *small]


def test_stretching_keeps_the_pitch_and_the_level():
    audio, pitch = vowel(197.0, 1), np.full(86, 197.0)
    assert np.allclose(
        stretched(audio, pitch, np.arange(86.0), MelConfig())[512:-512], audio[512 : 85 * 512], atol=1e-6
    )
    longer = stretched(audio, pitch, np.linspace(2, 83, 250), MelConfig())
    assert len(longer) == 250 * 512
    assert praat_pitch(longer)[10:-10] == pytest.approx(197, rel=0.003)
    assert longer.reshape(-1, 2560).std(1) == pytest.approx(0.1, rel=0.1)


def test_speech_is_made_longer_and_higher(recipe):
    spoken = vowel(np.geomspace(140, 100, 2 * RATE))
    sung = recipe["sung"](spoken, 10, np.random.default_rng(0))
    assert len(sung) > 1.7 * len(spoken)
    assert 12 * np.log2(np.median(praat_pitch(sung)) / 118) == pytest.approx(10, abs=4)


def test_some_voices_get_a_hum_as_loud_as_their_singing_and_far_duller(recipe, tmp_path):
    for number in range(8):
        write_audio(tmp_path / f"{number}/0.wav", [sung := vowel(197.0, 1)], RATE)
        recipe["write_hum"](tmp_path / str(number))
    hums = [soundfile.read(path)[0] for path in tmp_path.glob("*/hum.wav")]
    assert 0 < len(hums) < 8
    own, *theirs = (np.diff(band_levels_db(each, (20, 800, 8000))) for each in (sung, *hums))
    assert max(theirs) < own - 20
    assert [each.std() for each in hums] == pytest.approx([recipe["LEVEL"]] * len(hums), rel=0.01)


def test_a_held_note_has_one_pitch_and_no_top(recipe):
    note = recipe["held_note"](SINGERS["alto"], (3000, 3000), np.random.default_rng(0))
    assert np.ptp(1200 * np.log2(praat_pitch(note)[10:-10])) < 2
    assert np.diff(band_levels_db(note, (20, 5000, 20_000))) < -50


def test_no_hum_is_written_through_a_link_to_a_users_folder(recipe, tmp_path):
    write_audio(tmp_path / "own/0.wav", [vowel(197.0, 1)], RATE)
    for number in range(8):
        (link := tmp_path / str(number)).symlink_to(tmp_path / "own")
        recipe["write_hum"](link)
    assert [path.name for path in (tmp_path / "own").iterdir()] == ["0.wav"]


@pytest.mark.slow
def test_a_base_is_validated_on_strangers_names_nobody_and_resumes(cli, base_settings, recordings, tiny, tmp_path):
    said = cli("train", *base_settings, "--out", tmp_path / "whole", "train.max_steps=4")
    _, *command = shlex.split(re.findall("melisma convert .*", said)[-1])
    assert "Wrote" in cli(*command, "-o", tmp_path / "converted.wav")
    shutil.copytree(tmp_path / "whole", tmp_path / "cut", ignore=shutil.ignore_patterns("checkpoints", "voice"))
    for steps in (2, 4):
        cli("train", *base_settings, "--out", tmp_path / "cut", f"train.max_steps={steps}")
    assert_identical(last_state(tmp_path / "whole"), last_state(tmp_path / "cut"))
    assert metrics(tmp_path / "whole")[-1]["valid/unseen/clips"] == 7
    assert not any(b"alto" in path.read_bytes() for path in (tmp_path / "whole/voice").glob("*.*"))
    base, song = Voice.load(tmp_path / "whole"), phrase(seconds=1)
    assert base.model.reference.output.weight.abs().max() > 0
    assert len(base.convert(song, RATE, reference=recordings / "alto/3.wav")) == len(song)
    cli("train", recordings, "--out", tmp_path / "tuned", "--from", tmp_path / "whole", *QUICK)
    assert Voice.load(tmp_path / "tuned").singers == ["alto", "baritone"]


def test_a_base_goes_on_from_the_shipped_one_and_stays_a_base(cli, recordings, tmp_path):
    recipe = ["--config", ROOT / "egs/base/base.json", "--from=base", "train.conversion.adversarial=1"]
    for steps in (1, 2):
        slowly = ["train.optimizer.learning_rate=1e-6", f"train.max_steps={steps}"]
        cli("train", recordings, "--out", tmp_path, *recipe, *QUICK, "train.batch_size=2", *slowly)
    own, shipped = (load_bundle(folder) for folder in (tmp_path, BASE_FOLDER))
    assert own.config.model == shipped.config.model
    torch.testing.assert_close(own.model.state_dict(), shipped.model.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_dictions_recipe_leaves_the_base_as_it_is_and_gives_what_the_package_holds(
    cli, recordings, whisper, tmp_path
):
    recipe = ["--config", ROOT / "egs/base/diction.json", f"train.conversion.whisper={whisper}"]
    cli("train", recordings, "--out", run := tmp_path / "run", *recipe, *QUICK, "train.batch_size=2")
    subprocess.run([sys.executable, ROOT / "egs/base/take_diction.py", run, file := tmp_path / "taken"], check=True)
    (diction := shipped_diction(MelConfig())).load_state_dict(load_tensors(file))
    assert 0 < (diction.output.weight - shipped_diction(MelConfig()).output.weight).abs().max() < 0.01
    own, shipped = (dict(load_bundle(folder).model.named_parameters()) for folder in (run, BASE_FOLDER))
    assert all(torch.allclose(own[name], shipped[name], atol=1e-7) for name in shipped if not name.endswith(".rows"))


def test_some_references_are_a_few_short_stretches_and_none_comes_near_its_crop(monkeypatch):
    def numbered_rows(clip, frames, version):
        rows = np.zeros(len(frames), frame_row(128, 4))
        rows["pitch"] = frames
        return rows

    monkeypatch.setattr(collator, "read_rows", numbered_rows)
    take = SimpleNamespace(versions=1, mel=MelConfig(), summary=SimpleNamespace(bandwidth_hz=8000))
    clip = SimpleNamespace(singer="ada", frames=1000, take=take)
    frames = collator.ReferenceSampler([clip])([Crop(clip, 400, 560, seed) for seed in range(40)]).pitch
    assert not ((frames > 380) & (frames < 580)).any()
    tenths_of_seconds = torch.tensor([len((each // 9).unique()) for each in frames])
    assert 8 < (tenths_of_seconds < 50).sum() < 24
    assert (tenths_of_seconds > 75).sum() > 16


def test_warped_content_stays_on_its_frames_and_leaves_the_target(voice):
    audio = np.concatenate([phrase(1, 2), np.zeros(RATE, np.float32), phrase(2, 2)])
    plain, warped = (voice.extractor(audio, speed=speed) for speed in (1, 1.15))
    assert torch.equal(plain.mel, warped.mel)
    errors = {lag: float((plain.content - warped.content.roll(lag, 0)).square().mean()) for lag in range(-12, 13, 3)}
    assert min(errors, key=errors.get) == 0 < errors[0]


def test_each_version_of_the_content_is_the_same_cached_or_online(recordings, tiny, tmp_path):
    def content(online):
        folders = [f"data.recordings={recordings}", f"run.dir={tmp_path}", f"data.online={online}"]
        trainer = make_trainer(load_config(None, [*tiny, *folders, "data.content_warp=3", "data.content_versions=3"]))
        trainer.run(prepare_only=True)
        assert {trainer.sampler(0, position).version for position in range(16)} == {0, 1, 2}
        batch = trainer.to_device(trainer.load_batch(0, range(16)))
        return batch.features.content * batch.mask

    torch.testing.assert_close(content(False), content(True), atol=0.01, rtol=0.01)


def test_a_voice_starts_from_the_base_and_needs_it_no_more(cli, recordings, tmp_path, monkeypatch):
    output = cli("train", recordings, "--out", tmp_path / "run", *QUICK, "train.optimizer.learning_rate=1e-6")
    assert "Starting from the base model" in output
    assert "LibriSpeech" in (tmp_path / "run/voice/README.md").read_text()
    for said in (cli("info", tmp_path / "run"), (tmp_path / "run/voice/README.md").read_text()):
        assert re.search("up to 2048 separate moments.*holds no recording", said)
    assert load_bundle(tmp_path / "run").config.sampling.contrast == 0.3
    own, base = (load_bundle(folder).model.encoder for folder in (tmp_path / "run", BASE_FOLDER))
    torch.testing.assert_close(own.head.output.weight, base.head.output.weight, atol=1e-4, rtol=0)
    assert not torch.allclose(*own.head.singer.rows, atol=0.01)
    for module in ("formats.voice", "training.svc.starting"):
        monkeypatch.setattr(f"melisma.{module}.BASE_FOLDER", tmp_path / "gone")
    cli("train", "--out", tmp_path / "run", *QUICK, "train.max_steps=3")
    assert last_progress(tmp_path / "run")["step"] == 3
    assert len(Voice.load(tmp_path / "run").convert(phrase(seconds=1), RATE, "alto")) == RATE
    assert "begun, from base" in cli("train", "--out", tmp_path / "run", "--from", "scratch", succeeds=False)


@pytest.mark.parametrize(
    ("setting", "start", "note"),
    [
        ("seed=1", "base", None),
        ("features.pitch.tracker=praat", "base", None),
        ("train.init_from=scratch", "scratch", None),
        ("model.prior.width=64", "scratch", "does not fit model.prior.width"),
        ("model.gated.width=64", "base", None),
        ("features.mel.hop=256", "scratch", "does not fit features.mel.hop"),
        ("features.content.1.layer=4", "scratch", "does not fit features.content"),
        ("trainer=vocoder", None, None),
    ],
)
def test_a_config_that_does_not_fit_the_base_starts_from_scratch_and_says_so(tmp_path, said, setting, start, note):
    (trainer := make_trainer(load_config(None, [f"run.dir={tmp_path}", setting]))).resolution.report()
    assert trainer.config.train.init_from == start
    assert [note in line for line in said if "does not fit" in line] == [True] * bool(note)


def test_a_run_of_the_first_release_with_the_default_model_goes_on_from_scratch(tmp_path):
    (tmp_path / "checkpoints/step-00000001").mkdir(parents=True)
    (tmp_path / ".melisma-run").touch()
    (tmp_path / "config.json").write_text(json.dumps({"train": {"init_from": None}}))
    assert make_trainer(load_config(None, [f"run.dir={tmp_path}"])).config.train.init_from == "scratch"


def test_the_default_time_follows_the_amount_of_audio():
    assert [tuning_minutes(audio) for audio in (0.5, 6, 19.5, 600)] == [1, 3, 10, 10]


@pytest.mark.parametrize(
    ("minutes", "settings", "ratio"), [(0.5, [], 0.5), (60, [], 1), (60, ["train.base_lr_ratio=0.1"], 0.1)]
)
def test_more_audio_is_tuned_on_harder_unless_the_user_says(tmp_path, minutes, settings, ratio):
    choose_tuning_strength(resolution := Resolution(load_config(None, [f"run.dir={tmp_path}", *settings]), ""), minutes)
    assert resolution.config.train.base_lr_ratio == ratio
