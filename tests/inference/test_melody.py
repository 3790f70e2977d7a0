"""Tuning, pitch files, shared octaves and warnings about range."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, needs_shared, phrase, praat_pitch, silence, vowel, write
from helpers import SHARED as RECORDINGS
from tunes import A_MINOR, FRAME_RATE, heard_notes, middles, midi_file, sung_tune

from melisma import MelismaError, Voice
from melisma.dsp.scales import to_midi
from melisma.formats.pitch_curve import read_pitch_file
from melisma.formats.provenance import SingerData
from melisma.music.keys import Key
from melisma.music.notes import held_share

TIMES = np.arange(0.05, 1, 0.1)


@pytest.mark.parametrize(
    ("off", "tune", "left"), [(0.35, "A-minor", 0), (-0.35, "auto", -0.35), (0.35, "chromatic:0.5", 0.175)]
)
def test_notes_are_pulled_to_the_key_and_keep_their_vibrato(off, tune, left, sing, said):
    sung = middles(to_midi(praat_pitch(sing(sung_tune(A_MINOR, off), tune=tune))), len(A_MINOR))
    assert [part.mean() for part in sung] == pytest.approx(np.array(A_MINOR) + left, abs=0.1)
    assert [part.std() for part in sung] == pytest.approx([0.4 / 2**0.5] * len(sung), abs=0.08)
    assert ("The key of the audio is A-minor, with A at 431 Hz." in said) == (tune == "auto")


@pytest.mark.parametrize("off", [0, 0.17])
def test_a_quick_run_is_tuned_note_by_note(off, sing):
    notes = np.array([60, 62, 64, 65, 67, 69, 67, 65, 64, 65, 64, 62, 60, 62, 60, 62, 60, 59, 60, 64])
    song = sung_tune(notes + off * (-1.0) ** np.arange(20), seconds=0.11, vibrato=0, slide=0.02)
    assert heard_notes(sing(song, tune="C-major"), 20, 3)[1:-1] == pytest.approx(notes[1:-1], abs=0.12)


@pytest.mark.parametrize("entry", ["array", "command", "stream"])
def test_tuning_and_shifting_combine(entry, voice, run, cli, tmp_path):
    note = vowel(450, 1.2)
    if entry == "command":
        options = ["--singer=alto", "--shift=-12", "--tune", "chromatic"]
        cli("convert", run, write(tmp_path / "a.wav", note), "-o", tmp_path / "b.wav", *options)
        sung = soundfile.read(tmp_path / "b.wav", dtype="float32")[0]
    elif entry == "stream":
        sung = voice.stream(RATE, "alto", -12, tune="chromatic").process(note)
    else:
        sung = voice.convert(note, RATE, "alto", -12, tune="chromatic")
    assert np.median(praat_pitch(sung)[30:]) == pytest.approx(220, abs=0.7)


def test_keys_are_read_as_musicians_write_them(sing):
    assert Key.parse("a# Minor") == Key.parse("B♭-minor") == Key(10, "minor")
    for wrong, cause in [("H-major", "no key H-major"), ("A-minor:2", "from 0 to 1"), ("auto:much", "from 0 to 1")]:
        with pytest.raises(MelismaError, match=cause):
            sing(vowel(200), tune=wrong)


@pytest.mark.parametrize(("shift", "name"), [("auto", "curve.csv"), (3, "curve.csv"), ("auto", "notes.mid")])
def test_out_and_back_in_changes_nothing(shift, name, voice, tmp_path, said):
    song, curve = write(tmp_path / "song.wav", phrase(2, 2)), tmp_path / name
    voice.convert_file(song, tmp_path / "a.wav", "alto", shift, pitch_out=curve)
    voice.convert_file(song, tmp_path / "b.wav", "alto", shift, pitch=curve)
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()
    assert not [message for message in said if f"{name} has" in message or "goes on" in message]
    with pytest.raises(MelismaError, match="also an input"):
        voice.convert_file(song, tmp_path / "c.wav", "alto", pitch=curve, pitch_out=curve)


def test_an_edited_curve_is_sung_where_it_has_a_note(sing, tmp_path, said):
    rows = [f"{t:.2f},{'nan' if 1 <= t < 1.5 else 300}" for t in np.arange(0, 2, 0.01)]
    (tmp_path / "curve.csv").write_text("\n".join(rows))
    sung = praat_pitch(sing(vowel(250, 3), pitch=tmp_path / "curve.csv"))
    assert sung[(np.array([0.5, 1.25, 1.75, 2.5]) * FRAME_RATE).astype(int)] == pytest.approx([300, 250] * 2, rel=0.01)
    assert any("1.0 to 1.5 s, 2.0 to 3.0 s" in message for message in said)


def test_a_midi_melody_is_sung_with_the_singers_vibrato_and_its_chords_are_reported(sing, tmp_path, said):
    midi = midi_file(tmp_path / "tune.mid", [(0, 0.6, 62), (0.6, 1.2, 60), (0.6, 1.2, 64), (1.2, 5, 55)])
    sung = middles(to_midi(praat_pitch(sing(sung_tune([57] * 3), shift=2, pitch=midi))), 3)
    assert [part.mean() for part in sung] == pytest.approx([64, 59, 57], abs=0.1)
    assert min(part.std() for part in sung) > 0.2
    assert any("or a chord, at 0.6 to 1.2 s" in message for message in said)
    assert any("goes on until 5.0 s" in message for message in said)


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("seconds,hertz\n", "{t},{hz}\n", "utf-8-sig"),
        ("Mélodie 2, take 1;\r\n\r\nZeit;Hz\r\n", "{t_comma};{hz_comma}\r\n;\r\n", "cp1252"),
        ("sep=,\n", '"{t_comma}","{hz_comma}",,\n', "utf-8"),
        ("time\tpitch\r", "\t{t}\t{hz}\r", "utf-16"),
        ("Pitch (Hz),note,Time\n", "{hz},sung,{t}\n", "ascii"),
        ("", " {t}   {hz}\n", "ascii"),
        ("", "{t_comma};1.234,5\n", "ascii"),
    ],
)
def test_a_spreadsheets_csv_reads_as_a_clean_one(head, row, encoding, tmp_path):
    cells = (
        {"t": f"{t:.2f}", "hz": "1234.5", "t_comma": f"{t:.2f}".replace(".", ","), "hz_comma": "1234,5"} for t in TIMES
    )
    (tmp_path / "a.csv").write_bytes((head + "".join(row.format(**each) for each in cells)).encode(encoding))
    curve = read_pitch_file(tmp_path / "a.csv")
    assert curve.seconds == pytest.approx(TIMES)
    assert set(curve.hz) == {1234.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row of two numbers"),
        ("0,1,220,5\n0,2,221,5", "4 columns. If its decimal mark is a comma"),
        ("0.1,220\n0.2,high", "line 2 is not a time and a pitch"),
        ("seconds,hertz\n#REF!,220\n0.2,220", "line 2 is not a time and a pitch"),
        ("0.2,220\n0.1,220", "line 2 is not later"),
        ("0.1,220\n0.2,5", "line 2 has 5 Hz"),
        ("0.1,inf", "line 1 has inf Hz"),
        ("MThd and no more", "Cannot read the MIDI file"),
    ],
)
def test_a_bad_pitch_file_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(MelismaError, match=cause):
        read_pitch_file(tmp_path / "a.csv")


def test_the_takes_of_a_song_can_share_their_octave(cli, run, voice, tmp_path):
    home = voice.config.singers[0].median_hz
    write(tmp_path / "in/lead.wav", vowel(home / 1.9, 1.5))
    write(tmp_path / "in/harmony.wav", vowel(home / 1.3, 0.7))
    convert = ["convert", run, tmp_path / "in", "-o", tmp_path / "out", "--singer=alto"]
    assert "different octaves (harmony.wav +0, lead.wav +12)" in cli(*convert)
    assert "different octaves" not in cli(*convert, "--shift", "shared")
    for name, hz in (("lead", home / 0.95), ("harmony", home / 0.65)):
        assert np.median(praat_pitch(soundfile.read(tmp_path / f"out/{name}.wav")[0])) == pytest.approx(hz, rel=0.01)


@pytest.mark.parametrize(("semitones", "words"), [(9, "goes 9 semitones above the range of alto"), (1, None)])
def test_a_song_far_outside_the_range_is_told_how_far(semitones, words, voice, sing, said):
    sing(vowel(voice.config.singers[0].high_hz), shift=semitones)
    assert [words in message for message in said if "range of" in message] == [True] * bool(words)


def test_a_voice_that_knows_only_speech_says_so(run, tmp_path, said):
    record = shutil.copytree(run / "voice", tmp_path / "voice") / "training.json"
    stored = json.loads(record.read_text())
    stored["singers"]["baritone"]["held_share"] = 0.01
    record.write_text(json.dumps(stored))
    for singer, is_told in (("alto", False), ("alto,baritone", False), ("baritone", True)):
        Voice.load(tmp_path / "voice").convert(np.concatenate([vowel(330, 0.5), silence(0.1)]), RATE, singer, 0)
        assert any("semitones above" in message and "speech alone" in message for message in said) == is_told


@needs_shared("speech")
def test_real_speakers_are_told_from_real_singers(voice):
    for folder in [*(RECORDINGS / "singing/train").iterdir(), *(RECORDINGS / "speech/test").iterdir()]:
        audio, rate = zip(*map(soundfile.read, sorted(folder.glob("*.flac"))[:3]), strict=True)
        hz = voice.extractor.pitch.track(soxr.resample(np.concatenate(audio), rate[0], RATE)[: 15 * RATE].astype("f"))
        assert SingerData(1, held_share(hz, FRAME_RATE)).is_speech == ("speech" in folder.parts), folder
