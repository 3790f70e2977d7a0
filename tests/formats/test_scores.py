"""MIDI files, trackers' tables and label files, as programs save them."""

import math

import mido
import numpy as np
import pytest
from tunes import in_turn, midi_file, midi_track

from melisma import MelismaError
from melisma.asr.lyrics import lyrics_beside
from melisma.formats.labels import check_fit, read_labels
from melisma.formats.midi import HARMONY, read_line
from melisma.formats.pitch_curve import read_pitch_file

TUNE, BASS = [(0, 0.5, 60), (1, 1.5, 64)], in_turn([36, 43, 36, 43], 0.5)


def saved(path, tracks, **header):
    mido.MidiFile(tracks=tracks, **header).save(path)
    return path


def played(*named):
    return np.array(read_line(*named).notes, float)


@pytest.mark.parametrize("name", ["Melody", "LEAD VOCAL", "Vox"])
def test_the_melodys_track_is_taken_from_an_arrangement(name, tmp_path):
    tracks = [midi_track(BASS, "Bass", 1), midi_track(TUNE, name), midi_track(BASS, "Backing vocals", 2)]
    path = saved(tmp_path / "a #1.kar", tracks)
    assert played(path) == pytest.approx(np.array(TUNE))
    for chosen in ([f"{path}#bass"], [f"{path}#1"], [path, HARMONY]):
        assert played(*chosen) == pytest.approx(np.array(BASS))


@pytest.mark.parametrize(("chosen", "cause"), [("", "several tracks"), ("#Flute", "no single track Flute")])
def test_otherwise_the_tracks_are_listed(chosen, cause, tmp_path):
    path = saved(tmp_path / "a.mid", [midi_track(BASS, "Bass", 1), midi_track(TUNE)])
    with pytest.raises(MelismaError, match=rf"{cause}\. Its tracks are: 1 Bass \(4 notes\), 2 unnamed \(2 notes\)"):
        read_line(f"{path}{chosen}")


def test_the_channels_of_one_track_are_apart_unless_they_play_one_line(tmp_path):
    def merged(*lines):
        tracks = [midi_track(line, channel=channel) for channel, line in enumerate(lines)]
        return saved(tmp_path / "a.mid", [mido.merge_tracks(tracks)], type=0)

    assert played(merged(TUNE[:1], TUNE[1:])) == pytest.approx(np.array(TUNE))
    assert played(f"{merged(BASS, TUNE)}#2") == pytest.approx(np.array(TUNE))
    with pytest.raises(MelismaError, match="several tracks"):
        read_line(tmp_path / "a.mid")


@pytest.mark.parametrize(("frames", "ticks", "per_second"), [(25, 40, 1000), (29, 80, 80 * 30 / 1.001)])
def test_smpte_time_ignores_the_tempo(frames, ticks, per_second, tmp_path):
    track = [mido.MetaMessage("set_tempo", tempo=900_000), *midi_track(TUNE, ticks_per_second=per_second)]
    path = saved(tmp_path / "a.mid", [track], ticks_per_beat=(-frames << 8) + ticks)
    assert played(path) == pytest.approx(np.array(TUNE), abs=1e-3)


def test_a_tempo_in_another_track_counts_from_its_own_time(tmp_path):
    slower = [mido.MetaMessage("set_tempo", tempo=1_000_000, time=480)]
    assert played(saved(tmp_path / "a.mid", [slower, midi_track(TUNE)])) == pytest.approx(
        np.array([TUNE[0], (1.5, 2.5, 64)])
    )


def test_keys_that_overlap_are_legato_and_keys_that_stay_down_are_a_chord(tmp_path):
    notes = [(0, 0.56, 60), (0.5, 1, 62), (1, 2, 60), (1.01, 2, 64), (2, 2.5, 67)]
    line = [note for note in read_line(midi_file(tmp_path / "a.mid", notes)).notes if note.stop - note.start > 0.02]
    assert [(round(note.start, 1), note.number) for note in line] == [(0, 60), (0.5, 62), (1, None), (2, 67)]


@pytest.mark.parametrize(
    "text",
    [
        "0.01\t220\n0.02\t-219.5\n0.03\t230\n",
        "0.01,220,0.9\n0.02,31000,0.1\n0.03,230,1\n",
        "time,frequency,confidence\n0.01,220,0.9\n0.02,180,0.1\n0.03,230,0.8\n",
        "timestamp,pitch_hz,confidence,voiced\n0.01,220,0.9,True\n0.02,180,0.1,False\n0.03,230,0.8,True\n",
        "0,01;220;0,9\n0,02;180;0,1\n0,03;230;0,8\n",
    ],
)
def test_a_trackers_unvoiced_frames_have_no_pitch(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    curve = read_pitch_file(tmp_path / "a.csv")
    assert (curve.seconds.tolist(), curve.hz.tolist()) == ([0.01, 0.02, 0.03], [220, 0, 230])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0.000000\t1.500000\tZoé B\n1.500000\t75.250000\ta:1,b:2\n", "utf-8"),
        ("0,000000\t1,500000\tZoé B\r\n\\\t100,0\t2000,0\r\n1,500000\t75,250000\ta:1,b:2\r\n", "utf-8-sig"),
        ('Start\tEnd\tSinger\r\n0\t1.5\tZoé B\t\r\n\t\t\r\n1.5\t75.25\t"a:1,b:2"\r\n', "utf-16"),
        ('Song 2,,\nstart,end,who,note\n1.5,75.25,"a:1,b:2",chorus\n0,1.5,Zoé B,verse\n,,,\n', "utf-8"),
        ("0,1.5,Zoé B\n1.5,75.25,a:1,b:2", "utf-8"),
        ("sep=;\n;0;1,5;Zoé B\r;1,5;75,25;a:1,b:2\r", "utf-8"),
        ('"0","1,5","Zoé B"\n"1,5","75,25","a:1,b:2"\n', "utf-8"),
        ("0:00 0:01.5 Zoé B\n00:00:01.5   1:15.25  a:1,b:2\n", "utf-8"),
        ("0\t0\tZoé B\n1.5\t75.25\ta:1,b:2\n", "utf-8"),
        ("0\t1.58\tZoé B\n1.5\t75.25\ta:1,b:2\n", "utf-8"),
    ],
)
def test_labels_read_the_same_however_they_were_saved(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert [label[:3] for label in read_labels(tmp_path / "a.txt")] == [(0, 1.5, "Zoé B"), (1.5, 75.25, "a:1,b:2")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it has no labels"),
        (b"0\t1\ta\n1\tsoon\tb", "line 2 does not start with two times"),
        (b"-1\t1\ta\n", "line 1 does not start with two times"),
        (b"2\t1\ta", "line 1 ends before it starts"),
        (b"0\t1\ta\n1\t2\t\n", "line 2 names no singer"),
        (b"0\t5\ta\n1\t6\tb", "lines 1 and 2 overlap"),
        (b"0,5,1,5,a\n", "line 1 has more than two numbers"),
        ("0\t1\tZoé".encode("cp1252"), "not Unicode"),
    ],
)
def test_a_bad_label_file_is_refused_with_its_cause(data, cause, tmp_path):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(MelismaError, match=cause):
        read_labels(tmp_path / "a.txt")


def test_labels_must_fit_the_song(tmp_path):
    (tmp_path / "a.txt").write_text("0\t10.2\ta\n20\t20\tb\n")
    first, last = read_labels(tmp_path / "a.txt")
    assert last.stop == math.inf
    check_fit([first], "a.txt", 10)
    for seconds, cause in ((15, "line 2 starts at 20 s"), (5, r"line 1 goes on until 10\.2 s, and the song ends at 5")):
        with pytest.raises(MelismaError, match=cause):
            check_fit([first, last], "a.txt", seconds)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "[Verse 1: Ada]\nHold on\n\n(Chorus)\nlet go [x2]\nVerse 2:\nHold on"),
        (".txt", "[ar:Ada]\n[00:01.20]Hold on\n[00:03.00] <00:03.10>let <00:03.50>go\n[01:00]Hold on"),
        (".lrc", "[ti:Song]\n[00:01.20][00:09.00]Hold on\n[00:03.00]let go\n[00:12.00]"),
    ],
)
def test_tags_and_times_are_not_words(suffix, text, tmp_path):
    (tmp_path / f"a{suffix}").write_text(text)
    assert lyrics_beside(tmp_path / "a.wav").text == "Hold on let go Hold on"
