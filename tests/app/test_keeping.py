"""The stored songs and voices are the truth, and nothing that is done on the page loses or misdirects them."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from browsing import RELEASED, add_song, choose, convert, download, give, press, record, settle, upload
from helpers import RATE, noise, phrase, vowel, write
from playwright.sync_api import expect

from melisma.formats.archive import pack_voice


def unfold(page):
    for folded in ("Key, tuning and harmonies", "Backing and mix", "Sound and presets"):
        press(page, folded)


def stored(home, song):
    """Its settings, and the names of the files that it keeps."""
    (folder,) = home.glob(f"runs/.songs/{song} *")
    return json.loads((folder / "settings.json").read_text())["controls"], [f.name for f in folder.glob("files/*/*")]


def arrange(page, tmp_path):
    """The song "first", sung with a backing, a tuning and sections."""
    add_song(page, write(tmp_path / "first.wav", phrase(1, 8)))
    unfold(page)
    upload(page, "backing", write(tmp_path / "band.wav", vowel(110, 8)))
    choose(page, "Tune to", "the nearest semitone")
    page.get_by_label("Sections").fill("6 8 baritone")
    return convert(page, 1)


@pytest.mark.slow
def test_a_new_song_starts_clean_and_a_picked_one_opens_as_it_was(page, released, served, tmp_path):
    arrange(page, tmp_path)
    before = stored(served[1], "first")
    page.get_by_label("Shift", exact=True).fill("3")  # and not converted
    add_song(page, write(tmp_path / "second.wav", phrase(2, 3)))
    expect(page.get_by_label("Sections")).to_have_value("")
    expect(convert(page, 1)).to_contain_text("default settings")

    choose(page, "Songs", "first")
    expect(page.locator(".song h3")).to_contain_text("first")
    expect(page.locator("#backing")).to_contain_text("band")
    expect(page.get_by_label("Shift", exact=True)).to_have_value("3")
    press(page, "Try an example")
    expect(page.locator(".song", has_text="Example").locator(".result")).to_contain_text("default settings")

    choose(page, "Also convert", "first")
    page.keyboard.press("Escape")
    page.get_by_label("Shift", exact=True).fill("-1")
    convert(page, 4)
    example, first = (page.locator(".song").nth(n).locator(".result").first for n in (0, 1))
    expect(first).to_contain_text("in sections, over band.wav")
    expect(first).to_contain_text("your -1")
    expect(example).to_contain_text("default settings")
    assert stored(served[1], "first") == before
    assert before[1] == ["band.wav"]


@pytest.mark.slow
def test_each_singer_is_told_of_and_neither_a_failure_nor_a_passing_focus_changes_a_song(
    page, released, served, tmp_path
):
    result = arrange(page, tmp_path)
    expect(result.locator(".title")).to_have_text("1. alto, +24; baritone, +12")
    expect(result).to_contain_text("Sung as baritone, shifted by +12 semitones.")
    assert download(page, result.locator(".lead")).suggested_filename == "first - alto - +24, baritone - +12.wav"
    expect(page.locator(".roll:visible .range")).to_have_count(2)

    choose(page, "Singer", "baritone")
    choose(page, "Blend with", "alto")
    choose(page, "Harmonies", "third above, by alto")
    for label in ("Voice", "Songs"):
        page.get_by_role("combobox", name=label, exact=True).click()
        page.keyboard.press("Tab")
    settle(page)
    expect(page.get_by_label("Singer", exact=True)).to_have_value("baritone")
    expect(page.get_by_label("Blend with")).to_have_value("alto")
    expect(page.locator("#harmony .token")).to_contain_text("third above, by alto")
    expect(page.get_by_label("Sections")).to_have_value("6 8 baritone")

    before = stored(served[1], "first")
    page.get_by_label("Sections").fill("0 x alto")
    press(page, "Convert")
    expect(page.locator("#sections-note")).to_contain_text("line 1")
    page.get_by_label("Sections").fill("")
    (tmp_path / "lyrics.txt").write_text("la la")
    upload(page, "backing", tmp_path / "lyrics.txt")
    press(page, "Convert")
    expect(page.locator("#status")).to_contain_text("Cannot use lyrics.txt")
    assert stored(served[1], "first") == before
    add_song(page, write(tmp_path / "second.wav", phrase(2, 3)))
    choose(page, "Songs", "first")
    expect(page.locator("#backing")).to_contain_text("band")
    expect(page.get_by_label("Sections")).to_have_value("6 8 baritone")


def import_voice(page, archive):
    press(page, "Voices", "tab")
    give(page, "import", archive)
    expect(page.locator("#import-note")).to_contain_text("Imported")


@pytest.mark.slow
def test_a_confirmation_never_removes_another_voice_and_its_songs_ask_for_a_new_one(page, served, tmp_path):
    pack_voice(RELEASED, tmp_path / "voice.zip")
    import_voice(page, tmp_path / "voice.zip")
    press(page, "Songs", "tab")
    choose(page, "Voice", "alto, baritone")
    add_song(page, write(tmp_path / "song.wav", phrase(1, 2)))
    convert(page, 1)
    (other := page.context.browser.new_page()).goto(served[0])
    for each in (other, page):
        press(each, "Voices", "tab")
        press(each, "Rename, share or remove")
        press(each, "Remove this voice…")
        expect(each.locator("#changes-note")).to_contain_text("imported-1")
    press(page, "Remove it for good")
    expect(page.locator("#voices")).not_to_contain_text("alto")
    import_voice(page, tmp_path / "voice.zip")
    press(other, "Remove it for good")
    expect(other.locator("#changes-note")).to_contain_text("no longer here")
    assert [place.name for place in served[1].glob("runs/imported-*")] == ["imported-2"]

    page.reload()
    expect(page.locator("#voice-note")).to_contain_text("no longer here. Choose another.")
    choose(page, "Voice", "alto, baritone")
    expect(page.locator("#voice-note")).not_to_contain_text("no longer here")
    convert(page, 2)


@pytest.mark.slow
def test_takes_wait_and_go_to_the_chosen_singer_with_consent_and_without_the_unfit(page, released, served, tmp_path):
    band = sum(vowel(np.repeat([hz, 1.335 * hz, 1.5 * hz, hz], 2 * RATE), 8) for hz in (110, 165, 277))
    mix = write(tmp_path / "mix.wav", phrase(1, 8) + 0.5 * band + noise(8, 0.01))
    good, spare = (write(tmp_path / f"{name}.wav", phrase(n, 8)) for n, name in enumerate(["good", "spare"]))
    press(page, "Voices", "tab")
    press(page, "Add takes and train on")
    upload(page, "more-takes", mix)
    press(page, "Train on")
    expect(note := page.locator("#training-on-note")).to_contain_text("none of these takes is fit")
    give(page, "more-takes", good, spare)
    expect(waiting := page.locator("#more-takes .file")).to_have_count(3)
    press(page, "Or record one")
    record(page, 1)
    expect(waiting).to_have_count(4)
    page.reload()
    press(page, "Voices", "tab")
    press(page, "Rename, share or remove")
    page.get_by_label("The card keeps").fill("Choir")
    press(page, "Rename")
    expect(page.locator("#voices")).to_contain_text("Choir")
    press(page, "Add takes and train on")
    expect(waiting).to_have_count(4)
    for left, name in ((3, "spare"), (2, "recording")):
        waiting.filter(has_text=name).get_by_label("Remove this file").click()
        settle(page)
        expect(waiting).to_have_count(left)
    expect(page.locator("#more-takes-note")).to_contain_text("left out: mix.wav")

    press(page, "Train on")
    expect(note).to_contain_text("Choose whose takes they are")
    choose(page, "Whose takes they are", "baritone")
    press(page, "Train on")
    expect(note).to_contain_text("what they have consented to")
    page.get_by_label("Agreement for these takes").fill("Bo agreed.")
    press(page, "Train on")
    expect(page.locator(".take .line").first).to_have_text("good, by baritone")
    press(page, "Stop")
    expect(page.locator("#training")).to_contain_text("Stopped")

    upload(page, "more-takes", mix)
    page.get_by_label("Train on unfit takes too").first.check()
    choose(page, "Whose takes they are", "alto")
    page.get_by_label("Agreement for these takes").fill("Al too.")
    press(page, "Train on")
    expect(page.locator(".take").last).to_contain_text("mix, by alto")
    press(page, "Stop")
    expect(page.locator("#training")).to_contain_text("Stopped")
    job = json.loads((served[1] / "runs/voice-1/job.json").read_text())
    assert (job["data"]["singer"], job["data"]["singers"]) == ("baritone", {"singer-2": "alto"})
    assert job["card"]["consent"].endswith("For later takes of baritone: Bo agreed. For later takes of alto: Al too.")
    assert soundfile.info(served[1] / "runs/voice-1/takes/singer-2/002 mix.wav").duration == 8

    shutil.rmtree(served[1] / "runs/old")
    press(page, "Bring back an earlier voice")
    press(page, "Bring it back")
    expect(page.locator("#training")).to_contain_text("round 1")
    expect(page.locator("#card")).to_contain_text("A voice with 2 singers")
