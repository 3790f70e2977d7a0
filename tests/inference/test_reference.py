"""Converting with the base model that comes with Melisma, and a clip in place of training."""

import json

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, db, noise, phrase, pitch_accuracy, silence, spectrum, vowel, write
from throats import band_levels_db

from melisma import MelismaError, Voice
from melisma.formats.voice import BASE_FOLDER
from melisma.inference import reference
from melisma.inference.checking import check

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


@pytest.mark.parametrize("kind", ["accompaniment", "harmony"])
def test_a_reference_gets_the_checks_diagnosis_whenever_it_is_used(base, said, kind, tmp_path):
    band = sum(vowel(np.repeat([hz, 1.335 * hz, 1.5 * hz, hz], 2 * RATE), 8) for hz in (110, 165, 277))
    mixed = phrase(1, 8) + (0.5 * band + noise(8, 0.01) if kind == "accompaniment" else phrase(2, 8, "alto"))
    problems = check(clip := write(tmp_path / "clip.wav", mixed))[clip]
    for _ in range(2):
        base.request(reference=clip)
    assert {"accompaniment", "harmony"} & {each.kind for each in problems}
    assert [sum(line.startswith(f"{clip}: {each.finding}") for line in said) for each in problems] == [2] * len(
        problems
    )


def test_every_reference_is_used_and_read_once(cli, base, tmp_path, monkeypatch):
    low, high = (write(tmp_path / f"{name}.wav", CLIPS[name][: 3 * RATE]) for name in ("baritone", "alto"))
    both, *alone = (base.request(reference=each).singer for each in ([low, high], low, high))
    assert both.minutes == pytest.approx(sum(each.minutes for each in alone))
    assert both.low_hz < alone[0].median_hz < alone[1].median_hz < both.high_hz
    read, scan = [], reference.scan_and_keep
    monkeypatch.setattr(reference, "scan_and_keep", lambda source: read.append(source.name) or scan(source))
    for name in "ab":
        write(tmp_path / f"songs/{name}.wav", SONG[:RATE])
    clips = [
        "--reference",
        low,
        "--reference",
        high,
        "--harmony",
        f"unison:{(third := write(tmp_path / 'c.wav', SONG))}",
    ]
    cli("convert", "base", tmp_path / "songs", "-o", tmp_path / "out", "--shift", "shared", *clips)
    assert sorted(read) == sorted(map(str, [low, high, third]))


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("rate", [16_000, 24_000])
def test_the_song_fills_in_the_top_that_a_dull_reference_lacks(base, rate, is_live):
    hiss = np.diff(noise(0.3, 0.02), 2)
    song, edges = np.concatenate([SONG[:RATE], hiss, SONG[RATE : 2 * RATE]]), (13_000, 16_000, 19_000)
    options = {"reference": (soxr.resample(CLIPS["alto"], RATE, rate), rate), "block_ms": 23 if is_live else None}
    sung = base.convert(song, RATE, shift=0, **options)
    consonant = slice(RATE + 2000, RATE + len(hiss) - 2000)
    assert band_levels_db(sung[consonant], edges) == pytest.approx(band_levels_db(song[consonant], edges), abs=4)
    dull = soxr.resample(soxr.resample(song, RATE, rate), rate, RATE)
    assert band_levels_db(base.convert(dull, RATE, shift=0, **options), edges)[1] < db(song) - 70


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
