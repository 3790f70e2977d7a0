"""`melisma app` in an empty folder, driven in a browser as a musician would."""

import json
import zipfile

import numpy as np
import psutil
import pytest
import soundfile
from browsing import (
    DESKTOP,
    MARKUP,
    RELEASED,
    add_song,
    choose,
    convert,
    download,
    give,
    press,
    record,
    start_training,
    studio,
    upload,
    visiting,
)
from helpers import RATE, noise, phrase, vowel, write
from playwright.sync_api import expect

from melisma.formats.archive import pack_voice
from melisma.formats.preset import load_preset, save_preset

PLAYER = """() => {
    const player = document.querySelector("melisma-compare"), { source, level } = player.voice ?? {};
    const samples = source?.buffer.getChannelData(0) ?? [];
    const power = samples.reduce((sum, each) => sum + each * each, 0) / samples.length;
    return { position: player.position, first: samples[30000], db: 10 * Math.log10(power * level?.gain.value ** 2) };
}"""


def test_one_click_gives_a_phrase_to_hear_and_to_compare_with_its_source(page):
    press(page, "Try an example")
    expect(page.locator(".result")).to_contain_text("Sung as a reference voice, shifted by +12")
    assert soundfile.info(download(page, page.get_by_role("link", name="Download the lead")).path()).duration == 5
    assert page.locator(".roll:visible .lead rect").count() > 5

    page.get_by_label("Loop from").fill("1")
    page.get_by_label("Loop to").fill("2")
    page.get_by_label("Loop", exact=True).check()
    page.get_by_role("button", name="Play", exact=True).press("Enter")
    page.wait_for_function(f"({PLAYER})().position > 1.6")
    page.wait_for_function(f"({PLAYER})().position < 1.4")  # it has gone round
    result = page.evaluate(PLAYER)
    page.get_by_role("radio", name="1. a reference voice").press("ArrowLeft")
    page.wait_for_function(f"({PLAYER})().first != {result['first']}")
    page.wait_for_timeout(200)
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    assert 1 <= page.evaluate(PLAYER)["position"] <= 2
    assert page.evaluate(PLAYER)["db"] == pytest.approx(result["db"], abs=2)

    box = page.locator(".timeline").bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 50)
    page.mouse.up()
    page.wait_for_function(f"({PLAYER})().position > 3")
    expect(page.get_by_label("Loop to")).to_have_value("4.0")


@pytest.mark.slow
def test_the_song_on_show_is_converted_and_a_long_one_can_be_cancelled(page, released, tmp_path):
    press(page, "Record", "tab")
    record(page, 2)
    expect(page.locator(".song h3")).to_contain_text("Recording of")
    press(page, "Upload", "tab")
    add_song(page, write(tmp_path / "noisy.wav", phrase(1, 8) + noise(8, 0.03)))
    result = convert(page, 1)
    expect(result).to_contain_text("Synthesising the song from pulses")
    assert soundfile.info(download(page, result.locator(".lead")).path()).duration == 8

    add_song(page, write(tmp_path / "long.flac", np.tile(phrase(2, 5), 40)))
    press(page, "Convert")
    expect(page.locator("#status").get_by_text("Converting")).to_be_visible()
    press(page, "Cancel")
    expect(page.locator("#status")).to_contain_text("Cancelled")
    expect(page.locator(".result")).to_have_count(0)


@pytest.mark.slow
def test_a_preset_fills_the_controls_and_an_arrangement_gives_stems_and_a_mix(page, released, served, tmp_path):
    preset = {"singer": "baritone", "shift": 5, "tune": "C-major:0.5", "harmony": ["third-above:alto", "a.mid"]}
    save_preset(tmp_path / "mine.json", preset | {"double": 1, "seed": 7, "formant": 1})
    add_song(page, write(tmp_path / "song.wav", phrase(1, 3)))
    for folded in ("Key, tuning and harmonies", "Backing and mix", "Sound and presets"):
        press(page, folded)
    give(page, "preset", tmp_path / "mine.json")
    expect(page.locator("#preset-note")).to_contain_text("cannot take the harmony a.mid")
    expect(page.get_by_label("Tune to")).to_have_value("C-major")
    page.locator("#excitation").scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Convert", exact=True)).to_be_in_viewport()
    page.get_by_label("Shift", exact=True).fill("2")
    page.get_by_label("Sections").fill("1.5 3 alto")
    upload(page, "backing", write(tmp_path / "band.wav", vowel(110, 4)))
    result = convert(page, 1)
    expect(result).to_contain_text("with the shift it is in D-major")
    files = {name: download(page, result.locator(f".{name}")) for name in ("harmony-1", "double-1", "mix")}
    assert files["mix"].suggested_filename == "song - baritone - +2, alto - +2.mix.wav"
    assert [soundfile.read(each.path())[0].shape for each in files.values()] == [(3 * RATE,)] * 2 + [(4 * RATE, 2)]
    assert page.locator(".roll:visible .harmony rect").count() > 2
    (saved,) = served[1].glob("runs/.songs/*/results/*/song*.json")
    shown = {"shift": 2, "harmony": ["third-above:alto"], "double": 1, "seed": 7, "formant": 1}
    assert load_preset(saved) == preset | shown | {"sections": str(labels := saved.with_suffix(".txt"))}
    assert labels.read_text().split()[-1] == "alto"

    page.reload()
    expect(page.get_by_label("Shift", exact=True)).to_have_value("2")
    expect(page.get_by_label("Singer", exact=True)).to_have_value("baritone")
    press(page, "Convert")
    expect(page.locator("#status")).to_contain_text("That result is here already")  # so every setting came back
    press(page, "Remove…")
    expect(page.locator("#removal-note")).to_contain_text("song with its results (1)")
    press(page, "Remove for good")
    expect(page.locator("#results")).to_contain_text("Nothing to hear yet")
    assert not list(served[1].glob("runs/.songs/*"))


@pytest.mark.slow
def test_a_voice_is_imported_heard_renamed_packed_and_removed(page, served, tmp_path):
    pack_voice(RELEASED, tmp_path / "voice.zip")
    press(page, "Voices", "tab")
    give(page, "import", write(tmp_path / "not a voice.wav", vowel(200)))
    expect(page.locator("#import-note")).to_contain_text("not a zip file")
    give(page, "import", tmp_path / "voice.zip")
    expect(page.locator("#card")).to_contain_text("A voice with 2 singers")
    assert 5 < page.locator(".keyboard").first.locator(".sung").count() < 30
    press(page, "Rename, share or remove")
    page.get_by_label("The card keeps").fill(MARKUP)
    press(page, "Hear a sample")  # which leaves the name as it was typed
    page.wait_for_function("document.querySelector('audio.sample')?.duration == 5")
    press(page, "Rename")
    expect(page.locator("#voices")).to_contain_text(MARKUP)
    press(page, "Pack it as one file")
    assert "model.safetensors" in zipfile.ZipFile(download(page, page.locator("#changes-note a")).path()).namelist()
    press(page, "Remove this voice…")
    expect(page.locator("#changes-note")).to_contain_text(
        f"This deletes {MARKUP}: the voice, and all else in ./runs/imported-1"
    )
    press(page, "Keep it")
    assert (served[1] / "runs/imported-1").is_dir()
    press(page, "Remove this voice…")
    press(page, "Remove it for good")
    expect(page.locator("#voices")).not_to_contain_text(MARKUP)
    assert not (served[1] / "runs/imported-1").exists()


@pytest.mark.slow
def test_each_voice_shows_its_own_state(page, served, tmp_path):
    start_training(page, "Ada", write(tmp_path / "second.wav", vowel(220, 1)))
    for place in ("#recordings-note", "#making-note"):
        expect(page.locator(place)).to_contain_text("Too little singing: 1.0 s. A voice needs at least 20 s")
    start_training(page, "Ada", hot := write(tmp_path / "hot.wav", (9 * phrase(0, 8)).clip(-0.9, 0.9)))
    expect(state := page.locator("#training")).to_contain_text("AdaPreparing")
    expect(page.locator(".take")).to_contain_text("samples are clipped")
    page.locator(".take audio").evaluate("audio => audio.play()")
    press(page, "Stop")
    expect(state).to_contain_text("Stopped at 0%. Resume goes on")

    press(page, "Make a voice", "tab")
    expect(page.get_by_label("Consent")).to_have_value("")  # the next voice needs its own
    start_training(page, "Bo", hot)
    expect(state).to_contain_text("BoPreparing")
    psutil.Process(json.loads((served[1] / "runs/voice-2/logs/process.json").read_text())["pid"]).kill()
    expect(state).to_contain_text("Crashed")
    next(served[1].glob("runs/voice-2/takes/*")).write_text("no longer audio")
    press(page, "Resume")
    expect(state.get_by_text("Failed: ")).to_be_visible()
    page.get_by_role("radio", name="Ada · stopped").check()
    expect(state).to_contain_text("AdaStopped")
    expect(page.get_by_role("radio", name="Bo · failed")).to_be_visible()


@pytest.mark.slow
def test_a_singer_makes_a_voice_and_keeps_a_song_through_restarts_of_the_app(tmp_path):
    (home := tmp_path / "home").mkdir()
    (elsewhere := tmp_path / "another disk").mkdir()
    (home / "runs").symlink_to(elsewhere)
    takes = [write(tmp_path / f"take {n}.wav", phrase(n, 7, "alto")) for n in range(4)]
    with studio(home, tmp_path / "1") as (address, _), visiting(address, DESKTOP) as page:
        start_training(page, MARKUP, *takes)
        expect(page.locator("#training")).to_contain_text("Preparing")
        start_training(page, "Bo", *takes)
        expect(page.locator("#recordings-note")).to_contain_text("Ready")
        expect(page.locator("#making-note")).to_contain_text("One voice trains at a time")
    with studio(home, tmp_path / "2") as (address, _), visiting(address, DESKTOP) as page:
        press(page, "Voices", "tab")
        expect(state := page.locator("#training")).to_contain_text(" left.", timeout=180_000)
        press(page, "Stop")
        expect(state).to_contain_text("Stopped at")
        press(page, "Resume")
        expect(state).to_contain_text("Ready", timeout=300_000)
        press(page, "Hear a sample")  # what was held out of so few takes is too short for one
        page.wait_for_function("document.querySelector('audio.sample')?.duration == 5")
        press(page, "Add takes and train on")
        press(page, "Or record one")
        record(page, 2)
        expect(page.locator("#more-takes")).to_contain_text("recording 1")
        expect(page.locator("#more-takes-note")).to_contain_text("left out: recording 1.wav")  # the microphone's beeps
        page.locator("#more-takes").get_by_label("Clear", exact=True).click()
        expect(page.locator("#more-takes-note")).to_have_text("")
        upload(page, "more-takes", write(tmp_path / "take 4.wav", phrase(4, 7, "alto")))
        expect(page.locator("#more-takes-note")).to_contain_text("Ready")
        page.get_by_label("number input for Minutes to train").first.fill("0.5")
        press(page, "Train on")
        expect(page.locator(".take")).to_have_count(5)
        assert "Preparing" in state.inner_text()
        expect(state).to_contain_text("Ready", timeout=300_000)
        press(page, "Songs", "tab")
        choose(page, "Voice", MARKUP)
        add_song(page, write(tmp_path / "song.wav", phrase(9)))
        page.get_by_label("Shift", exact=True).fill("-2")
        convert(page, 1)
    with studio(home, tmp_path / "3") as (address, _), visiting(address, DESKTOP) as page:
        expect(page.locator(".result")).to_contain_text(f"Sung as {MARKUP}")
        expect(page.get_by_label("Shift", exact=True)).to_have_value("-2")
        assert soundfile.info(download(page, page.locator(".download.lead")).path()).duration == 3
    assert "Consent: It is my own voice." in (home / "runs/voice-1/voice/README.md").read_text()
