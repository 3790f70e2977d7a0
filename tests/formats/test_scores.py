"""MIDI files, trackers' tables and label files, as programs save them."""

import math
import struct

import mido
import numpy as np
import parselmouth
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tunes import in_turn, midi_file, midi_track

from melisma import MelismaError
from melisma.asr.lyrics import lyrics_beside
from melisma.formats.labels import check_fit, labels_text, read_labels
from melisma.formats.midi import HARMONY, read_line
from melisma.formats.midi_events import read_events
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


@pytest.mark.parametrize(
    ("other", "vocal"),
    [
        ("Countermelody", "Lead Vocal"),
        ("Counter Melody", "Vocal"),
        ("Melodic Tom", "Vocal"),
        ("Melodica", "Melody"),
        ("Melody", "LeadVox_01"),
        ("Piano melody", "Female Vocal"),
        ("Vocal Harmony", "Vocals"),
        ("Voice Oohs", "Voice"),
        ("Single coil", "Lead"),
    ],
)
def test_a_name_that_only_resembles_the_melodys_is_passed_over(other, vocal, tmp_path):
    path = saved(tmp_path / "a.mid", [midi_track(BASS, other, 1), midi_track(TUNE, vocal)])
    assert played(path) == pytest.approx(np.array(TUNE))


def chunk(kind, data):
    return kind + struct.pack(">I", len(data)) + data


SECOND = b"\x87\x40"  # 960 ticks


@pytest.mark.parametrize(
    ("event", "foreign"),
    [
        (b"\xff\x08\x04Lead", b""),  # a program's name
        (b"\xff\x60\x01\x00", b""),  # of no known kind
        (b"\xff\x59\x02\x0c\xff", b""),  # twelve sharps, in no mode
        (b"\xff\x58\x01\x04", b""),  # a time signature that is cut short
        (b"\xf0\x03\x7e\xff\xf7", b""),
        (b"\xc0\x35", chunk(b"XFIH", b"MTrk and more")),
    ],
)
def test_what_is_no_note_is_stepped_over_and_its_wait_counts(event, foreign, tmp_path):
    note = b"\x00\x90\x3c\x40" + SECOND + b"\x3c\x00\x00\xff\x2f\x00"
    header = chunk(b"MThd", struct.pack(">HHH", 1, 1, 480))
    (tmp_path / "a.mid").write_bytes(header + foreign + chunk(b"MTrk", SECOND + event + note) + b"\x1a\x1a")
    assert read_pitch_file(tmp_path / "a.mid").notes == [(1, 2, 60)]


def test_each_track_of_format_2_has_its_own_tempo(tmp_path):
    slow = [mido.MetaMessage("set_tempo", tempo=1_000_000), *midi_track(BASS, "Bass", ticks_per_second=480)]
    path = saved(tmp_path / "a.mid", [midi_track(TUNE, "Vocal"), slow], type=2)
    assert played(path) == pytest.approx(np.array(TUNE))
    assert played(f"{path}#Bass") == pytest.approx(np.array(BASS))


@given(st.binary(max_size=40), st.binary(min_size=6, max_size=6))
def test_any_bytes_are_read_or_refused_with_a_cause(body, header):
    try:
        tracks = read_events(chunk(b"MThd", header[:2] + b"\0\1" + header[4:]) + chunk(b"MTrk", body)).tracks
    except ValueError as error:
        assert str(error).startswith(("it is cut off", "an event", "a time", "its ticks"))  # noqa: PT017
    else:
        assert [key.tick for key in tracks[0].keys] == sorted(key.tick for key in tracks[0].keys)


@pytest.mark.parametrize("form", ["text", "short text", "binary", "PitchTier spreadsheet"])
def test_a_pitch_tier_has_the_pitch_that_praat_gives_it(form, tmp_path):
    call, times = parselmouth.praat.call, np.linspace(0, 3, 31)
    tier = call("Create PitchTier", "tune", 0, 3)
    for point in ((0.5, 220), (1.5, 330.5), (1.6, 1e2)):
        call(tier, "Add point", *point)
    call(tier, f"Save as {form} file", str(tmp_path / "a.PitchTier"))
    curve = read_pitch_file(tmp_path / "a.PitchTier")
    assert curve.at(times) == pytest.approx([call(tier, "Get value at time", time) for time in times])
    assert np.isnan(curve.at(np.array([3.1]))).all()


@pytest.mark.parametrize(
    "text",
    [
        "time,midi_note\n0,60\n0.5,0\n1,64\n",
        "time,midi_note\n0,60\n0.25,60\n0.5,0\n0.75,0\n1,64\n1.25,64\n",
        "time,note\nms,-\n0,60\n500,0\n1000,64\n",
        "Note;Time (ms)\nC4;0\nrest;500\nE4;1000\n",
        "start_time_s,end_time_s,pitch_midi,velocity\n1,1.5,64,90\n0,0.5,60,90\n",
        "onset\tduration\tfrequency\n0\t0.5\t261.6\n1\t0.5\t329.6\n",
    ],
)
def test_a_table_of_notes_is_read_as_notes(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_pitch_file(tmp_path / "a.csv").notes == TUNE


def test_midi_numbers_with_fractions_are_a_curve(tmp_path):
    (tmp_path / "a.csv").write_text("time,midi\n0,69\n0.01,0\n0.02,57.5\n")
    assert read_pitch_file(tmp_path / "a.csv").hz == pytest.approx([440, 0, 220 * 2 ** (1 / 24)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,pitch\n0,60\n1,64\n", "may be hertz or MIDI numbers"),
        ("0,60\n1,64\n", "may be hertz or MIDI numbers"),
        ("frame,f0\n0,220\n1,221\n", "column frame is not in seconds"),
        ("time,pitch_cents\n0,4800\n1,4900\n", "neither in hertz nor in MIDI numbers"),
        ("time,midi_note\n0,220\n", "line 2 has the note 220"),
        ('File type = "ooTextFile"\nObject class = "Pitch 1"\n', "Down to PitchTier"),
    ],
)
def test_a_pitch_in_an_unknown_unit_is_refused(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(MelismaError, match=cause):
        read_pitch_file(tmp_path / "a.csv")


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
        ('singer,end,start\nZoé B,1.5,0\n"a:1,b:2",75.25,1.5\n', "utf-8"),
        ("Singer;Start;End\nZoé B;0;1,5\na:1,b:2;1,5;75,25\n", "utf-8"),
        ("start\tduration\tsinger\n0\t1.5\tZoé B\n1.5\t73.75\ta:1,b:2\n", "utf-8"),
        ("start,duration,singer\n0,1.5,Zoé B\n1.5,73.75,a:1,b:2\n", "utf-8"),
        ('#,Name,Start,End,Length\nR1,Zoé B,0:00.000,0:01.500,0:01.500\nR2,"a:1,b:2",0:01.5,1:15.25,1:13.75', "utf-8"),
        ("name;singer;start_ms;end_ms\nverse;Zoé B;0;1500\nchorus;a:1,b:2;1500;75250\n", "utf-8"),
        ('start, duration, singer\n0, 1.5, Zoé\xa0B\n1.5, 73.75, "a:1,b:2"\n', "utf-8"),
        ('singer,end,start\n"Zoé\nB",1.5,0\n"a:1,b:2",75.25,1.5\n', "utf-8"),
        ("Anfang;Ende;Sänger\n0;1,5;Zoé B\n1,5;75,25;a:1,b:2\n", "utf-8"),
        ("Start;Ende;Name\n0;1,5;Zoé B\n1,5;75,25;a:1,b:2\n", "utf-8"),
        ('0,1.5,Zoé B,"softly,\nthen louder"\n1.5,75.25,"a:1,b:2",\n', "utf-8"),
        ("0\t0\tZoé B\n1.5\t75.25\ta:1,b:2\n", "utf-8"),
        ("0\t1.58\tZoé B\n1.5\t75.25\ta:1,b:2\n", "utf-8"),
    ],
)
def test_labels_read_the_same_however_they_were_saved(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert [label[:3] for label in read_labels(tmp_path / "a.txt")] == [(0, 1.5, "Zoé B"), (1.5, 75.25, "a:1,b:2")]


@pytest.mark.parametrize("delimiter", ["\t", ";", ",", " "])
def test_a_quotation_mark_that_encloses_no_label_is_part_of_it(delimiter, tmp_path):
    names = ['"Big"-Al', '"ada', "bo", 'cy 12"']
    (tmp_path / "a.txt").write_text(
        "".join(f"{n}{delimiter}{n + 1}{delimiter}{name}\n" for n, name in enumerate(names))
    )
    assert [label.singer for label in read_labels(tmp_path / "a.txt")] == names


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


@pytest.mark.parametrize(
    "text",
    [
        "0\t9\tbo\n1\t2\tada b seed=5 manner=0.5\n3\t4\tshift=-12\n",
        "0;9;bo\r\n1;2;ada b, Seed = 5, manner=0,5\r\n3;4;--shift=\N{MINUS SIGN}12\r\n",
        "start,end,singer,how\n0,9,bo,x=1\n1,2,ada b,seed=5 manner=.5\n3,4,,shift=-12\n",
        "3 4 shift=-12\n0 9 bo\n1 2 ada b seed=5 manner=0.5",
    ],
)
def test_a_label_may_have_settings_and_then_lies_over_the_others(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    for _ in range(2):
        labels = read_labels(tmp_path / "a.txt")
        assert [(*label[:3], label.settings) for label in labels] == [
            (0, 9, "bo", {}),
            (1, 2, "ada b", {"seed": 5, "manner": 0.5}),
            (3, 4, "", {"shift": -12}),
        ]
        (tmp_path / "a.txt").write_text(labels_text(labels))


def test_a_name_may_look_like_a_setting_and_a_retake_at_a_point_ends_at_any_label(tmp_path):
    (tmp_path / "a.txt").write_text("0\t0\tdj a=b\n2\t2\tdj a=b seed=1\n5\t5\tbo")
    labels = read_labels(tmp_path / "a.txt", "dj a=b".__eq__)
    assert [label[:3] for label in labels[:2]] == [(0, 5, "dj a=b"), (2, 5, "dj a=b")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2 ada sed=5", "line 1 sets sed, and a label may set only seed, manner"),
        ("1 2 harmony=third-above", "line 1 sets harmony"),
        ("1 2 manner=3", "in line 1, manner must be at least 0 and at most 1"),
        ("1 2 seed=", "in line 1, seed must be a whole number"),
        ("1 2 seed=5 ada", "has ada among its settings"),
        ("1,2,manner=0,5", "If its decimal mark is a comma"),
        ("1 3 seed=1\n2 4 seed=2", "lines 1 and 2 overlap. Give each stretch one retake"),
    ],
)
def test_a_wrong_setting_in_a_label_is_named(text, words, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(MelismaError, match=words):
        read_labels(tmp_path / "a.txt")
