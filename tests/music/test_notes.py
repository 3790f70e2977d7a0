"""Notes, keys, tuning, MIDI lines and intervals, on pitch curves alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tunes import A_MINOR, C_MAJOR, FRAME_RATE, in_turn, melody_curve, middles, midi_file

from melisma import MelismaError
from melisma.dsp.scales import to_hz, to_midi
from melisma.formats.midi import read_line, write_line
from melisma.music.following import following
from melisma.music.harmony import NAMES, Interval
from melisma.music.keys import Key
from melisma.music.notes import find_notes
from melisma.music.transcription import Transcription
from melisma.music.tuning import Tuning

RUN = [60, 62, 64, 65, 67, 65, 64, 65, 64, 62, 60, 62, 60, 62, 60, 59, 60, 64, 67, 72]
QUICK = {"seconds": 0.11, "vibrato": 0, "slide": 0.025}


def transcribed(pitch, **known):
    return Transcription.of(to_hz(pitch) * (pitch > 0), FRAME_RATE, **known)


def tuned(pitch, tune):
    tuning = Tuning.parse(tune)
    return to_midi(tuning(transcribed(pitch, key=tuning.key, reference=tuning.key and 0.0)).hz)


@pytest.mark.parametrize("vibrato", [0, 0.2, 0.5, 1])
def test_a_note_is_one_note_whatever_its_vibrato(vibrato):
    notes = find_notes(to_hz(melody_curve(A_MINOR, 0.2, seconds=0.8, vibrato=vibrato)), FRAME_RATE)
    assert [note.centre for note in notes] == pytest.approx(np.array(A_MINOR) + 0.2, abs=0.08)


def test_each_note_of_a_quick_run_is_found():
    assert transcribed(melody_curve(RUN, **QUICK)).numbers == RUN


@given(st.lists(st.integers(-2, 2), min_size=4, max_size=24), st.floats(0.09, 0.5), st.floats(0, 0.04), st.booleans())
def test_tuning_leaves_any_tune_that_is_in_tune_alone(steps, seconds, slide, is_named):
    octaves, degrees = np.divmod(np.cumsum(steps).clip(-7, 9), 7)
    notes = 60 + 12 * octaves + np.array([0, 2, 4, 5, 7, 9, 11])[degrees]
    pitch = melody_curve(notes, seconds=seconds, slide=slide, vibrato=0.3 * (seconds > 0.4))
    assert np.abs(tuned(pitch, "C-major" if is_named else "auto") - pitch).max() < 0.2


def test_each_note_of_a_quick_run_is_tuned_by_itself():
    errors = np.resize([0.2, -0.15, 0.1, -0.2, 0], len(RUN))
    assert middles(tuned(melody_curve(RUN + errors, **QUICK), "C-major"), len(RUN), 3).mean(1) == pytest.approx(
        RUN, abs=0.06
    )


def test_a_slide_stays_a_slide():
    pitch = tuned(np.concatenate([np.full(60, 57.3), np.linspace(57.3, 63.7, 40), np.full(60, 63.7)]), "A-minor")
    assert pitch[[20, -20]] == pytest.approx([57, 64], abs=0.02)
    assert np.diff(pitch)[66:94] == pytest.approx(7 / 40, abs=0.01)


def test_a_scoop_and_a_fall_move_with_their_note():
    pitch = np.concatenate([np.linspace(54, 57.3, 12), melody_curve([57.3]), np.linspace(57.3, 52, 15)])
    assert tuned(pitch, "A-minor") - pitch == pytest.approx(-0.3, abs=0.05)


@pytest.mark.parametrize("key", ["C-major", "F#-major", "Eb-minor"])
def test_a_key_is_found_from_a_tune_that_is_sung_flat(key):
    degrees = [0, 4, 7, 5, 2, 11, 9, 7, 0] if "major" in key else [0, 3, 7, 5, 2, 10, 8, 7, 0]
    assert str(transcribed(melody_curve(60 + Key.parse(key).tonic + np.array(degrees), -0.4)).key) == key


def test_a_change_of_key_is_followed_and_a_note_outside_the_scale_is_kept():
    verse = [*C_MAJOR[:5], 66, *C_MAJOR[5:], 55]
    notes = np.array([*verse, *C_MAJOR, *np.add(C_MAJOR, 1)])
    pitch = melody_curve(notes + np.resize([0.2, 0, -0.2], len(notes)))
    assert middles(tuned(pitch, "auto"), len(notes)).mean(1) == pytest.approx(notes, abs=0.06)
    assert transcribed(pitch).describe().startswith("C-major, then C#-major from 1")


def test_a_named_key_takes_a_held_note_into_its_scale():
    assert middles(tuned(melody_curve([60, 65.8, 60]), "C-major"), 3).mean(1) == pytest.approx([60, 65, 60], abs=0.06)


def test_a_song_at_432_hz_stays_there_unless_its_band_is_not():
    flat, errors = 12 * np.log2(432 / 440), np.resize([0.1, -0.1, 0], len(C_MAJOR))
    pitch = melody_curve(C_MAJOR + errors, flat)
    assert transcribed(pitch).describe() == "C-major, with A at 432 Hz"
    for band, left in ((None, flat), (0.0, 0)):
        sung = to_midi(Tuning(None)(transcribed(pitch, reference=band)).hz)
        assert middles(sung, len(C_MAJOR)).mean(1) == pytest.approx(np.add(C_MAJOR, left), abs=0.05)


def test_notes_that_are_off_at_random_are_no_other_concert_pitch():
    errors = np.random.default_rng(0).uniform(-0.35, 0.35, (10, len(C_MAJOR)))
    assert [transcribed(melody_curve(C_MAJOR + each)).reference for each in errors].count(0) >= 9


def test_exported_notes_change_nothing_until_one_is_moved(tmp_path):
    pitch = melody_curve(np.add(A_MINOR, [0.3, -0.2, 0.1, 0.25, 0, -0.3, 0.2, 0]))
    song = transcribed(np.concatenate([np.linspace(50, 54, 6), np.zeros(9), np.linspace(54, 57, 10), pitch]))
    write_line(path := tmp_path / "notes.mid", notes := song.midi_notes())
    assert [note.number for note in read_line(path).notes] == A_MINOR
    followed = following(song, read_line(path))
    assert np.array_equal(followed.hz, song.hz)
    assert not followed.is_missing.any()
    write_line(path, [note._replace(number=note.number + 2 * (index == 3)) for index, note in enumerate(notes)])
    moves = (to_midi(following(song, read_line(path)).hz) - to_midi(song.hz))[25:]
    assert middles(moves, 8) == pytest.approx(np.broadcast_to(2 * np.eye(8)[3, :, None], (8, 31)), abs=1e-6)


@pytest.mark.parametrize(("late", "gap"), [(0, 0.075), (0, -0.06), (0.05, 0.075), (-0.04, 0.25)])
def test_a_melody_as_it_is_played_is_one_line(late, gap, tmp_path):
    wanted = [note + 5 + index % 2 for index, note in enumerate(A_MINOR)]
    played = [(max(start + late, 0), stop + late - gap, note) for start, stop, note in in_turn(wanted)]
    song = transcribed(melody_curve(A_MINOR, 0.3))
    followed = following(song, read_line(midi_file(tmp_path / "a.mid", played)))
    assert np.abs(to_midi(followed.hz) - melody_curve(wanted)).max() < 0.35
    assert followed.is_used.all()


def test_one_held_note_is_split_among_the_files_notes(tmp_path):
    line = read_line(midi_file(tmp_path / "a.mid", [(a, b - 0.07, n) for a, b, n in in_turn([60, 64, 62])]))
    pitch = to_midi(following(transcribed(melody_curve([57] * 3)), line).hz)
    assert middles(pitch, 3, 40) == pytest.approx(middles(melody_curve([60, 64, 62]), 3, 40), abs=0.05)
    assert pitch.min() > 59.5


def test_a_line_that_meets_no_singing_is_refused(tmp_path):
    with pytest.raises(MelismaError, match=r"does not fit the song: its notes, from 30\.0 to 31\.0 s"):
        following(transcribed(melody_curve(A_MINOR)), read_line(midi_file(tmp_path / "a.mid", [(30, 31, 60)])))


@pytest.mark.parametrize(
    ("interval", "key", "notes", "wanted"),
    [
        ("third-above", "C-major", [60, 62, 64, 65, 67, 69, 71], [64, 65, 67, 69, 71, 72, 74]),
        ("Sixth below", "A-minor", [69, 71, 72, 74], [60, 62, 64, 65]),
        ("fifth-above", "C-major", [60, 71], [67, 77]),
        ("third-above", "A-minor", [68, 66], [71, 69]),  # outside the scale
        ("third-above", "A-harmonic-minor", [64, 65], [68, 69]),
        ("tenth-below", "F-major", [74, 65], [58, 50]),
    ],
)
def test_an_interval_is_major_or_minor_as_the_scale_requires(interval, key, notes, wanted):
    assert [note + Interval.parse(interval).semitones(note, Key.parse(key)) for note in notes] == wanted


@given(st.integers(40, 90), st.integers(0, 11), st.sampled_from(NAMES[1:]))
def test_there_and_back_is_the_same_note(number, tonic, name):
    key = Key(tonic, "major")
    above = key.nearest(number) + Interval.parse(f"{name}-above").semitones(key.nearest(number), key)
    assert above in key
    assert above + Interval.parse(f"{name}-below").semitones(above, key) == key.nearest(number)


def test_a_harmony_follows_a_change_of_key():
    thirds = [64, 65, 67, 69, 71, 72, 74, 76, 71, 67, 69, 62, 64]
    song = transcribed(np.concatenate([melody_curve(C_MAJOR * 2), np.zeros(52), melody_curve(C_MAJOR, 2)]))
    heard = middles(to_midi(Interval.parse("third-above").from_melody(song)), 40).mean(1)
    assert np.delete(heard, 26) == pytest.approx([*thirds * 2, *np.add(thirds, 2)], abs=0.06)
