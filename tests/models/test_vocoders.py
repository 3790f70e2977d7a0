"""The neural vocoders' mathematics, their folders, and choosing one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, ROOT, assert_identical, finish, phrase, praat_pitch, start, vowel, write
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from melisma import MelismaError, Voice
from melisma.audio.melody import Melody
from melisma.config import MelConfig, PitchConfig, RefinerConfig, VocoderConfig, WaveRNNConfig
from melisma.dsp.mel import MelTransform
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder import save_vocoder
from melisma.formats.vocoder_choice import build_vocoder
from melisma.models.vocoders.distributions import LogisticMixture, MuLawClasses, mu_law_decode, mu_law_encode
from melisma.models.vocoders.refiner import Refiner
from melisma.models.vocoders.wavernn import WaveRNN, fold, unfold

MEL = MelConfig()
SMALL_MEL = MelConfig(8000, 256, hop=64, bands=32)
GAN = RefinerConfig(rounds=1, width=4, blocks=2)


def steady(frames, hz=220.0):
    return Melody(torch.full((frames,), hz), torch.ones(frames, dtype=torch.bool))


def trained_refiner(mel=MEL):
    torch.manual_seed(0)
    refiner = Refiner(mel, GAN).requires_grad_(False)
    refiner.output.weight.normal_(0, 0.1)
    return refiner


@pytest.fixture(scope="module")
def refiner(tmp_path_factory):
    save_vocoder(folder := tmp_path_factory.mktemp("refiner"), trained_refiner())
    return folder


@torch.no_grad()
def test_the_refiner_starts_as_the_weightless_vocoder():
    audio = phrase(seconds=1)
    inputs = MelTransform(MEL)(torch.from_numpy(audio)), PitchTracker(PitchConfig(), MEL)(audio)
    weightless = build_vocoder(VocoderConfig(rounds=GAN.rounds), MEL)(*inputs)
    assert torch.allclose(Refiner(MEL, GAN)(*inputs), weightless, atol=1e-4)
    assert not torch.allclose(trained_refiner()(*inputs), weightless, atol=1e-3)


def test_mu_law_round_trips():
    classes, audio = torch.arange(512), torch.linspace(-1, 1, 10_001)
    assert torch.equal(mu_law_encode(mu_law_decode(classes, 512), 512), classes)
    error = (mu_law_decode(mu_law_encode(audio, 512), 512) - audio).abs()
    assert (error <= 0.0125 * (audio.abs() + 1 / 511)).all()  # half a step: ln(512) / 511 of the size


@given(st.integers(1, 500), st.integers(2, 20), st.integers(0, 40))
def test_folding_round_trips(length, overlap, more):
    signal = torch.randn(length, generator=torch.Generator().manual_seed(length))
    assert torch.allclose(unfold(fold(signal, overlap + more, overlap), overlap, length), signal, atol=1e-6)


def test_a_fold_warms_up_unheard_and_then_fades_in():
    joined = unfold(torch.tensor([[0.0] * 10, [1.0] * 10]), 4, 16)
    assert joined.tolist() == [0] * 8 + [0.25, 0.75] + [1] * 6


@pytest.mark.parametrize("kind", ["raw", "mol"])
def test_a_likelihood_sums_to_one_over_its_bins_and_the_draws_follow_it(kind):
    torch.manual_seed(0)
    if kind == "raw":
        distribution, bins, outputs = MuLawClasses(6), mu_law_decode(torch.arange(64), 64), torch.randn(66)
        outputs[-1] = 3
    else:  # one part is narrower than a bin, and one spills over the top
        distribution, bins = LogisticMixture(3), torch.linspace(-1, 1, 2**16, dtype=torch.float64)
        outputs = torch.tensor([0.0, 0.5, 1.0, -12, 0, 14, -8, 0, 3], dtype=torch.float64)
    previous = torch.tensor(0.2)
    shares = distribution.log_likelihood(outputs.expand(len(bins), -1), previous, bins).exp()
    assert float(shares.sum()) == pytest.approx(1, abs=1e-5)
    draws = distribution.draw(outputs.expand(20_000, -1), previous, torch.rand(20_000, 2))
    for edge in (-0.5, -0.1, 0.19, 0.25, 0.9):
        assert float((draws < edge).float().mean()) == pytest.approx(float(shares[bins < edge].sum()), abs=0.012)


@torch.no_grad()
@pytest.mark.parametrize("mode", ["raw", "mol"])
def test_generating_step_by_step_agrees_with_teacher_forcing(mode):
    torch.manual_seed(0)
    model = WaveRNN(SMALL_MEL, WaveRNNConfig(mode, width=16, layers=2))
    mel, pitch, stepwise = torch.randn(5, 32) - 4, torch.linspace(100, 400, 5), []
    hook = model.output.register_forward_hook(lambda _module, _inputs, output: stepwise.append(output))
    audio = model(mel, Melody(pitch, pitch > 150))
    hook.remove()
    forced = model.teacher_forced(mel[None], Melody(pitch[None], pitch[None] > 150), audio[None], 0, 320)
    assert audio.std() > 0.01
    assert torch.allclose(torch.cat(stepwise, 1), forced, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "steps"), [("raw", 500), ("mol", 400)])
def test_wavernn_learns_a_sung_note(cli, tmp_path, mode, steps):
    write(tmp_path / "in/note.wav", vowel(220 * 2 ** (np.sin(np.arange(RATE) * 30 / RATE) / 60)))
    model = {"mode": mode, "bits": 8, "width": 32, "target": 1500, "overlap": 400}
    settings = [f"features.mel={json.dumps(vars(SMALL_MEL))}", f"vocoder_training.wavernn={json.dumps(model)}"]
    quick = [f"train.max_steps={steps}", "train.batch_size=8", "train.optimizer.learning_rate=0.01"]
    cli(
        "train",
        tmp_path / "in",
        "--config",
        ROOT / "egs/vocoder/wavernn.json",
        "--out",
        tmp_path / "run",
        *settings,
        *quick,
    )
    vocoder = build_vocoder(VocoderConfig(str(tmp_path / "run")))
    mel = MelTransform(SMALL_MEL)(torch.from_numpy(vowel(220, rate=8000)))
    sung = PitchTracker(PitchConfig("praat", 55, 1800), SMALL_MEL).track(vocoder(mel, steady(len(mel))).numpy())
    assert np.mean(np.abs(1200 * np.log2(np.maximum(sung, 1) / 220)) < 50) > 0.8


def test_every_command_takes_a_vocoder(cli, run, refiner, tmp_path, monkeypatch):
    song, calls, refine = write(tmp_path / "in/song.wav", phrase(seconds=1)), [], Refiner.refine
    monkeypatch.setattr(Refiner, "refine", lambda *arguments: calls.append(1) or refine(*arguments))
    monkeypatch.setattr("melisma.app.serve", lambda voice, *_: voice.convert(phrase(seconds=1), RATE, "alto"))
    for command in (
        ["convert", run, song, "-o", tmp_path / "out.wav", "--singer=alto"],
        ["resynthesize", song, "-o", tmp_path / "out.wav"],
        ["evaluate", run, song.parent, "-o", tmp_path / "report", "--recognizer=none", "--speaker-model=none"],
        ["app", run],
    ):
        calls.clear()
        cli(*command, "--vocoder", refiner)
        assert calls, command
    assert soundfile.info(tmp_path / "out.wav").frames == RATE


def test_a_refined_note_has_no_dip_at_a_join(cli, refiner, tmp_path):
    cli("resynthesize", write(tmp_path / "in.wav", vowel(220, 13)), "-o", tmp_path / "out.wav", "--vocoder", refiner)
    join = soundfile.read(tmp_path / "out.wav", dtype="float32")[0][6 * RATE : 7 * RATE]
    assert np.abs(praat_pitch(join)[5:-5] - 220).max() < 2
    assert np.ptp(join.reshape(-1, 2205).std(1)) < 0.01


@pytest.mark.parametrize("change", [{"hop": 256}, {"bands": 80}, {"high_hz": 8000}, {"sample_rate": 48_000}])
def test_a_vocoder_with_another_mel_is_refused_by_the_field(refiner, change):
    with pytest.raises(MelismaError, match=f"its {next(iter(change))} is"):
        build_vocoder(VocoderConfig(str(refiner)), replace(MEL, **change))


def test_a_mel_that_is_only_spelt_otherwise_fits(refiner):
    loaded = build_vocoder(VocoderConfig(str(refiner)), replace(MEL, window_size=2048, high_hz=22_050))
    assert_identical(loaded.state_dict(), trained_refiner().state_dict())
    with pytest.raises(MelismaError, match="Only the weightless"):
        build_vocoder(VocoderConfig(str(refiner), rounds=3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format_version is 2"),
        ({"kind": "other"}, "none of gan, wavernn, bigvgan"),
        ({"gan": {"width": 1024, "blocks": 32}}, "does not fit its config"),
        ({"mel": None}, "mel is a section"),
    ],
)
def test_a_damaged_vocoder_is_refused(refiner, tmp_path, change, message):
    config = shutil.copytree(refiner, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(MelismaError, match=message):
        build_vocoder(VocoderConfig(str(config.parent)))


def test_a_voice_carries_its_vocoder_and_may_name_none_outside_itself(cli, recordings, tiny, refiner, tmp_path):
    cli("train", recordings, "--out", tmp_path / "run", *tiny, f"vocoder.name={refiner}")
    copied = (tmp_path / "run/voice/vocoder/model.safetensors").stat().st_ino
    cli("train", recordings, "--out", tmp_path / "run", *tiny, f"vocoder.name={refiner}", "train.max_steps=3")
    assert (tmp_path / "run/voice/vocoder/model.safetensors").stat().st_ino == copied  # it is copied once
    cli("export-space", tmp_path / "run", "-o", tmp_path / "space")
    alone = shutil.move(tmp_path / "space/voice", tmp_path / "alone")
    assert_identical(Voice.load(alone).vocoder.state_dict(), load_file(refiner / "model.safetensors"))
    shutil.rmtree(alone / "vocoder")
    with pytest.raises(MelismaError, match="lacks its vocoder"):
        Voice.load(alone)
    assert Voice.load(alone, vocoder="weightless").vocoder.rounds == 0
    config = json.loads((alone / "config.json").read_text())
    (alone / "config.json").write_text(json.dumps(config | {"vocoder": {"name": str(refiner)}}))
    with pytest.raises(MelismaError, match="A voice may name only"):
        Voice.load(alone)


@pytest.mark.slow
def test_the_recipe_script_trains(recordings, tmp_path):
    script = ROOT / "egs/vocoder/run.sh"
    finish(start([script, "gan", recordings, "train.max_steps=2"], tmp_path))
    assert (tmp_path / f"runs/{recordings.name}-gan/vocoder/model.safetensors").is_file()
