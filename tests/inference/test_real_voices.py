"""Breath, rasp, fry, whispers, hum and duets: what real throats and rooms add to clean notes."""

import re

import numpy as np
import pytest
import soxr
import throats
from helpers import RATE, db, levels_db, phrase, praat_pitch, silence, vowel, write
from throats import band_levels_db, hnr_db, subharmonic_db, with_long_rests

from melisma.audio.meta import scan_audio
from melisma.audio.reading import ArraySource
from melisma.config import MelConfig, PitchConfig
from melisma.features.pitch import PitchTracker

ROOMS = {
    "hum": lambda: throats.mains(50, 10),
    "buzz": lambda: throats.mains(100, 10, harmonics=12),
    "rumble": lambda: throats.rumble(10),
}


@pytest.fixture(scope="module")
def track():
    return PitchTracker(PitchConfig(), MelConfig()).track


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_is_not_sung_and_changes_no_octave(sing, said, room):
    source = with_long_rests() + ROOMS[room]()
    output, rest = sing(source, shift="auto"), slice(round(2.2 * RATE), round(5.8 * RATE))
    assert said[-1] == "Automatic shift for the audio as alto: +0 semitones"
    (warning,) = said[:-1]
    assert ("background noise" if room == "rumble" else " Hz hum, ") in warning
    levels = band_levels_db(source[rest])
    sidebands = np.append(-100, levels[:-1] - 45)  # turning a hum down, frame by frame, spreads a little of it upwards
    assert (band_levels_db(output[rest]) <= np.maximum(levels, sidebands).clip(min=-100)).all()


@pytest.mark.parametrize("room", ["hum", "buzz"])
def test_hum_is_no_part_of_a_singers_range(track, room):
    clean, hummed = (track(with_long_rests() + gain * ROOMS[room]()) for gain in (0, 1))
    limits = [np.percentile(hz[hz > 0], [1, 50, 99]) for hz in (clean, hummed)]
    assert limits[1] == pytest.approx(limits[0], rel=0.02)


def test_a_soft_note_at_the_pitch_of_the_mains_is_still_a_note(track):
    hz = track(np.concatenate([vowel(220), 0.2 * vowel(throats.vibrato(100))]))
    assert np.mean(hz[100:] > 0) > 0.95


@pytest.mark.parametrize("shift", [0, 12, -5])
@pytest.mark.parametrize("sound", [throats.breathy, throats.hissing, throats.scream])
def test_breath_and_screams_keep_their_noise(sing, sound, shift):
    source = sound()
    assert 6 < hnr_db(source) < 11
    assert hnr_db(sing(source, shift=shift)) == pytest.approx(hnr_db(source), abs=4)


def test_the_pulses_of_fry_survive_and_choose_no_octave(sing, said):
    source, pulses = throats.fry()
    output = sing(source, shift="auto")
    after, before = (output[pulses[1:-1, None] + np.arange(*span)] for span in ((0, 220), (-300, -80)))
    assert db(after) > db(before) + 10
    assert said[-1] == "Automatic shift for the audio as alto: +0 semitones"


@pytest.mark.parametrize("shift", [0, 5])
def test_a_rasp_keeps_its_note_and_its_roughness(sing, track, shift):
    source, hz = throats.rasp(200), 200 * 2 ** (shift / 12)
    assert np.mean(np.abs(track(source) / 200 - 1) < 0.03) > 0.95
    rough, smooth = (sing(audio, shift=shift) for audio in (source, throats.throat(throats.glottis(200))))
    assert subharmonic_db(smooth, hz) + 10 < subharmonic_db(rough, hz) < -10


def test_a_whisper_stays_a_whisper(sing, track):
    source = throats.whisper()
    output = sing(source, shift="auto")
    assert not track(source).any()
    assert np.mean(praat_pitch(output) > 0) <= np.mean(praat_pitch(source) > 0) + 0.05
    low, voice = band_levels_db(output, (20, 300, 8000))
    assert low < voice - 10


def test_a_straight_c5_is_one_note(sing, track):
    source = throats.throat(throats.glottis(523.25))
    assert track(source)[3:-3] == pytest.approx(523.25, rel=0.01)
    assert praat_pitch(sing(source))[5:-5] == pytest.approx(523.25, rel=0.01)


def test_a_glide_below_the_tracker_is_warned_of(sing, said):
    sing(np.concatenate([vowel(np.geomspace(110, 30, 2 * RATE)), silence(0.5)]))
    assert re.search(r"beyond the pitch tracker's range.* at 1\.[1-4] to 2\.[01] s\.", said[0])


def duet(first, second):
    return np.stack([first + second / 3, first / 3 + second], 1)


def test_both_singers_of_a_panned_duet_stay_as_loud_and_are_warned_of(sing, said):
    low, high = phrase(1, 2), phrase(2, 2, "alto")
    output = sing(duet(np.concatenate([low, silence(2)]), np.concatenate([silence(2), high])))
    assert levels_db(output, 2 * RATE) == pytest.approx([db(low), db(high)], abs=1)
    assert "two singers" in said[0]


def test_singers_who_sing_together_are_a_duet_and_one_in_a_room_is_not():
    low, high = phrase(1, 2), phrase(2, 2, "alto")
    echoes = [np.convolve(low, np.append(1, throats.noise(0.02, 0.02, seed)))[: len(low)] for seed in (0, 1)]
    files = [duet(low, high), duet(low, 0 * high), np.stack(echoes, 1)]
    assert [scan_audio(ArraySource(audio, RATE)).is_duet for audio in files] == [True, False, False]


def test_a_duet_among_the_recordings_is_in_the_data_report(cli, tiny, tmp_path):
    write(tmp_path / "in/both.wav", duet(phrase(1, 3), phrase(2, 3, "alto")))
    write(tmp_path / "in/solo.wav", phrase(3, 3))
    output = cli("prepare", tmp_path / "in", "--out", tmp_path / "run", *tiny)
    assert re.findall(r"(\w+).wav: two singers", output) == ["both"]


@pytest.mark.parametrize("recorded_at", [8000, 16_000])
def test_the_bands_that_a_source_lacks_are_filled(sing, recorded_at):
    full = phrase(5, 2, "alto")
    narrow = soxr.resample(soxr.resample(full, RATE, recorded_at), recorded_at, RATE)
    edges = (0.55 * recorded_at, 11_000)
    source, filled, wanted = (band_levels_db(audio, edges)[0] for audio in (narrow, sing(narrow), sing(full)))
    assert filled > source + 30
    assert filled == pytest.approx(wanted, abs=10)


def test_a_plain_tone_gains_harmonics_and_not_its_own_rounding_noise(sing):
    tone = np.round(vowel(200, harmonics=[1, 0.5, 0.3, 0.2]) * 2**15) / 2**15  # the error repeats at 100 Hz
    assert praat_pitch(sing(tone))[5:-5] == pytest.approx(200, rel=0.01)
