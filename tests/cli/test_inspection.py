"""`melisma check` and `melisma info`, and the same warnings elsewhere."""

import json

import librosa
import numpy as np
import pytest
import soxr
from helpers import RATE, ROOT, SHARED, needs_shared, noise, phrase, silence, vowel, write
from scipy.signal import fftconvolve
from throats import breathy, mains, rasp, scream, with_long_rests

from melisma.inference.checking import check

SONG = np.concatenate([phrase(seed, 4, "alto") for seed in range(2)])
CHORDS = np.concatenate([sum(vowel(hz * step, 2) for step in (1, 1.26, 1.5)) for hz in (131, 175, 196, 131)]) / 3
HALL = noise(1.5, 0.012) * np.exp(-6.9 * np.arange(round(1.5 * RATE)) / RATE / 1.5) + np.eye(1, round(1.5 * RATE))[0]
FAULTS = {
    "accompaniment": SONG + CHORDS,
    "harmony": SONG + 0.8 * np.concatenate([phrase(seed, 4) for seed in (5, 6)]),
    "reverb": fftconvolve(SONG, HALL)[: len(SONG)],
    "noise": SONG + noise(8, 0.035),
    "hum": SONG + mains(60, 8, -45, 4),
    "clipping": (8 * SONG).clip(-0.99, 0.99),
    "band-limited": soxr.resample(soxr.resample(SONG, RATE, 8000), 8000, RATE),
    "silent": silence(1),
}


def kinds(path):
    return [problem.kind for problem in check(path)[path]]


@pytest.mark.parametrize("kind", FAULTS)
def test_each_fault_is_found(kind, tmp_path):
    found = kinds(write(tmp_path / "a.wav", FAULTS[kind]))
    assert kind in found
    assert set(found) <= {kind, *["harmony"] * (kind == "accompaniment")}


@pytest.mark.parametrize("audio", [SONG, with_long_rests("baritone"), phrase(seconds=0.6)])
def test_a_clean_vocal_has_none(audio, tmp_path):
    assert kinds(write(tmp_path / "a.wav", audio)) == []


@pytest.mark.parametrize("sound", [rasp, scream, breathy])
def test_a_rough_voice_is_no_room(sound, tmp_path):
    assert set(kinds(write(tmp_path / "a.wav", sound()))) <= {"band-limited"}


def test_a_fault_in_one_place_comes_with_its_times(tmp_path):
    ((problem, *_),) = check(
        write(tmp_path / "a.wav", np.concatenate([SONG, SONG, FAULTS["accompaniment"], SONG]))
    ).values()
    assert (problem.kind, problem.times) == ("accompaniment", ((16, 24),))


@needs_shared("singing/awkward")
def test_real_recordings():
    assert "clipping" in kinds(SHARED / "singing/awkward/clipped-wide-stereo.flac")
    assert kinds(SHARED / "singing/sources/nit-004.flac") == []


@needs_shared("rooms")
@pytest.mark.parametrize(
    ("kind", "file", "below_db"),
    [("reverb", "responses/living-room", 3), ("reverb", "responses/church", 3), ("noise", "noise/coffee-shop", 10)],
)
def test_real_rooms_and_noises_are_named_and_are_no_second_voice(kind, file, below_db, tmp_path):
    sound, found = librosa.load(SHARED / f"rooms/{file}.flac", sr=16_000)[0], []
    response = np.append(np.zeros(48), sound[np.abs(sound).argmax() + 48 :])
    for path in (SHARED / "same-range/sources").iterdir():
        song = librosa.load(path, sr=16_000)[0]
        added = fftconvolve(song, response)[: len(song)] if kind == "reverb" else np.resize(sound, len(song))
        spoilt = song + added * song.std() / added.std() * 10 ** (-below_db / 20)
        found += kinds(write(tmp_path / "a.wav", spoilt, 16_000, subtype="FLOAT"))
    assert found.count(kind) >= 7
    assert "harmony" not in found


def test_the_command_leads_with_a_verdict_and_has_a_form_for_programs(cli, tmp_path):
    assert cli("check", write(tmp_path / "clean.wav", SONG)).startswith("Ready")
    write(tmp_path / "wet é.wav", FAULTS["reverb"])
    assert cli("check", tmp_path).startswith("Usable, though 1 of 2 files")
    clean, wet = json.loads(cli("check", tmp_path, "--json"))
    assert clean == {"file": str(tmp_path / "clean.wav"), "problems": []}
    assert [(each["kind"], "before the effect" in each["advice"]) for each in wet["problems"]] == [("reverb", True)]
    assert cli("check", write(tmp_path / "band.wav", FAULTS["accompaniment"])).startswith("Not ready")
    (tmp_path / "text.wav").write_text("words")
    assert "text.wav: it is not audio" in cli("check", tmp_path, succeeds=False)


def test_converting_and_the_data_report_give_the_same_warning(cli, sing, said, tiny, tmp_path):
    ((problem,),) = check(write(tmp_path / "in/wet.wav", FAULTS["reverb"])).values()
    sing(FAULTS["reverb"])
    assert f"the audio: {problem}." in said
    output = cli("prepare", tmp_path / "in", "--out", tmp_path / "run", *tiny)
    assert output.index("These recordings need work") < output.index("minutes") < output.index(str(problem))
    page = (tmp_path / "run/data_report.html").read_text()
    assert page.index("These recordings need work") < page.index("<table") < page.index(problem.finding)


def test_info_shows_the_singers_the_training_and_the_terms(cli, launched):
    info, text = json.loads(cli("info", launched[0], "--json")), cli("info", launched[0])
    alto = info["singers"][0]
    assert (alto["name"], alto["files"], alto["is_speech"], alto["low"][-1], alto["high"][-1]) == (
        "alto",
        16,
        False,
        "3",
        "4",
    )
    assert (info["training"]["steps"], info["training"]["started_from"]) == (300, "scratch")
    for words in (f"alto: {alto['low']} to {alto['high']}", "300 steps", "Licence: not stated", "Consent: not stated"):
        assert words in text
    assert launched[1].index("can be tried after") < launched[1].index("melisma convert") < launched[1].index("step 50")


def test_info_on_the_base_and_on_a_released_voice(cli):
    assert "no singer of its own" in cli("info", "base")
    assert "Training: not recorded" in cli("info", ROOT / "tests/compat/released/run")
