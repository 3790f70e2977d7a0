import re

import librosa
import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
import torch
from helpers import (
    RATE,
    SHARED,
    db,
    levels_db,
    needs_linux,
    needs_shared,
    noise,
    peak_megabytes,
    phrase,
    pitch_accuracy,
    praat_pitch,
    silence,
    vowel,
    write,
)

import melisma
from melisma import MelismaError
from melisma.config import MelConfig
from melisma.data.singers import Singer
from melisma.dsp.mel import MelTransform
from melisma.inference.postprocessing import shift_formants
from melisma.inference.request import singer_shares

SONG = phrase(seed=11)


def note_pitches(audio, notes):
    return np.array(
        [np.median(part[len(part) // 4 : -len(part) // 4]) for part in np.array_split(praat_pitch(audio), notes)]
    )


def test_a_scale_from_c2_to_g6_is_sung_in_tune(sing, said):
    notes = librosa.midi_to_hz(np.array([*range(36, 91, 2), 91]))
    sung = note_pitches(sing(vowel(np.repeat(notes, RATE * 4 // 10))), len(notes))
    assert np.abs(1200 * np.log2(sung / notes)).max() < 50
    assert ["above the range of alto" in message for message in said] == [True]  # and it is within the tracker's


def test_a_high_note_with_a_strong_second_harmonic_keeps_its_octave(sing):
    assert note_pitches(sing(vowel(1400, harmonics=(0.5, 1, 0.2))), 1) == pytest.approx(1400, rel=0.029)


@pytest.mark.parametrize("hz", [35, 2600])
def test_notes_beyond_the_tracker_are_warned_of_with_their_times(sing, said, hz):
    sing(np.concatenate([vowel(220, 2), vowel(hz), vowel(220)]))
    assert re.search(r"beyond the pitch tracker's range.* at 2\.[01] to (2\.9|3\.0) s\.", said[0])


def test_silence_stays_silent(sing):
    output = sing(np.concatenate([vowel(220), silence(3), vowel(260)]))
    assert np.abs(output[RATE + 900 : 4 * RATE - 900]).max() < 10 ** (-60 / 20)
    assert not sing(silence(2), shift="auto").any()


@pytest.mark.parametrize(
    ("rate", "samples"), [(RATE, 441), (RATE, 1), (8000, 12_345), (22_050, 33_333), (96_000, 100_001)]
)
def test_the_length_is_exact_at_any_rate(sing, rate, samples):
    output = sing(soxr.resample(SONG[RATE // 2 :], RATE, rate)[:samples], rate)
    assert (output.shape, output.dtype) == ((samples,), np.float32)
    assert np.isfinite(output).all()


@pytest.mark.parametrize("gain", [0.01, 3])
def test_loudness_follows_the_source_and_never_rises_in_the_rests(sing, gain):
    swell = vowel(180, 2) * np.geomspace(0.1, 1, 2 * RATE, dtype=np.float32)
    source = gain * (np.concatenate([SONG, silence(1), swell, silence(1), SONG]) + noise(10, 5e-4))
    output = sing(source, shift=12)
    before, after = (levels_db(audio, RATE) for audio in (source, output))
    assert np.abs(after - before)[before > before.max() - 28].max() < 2
    before, after = (levels_db(audio, RATE // 10) for audio in (source, output))
    quiet = before < before.max() - 40
    assert quiet.sum() > 15
    assert (after - before)[quiet].max() <= 0


@needs_shared("singing")
def test_loudness_follows_real_singing(sing):
    source, rate = soundfile.read(SHARED / "singing/sources/vocadito-10.flac", dtype="float32")
    output = sing(source, rate, shift=12)
    before, after = (levels_db(audio, rate) for audio in (source, output))
    assert np.abs(after - before)[before > before.max() - 25].max() < 2
    before, after = (levels_db(audio, round(0.4 * rate)) for audio in (source, output))
    assert (after - before)[before < before.max() - 40].max() <= 0


def test_a_very_soft_note_is_singing_and_not_a_rest(sing):
    source = np.concatenate([vowel(220, 2), silence(0.5), 0.02 * vowel(110, 2)])
    soft = slice(round(2.7 * RATE), round(4.3 * RATE))
    assert np.abs(levels_db(sing(source)[soft], 4410) - levels_db(source[soft], 4410)).max() < 1.5


@pytest.mark.parametrize("seconds", [30, pytest.param(240, marks=pytest.mark.slow)])
def test_the_last_onset_still_lines_up(sing, seconds):
    source = np.tile(np.concatenate([np.zeros(24_000), vowel(220, 0.25, 48_000), np.zeros(12_000)]), seconds)[:-1]
    output = sing(source, 48_000)
    assert len(output) == len(source)
    onset = np.argmax(np.abs(output[-48_000:]) > 0.02) - np.argmax(np.abs(source[-48_000:]) > 0.02)
    assert abs(onset) / 48_000 < 0.01


@pytest.mark.parametrize(
    ("excitation", "rounds", "shift"), [("pulses", 0, 0), ("pulses", 8, 0), ("source", 0, 0), ("source", 8, -12)]
)
def test_a_steady_vowel_has_no_dip_and_no_click_at_a_join(voice, sing, monkeypatch, excitation, rounds, shift):
    source, options = vowel(220.5 * 2 ** (-shift / 12), 11), {"shift": shift, "excitation": excitation, "steps": 0}
    monkeypatch.setattr(voice.request("alto").synthesisers[excitation].vocoder, "rounds", rounds)
    # Without loudness matching, which would hide a dip.
    monkeypatch.setattr("melisma.inference.renderer.match_loudness", lambda audio, *rest: audio)
    unjoined = sing(source, **options)[RATE:-RATE]
    monkeypatch.setattr("melisma.inference.windows.WINDOW_SECONDS", 1.5)
    output = sing(source, **options)[RATE:-RATE]
    assert np.abs(np.diff(levels_db(output, 800))).max() < np.abs(np.diff(levels_db(unjoined, 800))).max() + 0.3
    between_harmonics = np.abs(librosa.stft(output, n_fft=2000, hop_length=250))[5:100:10].sum(0)[8:-8]
    assert between_harmonics.max() < 3 * np.median(between_harmonics)


@pytest.mark.slow
@needs_linux
def test_five_minutes_of_vibrato_take_the_memory_of_one(run, tmp_path):
    def peak(seconds):
        song = vowel(220 * 2 ** (0.03 * np.sin(2 * np.pi * 5.5 * np.arange(seconds * RATE) / RATE)))
        path = write(tmp_path / "in.wav", song)
        return peak_megabytes("convert", run, path, "-o", tmp_path / "out.wav", "--singer", "alto", "--shift", 0)

    minute = peak(60)
    assert peak(300) - minute < 30  # one copy of the further audio would take 42
    assert np.ptp(levels_db(soundfile.read(tmp_path / "out.wav")[0], 4410)[2:-2]) < 2


@pytest.mark.parametrize(
    "seconds", [29.9, pytest.param(30.1, marks=pytest.mark.slow), pytest.param(65, marks=pytest.mark.slow)]
)
def test_the_last_repeat_converts_as_well_as_the_first(sing, seconds):
    part = phrase(seed=4, seconds=3, singer="alto")[: 258 * 512]
    output = sing(np.resize(part, round(seconds * RATE)), steps=0)
    first, last = output[: len(part)], output[(len(output) // len(part) - 1) * len(part) :][: len(part)]
    real, *sung = (MelTransform(MelConfig())(torch.from_numpy(audio))[30:-30] for audio in (part, first, last))
    assert (sung[1] - real).abs().mean() < 1.15 * (sung[0] - real).abs().mean()
    assert pitch_accuracy(part, last) > 0.95


def test_noise_between_vowels_stays_noise(sing):
    hiss = scipy.signal.sosfilt(scipy.signal.butter(6, 4000, "high", fs=RATE, output="sos"), noise(0.2, 0.03))
    middle = sing(np.concatenate([vowel(220), hiss, vowel(220)]))[RATE + 2000 : RATE + 7000]
    lags = librosa.autocorrelate(middle)
    assert lags[195:206].max() < 0.3 * lags[0]
    assert db(middle) == pytest.approx(db(hiss), abs=1.5)


@pytest.mark.parametrize("shift", [0, -3, 0.5])
def test_a_shift_is_taken_at_its_word(sing, shift):
    assert note_pitches(sing(vowel(110), shift=shift), 1) == pytest.approx(110 * 2 ** (shift / 12), rel=0.01)


def test_the_automatic_octave_is_decided_once_for_the_song(sing, said):
    notes = np.array([150] * 13 + [300] * 3)
    sung = note_pitches(sing(vowel(np.repeat(notes, RATE)), shift="auto"), len(notes))
    assert sung == pytest.approx(2 * notes, rel=0.02)
    assert said == ["Automatic shift for the audio as alto: +12 semitones"]


@pytest.mark.parametrize("sampler", ["ddim", "ddpm", "pndm", "dpm"])
def test_one_seed_gives_one_result_and_every_sampler_keeps_the_melody(sing, sampler):
    first, again, other = (sing(SONG, shift=12, sampler=sampler, steps=4, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert pitch_accuracy(SONG, first, 12) > 0.9


def test_a_blend_lies_between_its_singers(sing):
    def brightness(singer):
        return np.median(librosa.feature.spectral_centroid(y=sing(SONG, singer=singer, shift=6), sr=RATE))

    assert brightness("baritone") < brightness("alto:0.5,baritone:0.5") < brightness("alto")
    assert np.array_equal(sing(SONG, singer="alto:2, baritone:0"), sing(SONG, singer="alto"))


def test_blends_are_read_with_care():
    singers = [Singer("a"), Singer("b:c"), Singer("d, e")]
    assert singer_shares("a:3,b:c:1", singers).tolist() == [0.75, 0.25, 0]
    assert singer_shares("d, e", singers).tolist() == [0, 0, 1]
    for wrong in ["a:-1,b:c:2", "a:0", "a:nan", "a:inf", "a:much", "z:1", ""]:
        with pytest.raises(MelismaError):
            singer_shares(wrong, singers)


def test_a_formant_shift_moves_the_envelope_and_not_the_pitch(sing):
    harmonics = 0.02 + np.exp(-(((np.arange(1, 60) * 100 - 2000) / 300) ** 2))
    mel = MelTransform(MelConfig())(torch.from_numpy(vowel(100, harmonics=harmonics)))
    moved = shift_formants(mel, torch.full([len(mel)], 100.0), 4, MelConfig())
    assert librosa.mel_frequencies(130, fmax=RATE / 2)[1 + moved[40].argmax()] == pytest.approx(2520, rel=0.05)
    plain, bright = (sing(SONG, shift=12, formant=formant) for formant in (0, 4))
    assert pitch_accuracy(SONG, bright, 12) > 0.9
    centroid = [np.median(librosa.feature.spectral_centroid(y=audio, sr=RATE)) for audio in (plain, bright)]
    assert centroid[1] > 1.05 * centroid[0]


def test_the_gate_mutes_the_rests_and_leaves_the_singing(sing):
    source = np.concatenate([vowel(220), silence(2), vowel(220)]) + noise(4, 0.003)
    plain, gated = sing(source), sing(source, gate=-45)
    assert db(plain[60_000:120_000]) > -70
    assert not gated[60_000:120_000].any()
    np.testing.assert_allclose(gated[:RATE], plain[:RATE], atol=1e-6)


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_a_file_matches_the_array_and_says_what_it_is(voice, sing, tmp_path, suffix):
    voice.convert_file(write(tmp_path / "in.wav", SONG, subtype="FLOAT"), tmp_path / f"out{suffix}", "alto", 0)
    with soundfile.SoundFile(tmp_path / f"out{suffix}") as file:
        assert (file.format, "converted voice" in file.comment) == (suffix[1:].upper(), True)
        np.testing.assert_allclose(file.read(), sing(SONG), atol=1e-6)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"singer": 0}, "by name, not by 0"), ({"singer": {0: 1}}, "no singer 0"), ({"rate": None}, "sample rate")],
)
def test_an_argument_of_the_wrong_type_is_named(sing, wrong, message):
    with pytest.raises(MelismaError, match=message):
        sing(SONG, **wrong)


def test_the_api_reads_well_at_a_prompt(voice, tmp_path):
    assert {"Voice", "MelismaError"} <= set(dir(melisma))
    done = repr(voice.convert_file(write(tmp_path / "a.wav", SONG[:RATE]), tmp_path / "b.wav", "alto", 3))
    assert "shift=3" in done
    assert "tensor" not in done


def test_an_output_that_is_an_input_is_refused(voice, run, cli, tmp_path):
    song = write(tmp_path / "in/a.mix.wav", SONG)
    before = song.read_bytes()
    (tmp_path / "link.wav").hardlink_to(song)
    for output in (song, tmp_path / "in/../in/a.mix.wav", tmp_path / "link.wav"):
        with pytest.raises(MelismaError, match="also an input"):
            voice.convert_file(song, output, "alto")
    with pytest.raises(MelismaError, match="also an input"):
        voice.convert_file(song, tmp_path / "in/a.wav", "alto", backing=song)
    assert "also the input" in cli("convert", run, song.parent, "-o", song.parent, succeeds=False)
    assert song.read_bytes() == before


def test_a_folder_is_converted_around_a_bad_file(run, cli, tmp_path):
    for name in ["a.wav", "a.flac", "take 1.v2.wav"]:
        write(tmp_path / "in" / name, SONG[:RATE])
    (tmp_path / "in/b\x1b[2J.wav").write_text("not audio")
    for _ in range(2):  # the second time, the results lie among the inputs
        output = cli("convert", run, tmp_path / "in", "-o", tmp_path / "in/out", "--singer", "alto", succeeds=False)
        assert "b\\x1b[2J.wav: it is not audio" in output
        assert "1 of 4 files" in output
    assert {path.name for path in (tmp_path / "in/out").iterdir()} == {"a.wav.wav", "a.flac.wav", "take 1.v2.wav"}


def test_a_click_in_silence_survives(sing):
    output = sing(0.5 * np.eye(1, RATE // 2, 11_000, dtype=np.float32)[0])
    assert np.abs(output).argmax() == pytest.approx(11_000, abs=10)
    assert 0.1 < np.abs(output).max() < 0.7
