"""Converting with the base model that comes with Melisma, and a clip in place of training."""

import json

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, db, noise, phrase, pitch_accuracy, silence, spectrum, write

from melisma import MelismaError, Voice
from melisma.formats.voice import BASE_FOLDER

SONG = phrase(7, 3.0)
CLIPS = {name: np.concatenate([phrase(seed, 5, name) for seed in (20, 21)]) for name in ("alto", "baritone")}


@pytest.fixture(scope="module")
def base():
    return Voice.load("base")


def test_it_is_small_credits_its_data_and_holds_nobody(base):
    assert sum(path.stat().st_size for path in BASE_FOLDER.iterdir()) < 15e6
    assert all(name in (BASE_FOLDER / "README.md").read_text() for name in ("LibriSpeech", "Common Voice", "CC BY"))
    assert [singer["name"] for singer in json.loads((BASE_FOLDER / "config.json").read_text())["singers"]] == [
        "average"
    ]
    assert {len(table.rows) for table in base.model.singer_tables()} == {1}
    assert base.model.memories is None


def test_the_timbre_follows_the_reference_at_one_pitch(base):
    song = phrase(7, 6, "alto")
    for name, clip in CLIPS.items():
        sung = base.convert(song, RATE, shift=-6, reference=(clip, RATE))
        assert min(CLIPS, key=lambda other: np.linalg.norm(spectrum(sung) - spectrum(CLIPS[other]))) == name
        assert pitch_accuracy(song, sung, -6) > 0.9


def test_the_command_moves_into_the_range_and_gives_its_advice_once(cli, tmp_path):
    for name in "ab":
        write(tmp_path / f"songs/{name}.wav", phrase(7, 5))
    clip = write(tmp_path / "clip.flac", CLIPS["alto"])
    output = cli("convert", "base", tmp_path / "songs", "-o", tmp_path / "out", "--reference", clip)
    assert output.count("as a reference voice: +12 semitones") == 2
    assert output.count("closer voice") == output.count("right to use") == 1
    assert soundfile.info(tmp_path / "out/b.wav").frames == 5 * RATE
    assert "also" in cli("convert", "base", tmp_path / "songs/a.wav", "-o", clip, "--reference", clip, succeeds=False)


@pytest.mark.parametrize(
    ("seconds", "rate", "warning"),
    [(1, RATE, "only 0."), (20, RATE, None), (20, 7200, "stops at 3.4 kHz"), (600, 16_000, None)],
)
def test_a_reference_changes_neither_length_nor_loudness(base, said, seconds, rate, warning):
    clip = np.resize(soxr.resample(CLIPS["alto"], RATE, rate), seconds * rate)
    sung = base.convert(SONG, RATE, reference=(0.01 * clip, rate))
    assert (len(sung), db(sung)) == (len(SONG), pytest.approx(db(SONG), abs=1))
    assert [warning in line for line in said if line.startswith("The reference")] == [True] * bool(warning)


@pytest.mark.parametrize(("clip", "message"), [(silence(5), "is silent"), (noise(5, 0.1), "too few sung or spoken")])
def test_a_reference_without_a_voice_is_refused(base, clip, message):
    with pytest.raises(MelismaError, match=message):
        base.convert(SONG, RATE, reference=(clip, RATE))


def test_a_reference_that_was_replaced_is_read_again_and_its_record_sings_alike(base, tmp_path):
    for clip in CLIPS.values():
        sung = base.convert(SONG, RATE, reference=write(tmp_path / "clip.wav", clip, subtype="FLOAT"))
        assert np.array_equal(sung, base.convert(SONG, RATE, base.singer_record(reference=(clip, RATE))))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert base song.wav -o out.wav", "--reference CLIP"),
        ("convert base song.wav -o out.wav --reference absent.wav", "no such file"),
        ("convert base song.wav -o out.wav --reference song.wav --singer average", "one of the two"),
        ("convert RUN song.wav -o out.wav --reference song.wav", "melisma convert base"),
        ("export-space base -o space", "no singer of its own"),
    ],
)
def test_a_mistake_ends_in_a_short_message(cli, run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "song.wav", SONG)
    output = cli(*(run if word == "RUN" else word for word in arguments.split()), succeeds=False)
    assert message in output
    assert len(output.splitlines()) <= 2


def test_a_users_own_voice_called_base_still_loads(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base").symlink_to(run)
    assert Voice.load("base").singers == ["alto", "baritone"]
