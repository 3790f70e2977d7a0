"""Harmonies, doubles, sections, the output's rate and the mix, as a user asks for them."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, db, levels_db, phrase, praat_pitch, silence, spectrum, vowel, write
from scipy.signal import correlate, welch
from throats import band_levels_db
from tunes import A_MINOR, heard_notes, in_turn, midi_file, sung_tune

from melisma import MelismaError, Voice
from melisma.features.extractor import FeatureExtractor
from melisma.features.pitch import PitchTracker
from melisma.formats.preset import load_preset

TUNE, THIRDS, SIXTHS = sung_tune(A_MINOR), [60, 64, 67, 65, 62, 69, 71, 60], [48, 52, 55, 53, 50, 57, 59, 48]


@pytest.fixture
def arrange(voice, tmp_path):
    """It gives each file that was written, by what follows `song.` in its name."""

    def make(song=TUNE, singer="alto", shift=0, song_rate=RATE, voice=voice, **options):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        source = write(tmp_path / "in.wav", song, song_rate, subtype="FLOAT")
        make.done = voice.convert_file(source, tmp_path / "out/song.wav", singer, shift, **options)
        files = (tmp_path / "out").iterdir()
        return {path.stem[5:] or "lead": soundfile.read(path, dtype="float32")[0] for path in files}

    return make


def labels(folder, text):
    (folder / "labels.txt").write_text(text)
    return folder / "labels.txt"


def test_one_command_writes_the_stems_and_their_mix(cli, run, tmp_path):
    song, parts = (
        write(tmp_path / "in.wav", TUNE[:-7]),
        ["--harmony", "third-above", "--harmony", "sixth-below:baritone"],
    )
    said = cli("convert", run, song, "-o", tmp_path / "song.wav", "--singer=alto", *parts, "--double", 1)
    assert "is A-minor" in said
    names = ["song", "song.harmony-1", "song.harmony-2", "song.double-1"]
    stems = np.array([soundfile.read(tmp_path / f"{name}.wav")[0] for name in names])
    assert stems.shape == (4, len(TUNE) - 7)
    for stem, notes in zip(stems, (A_MINOR, THIRDS, SIXTHS, A_MINOR), strict=True):
        assert heard_notes(stem, 8) == pytest.approx(notes, abs=0.25)
    assert "sung as baritone" in soundfile.SoundFile(tmp_path / "song.harmony-2.wav").comment
    mix = soundfile.read(tmp_path / "song.mix.wav")[0]
    gains = np.linalg.lstsq(stems.T, mix)[0]
    assert db(mix - stems.T @ gains) < db(mix) - 60
    powers, sides = np.square(gains).sum(1), np.sign(np.round(gains[:, 1] - gains[:, 0], 3))
    assert 0.2 < powers[1:].sum() / powers[0] < 0.8
    assert sides.tolist() == [0, -1, 1, -1]


def test_the_song_is_analysed_once_and_the_lead_is_as_it_is_alone(arrange, monkeypatch):
    calls = []
    for owner, name in ((FeatureExtractor, "content"), (PitchTracker, "stream")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real, name=name: calls.append(name) or real(*a))
    alone, once = arrange()["lead"], calls.copy()
    assert np.array_equal(arrange(harmony=["third-above", "fifth-above"], double=1)["lead"], alone)
    assert calls == 2 * once
    assert [part.name for part in arrange.done.parts] == ["harmony-1", "harmony-2", "double-1"]


def test_a_harmony_follows_the_tuning_the_shift_and_a_named_key(arrange):
    sung = arrange(sung_tune([57, 60, 62], 0.3), shift=2, key="G-major", tune="chromatic", harmony="third-above")
    assert heard_notes(sung["harmony-1"], 3) == pytest.approx([62, 66, 68], abs=0.1)


def test_a_harmony_from_midi_rests_where_the_file_does(arrange, tmp_path):
    part = arrange(harmony=midi_file(tmp_path / "part.mid", in_turn(THIRDS)[2:5]))["harmony-1"]
    notes = np.array_split(part, 8)
    assert heard_notes(np.concatenate(notes[2:5]), 3) == pytest.approx(THIRDS[2:5], abs=0.15)
    assert len(part) == len(TUNE)
    assert max(db(part[:RATE]), db(part[round(3.2 * RATE) :])) < -90 < db(TUNE) - 3 < db(notes[3])


@pytest.mark.parametrize("excitation", ["singer", "source"])
def test_doubles_differ_as_takes_do_and_do_not_comb(arrange, excitation):
    song = np.concatenate([phrase(3, 2), phrase(4, 2)])
    sung = arrange(song, "baritone", double=2, excitation=excitation)
    lead, takes = sung["lead"], [sung["double-1"], sung["double-2"]]
    for first, second in ((lead, takes[0]), (lead, takes[1]), takes):
        assert np.abs(correlate(first, second)).max() / np.linalg.norm(first) / np.linalg.norm(second) < 0.3
        together, *apart = (band_levels_db(each)[2:-1] for each in (first + second, first, second))
        assert together == pytest.approx(10 * np.log10(sum(10 ** (each / 10) for each in apart)), abs=1.5)
    for take in takes:
        own, leads = (praat_pitch(each) for each in (take, lead))
        assert 0.04 < np.median(np.abs(12 * np.log2(own / (leads + 1e-9) + 1e-9))[(own > 0) & (leads > 0)]) < 0.3
        late_ms = np.argmax(levels_db(take, 44) > -40) - np.argmax(levels_db(lead, 44) > -40)
        assert 2 < abs(late_ms) < 45


def test_sections_go_to_their_singers_with_no_click(arrange, tmp_path):
    song = sung_tune([57], seconds=6, vibrato=0.2)
    alto, baritone = (arrange(song, singer)["lead"] for singer in ("alto", "baritone"))
    sung = arrange(song, sections=labels(tmp_path, "2\t4\tbaritone\n"))["lead"]
    for second, own, other in ((0, alto, baritone), (2.5, baritone, alto), (4.9, alto, baritone)):
        heard, *known = (spectrum(each[round(second * RATE) :][:RATE]) for each in (sung, own, other))
        assert np.linalg.norm(heard - known[0]) < np.linalg.norm(heard - known[1]) / 3
    assert np.ptp(levels_db(sung[RATE:-RATE], 802)) < 4
    assert np.abs(np.diff(sung[RATE:-RATE], 2)).max() < 1.2 * max(np.abs(np.diff(e, 2)).max() for e in (alto, baritone))


def test_each_singer_of_a_duet_gets_their_own_octave_and_so_does_their_harmony(arrange, sing, tmp_path):
    song, duet = sung_tune([48, 52, 48, 52]), labels(tmp_path, "0\t1\tbaritone\n1.2\t2.4\talto\n")
    sung = arrange(song, None, "auto", sections=duet, harmony="third-above", key="C-major")
    assert heard_notes(sung["lead"], 4) == pytest.approx([48, 52, 60, 64], abs=0.1)
    assert heard_notes(sung["harmony-1"], 4) == pytest.approx([52, 55, 64, 67], abs=0.1)
    assert db(sing(song, singer=None, shift="auto", sections=duet) - sung["lead"]) < db(song) - 60


def test_a_handover_within_a_note_to_another_octave_has_no_click(sing, tmp_path):
    song, duet = sung_tune([48], seconds=2, vibrato=0.2), labels(tmp_path, "0\t1\tbaritone\n1\t2\talto\n")
    sharpness = np.abs(np.diff(sing(song, singer=None, shift="auto", sections=duet), 2))[: 2 * RATE - 200]
    before, around, after = (part.max() for part in np.split(sharpness[RATE // 2 : -RATE // 4], [20_000, 24_000]))
    assert min(before, after) / 2 < around < 1.2 * max(before, after)


def test_a_part_may_be_another_voices_or_a_clips(arrange, run, voice, tmp_path):
    other = shutil.copytree(run / "voice", tmp_path / "other voice")
    guest, own = (arrange(harmony=f"sixth-below:{name}")["harmony-1"] for name in (f"{other}#baritone", "baritone"))
    assert np.array_equal(guest, own)
    clips = [write(tmp_path / f"{name}.wav", phrase(1, 3, name)) for name in ("alto", "baritone")]
    arrange(singer=None, voice=Voice.load("base"), reference=clips[0], harmony=f"sixth-below:{clips[1]}")
    assert arrange.done.parts[0].singers[0].median_hz < 0.8 * arrange.done.singer.median_hz


def test_a_preset_holds_an_arrangement_and_finds_its_files_from_anywhere(cli, run, voice, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    write(project / "in.wav", TUNE[:RATE])
    midi_file(project / "part.mid", [(0, 1, 64)])
    labels(project, "0.5\t1\tbaritone")
    options = ["--harmony=part.mid:alto", "--harmony=third-above", "--double=1", "--key=A-minor", "--rate=48000"]
    saving = ["--singer=alto", "--sections", project / "labels.txt", "--save-preset", "presets/mine.json"]
    cli("convert", run, "in.wav", "-o", "a.wav", *options, *saving)
    assert json.loads((project / "presets/mine.json").read_text())["preset"]["sections"] == "../labels.txt"
    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "moved")
    voice.convert_file(moved / "in.wav", "b.wav", **load_preset("moved/presets/mine.json"))
    for name in ("wav", "harmony-1.wav", "harmony-2.wav", "double-1.wav", "mix.wav"):
        assert (moved / f"a.{name}").read_bytes() == (tmp_path / f"b.{name}").read_bytes()
        assert soundfile.info(tmp_path / f"b.{name}").frames == 48_000
    cli("convert", run, moved / "in.wav", "-o", "c.wav", "--preset", moved / "presets/mine.json", "--harmony=unison")
    assert not (tmp_path / "c.harmony-2.wav").exists()


def above_9_khz_db(audio, rate):
    hz, power = welch(audio, rate)
    return 10 * np.log10(power[hz > 9000].sum() / power.sum())


def test_a_dull_demo_gets_the_voices_bandwidth_at_a_higher_rate_and_over_a_backing(arrange, voice, sing, tmp_path):
    bright = sing(song := phrase(1, 2, "alto"))
    demo, band = soxr.resample(song, RATE, 16_000), write(tmp_path / "band.wav", np.zeros((2 * RATE, 2)))
    sung = arrange(demo, song_rate=16_000, backing=band)
    assert (len(sung["lead"]), len(sung["mix"])) == (len(demo), len(song))
    raised = voice.convert(demo, 16_000, "alto", 0, rate=48_000)
    assert len(raised) == 3 * len(demo)
    assert (
        min(above_9_khz_db(sung["mix"][:, 0], RATE), above_9_khz_db(raised, 48_000)) > above_9_khz_db(bright, RATE) - 8
    )


def test_tuning_keeps_a_vocal_with_its_band(arrange, tmp_path):
    chords = np.concatenate([sum(vowel(hz * 2 ** (n / 12), 1.2) for n in (0, 3, 7)) for hz in [108, 144.16] * 2]) / 3
    sung = arrange(sung_tune(A_MINOR, -0.1), tune="A-minor", backing=write(tmp_path / "band.wav", chords))
    assert heard_notes(sung["lead"], 8) == pytest.approx(np.add(A_MINOR, 12 * np.log2(432 / 440)), abs=0.08)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"harmony": "third"}, "There is no interval third"),
        ({"harmony": "third-above:nobody"}, "no singer 'nobody'. Choose from: alto, baritone"),
        ({"harmony": "gone.mid"}, "There is no MIDI file gone.mid"),
        ({"harmony": "late.mid"}, "late.mid does not fit the song"),
        ({"harmony": "high.mid"}, r"high.mid goes \d+ semitones above the range of alto"),
        ({"sections": "0\t1\tnobody"}, "Line 1 of .*labels.txt: This voice has no singer 'nobody'"),
        ({"sections": "0\t90\talto"}, "does not fit the song: line 1 goes on until 90 s"),
        ({"key": "chromatic"}, "A song's key is one like A-minor"),
        ({"double": 99}, "double must be at least 0 and at most 8"),
        ({"rate": 44}, "rate must be at least 8000"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sung(options, cause, arrange, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(FeatureExtractor, "content", None)
    midi_file(tmp_path / "late.mid", [(60, 61, 60)])
    midi_file(tmp_path / "high.mid", [(0, 1, 96)])
    with pytest.raises(MelismaError, match=cause):
        arrange(
            TUNE[:RATE],
            **options | ({"sections": labels(tmp_path, options["sections"])} if "sections" in options else {}),
        )
    assert not (tmp_path / "out").exists()


def test_a_part_that_strays_is_sung_with_a_warning(arrange, said):
    assert "harmony-1" in arrange(np.concatenate([sung_tune([64]), silence(0.1)]), harmony="octave-above")
    assert any("The harmony octave-above goes" in message and "above the range of alto" in message for message in said)


def test_a_stem_never_replaces_a_file_of_the_users(voice, tmp_path):
    song, mine = write(tmp_path / "in.wav", TUNE[:RATE]), write(tmp_path / "song.double-1.wav", vowel(200))
    with pytest.raises(MelismaError, match=r"song\.double-1\.wav was not made by Melisma"):
        voice.convert_file(song, tmp_path / "song.wav", "alto", double=1)
    with pytest.raises(MelismaError, match="also an input"):
        voice.convert_file(mine, tmp_path / "song.wav", "alto", double=1, overwrite=True)
    assert not (tmp_path / "song.wav").exists()
