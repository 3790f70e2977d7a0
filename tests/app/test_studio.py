"""`melisma app` with no arguments: making and managing voices."""

import pickle
import shutil
import time
import zipfile

import numpy as np
import pytest
import soundfile
from browsing import DESKTOP, MARKUP, choose, download, needs_chromium, press, serving, upload, visiting
from helpers import BIN, RATE, ROOT, Payload, free_port, last_progress, phrase, vowel, write
from playwright.sync_api import expect

from melisma import MelismaError, Voice
from melisma.app.library import REFERENCE, Library
from melisma.formats.archive import pack_voice, unpack_voice
from melisma.io.text import plain_file_name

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
    assert library.add(archive) == "alto, baritone (runs/imported-1)"
    assert list(library.folders()) == ["alto, baritone (runs/imported-1)", "alto, baritone (runs/old)", REFERENCE]
    with pytest.raises(MelismaError, match="no longer here"):
        library.voice(str(RELEASED))


def wait_for(job, has_come):
    deadline = time.monotonic() + 180
    while not has_come(status := job.status()):
        assert time.monotonic() < deadline, status
        assert status.state != "failed", status.error
        time.sleep(0.1)
    return status


def test_a_job_stops_and_resumes_and_a_second_one_is_refused(recordings, whisper, tmp_path):
    small = {"prior": {"width": 16}, "gated": {"width": 16, "blocks": 1}}
    settings = {"model": small, "features": {"content": [{"model": str(whisper)}]}, "data": {"singer": "../x; ${y}"}}
    settings["train"] = {"batch_size": 2, "max_steps": 150}
    takes = sorted((recordings / "alto").iterdir())
    name = Library({}, tmp_path).train(takes, settings)
    job = (library := Library({}, tmp_path)).jobs()[name]  # as after a restart
    with pytest.raises(MelismaError, match="One voice trains at a time, and runs/voice-1 is training"):
        library.train(takes, settings)
    assert wait_for(job, lambda status: status.state == "training").seconds_left > 0
    job.stop()
    stopped = wait_for(job, lambda status: status.state == "stopped")
    assert stopped.share_done == last_progress(job.run)["step"] / 150 < 1
    library.resume(job)
    assert wait_for(job, lambda status: status.state == "finished").preview.is_file()
    assert "Resuming from step" in (job.run / "logs/console.log").read_text()
    assert library.voice(name).singers == ["../x; ${y}"]
    assert list((tmp_path / "runs").iterdir()) == [job.run]


@needs_chromium
def test_a_visitor_imports_a_voice_and_makes_a_cover_on_a_desktop(archive, tmp_path):
    (home := tmp_path / "home").mkdir()
    port = free_port()
    song, band = write(tmp_path / "song.wav", phrase(1, 2)), write(tmp_path / "band.wav", vowel(110, 3))
    with (
        serving([BIN / "melisma", "app", "--port", port], port, tmp_path / "scratch", cwd=home) as (address, _),
        visiting(address, DESKTOP) as page,
    ):
        results = page.locator(".result")
        upload(page, "source", song)
        upload(page, "reference", write(tmp_path / "clip.wav", phrase(2, 6, "alto")))
        press(page, "Convert")
        expect(results.first).to_contain_text("Sung as a reference voice, shifted by +12")

        press(page, "Voices", "tab")
        page.locator("#import input[type=file]").set_input_files(archive)
        expect(page.locator("#card")).to_contain_text("A voice with 2 singers")
        press(page, "Pack it as one file")
        assert (
            "model.safetensors"
            in zipfile.ZipFile(download(page, page.locator("#packed a[download]")).path()).namelist()
        )

        press(page, "Convert", "tab")
        choose(page, "Voice", "runs/imported-1")
        choose(page, "Singer", "baritone")
        press(page, "Tuning, mix and more")
        choose(page, "Tune to", "the nearest semitone")
        press(page, "Mix", "tab")
        upload(page, "backing", band)
        press(page, "Convert")
        expect(results.first).to_contain_text("tuned to chromatic:0.8, over band.wav")
        mix = download(page, page.locator(".mix a[download]"))
        assert mix.suggested_filename == "song - baritone - no shift.mix.wav"
        assert soundfile.read(mix.path())[0].shape == (3 * RATE, 2)
        expect(results).to_have_count(2)

        press(page, "Make a voice", "tab")
        upload(page, "recordings", write(tmp_path / "hot.wav", (9 * phrase()).clip(-0.9, 0.9)))
        expect(page.locator("#findings")).to_contain_text("hot.wav: ")
        press(page, "Train")
        expect(page.get_by_text("say what they have consented to").first).to_be_visible()
        page.get_by_label("Singer's name").fill("Ada")
        page.get_by_label("Consent").fill("Ada agrees.")
        press(page, "Train")
        expect(page.locator("#training")).to_contain_text("Preparing")
        expect(page.get_by_label("Consent")).to_have_value("")  # the next voice needs its own
        press(page, "Stop")
        expect(page.locator("#training")).to_contain_text("Stopped")


@pytest.mark.slow
@needs_chromium
def test_a_singer_makes_a_voice_through_a_restart_of_the_app(tmp_path):
    (home := tmp_path / "home").mkdir()
    (elsewhere := tmp_path / "another disk").mkdir()
    (home / "runs").symlink_to(elsewhere)
    takes = [write(tmp_path / f"take {n}.wav", phrase(n, 5, "alto")) for n in range(4)]

    def studio(number):
        return serving([BIN / "melisma", "app", "--port", port := free_port()], port, tmp_path / f"{number}", cwd=home)

    with studio(1) as (address, _), visiting(address, DESKTOP) as page:
        press(page, "Make a voice", "tab")
        upload(page, "recordings", *takes)
        expect(page.locator("#findings")).to_contain_text("Ready")
        page.get_by_label("Singer's name").fill(MARKUP)
        page.get_by_label("Consent").fill("It is my own voice.")
        press(page, "Train")
        expect(page.locator("#training")).to_contain_text("Preparing")
        for label in ("Singer's name", "Consent"):  # the next voice needs its own
            expect(page.get_by_label(label)).to_have_value("")
        upload(page, "recordings", *takes)
        page.get_by_label("Singer's name").fill("Bo")
        page.get_by_label("Consent").fill("Bo agrees.")
        press(page, "Train")
        expect(page.get_by_text("One voice trains at a time").first).to_be_visible()
    with studio(2) as (address, _), visiting(address, DESKTOP) as page:
        press(page, "Make a voice", "tab")
        expect(page.locator("#training")).to_contain_text(" left.", timeout=180_000)
        press(page, "Stop")
        expect(page.locator("#training")).to_contain_text("Stopped at")
        press(page, "Resume")
        expect(page.locator("#training")).to_contain_text("Finished", timeout=300_000)
        expect(page.locator("#preview").get_by_label("Play", exact=True)).to_be_visible()
        press(page, "Convert", "tab")
        choose(page, "Voice", "runs/voice-1")
        press(page, "Or record")
        page.get_by_role("button", name="Record", exact=True).click()
        page.wait_for_timeout(2500)
        with page.expect_response(lambda response: response.url.split("?")[0].endswith("/upload")) as uploading:
            page.get_by_role("button", name="Stop", exact=True).click()
        uploading.value.finished()
        expect(page.get_by_label("Play", exact=True).first).to_be_visible()
        press(page, "Convert")
        expect(page.locator(".result")).to_contain_text(f"Sung as {MARKUP}")
    assert "Consent: It is my own voice." in (home / "runs/voice-1/voice/README.md").read_text()
