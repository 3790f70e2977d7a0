"""From a song to a finished file: separating, mixing, gating, formats and presets."""

import json
import shutil
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from helpers import RATE, ROOT, db, finish, noise, phrase, praat_pitch, silence, start, vowel, write
from scipy.signal import correlate, resample_poly

from melisma import MelismaError
from melisma.audio.meta import scan_audio
from melisma.audio.reading import ArraySource, open_audio
from melisma.audio.writing import write_audio
from melisma.dsp.dynamics import loudness_lufs
from melisma.features.separation import Separator
from melisma.formats.preset import load_preset, save_preset
from melisma.io.console import log
from melisma.music.effects import transposed

SONG, BAND_RATE = phrase(1, 2), 48_000
BAND = np.stack([vowel(330, 3, BAND_RATE), -vowel(110, 3, BAND_RATE)], 1)


@pytest.fixture
def mix(voice, tmp_path):
    def make(song=SONG, band=BAND, rate=BAND_RATE, shift=0, **options):
        files = write(tmp_path / "in.wav", song, subtype="FLOAT"), tmp_path / "out.wav"
        backing = None if band is None else write(tmp_path / "band.wav", band, rate, subtype="FLOAT")
        voice.convert_file(*files, "alto", shift, backing=backing, **options)
        return soundfile.read(tmp_path / "out.mix.wav", dtype="float32")

    return make


@pytest.mark.parametrize(("shift", "vocal_db"), [(12, 0), (0, -6)])
def test_the_vocal_keeps_its_balance_over_an_untouched_backing(shift, vocal_db, mix, tmp_path):
    mixed, rate = mix(shift=shift, vocal_db=vocal_db)
    assert (mixed.shape, rate) == (BAND.shape, BAND_RATE)
    left, right = (mixed - BAND).T
    assert left == pytest.approx(right, abs=1e-5)
    assert loudness_lufs([left], rate) == pytest.approx(loudness_lufs([SONG], RATE) + vocal_db, abs=0.25)
    vocal = soxr.resample(soundfile.read(tmp_path / "out.wav")[0], RATE, rate)
    assert np.corrcoef(left[: len(vocal)], vocal)[0, 1] > 0.9999


def test_loudness_is_that_of_the_standard():
    assert loudness_lufs([0.1 * np.sin(2 * np.pi * 997 * np.arange(3 * RATE) / RATE)], RATE) == pytest.approx(
        -23, abs=0.3
    )


def test_a_loud_mix_is_limited_and_not_turned_down(mix):
    band = BAND * np.repeat([4, 1, 1], BAND_RATE)[:, None]
    mixed = mix(3 * SONG, band)[0]
    assert -1.5 < 20 * np.log10(np.abs(resample_poly(mixed, 8, 1)).max()) <= -1
    assert db(mixed[-20_000:-999] - band[-20_000:-999]) < db(band[-20_000:]) - 30


@pytest.mark.parametrize(("song", "samples"), [(np.concatenate([SONG, silence(2)]), 40_000), (phrase(1, 4), 64_000)])
def test_a_mono_backing_sets_the_rate_and_length_unless_singing_would_be_cut(song, samples, mix, said):
    mixed, rate = mix(song, vowel(330, 2.5, 16_000), 16_000)
    assert (mixed.shape, rate) == ((samples, 2), 16_000)
    assert any("goes on after the backing" in message for message in said) == (samples == 64_000)


@pytest.mark.parametrize(("shift", "keep", "moved"), [(14, False, 2), (-3, False, -3), (2, True, 0)])
def test_the_backing_follows_a_change_of_key(shift, keep, moved, mix, said):
    band = BAND * (np.arange(len(BAND)) > 2.2 * BAND_RATE)[:, None]
    mixed = mix(band=band, shift=shift, keep_backing=keep)[0]
    assert mixed.shape == band.shape
    for side, hz in zip(mixed[-BAND_RATE * 6 // 10 :].T, (330, 110), strict=True):
        assert np.median(praat_pitch(soxr.resample(side, BAND_RATE, RATE))) == pytest.approx(
            hz * 2 ** (moved / 12), 0.01
        )
    assert np.argmax(np.abs(mixed[2 * BAND_RATE :, 0]) > 0.08) / BAND_RATE == pytest.approx(0.2, abs=0.02)
    assert any("different key" in message for message in said) == keep


@pytest.mark.parametrize("semitones", [2, -3])
def test_a_moved_backing_keeps_its_bass_in_tune_and_its_drums_sharp(semitones):
    def moved(audio):
        return np.concatenate(list(transposed([np.stack([audio, audio], 1)], RATE, len(audio), semitones)))[:, 0]

    notes, hits = [41.2, 55, 49, 82.4, 61.7], np.arange(RATE // 4, 5 * RATE // 2, RATE // 2)
    drums = np.zeros(5 * RATE // 2, np.float32)
    drums[hits[:, None] + np.arange(2000)] = noise(1, 0.3)[:2000] * np.exp(-np.arange(2000) / 300)
    band = moved(np.concatenate([vowel(hz, 0.5) for hz in notes]) + drums)
    for hz, note in zip(np.multiply(notes, 2 ** (semitones / 12)), np.split(band, 5), strict=True):
        cents = np.arange(-100, 100)
        waves = np.exp(-2j * np.pi * np.outer(hz * 2 ** (cents / 1200), np.arange(13_000) / RATE))
        assert abs(cents[np.abs(waves @ (note[4500:17_500] * np.hanning(13_000))).argmax()]) <= 5
    power = moved(drums) ** 2
    before, hit = (power[hits[:, None] + np.arange(*span)].sum() for span in ((-4000, -200), (-200, 1000)))
    assert before < hit / 300
    assert hit > 0.5 * np.square(drums).sum()


def test_a_reverb_rings_on_in_stereo_and_leaves_the_vocal_dry(mix, tmp_path):
    tails = [mix(band=None, reverb=amount)[0][2 * RATE :][: RATE // 4] for amount in (0.2, 0.6)]
    assert db(tails[1]) - db(tails[0]) == pytest.approx(8.4, abs=0.5)
    assert db(SONG) - 45 < db(tails[0]) < db(SONG) - 15
    assert abs(np.corrcoef(*tails[0].T)[0, 1]) < 0.7
    assert db(soundfile.read(tmp_path / "out.wav")[0][-RATE // 10 :]) < -60


def test_a_vocal_peaks_above_full_scale_only_if_its_source_did(sing):
    pressed = np.tanh(30 * SONG)
    assert np.abs(sing(pressed, shift=-5, excitation="pulses")).max() <= 1
    assert np.abs(sing(1.01 * pressed, shift=-5, excitation="pulses")).max() > 1.2


@pytest.mark.parametrize("entry", ["array", "stream"])
def test_an_automatic_gate_mutes_the_room_and_keeps_the_singing(entry, voice, sing):
    song = np.concatenate([silence(1), SONG, silence(1)]) + noise(4, 0.002)
    sung = sing(song, gate="auto") if entry == "array" else voice.stream(RATE, "alto", gate="auto").process(song)
    assert max(db(sung[RATE // 2 : RATE]), db(sung[-RATE // 2 :])) < -90
    assert db(sung) == pytest.approx(db(song), abs=1)


@pytest.mark.parametrize(("suffix", "rate"), [(".mp3", RATE), (".m4a", RATE), (".ogg", RATE), (".mp3", 96_000)])
def test_a_lossy_file_lines_up(suffix, rate, tmp_path):
    song, path = soxr.resample(SONG, RATE, rate), tmp_path / f"a{suffix}"
    write_audio(path, [np.stack([song, song / 2], 1)], rate, "A voice, made with Melisma: 歌手")
    read = np.concatenate(list(scan_audio(open_audio(path)).mono(RATE)))
    assert len(read) == pytest.approx(len(SONG), abs=1024)
    assert correlate(read, SONG).argmax() - len(SONG) + 1 == pytest.approx(0, abs=2)


def test_a_preset_repeats_a_conversion_and_options_override_it(cli, run, voice, tmp_path):
    song, preset = write(tmp_path / "song.wav", SONG[:RATE]), tmp_path / "mine.json"

    def convert(name, *options):
        cli("convert", run, song, "-o", tmp_path / name, *options)
        return (tmp_path / name).read_bytes()

    settings = ["--singer", "alto:3,baritone:1", "--shift=-2", "--tune", "auto", "--gate=-50", "--seed", 4]
    first = convert("a.wav", *settings, "--formant", 2, "--save-preset", preset)
    assert convert("b.wav", "--preset", preset) == first
    assert convert("c.wav", "--preset", preset, "--formant", 0) == convert("d.wav", *settings) != first
    voice.convert_file(song, tmp_path / "e.wav", **load_preset(preset))
    assert (tmp_path / "e.wav").read_bytes() == first


def test_a_preset_names_no_file_and_replaces_only_a_preset(tmp_path):
    path = tmp_path / "a.json"
    for tree, cause in [({"preset": {"pitch_out": "x.csv"}}, "has no pitch_out"), ({"format_version": 2}, "Upgrade")]:
        path.write_text(json.dumps({"format_version": 1} | tree))
        with pytest.raises(MelismaError, match=cause):
            load_preset(path)
    with pytest.raises(MelismaError, match="is not a preset"):
        save_preset(path, {"shift": 1})


def test_demucs_comes_from_one_commit_and_runs_no_code_of_its_own(demucs, tmp_path):
    demucs("b" * 40)
    with pytest.raises(MelismaError, match="could not be downloaded"):
        Separator(torch.device("cpu"))
    shutil.rmtree(tmp_path / "hub")
    demucs()
    assert Separator(torch.device("cpu")).model.segment == 2
    assert "this" not in sys.modules


def test_the_vocal_and_the_backing_add_up_to_the_song(demucs, monkeypatch):
    demucs()
    monkeypatch.setattr("melisma.features.separation.BLOCK_SECONDS", 2)
    vocal, backing = (
        np.concatenate(list(each.blocks())) for each in Separator(torch.device("cpu")).split(ArraySource(BAND, 48_000))
    )
    assert (vocal.shape, backing.shape) == ((len(BAND), 1), BAND.shape)
    assert db(vocal) > db(BAND) - 40
    assert vocal[:, 0] + backing.mean(1) == pytest.approx(BAND.mean(1), abs=1e-5)


@pytest.fixture
def middle_is_the_vocal(monkeypatch):
    """In place of trained weights: the vocal is the middle of the stereo picture."""

    def apply(model, mix, **options):
        return torch.stack([0 * mix] * 3 + [mix.mean(1, keepdim=True).expand_as(mix)], 1)

    monkeypatch.setattr("demucs.apply.apply_model", apply)
    return np.stack([SONG + vowel(500, 2), SONG - vowel(500, 2)], 1)


def test_a_full_song_becomes_a_cover(demucs, middle_is_the_vocal, voice, sing, tmp_path):
    demucs()
    song = write(tmp_path / "song.wav", middle_is_the_vocal, subtype="FLOAT")
    voice.convert_file(song, tmp_path / "cover.wav", "alto", 12, separate=True)
    vocal, mixed = (soundfile.read(tmp_path / name)[0] for name in ("cover.wav", "cover.mix.wav"))
    assert db(vocal - sing(SONG, shift=12)) < db(vocal) - 25
    assert (mixed[:, 0] - mixed[:, 1]) / 2 == pytest.approx(vowel(500, 2), abs=1e-4)
    assert np.corrcoef(mixed.mean(1), vocal)[0, 1] > 0.999


def test_a_voice_is_learnt_from_full_songs(demucs, middle_is_the_vocal, cli, tiny, tmp_path):
    demucs()
    write(tmp_path / "songs/a.wav", middle_is_the_vocal)
    cli("train", tmp_path / "songs", "--out", tmp_path / "run", "--separate", *tiny)
    (singer,) = json.loads((tmp_path / "run/voice/config.json").read_text())["singers"]
    assert singer["median_hz"] == pytest.approx(np.median((hz := praat_pitch(SONG))[hz > 0]), rel=0.1)


def test_what_is_missing_for_separating_is_named(voice, cli, recordings, tmp_path, monkeypatch):
    song = write(tmp_path / "song.wav", SONG)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MelismaError, match="could not be downloaded"):
        Separator(torch.device("cpu"))
    monkeypatch.setitem(sys.modules, "demucs", None)
    with pytest.raises(MelismaError, match=r"pip install \"\.\[separate\]"):
        voice.convert_file(song, tmp_path / "out.wav", "alto", separate=True)
    assert ".[separate]" in cli("train", recordings, "--out", tmp_path / "run", "--separate", succeeds=False)


@pytest.mark.slow
def test_the_recipe_makes_an_arrangement(tiny, tmp_path):
    said = finish(start([ROOT / "egs/arrangement/run.sh", *tiny], tmp_path), timeout=600)
    assert "is C-major, then D-major from" in said
    names = ["cover", "cover.harmony-1", "cover.harmony-2", "cover.double-1", "cover.mix"]
    assert [soundfile.info(tmp_path / f"runs/arrangement/{name}.wav").frames for name in names] == [16 * RATE] * 5
    assert (tmp_path / "runs/arrangement/pitch.png").stat().st_size > 20_000


@pytest.mark.slow
def test_the_recipe_makes_a_cover(recordings, tiny, tmp_path):
    song, band = write(tmp_path / "my song.wav", SONG), write(tmp_path / "band.wav", BAND, BAND_RATE)
    finish(
        start([ROOT / "egs/svc/cover.sh", recordings / "alto", song, "--backing", band, *tiny], tmp_path), timeout=600
    )
    assert soundfile.info(tmp_path / "runs/alto/covers/my song.mix.wav").frames == len(BAND)


def test_a_conversion_returns_every_warning_that_it_logs(voice, tmp_path, caplog):
    song, band = (
        write(tmp_path / "song.wav", phrase(1, 3) + noise(3, 0.03)),
        write(tmp_path / "band.wav", vowel(110, 1)),
    )
    log.addHandler(caplog.handler)
    done = voice.convert_file(song, tmp_path / "out.wav", "baritone", 23, backing=band, keep_backing=True)
    log.removeHandler(caplog.handler)
    assert {each.text for each in done.warnings} == {r.getMessage() for r in caplog.records if r.levelname == "WARNING"}
    assert {each.kind for each in done.warnings} >= {"noise", "range", "key", "short backing"}
