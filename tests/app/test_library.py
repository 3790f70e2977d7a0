"""The library of voices, and the trainings behind it."""

import contextlib
import os
import pickle
import re
import shutil
import time
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import RATE, ROOT, Payload, last_progress, noise, phrase, vowel, write

from melisma import MelismaError, Voice
from melisma.app.library import Library
from melisma.formats.archive import pack_voice, unpack_voice
from melisma.formats.info import voice_info
from melisma.formats.provenance import read_provenance, write_provenance
from melisma.io.endings import ENDING_FILE, recording_ending
from melisma.io.text import plain_file_name, write_json
from melisma.training.jobs import Job
from melisma.training.svc.starting import FROM_VOICE

RELEASED = ROOT / "tests/compat/released/run"


@pytest.fixture
def archive(tmp_path):
    pack_voice(RELEASED, tmp_path / "voice.zip")
    return tmp_path / "voice.zip"


def rewritten(archive, change):
    with zipfile.ZipFile(archive) as old:
        files = change({name: old.read(name) for name in old.namelist()})
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in files.items():
            new.writestr(name, data)
    return archive


def test_a_packed_voice_sings_the_same(cli, tmp_path):
    cli("export-voice", RELEASED, "-o", tmp_path / "a.zip")
    cli("import-voice", tmp_path / "a.zip", "-o", tmp_path / "copy")
    first, second = (Voice.load(each).convert(vowel(200, 0.3), RATE, "alto") for each in (RELEASED, tmp_path / "copy"))
    assert np.array_equal(first, second)


def test_only_a_voices_own_files_are_unpacked(archive, tmp_path):
    others = {"Ada/run.py": b"", "__MACOSX/Ada/._config.json": b"", "Ada/encoders/0/pytorch_model.bin": b""}
    unpack_voice(rewritten(archive, lambda files: {f"Ada/{k}": v for k, v in files.items()} | others), tmp_path / "new")
    assert {path.suffix for path in (tmp_path / "new").rglob("*.*")} == {".json", ".md", ".safetensors"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"../outside.json": b"{}"}, "outside its own folder"),
        ({"README.md": bytes(3 << 20)}, "more than 2 MB"),
        ({"model.safetensors": "a pickle"}, "not a whole safetensors file"),
        ({"config.json": b"[]"}, "not a Melisma voice's config"),
        (None, "not a zip file"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(change, cause, archive, tmp_path):
    payload = pickle.dumps(Payload(tmp_path / "ran"))
    if change:
        rewritten(archive, lambda files: files | {k: payload if v == "a pickle" else v for k, v in change.items()})
    else:
        archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(MelismaError, match=cause):
        unpack_voice(archive, tmp_path / "new", max_megabytes=2)
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize(
    ("words", "name"), [("../../a; rm $(x)", "a rm (x)"), ("歌手 é", "歌手 é"), ("..", "untitled")]
)
def test_typed_words_make_a_plain_file_name(words, name):
    assert plain_file_name(words) == name


def test_the_library_lists_the_voices_here_and_takes_no_path(archive, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "runs/old")
    (shutil.copytree(RELEASED, tmp_path / "runs/damaged") / "voice/config.json").write_text("{")
    library = Library({}, tmp_path)
    assert library.add(archive) == "./runs/imported-1"
    assert list(library.entries()) == ["./runs/imported-1", "./runs/old", Library.REFERENCE]
    assert library.choices()[1] == ("alto, baritone (./runs/old)", "./runs/old")
    with pytest.raises(MelismaError, match="no longer here"):
        library.voice(str(RELEASED))


def test_a_new_name_goes_with_the_voice(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "runs/old")
    (library := Library({}, tmp_path)).rename("./runs/old", "Choir")
    pack_voice(library.weights("./runs/old"), tmp_path / "voice.zip")
    assert library.entry(library.add(tmp_path / "voice.zip")).title == "Choir"
    Job.create(tmp_path / "runs/next", [], {}, library.weights("./runs/old"))
    assert library.entry("./runs/next").title == "Choir"


def wait_for(job, has_come):
    deadline = time.monotonic() + 180
    while not has_come(status := job.status()):
        assert time.monotonic() < deadline, status
        assert status.state != "failed", status.error
        time.sleep(0.1)
    return status


@pytest.fixture
def small(whisper):
    model = {"prior": {"width": 16}, "gated": {"width": 16, "blocks": 1}}
    return {"model": model, "features": {"content": [{"model": str(whisper)}]}, "data": {"singer": "../x; ${y}"}}


@pytest.mark.slow
def test_a_job_stops_resumes_and_takes_more_and_a_second_one_is_refused(recordings, small, tmp_path):
    settings, takes = small | {"train": {"batch_size": 2, "max_steps": 150}}, sorted((recordings / "alto").iterdir())
    key = Library({}, tmp_path).train(takes, settings)
    job = (library := Library({}, tmp_path)).entry(key).job  # as after a restart
    with pytest.raises(MelismaError, match=r"One voice trains at a time, and \.\./x; \${y} is training"):
        library.train(takes, settings)
    with pytest.raises(MelismaError, match="Stop it first"):
        library.remove(key, library.entry(key).version)
    assert wait_for(job, lambda status: status.state == "training").seconds_left > 0
    job.stop()
    stopped = wait_for(job, lambda status: status.state == "stopped")
    assert stopped.share_done == last_progress(job.run)["step"] / 150 < 1
    library.resume(key)
    assert wait_for(job, lambda status: status.state == "finished").preview.is_file()
    assert "Resuming from step" in (job.run / "logs/console.log").read_text()
    assert library.voice(key).singers == ["../x; ${y}"]
    assert list(tmp_path.glob("runs/[!.]*")) == [job.run]
    assert library.entry(key).state() == "too little data"
    short, few = library.entry(key).warnings()
    assert "needs at least 20 s" in short
    assert "150 steps of training, and needs 500" in few

    before, more = library.entry(key).config().singers[0].minutes, write(tmp_path / "more.wav", phrase(9, 22, "alto"))
    library.rename(key, "Ada")
    (entry_singer,), first = library.entry(key).singers, (job.run / "voice/model.safetensors").read_bytes()
    assert library.train_on(key, [more], entry_singer, "", {"train": {"max_steps": 3}}) == key
    assert library.voice(key).singers  # it sings in the meantime
    wait_for(job, lambda status: status.state == "finished")
    entry = library.entry(key)
    assert (entry.title, len(entry.takes), entry.state()) == ("Ada", 5, "ready, with a warning")
    assert 60 * (entry.config().singers[0].minutes - before) == pytest.approx(22, abs=3)
    assert voice_info(entry.folder)["training"]["started_from"] == FROM_VOICE
    assert re.fullmatch(
        r"It had 15\d steps of training, and needs 500. Train on for \d+ minutes?.", entry.warnings()[0]
    )

    library.train_on(key, [], None, "", {"train": {"max_steps": 1}})
    wait_for(job, lambda status: status.state == "finished")
    assert len(library.entry(key).earlier_voices) == 2
    back = library.entry(library.bring_back(key, 0))
    assert (back.title, len(back.takes), back.status().state) == ("Ada, round 1", 4, "finished")
    assert (back.folder / "model.safetensors").read_bytes() == first
    assert not voice_info(job.run)["built_on"][1:]

    library.remove_take(key, "005 more.wav")
    assert "a take that was removed" in library.entry(key).warnings()[0]
    library.train_on(key, [], None, "", {"train": {"max_steps": 1}})
    wait_for(job, lambda status: status.state == "finished")
    assert library.entry(key).config().singers[0].minutes == before  # it went on from the first round
    assert "removed" not in " ".join(library.entry(key).warnings())


def test_a_name_is_never_used_twice_and_only_what_was_asked_about_is_removed(archive, tmp_path):
    library = Library({}, tmp_path)
    shutil.copytree(RELEASED, tmp_path / "runs/imported-1")  # as an earlier release made it
    asked = library.entry("./runs/imported-1").version
    os.utime(tmp_path / "runs/imported-1/voice/model.safetensors", (0, 0))
    with pytest.raises(MelismaError, match="has changed after you were asked"):
        library.remove("./runs/imported-1", asked)
    library.remove("./runs/imported-1", library.entry("./runs/imported-1").version)
    assert Library({}, tmp_path).add(archive) == "./runs/imported-2"
    shutil.rmtree(tmp_path / "runs/imported-2")
    assert Library({}, tmp_path).add(archive) == "./runs/imported-3"


@pytest.mark.slow
def test_a_job_holds_what_it_needs_and_its_card_stays_true(run, tmp_path):
    (home := tmp_path / "home").mkdir()
    start = shutil.copytree(run / "voice", home / "start")
    spoilt = "1 of its 8 takes have instruments."
    write_provenance(start, replace(read_provenance(start), warnings=(spoilt, "It had 4 steps of training.")))
    alto, baritone = (before := voice_info(start))["singers"]
    library, settings = Library({}, home), {"train": {"max_steps": 2, "batch_size": 2}}
    high = write(tmp_path / "high.wav", phrase(3, 6, "alto"))
    key = library.train_on("./start", [high], "baritone", "Bo agreed.", settings)
    (job := library.entry(key).job).stop()
    wait_for(job, lambda status: status.state in {"stopped", "finished"})
    shutil.rmtree(start)
    library = Library({}, home.rename(tmp_path / "moved"))
    library.resume(key)
    wait_for(job := library.entry(key).job, lambda status: status.state == "finished")
    library.train_on(key, [write(tmp_path / "more.wav", phrase(4, 7, "alto"))], "alto", "Al too.", settings)
    wait_for(job, lambda status: status.state == "finished")

    after = voice_info(job.run)
    assert [
        60 * (new["minutes"] - old["minutes"]) for old, new in zip(before["singers"], after["singers"], strict=True)
    ] == pytest.approx([7, 6], abs=1.5)
    assert [each["files"] for each in after["singers"]] == [alto["files"] + 1, baritone["files"] + 1]
    assert baritone["median_hz"] < after["singers"][1]["median_hz"] < 1.5 * baritone["median_hz"]
    assert after["warnings"][0] == f"Of the voice that it was built on: {spoilt}"
    assert len(after["warnings"]) == 1  # its steps count on from the 300 that it had
    assert after["training"]["earlier_steps"] > before["training"]["steps"]
    assert len(after["built_on"]) == len(before["built_on"]) + 1
    assert after["consent"].endswith("For later takes of baritone: Bo agreed. For later takes of alto: Al too.")
    assert str(tmp_path) not in (job.run / "job.json").read_text()


@pytest.mark.parametrize(
    ("raised", "state", "error"),
    [
        (None, "stopped", ""),
        (KeyboardInterrupt(), "stopped", ""),
        (MelismaError("No file can be used."), "failed", "No file can be used."),
        (MemoryError("none left"), "failed", "MemoryError: none left"),
    ],
)
def test_stopped_crashed_and_failed_are_told_apart(raised, state, error, tmp_path, monkeypatch):
    job = Job.create(tmp_path / "run", [], {})
    write_json(job.run / "logs/process.json", {"pid": os.getpid()})
    (job.run / "logs/console.log").write_text("A take that is called\nError: Interrupted\n")
    assert job.status().state == "crashed"
    monkeypatch.setenv(ENDING_FILE, str(job.run / "logs/ending.json"))
    with contextlib.suppress(BaseException), recording_ending():
        if raised:
            raise raised
    assert (job.status().state, job.status().error) == (state, error)


def test_a_voice_that_learnt_from_a_full_mix_says_so_wherever_it_goes(cli, tiny, tmp_path):
    band = sum(vowel(np.repeat([hz, 1.335 * hz, 1.5 * hz, hz], 2 * RATE), 8) for hz in (110, 165, 277))
    write(tmp_path / "mix/my secret demo.wav", phrase(1, 8) + 0.5 * band + noise(8, 0.01))
    cli("train", tmp_path / "mix", "--out", tmp_path / "run", *tiny)
    pack_voice(tmp_path / "run", tmp_path / "voice.zip")
    (home := tmp_path / "home").mkdir()
    entry = (library := Library({}, home)).entry(library.add(tmp_path / "voice.zip"))
    assert "Its only take has instruments" in " ".join(entry.warnings())
    assert "Warning: Its only take" in cli("info", entry.folder)
    assert "secret" not in (entry.folder / "training.json").read_text()
