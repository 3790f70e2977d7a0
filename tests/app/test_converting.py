"""The Songs tab without a browser, for what a page cannot be brought to here: failing downloads, and separation."""

import math
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import gradio as gr
import numpy as np
import pytest
import soundfile
from helpers import RATE, db, phrase, vowel, write

from melisma import MelismaError, Voice
from melisma.app import Limits, options
from melisma.app.converting import ConvertTab
from melisma.app.edits import Edits, Take, Weights, phrases_of
from melisma.app.library import Library
from melisma.app.managing import VoicesTab
from melisma.app.media import Media
from melisma.app.songs import Shelf
from melisma.app.studio import Studio
from melisma.app.visit import Visit
from melisma.config.conversion import Settings
from melisma.formats.labels import Label
from melisma.formats.voice import BASE_FOLDER, read_voice_config

VISITOR = SimpleNamespace(session_hash="one")


def tab_of(library, scratch):
    """With its controls' values as the page starts."""
    scratch.mkdir(exist_ok=True)
    with gr.Blocks():
        tab = ConvertTab(Studio(library, Limits(), scratch, Media(), can_manage=True), None)
    start = {tab.others: [], tab.shown_song: "", tab.visit: Visit()}
    return tab, {control: control.value for control in tab.inputs} | start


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
    return status, tab.results.finish(data[tab.visit], VISITOR)[1]


def wished(tab, data, **wish):
    """For the first result of the song on show. Returns the status."""
    data[tab.visit].wishes.append({"song": data[tab.shown_song], "result": "00001", **wish})
    return tab.results.change(data[tab.visit], VISITOR, lambda share, words: None)


@pytest.mark.parametrize("fault", ["fails", "hangs", "cuts off"])
def test_a_download_is_named_and_one_that_fails_can_be_tried_again(fault, monkeypatch, tmp_path, caplog):
    caplog.set_level("INFO", "melisma")
    said, is_over = [], threading.Event()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if fault == "hangs":
                is_over.wait()
            elif fault == "fails":
                self.send_error(500)

        do_HEAD = do_GET

    Voice.load("base")  # so that the real copy is there
    tab, data = tab_of(Library({}, tmp_path), tmp_path / "scratch")
    data = applied(data, tab.open_example(data, VISITOR))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub, monkeypatch.context() as patch:
        threading.Thread(target=hub.serve_forever).start()
        patch.setattr("huggingface_hub.hf_api.api.endpoint", address := f"http://127.0.0.1:{hub.server_port}")
        for name, value in {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": 1}.items():
            patch.setattr(f"huggingface_hub.constants.{name}", value)
        try:
            status, _ = converted(tab, data, lambda share, words: said.append(words))
        finally:
            is_over.set()
            hub.shutdown()
    assert "Downloading openai/whisper-base, a speech encoder of 290 MB" in said[-1]
    cause = "failed: 500" if fault == "fails" else "could not be reached, or stopped answering"
    assert f"could not be downloaded, since the hub {cause}. Check the connection, and try again.</p>" in status
    assert "Download the lead" in converted(tab, data)[1]


def test_a_full_song_is_separated_once_and_mixed_again(voice, demucs, monkeypatch, tmp_path):
    band, (tab, data) = vowel(110, 3), tab_of(Library({"own": Voice.load(voice.folder)}), tmp_path / "scratch")
    demucs()
    song = write(tmp_path / "song.wav", phrase(1)[:, None] + np.outer(band, [1, -1]), subtype="FLOAT")
    data = applied(data, tab.add_files(data | {tab.files: [str(song)]}, VISITOR)) | {tab.controls["separate"]: True}
    assert "Download the mix" in converted(tab, data)[1]
    (mix,) = (tmp_path / "scratch").rglob("*.mix.wav")
    before = soundfile.read(mix)[0]
    assert db(before @ [0.5, -0.5] - band) < db(band) - 6
    monkeypatch.setattr("demucs.apply.apply_model", None)
    assert "Take 1 is in the song" in wished(tab, data, action="retake", start=1, stop=2, octave=1)
    assert not np.array_equal(soundfile.read(mix)[0], before)
    assert tab.studio.shelf(SimpleNamespace(session_hash="another")).songs() == {}


def test_a_phrase_can_go_to_another_voice_and_a_result_outlasts_its_voices(run, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(run / "voice", tmp_path / "runs" / name)
    tab, data = tab_of(library := Library({}, tmp_path), tmp_path / "scratch")
    data = applied(data, tab.add_files(data | {tab.files: [str(write(tmp_path / "song.wav", phrase(1)))]}, VISITOR))
    converted(tab, data)
    cast = library.cast("./runs/a", with_guests=True)
    assert [each.title for each in cast.values()][1:3] == ["baritone", "alto of alto, baritone"]
    assert "no longer here" in wished(tab, data, action="retake", start=1, stop=2, singer=str(tmp_path / "runs/b"))
    assert "Take 1" in wished(tab, data, action="retake", start=1, stop=2, singer=list(cast)[-1])
    (labels,) = tmp_path.glob("runs/.songs/*/results/00001/*.txt")
    assert labels.read_text() == f"1.000000\t2.000000\t{tmp_path}/runs/b#baritone seed=1\n"
    shutil.rmtree(tmp_path / "runs/b")
    assert "has since been trained on or removed" in wished(tab, data, action="retake", start=0, stop=0.5)
    assert labels.is_file()
    assert "Undone" in wished(tab, data, action="undo")
    assert "nothing to undo" in wished(tab, data, action="undo")


def test_a_later_take_lies_over_an_earlier_one_and_spare_ones_leave_the_history():
    edits = Edits(Weights("", ""), 0)
    for number, span in enumerate([(1, 5), (1, 5), (2, 3)], 1):
        edits = edits.adding(Take(number, span, settings={"seed": number}))
    typed = [Label(0, math.inf, "ada", 1), Label(4, math.inf, "", 2, {"seed": 9})]
    spans = [(*label[:2], label.settings.get("seed")) for label in edits.labels(typed, 8)]
    assert spans == [(0, math.inf, None), (1, 2, 2), (2, 3, 3), (3, 5, 2), (5, 8, 9)]
    assert edits.keeping(-1).kept == [3]
    tidy = edits.without_spare_takes((1, 5))
    assert ([take.number for take in tidy.phrases[1, 5]], tidy.history) == ([-1, 2], [[], [2]])
    assert (1, 5) not in edits.keeping(-1).without_spare_takes((1, 5)).phrases


def test_phrases_end_at_pauses_and_a_long_one_is_cut():
    notes = [(1, 2, 60), (2.1, 3, 60), *((n, n + 0.98, 60) for n in range(4, 18))]
    assert phrases_of(notes, 18) == [(0.8, 3.1), (3.9, 11.0), (11.0, 18)]
    assert phrases_of([], 5) == []


@pytest.mark.parametrize(
    ("values", "words"),
    [({"shift": 100}, "from -48 to 48, not 100."), ({"reference": "silence.wav"}, ">The reference clip is silent.")],
)
def test_a_mistake_is_put_in_the_pages_words(values, words, tmp_path):
    tab, data = tab_of(Library({}, tmp_path), tmp_path / "scratch")
    data = applied(data, tab.open_example(data, VISITOR))
    values = {k: str(write(tmp_path / v, np.zeros(RATE))) if k == "reference" else v for k, v in values.items()}
    assert words in converted(tab, data | {tab.controls[name]: value for name, value in values.items()})[0]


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
