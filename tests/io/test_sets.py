"""A conversion's outputs are one set, and all that it reads is safe from them."""

import contextlib
import itertools
import json
import os
import resource
import shutil
from pathlib import Path

import pytest
import soundfile
from helpers import RATE, is_killed, phrase, vowel, write

from melisma import MelismaError
from melisma.formats.preset import load_preset, save_preset
from melisma.io.ownership import new_files, new_folder
from melisma.io.text import write_text

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
SONG, PARTS = phrase(0, 1), {"harmony": ["third-above"], "double": 1}
OLD, NEW = ["a.wav", "a.harmony-1.wav", "a.mix.wav"], ["a.wav", "a.double-1.wav", "a.mix.wav"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The current folder, with a song."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.wav", SONG)
    return tmp_path


def write_set(folder, names, text):
    with new_files(
        [folder / name for name in names], leftovers=[folder / n for n in {*OLD, *NEW} - {*names}]
    ) as staged:
        for path in staged.values():
            write_text(path, f"{text} {path.name}")


def as_written(names, text):
    return {name: f"{text} {name}".encode() for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_any_moment_leaves_one_set(has_links, tmp_path, monkeypatch):
    """Without links, the set that is on show may lack files until the next writer has put them back."""

    def refused(*arguments, **options):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", refused)
    wholes, found = [as_written(OLD, "old"), as_written(NEW, "new")], []
    for number in itertools.count():
        write_set(tmp_path, OLD, "old")
        assert sorted(os.listdir(tmp_path)) == sorted(OLD)  # noqa: PTH208
        if not is_killed(lambda: write_set(tmp_path, NEW, "new"), number):
            break
        left = contents(tmp_path)
        assert left in wholes if has_links else any(left.items() <= each.items() for each in wholes)
        with contextlib.suppress(ZeroDivisionError), new_files([tmp_path / "a.wav"]):
            raise ZeroDivisionError
        assert not any(path.is_symlink() for path in tmp_path.iterdir())
        found.append(wholes.index(contents(tmp_path)))
    assert found == sorted(found)
    assert set(found) == {0, 1}


def test_two_writers_of_one_name_leave_the_later_ones_whole_set(tmp_path):
    with new_files([tmp_path / name for name in NEW], leftovers=[tmp_path / OLD[1]]) as staged:
        for path in staged.values():
            write_text(path, f"new {path.name}")
        write_set(tmp_path, OLD, "old")
        assert contents(tmp_path) == as_written(OLD, "old")
    assert contents(tmp_path) == as_written(NEW, "new")
    with new_folder(tmp_path / "voice", "voice") as slow:
        (slow / "a").write_text("slow")
        with new_folder(tmp_path / "voice", "voice") as quick:
            (quick / "b").write_text("quick")
    assert contents(tmp_path / "voice") == {"a": b"slow"}


def test_a_file_that_is_saved_meanwhile_stays_and_so_does_the_earlier_set(voice, home):
    voice.convert_file("in.wav", "song.wav", "alto", 0)
    before = contents(home)
    with pytest.raises(MelismaError, match=r"song\.mix\.wav was not made by Melisma"):
        voice.convert_file(
            "in.wav", "song.wav", "alto", 2, double=1, progress=lambda _: write_text(home / "song.mix.wav", "mine")
        )
    assert contents(home) == before | {"song.mix.wav": b"mine"}
    assert len(list(home.iterdir())) == 3


def test_leftovers_go_unless_they_were_edited_named_or_are_read(voice, home, said):
    voice.convert_file("in.wav", "song.wav", "alto", 0, harmony=["third-above", "unison"], double=1)
    voice.convert_file("in.wav", "song.double-2.wav", "baritone", 0)
    write(home / "song.harmony-2.wav", SONG / 2)
    voice.convert_file("song.double-1.wav", "song.wav", "alto", 2, overwrite=True)
    assert set(contents(home)) == {"in.wav", "song.wav", "song.harmony-2.wav", "song.double-1.wav", "song.double-2.wav"}
    assert [line.split()[0] for line in said if "does not belong" in line] == ["song.harmony-2.wav"]


def test_a_full_disk_leaves_the_earlier_set_and_names_the_file(voice, home):
    voice.convert_file("in.wav", "song.wav", "alto", 0, **PARTS)
    before, limits = contents(home), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5 * RATE, limits[1]))  # room for a stem, and none for the stereo mix
    try:
        with pytest.raises(MelismaError, match=r"Cannot write song\.mix\.wav .*File too large"):
            voice.convert_file("in.wav", "song.wav", "alto", 2, **PARTS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(home) == before
    assert len(list(home.iterdir())) == len(before)


def test_a_clip_that_a_label_names_is_found_beside_it_and_never_replaced(cli, home):
    clip = write(home / "project/clip.wav", phrase(1, 3, "alto")).read_bytes()
    write(home / "clip.wav", phrase(1, 3))
    (home / "project/labels.txt").write_text("0\t1\tclip.wav\n")
    words = ["convert", "base", "in.wav", "--sections", "project/labels.txt", "--overwrite", "-o"]
    assert "also an input" in cli(*words, "project/clip.wav", succeeds=False)
    assert (home / "project/clip.wav").read_bytes() == clip
    assert "+12 semitones" in cli(*words, "out.wav")
    (home / "project/clip.wav").unlink()
    assert "no singer 'project/clip.wav'" in cli(*words, "out.wav", succeeds=False)


def test_a_presets_singers_move_with_it(run, home):
    clip, _ = write(home / "me/voicemail.wav", SONG), shutil.copytree(run / "voice", home / "me/cy")
    singers = [clip, home / "me/cy#alto", "me/cy", "bo", "AC/DC"]
    save_preset("me/p.json", {"harmony": [f"unison:{each}" for each in singers]})
    stored = json.loads((home / "me/p.json").read_text())["preset"]["harmony"]
    assert stored == [f"unison:{each}" for each in ("voicemail.wav", "./cy#alto", "./cy", "bo", "AC/DC")]
    (home / "me").rename("you")
    moved = ["you/voicemail.wav", "you/cy#alto", "you/cy", "bo", "AC/DC"]
    assert load_preset("you/p.json")["harmony"] == [f"unison:{each}" for each in moved]


def test_a_preset_that_was_saved_with_a_path_from_the_current_folder_still_opens(home, said):
    write_text(home / "presets/p.json", '{"format_version": 1, "preset": {"harmony": ["unison:in.wav"]}}')
    assert load_preset("presets/p.json") == {"harmony": ["unison:in.wav"]}
    assert "in.wav is not beside the preset" in said[-1]


def test_options_override_a_preset_and_turn_each_setting_off(cli, home):
    (home / "labels.txt").write_text("0\t1\tada\n")
    numbers = dict.fromkeys(["shift", "double", "steps", "formant", "vocal_db", "reverb", "sharpen", "guidance"], 1)
    numbers |= {"manner": 1, "vibrato": 2}
    others = {
        "tune": "auto",
        "key": "A-minor",
        "harmony": ["unison:bo"],
        "sections": "labels.txt",
        "gate": -9,
        "rate": 8000,
    }
    save_preset("p.json", numbers | others | {"singer": "ada", "separate": True, "keep_backing": True})
    off = [word for name in numbers | others for word in (f"--{name.replace('_', '-')}", "off")]
    words = ["convert", "base", "in.wav", "--reference", write(home / "clip.wav", phrase(1, 3, "alto")), "-o"]
    cli(*words, "a.wav", "--preset", "p.json", *off, "--no-separate", "--no-keep-backing", "--save-preset", "off.json")
    cli(*words, "b.wav", *(word for name in numbers for word in (f"--{name.replace('_', '-')}", 0)))
    assert (home / "a.wav").read_bytes() == (home / "b.wav").read_bytes()
    assert {key for key, value in load_preset("off.json").items() if value} == {"excitation"}
    cli(*words, "c.wav", "--preset", "p.json", *off, "--backing", "in.wav")
    assert soundfile.info(home / "c.mix.wav").channels == 2


def test_a_song_whose_harmony_is_refused_is_named_and_the_rest_are_converted(cli, run, home):
    for name, audio in {"a": SONG, "b": vowel(600), "c": SONG}.items():
        write(home / f"songs/{name}.wav", audio)
    words = ["--singer", "alto", "--shift", 0, "--harmony", "fifth-above:baritone"]
    output = cli("convert", run, "songs", "-o", "out", *words, succeeds=False)
    assert "Error: songs/b.wav: The harmony fifth-above goes" in output
    assert {path.name for path in (home / "out").glob("?.wav")} == {"a.wav", "c.wav"}
