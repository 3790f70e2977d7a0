"""The last hour's work on a song, in a browser: retakes of its phrases, and throwing things away."""

import shlex
import shutil

import numpy as np
import pytest
import soundfile
from browsing import (
    DESKTOP,
    PHONE,
    RELEASED,
    add_song,
    choose,
    convert,
    download,
    give,
    no_toasts,
    press,
    serving,
    start_training,
    upload,
    visiting,
)
from gradio_client import Client, handle_file
from helpers import BIN, RATE, free_port, noise, phrase, vowel, write
from playwright.sync_api import expect

SONG = np.concatenate([phrase(seed, 3) for seed in range(3)])
PLAYER = "document.querySelector('melisma-compare')"


def audio(page, track="lead"):
    return soundfile.read(download(page, page.locator(f".result .download.{track}").first).path())[0]


def changed_seconds(before, after):
    changed = np.flatnonzero((before != after).reshape(len(before), -1).any(1)) / RATE
    return [round(each) for each in changed[[0, -1]]] if len(changed) else None


def ask(page, button, answer):
    page.get_by_role("button", name=button, exact=True).press("Enter")
    expect(page.locator("#status")).to_contain_text(answer)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


@pytest.mark.slow
def test_a_phrase_gets_other_takes_while_it_loops_and_the_command_makes_the_same(page, released, served, cli, tmp_path):
    add_song(page, song := write(tmp_path / "my song.wav", SONG))
    press(page, "Backing and mix")
    upload(page, "backing", write(tmp_path / "band.wav", vowel(110, 9) / 4))
    convert(page, 1)
    first, first_mix = audio(page), audio(page, "mix")
    page.get_by_label("Phrase", exact=False).and_(page.locator("select")).select_option(index=2)
    page.wait_for_function(f"{PLAYER}.voice && {PLAYER}.position > 3.3")
    page.get_by_label("Its manner").fill("1")
    ask(page, "Another take", "Take 1 is in the song")
    expect(page.get_by_role("button", name="Another take")).to_be_focused()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    assert 3 <= page.evaluate(f"{PLAYER}.position") <= 6
    one = audio(page)
    assert changed_seconds(first, one) == changed_seconds(first_mix, audio(page, "mix")) == [3, 6]

    page.get_by_label("Sung by").select_option(label="baritone")
    page.get_by_label("Its octave").select_option(label="an octave up")
    ask(page, "Another take", "Take 2 is in the song")
    expect(page.get_by_role("radio", name="Take 2: by baritone, an octave up, manner 1 (kept)")).to_be_checked()
    two = audio(page)
    page.get_by_role("radio", name="Take 2").press("ArrowLeft")
    page.wait_for_function(f"{PLAYER}.voice.source.buffer.duration < 4")  # that take's clip
    ask(page, "Keep this take", "Kept.")
    assert np.array_equal(audio(page), one)
    ask(page, "Undo", "Undone.")
    assert np.array_equal(audio(page), two)

    page.reload()
    expect(page.locator(".roll:visible .edit")).to_have_text("2")
    page.locator(".roll:visible .edit").click()
    ask(page, "Delete the takes not kept", "are gone")
    expect(page.locator(".takes:visible label")).to_have_text(
        ["As it was", "Take 2: by baritone, an octave up, manner 1 (kept)"]
    )
    page.get_by_text("Spectrograms, preset and other files").click()
    for kind in ("preset", "labels"):
        file = download(page, page.get_by_role("link", name=f"Download the {kind}"))
        file.save_as(song.with_name(file.suggested_filename))
    command = shlex.split(page.locator(".result code").inner_text().replace("VOICE", str(RELEASED)))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        cli(*command[1:])
    assert soundfile.read(tmp_path / "out.wav")[0] == pytest.approx(two, abs=1e-4)

    page.get_by_label("Format of result 1").select_option("mp3")
    (file := download(page, page.locator(".download.mix"))).save_as(tmp_path / "copy.mp3")
    assert file.suggested_filename.endswith(".mix.mp3")
    assert (soundfile.info(file.path()).format, soundfile.info(file.path()).channels) == ("MP3", 2)
    assert "A converted voice".encode("utf-16-le") in (tmp_path / "copy.mp3").read_bytes()


@pytest.mark.slow
def test_on_a_phone_a_drag_is_a_phrase_and_a_restart_keeps_its_takes(tmp_path):
    port, home = free_port(), tmp_path / "home"
    home.mkdir()

    def app(name):
        return serving([BIN / "melisma", "app", "--port", port], port, tmp_path / name, cwd=home)

    (first := app("1")).__enter__()
    with visiting(f"http://127.0.0.1:{port}", PHONE, has_touch=True) as page:
        try:
            press(page, "Try an example")
            expect(page.get_by_role("button", name="Cancel")).to_be_in_viewport()
            expect(page.locator(".result")).to_contain_text("like the clip synthesised alto.wav")
            (timeline := page.locator(".timeline")).scroll_into_view_if_needed()
            box = timeline.bounding_box()
            page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 80)
            page.mouse.down()
            page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 80)
            page.mouse.up()
            page.get_by_label("Its vibrato").fill("0")
            ask(page, "Another take", "Take 1 is in the song")
            one = audio(page)
        finally:
            first.__exit__(None, None, None)
        expect(page.locator("#connection")).to_be_visible()
        with app("2"):
            expect(page.locator("#connection")).to_be_hidden()
            expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()  # it was loaded again
            expect(page.locator(".result")).to_contain_text("Retaken: 1.0 to 3.0 s (vibrato 0).")
            ask(page, "Undo", "Undone.")
            assert changed_seconds(one, audio(page)) == [1, 3]
            no_toasts(page)


@pytest.mark.slow
def test_a_conversion_outlives_a_reload_and_leaves_another_song_alone(page, released, tmp_path):
    add_song(page, write(tmp_path / "one/vocal.wav", phrase(1, 2)))
    give(page, "source", write(tmp_path / "two/vocal.flac", np.tile(phrase(2, 5), 40)))
    expect(page.locator(".song h3")).to_contain_text("vocal (2, added")
    press(page, "Convert")
    expect(page.locator("#status").get_by_text("Converting")).to_be_visible()
    page.reload()
    expect(page.locator("#activity-note progress")).to_be_visible()
    press(page, "Cancel")
    expect(page.locator("#activity-note")).to_contain_text("Cancelled")

    page.get_by_label("Shift", exact=True).fill("2")
    press(page, "Convert")
    expect(page.locator("#status").get_by_text("Converting")).to_be_visible()
    choose(page, "Songs", "vocal (1")
    expect(page.get_by_label("Shift", exact=True)).to_have_value("0")
    expect(page.locator("#status")).to_contain_text("Done.", timeout=240_000)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    expect(page.locator(".song h3")).to_contain_text("vocal (1")
    expect(page.locator(".result")).to_have_count(0)

    choose(page, "Songs", "vocal (2")
    expect(page.locator(".result")).to_have_count(1)
    page.get_by_label("Shift", exact=True).fill("3")
    press(page, "Convert")
    expect(page.locator("#status").get_by_text("Converting")).to_be_visible()
    press(page, "Remove…")
    press(page, "Remove for good")
    expect(page.locator("#status")).to_contain_text("vocal was removed before it was finished")


@pytest.mark.slow
def test_results_are_told_apart_and_one_goes_alone_while_the_loop_stays(page, released, served, tmp_path):
    add_song(page, write(tmp_path / "song.wav", phrase(1, 3)))
    convert(page, 1)
    page.get_by_label("Loop from").fill("1")
    page.get_by_label("Loop", exact=True).check()
    press(page, "Play")
    for folded in ("Key, tuning and harmonies", "Backing and mix"):
        press(page, folded)
    choose(page, "Tune to", "the song's own key")
    choose(page, "Harmonies", "sixth below, by baritone")
    upload(page, "backing", write(tmp_path / "band.wav", vowel(110, 6)))
    expect(page.get_by_role("button", name="Key, tuning and harmonies · 2 on")).to_be_visible()
    expect(convert(page, 2)).to_contain_text("tuned 80% to the song's own key, harmony: sixth below, by baritone")
    expect(page.get_by_label("Loop from")).to_have_value("1")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.get_by_label("Loop", exact=True).uncheck()
    expect(page.locator(".time")).to_have_text("0:05")  # in the mix, after the vocal's end

    page.get_by_text("Throw this result away").last.click()
    press(page, "Delete result 1 for good")
    expect(page.locator(".result .title")).to_have_text(["2. alto, +12"])

    (other := page.context.browser.new_page(viewport=DESKTOP)).goto(served[0])
    press(other, "Voices", "tab")
    expect(other.locator("#voices")).to_contain_text("alto, baritone ·")
    shutil.rmtree(served[1] / "runs/old")
    expect(other.locator("#voices")).not_to_contain_text("alto")
    expect(page.locator("#voice-note")).to_contain_text("no longer here")
    press(page, "Try an example")
    expect(page.locator("#status")).to_contain_text("Choose a voice first")
    choose(page, "Songs", "song")
    expect(page.locator("#voice-note")).to_contain_text("no longer here")
    expect(page.get_by_role("button", name="Key, tuning and harmonies · 2 on")).to_be_visible()
    expect(page.locator("#harmony .token")).to_contain_text("sixth below, by baritone")
    choose(page, "Voice", "A reference clip")
    expect(page.locator("#voice-note")).to_contain_text("takes over these harmonies: sixth below, by baritone")
    expect(page.locator("#reference .file-preview")).to_have_count(0)


@pytest.mark.slow
def test_the_endpoint_sings_in_whichever_voice_is_the_first(page, released, served, tmp_path):
    shutil.copytree(RELEASED, served[1] / "runs/other")
    shutil.rmtree(served[1] / "runs/old")
    client = Client(served[0], verbose=False, analytics_enabled=False, download_files=tmp_path)
    assert "Sung as alto" in client.predict(handle_file(write(tmp_path / "a.wav", vowel(220))), api_name="/convert")[2]


@pytest.mark.slow
def test_bad_takes_are_named_and_any_take_can_be_heard_and_removed(page, served, tmp_path):
    (tmp_path / "lyrics.txt").write_text("la la")
    start_training(page, "Ada", write(tmp_path / "hiss.wav", noise(30, 0.05)), tmp_path / "lyrics.txt")
    expect(page.locator("#making-note")).to_contain_text("none of these takes is fit")
    expect(note := page.locator("#recordings-note")).to_contain_text("hiss.wav: no sung or spoken notes were found")
    expect(note).to_contain_text("lyrics.txt: it is not audio")
    take = (2**15 * phrase(0, 8)).astype(np.int16)
    files = [write(tmp_path / name, take) for name in ("one.aiff", "copy.flac")]
    start_training(page, "Ada", *files, write(tmp_path / "two.wav", phrase(1, 8)))
    expect(page.locator(".take")).to_have_count(2)

    page.reload()
    expect(page.locator("#training-elsewhere-note")).to_contain_text("Ada is training")
    press(page, "Voices", "tab")
    page.locator(".take audio").first.evaluate("audio => audio.play()")
    assert page.locator(".take audio").first.evaluate("audio => audio.duration") == 8
    press(page, "Stop")
    expect(page.locator("#training")).to_contain_text("Stopped")
    page.get_by_text("Throw this take away").last.click()
    press(page, "Delete two for good")
    expect(page.locator(".take")).to_have_count(1)
    assert len(list(served[1].glob("runs/voice-1/takes/*"))) == 1
