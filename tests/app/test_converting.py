"""The Songs tab without a browser, for what a page cannot be brought to here: failing downloads, and separation."""

from types import SimpleNamespace

import gradio as gr
import huggingface_hub
import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, db, phrase, vowel, write

from melisma import MelismaError, Voice
from melisma.app import Limits, options
from melisma.app.converting import ConvertTab
from melisma.app.library import Library
from melisma.app.managing import VoicesTab
from melisma.app.media import Media
from melisma.app.songs import Shelf
from melisma.app.studio import Studio
from melisma.config.conversion import Settings
from melisma.formats.voice import BASE_FOLDER, read_voice_config

VISITOR = SimpleNamespace(session_hash="one")


def tab_of(library, scratch):
    """With its controls' values as the page starts."""
    with gr.Blocks():
        tab = ConvertTab(Studio(library, Limits(), scratch, Media(), can_manage=True), None)
    return tab, {control: control.value for control in tab.inputs} | {tab.others: [], tab.shown_song: ""}


def applied(data, updates):
    """The page's values once it has had these updates."""
    values = {
        control: each.get("value", data[control]) if isinstance(each, dict) else each
        for control, each in updates.items()
        if control in data
    }
    return data | values


def converted(tab, data, progress=lambda share, words: None):
    """The status, and the results on show."""
    status = tab.convert(data, VISITOR, progress)[tab.status]
    return status, tab.finish(data[tab.shown_song], data[tab.others], VISITOR)[1]


@pytest.mark.slow
@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_download_is_named_and_one_that_fails_can_be_tried_again(is_cut_off, monkeypatch, tmp_path, caplog):
    caplog.set_level("INFO", "melisma")
    real, partial, said = huggingface_hub.snapshot_download, tmp_path / "snapshot", []

    def broken(name, local_files_only, **settings):
        if local_files_only and partial.exists():
            return str(partial)
        if is_cut_off and not local_files_only:
            partial.mkdir()
            (partial / "config.json").write_text("{}")
        raise OSError("Connection reset by peer" if is_cut_off else "Name or service not known")

    def mended(name, local_files_only, **settings):
        return broken(name, True) if local_files_only else real(name, **settings, local_files_only=True)

    Voice.load("base")  # so that the real copy is there
    tab, data = tab_of(Library({}, tmp_path), tmp_path / "scratch")
    monkeypatch.setattr("huggingface_hub.snapshot_download", broken)
    data = applied(data, tab.open_example(data, VISITOR))
    status, _ = converted(tab, data, lambda share, words: said.append(words))
    assert "Downloading openai/whisper-base, a speech encoder of 290 MB" in said[-1]
    assert "could not be downloaded" in status
    assert status.count("<p ") == 1
    monkeypatch.setattr("huggingface_hub.snapshot_download", mended)
    assert "Download the lead" in converted(tab, data)[1]


def test_a_full_song_is_separated_and_mixed_again(voice, monkeypatch, tmp_path):
    def middle(model, mix, **settings):
        return torch.stack([0 * mix] * 3 + [mix.mean(1, keepdim=True).expand_as(mix)], 1)

    standin = SimpleNamespace(samplerate=RATE, sources=["drums", "bass", "other", "vocals"], to=lambda device: standin)
    monkeypatch.setattr("melisma.features.separation.download", lambda *given: SimpleNamespace(folder=tmp_path))
    monkeypatch.setattr("melisma.features.separation.load_demucs", lambda file: standin)
    monkeypatch.setattr("demucs.apply.apply_model", middle)
    band, (tab, data) = vowel(110, 3), tab_of(Library({"own": Voice.load(voice.folder)}), tmp_path / "scratch")
    song = write(tmp_path / "song.wav", phrase(1)[:, None] + np.outer(band, [1, -1]), subtype="FLOAT")
    data = applied(data, tab.add_files(data | {tab.files: [str(song)]}, VISITOR)) | {tab.controls["separate"]: True}
    assert "Download the mix" in converted(tab, data)[1]
    (mix,) = (tmp_path / "scratch").rglob("*.mix.wav")
    assert db(soundfile.read(mix)[0] @ [0.5, -0.5] - band) < db(band) - 20
    assert tab.studio.shelf(SimpleNamespace(session_hash="another")).songs() == {}


@pytest.mark.parametrize(
    "preset",
    [
        {},
        {"singer": "baritone:0.75,alto:0.25", "shift": "shared-2", "tune": "F#-harmonic-minor:0.35", "key": "Bb-major"},
        {"shift": 0, "gate": -40, "steps": 0, "guidance": 0, "sharpen": 1.5, "sampler": "dpm", "rate": 48_000},
        {"gate": "auto", "harmony": ["Sixth below", "unison:alto"], "double": 2, "vocal_db": -30, "seed": 2**60 + 1},
        {"excitation": "pulses", "temperature": 0.1, "centring": 0, "contrast": 1, "reverb": 0.5, "keep_backing": True},
    ],
)
def test_what_a_preset_puts_in_the_controls_is_what_runs(preset, voice):
    values, left_out = options.values_of(preset, voice.config)
    chosen = options.options_of({"singer": "alto", **dict.fromkeys(options.FILES), **values}, voice.config)
    wanted, made = (voice.arrangement(Settings.of(each)) for each in ({"singer": "alto"} | preset, chosen))
    assert left_out == []
    assert made.lead.shares.tolist() == wanted.lead.shares.tolist()
    assert (made.key, made.lead.tuning) == (wanted.key, wanted.lead.tuning)
    assert [each.line for each in made.harmonies] == [each.line for each in wanted.harmonies]
    for name in vars(made.settings).keys() - {"singer", "tune", "harmony", "shift"}:
        assert getattr(made.settings, name) == getattr(wanted.settings, name)
    for name in ("offset", "is_shift_automatic", "is_shift_shared"):
        assert getattr(made.settings, name) == getattr(wanted.settings, name)


def test_a_preset_cannot_make_the_page_read_a_path():
    preset = {"harmony": ["third-above:/home/ada/voicemail.wav", "/etc/x.mid"], "sections": "/etc/hosts"}
    values, left_out = options.values_of(preset, read_voice_config(BASE_FOLDER))
    assert (values["harmony"], values["sections"], len(left_out)) == ([], "", 3)


def test_a_song_is_kept_once_and_a_damaged_or_newer_one_hides_no_other(tmp_path):
    shelf, song = Shelf(tmp_path / "songs"), write(tmp_path / "..é <b>.flac", phrase(1, 1))
    keys = [shelf.add(song, 1, name) for name in (None, None, "damaged", "newer")]
    (shelf.folder / keys[2] / "song.json").write_text("{")
    (shelf.folder / keys[3] / "song.json").write_text('{"format_version": 2}')
    assert list(shelf.songs()) == keys[:1] == keys[1:2]
    assert shelf.songs()[keys[0]].audio.read_bytes() == song.read_bytes()
    with pytest.raises(MelismaError, match="limit of"):
        shelf.add(song, 0.01, "too long")
    assert len(list(shelf.folder.iterdir())) == 3


def test_a_further_song_keeps_what_suits_only_itself():
    shown = options.BLANK | {"backing": "a.wav", "sections": "0 1 alto", "reverb": 0.5, "separate": True}
    own = options.BLANK | {"backing": "b.wav", "key": "D-major", "reverb": 0.1}
    assert options.in_batch(shown, own) == own | {"reverb": 0.5}
    assert options.in_batch(shown, {}) == options.BLANK | {"reverb": 0.5, "separate": True}
    assert options.in_batch(shown | {"shared": True}, {}) == shown | {"shared": True}


def test_a_sample_is_sung_where_a_gpu_is_lent(voice, tmp_path):
    lent = []

    def on_gpu(function):
        return lambda *arguments: (lent.append(arguments[0]), function(*arguments))

    with gr.Blocks():
        tab = VoicesTab(Studio(Library({"own": voice}), Limits(), tmp_path, Media(), can_manage=False), on_gpu)
    assert tab.sing_sample("named/own") == ""
    assert (lent, len(list(tmp_path.rglob("sample.wav")))) == (["named/own"], 1)


def test_each_singer_of_a_result_is_held_to_their_own_range(voice, tmp_path):
    tab, data = tab_of(Library({"own": voice}), tmp_path / "scratch")
    song = write(tmp_path / "song.wav", np.tile(phrase(6), 2))
    data = applied(data, tab.add_files(data | {tab.files: [str(song)]}, VISITOR))
    results = converted(tab, data | {tab.controls["singer"]: "baritone", tab.controls["sections"]: "0 3 alto"})[1]
    assert "Sung as alto, shifted by +12 semitones. Sung as baritone, with no shift.</p>" in results
    assert "range of" not in results
