"""What users stored with the release c82451b opens: voices with a memory, the studio's work and outputs' marks."""

import time

import numpy as np
import pytest
import torch
from helpers import is_same_sound, last_progress
from make_second_release import sung

from melisma import Voice
from melisma.app import Limits
from melisma.app.library import Library
from melisma.app.media import Media
from melisma.app.studio import Studio
from melisma.formats.info import voice_info
from melisma.modules.memory import without_order


def test_a_voice_with_a_memory_sings_what_it_did(third):
    before = np.load("sung.npy")  # without the two that have since been narrowed, and the one that is new
    assert is_same_sound(sung("runs/ada", singer="alto", guidance=0, sharpen=0, diction=0)[::8], before)


@pytest.mark.parametrize("name", ["own-base", "runs/ada"])
def test_its_runs_resume(cli, third, name):
    assert "Resuming from step 2" in cli("train", "--out", name, "train.max_steps=3")
    assert last_progress(third / name)["step"] == 3


def test_its_memory_loses_its_order_when_it_is_packed(cli, third):
    cli("export-voice", "runs/ada", "-o", "ada.zip")
    cli("import-voice", "ada.zip", "-o", "shared")
    stored, shared = (Voice.load(each).model.memories for each in ("runs/ada", "shared"))
    assert not torch.equal(stored.slots[0], without_order(stored.slots[0], stored.bands))
    assert torch.equal(shared.slots[0], without_order(stored.slots[0], stored.bands))


def test_its_output_is_still_known_as_melismas(cli, third, monkeypatch):
    words = ["convert", "runs/ada", "song.flac", "-o", "output.flac", "--singer", "baritone"]
    assert "was not made by Melisma" in cli(*words, succeeds=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(third / "state"))
    cli(*words)


def test_its_song_opens_and_its_voice_keeps_its_name(third, monkeypatch):
    studio = Studio(library := Library({}, third), Limits(), third / "scratch", Media(), can_manage=True)
    (song,) = studio.shelf(None).songs().values()
    assert (song.settings()["harmony"], song.settings()["backing"].is_file()) == (["unison:alto"], True)
    assert all(words in studio.views.songs([song]) for words in ("1. alto, +12", "Download the mix", 'class="range"'))
    entry = library.entry(song.settings()["voice"])
    assert (entry.title, list(entry.takes.values()), entry.status().state) == ("Duo", ["baritone"], "finished")

    (third / "runs/voice-1").rename(third / "runs/kept")  # as if that release had removed it
    monkeypatch.setattr("melisma.training.jobs.Job.start", lambda job: None)
    assert library.train([], {}) == "./runs/voice-2"


@pytest.mark.slow
def test_its_job_trains_on_for_another_singer(third):
    library, before = Library({}, third), voice_info("runs/voice-1")["singers"]
    job = library.entry(library.train_on("./runs/voice-1", [third / "song.flac"], "alto", "Agreed.", {})).job
    while (status := job.status()).state in {"preparing", "training"}:
        time.sleep(0.2)
    assert status.state == "finished", status.error
    assert list(job.takes().values()) == ["baritone", "alto"]
    assert all(
        new["minutes"] >= old["minutes"] for old, new in zip(before, voice_info(job.run)["singers"], strict=True)
    )
