"""The tab that keeps songs and converts them: from the song, by the voice, to the results."""

import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app import options
from melisma.app.batch import Batch, Notes
from melisma.app.controls import FILE_HEIGHT, Controls, note, voice_settings
from melisma.app.converter import Decorator
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import PRIVATE, QUEUED, QUIET, Studio, Updates, step
from melisma.audio.reading import open_audio, refuse_longer
from melisma.data.synthetic import write_example, write_example_reference
from melisma.formats.preset import load_preset
from melisma.io.paths import remove
from melisma.io.text import write_text

MAX_FILES = 20


class ConvertTab:
    def __init__(self, studio: Studio, on_gpu: Decorator | None) -> None:
        self.studio, self.library = studio, studio.library

        def sing(batch: Batch, progress: gr.Progress) -> Notes:
            return batch.sung(studio, lambda share, words: progress(share, words))

        self._sing = on_gpu(sing) if on_gpu else sing
        first = next(iter(self.library.singing()))
        self.controls = Controls(own := voice_settings(self.library.entry(first).config()))
        with gr.Row():
            with gr.Column(scale=2, min_width=320):
                self._lay_out_song()
                step(2, "Voice")
                self.voice = gr.Dropdown(self.library.choices(), value=first, label="Voice", show_label=False)
                self.voice_note = note("voice")
                self.controls.add_common()
                self.controls.add_folded()
            with gr.Column(scale=3, min_width=320):
                step(3, "Result")
                with gr.Column(elem_id="actions"):
                    with gr.Row():
                        button = gr.Button("Convert", variant="primary", scale=3)
                        self.cancel = gr.Button("Cancel", visible=False)
                    self.status = gr.HTML(elem_id="status", elem_classes="note")
                self.results = gr.HTML(elem_id="results")
                self._lay_out_removal()
        self.controls["voice"], self._depending = self.voice, list(own)
        shown = [self.songs, self.results, self.removal, self.question, self.confirmation, self.status]
        notes = [self.song_note, self.voice_note, *self.controls.notes.values()]
        self.outputs = [*shown, *notes, *self.controls.values()]
        self._listen(button)

    def _lay_out_song(self) -> None:
        limits = self.studio.limits
        step(1, "Song")
        self.example = gr.Button("Try an example")
        with gr.Tabs():
            with gr.Tab("Upload"):
                label = f"A dry solo vocal, of up to {limits.max_minutes:g} minutes and {limits.max_megabytes:g} MB"
                self.files = gr.File(label=label, file_count="multiple", height=FILE_HEIGHT + 20, elem_id="source")
            with gr.Tab("Record"):
                self.recording = gr.Audio(show_label=False, type="filepath", sources=["microphone"], buttons=[])
        self.song_note = note("song")
        kept = "They are kept on this computer." if self.studio.keeps_songs else "They go when you leave this page."
        self.songs = gr.Dropdown([], multiselect=True, label="Songs", info=kept, visible=False, elem_id="songs")

    def _lay_out_removal(self) -> None:
        self.removal = gr.Button("Remove…", size="sm", visible=False, elem_id="remove-songs")
        self.question = note("removal")
        with gr.Row(visible=False) as self.confirmation:
            self.remove, self.keep = gr.Button("Remove for good", variant="stop"), gr.Button("Keep")

    def _listen(self, button: gr.Button) -> None:
        controls, outputs = self.controls, self.outputs
        inputs, running = {self.songs, *controls.values()}, {"show_progress_on": self.status, "trigger_mode": "once"}
        for triggers, convert in (
            ([button.click, controls["shift"].submit], self.convert),
            ([self.example.click], self.convert_example),
        ):
            gr.on(triggers, self.begin, None, [self.cancel, self.status], **QUIET, trigger_mode="once").then(
                convert, inputs, outputs, **running, **QUEUED, **PRIVATE
            ).then(lambda: gr.update(visible=False), None, self.cancel, **QUIET)
        self.cancel.click(self.stop, **QUIET)
        self.files.upload(self.add_files, self.files, [self.files, *outputs], show_progress_on=self.files, **PRIVATE)
        self.recording.stop_recording(self.add_recording, self.recording, [self.recording, *outputs], **QUIET)
        self.songs.input(self.open, self.songs, outputs, **QUIET)
        self.voice.input(self.follow_voice, self.voice, outputs, **QUIET)
        controls["preset"].upload(self.fill, [controls["preset"], self.voice], outputs, **QUIET)
        for name in ("reference", "backing"):
            controls[name].change(self.look_at, controls[name], controls.notes[name], **QUIET)
        self.removal.click(self.ask, self.songs, outputs, **QUIET)
        self.keep.click(lambda: {self.question: ""} | self._asking(False), None, outputs, **QUIET)
        self.remove.click(self.remove_songs, self.songs, outputs, **QUIET)

    def load(self, request: gr.Request) -> Updates:
        """The song that was last worked on."""
        voice = self.follow_voice(next(iter(self.library.singing())))
        return voice | self.open(list(self.studio.shelf(request).songs())[:1], request)

    def revisit(self, key: str) -> Updates:
        """Voices may have come, gone or been renamed in the other tabs."""
        is_here = key in (keys := self.library.singing())
        updates = self.follow_voice(key if is_here else next(iter(keys)))
        return {each: updates[each] for each in (self.voice, self.voice_note)} if is_here else updates

    def open(self, keys: list[str], request: gr.Request) -> Updates:
        """A song that is chosen alone brings its own settings back."""
        songs, updates = self._chosen(keys, request), self._showing(keys, request)
        if len(songs) == 1 and (values := songs[0].settings()):
            values |= {name: self._as_upload(each) for name, each in values.items() if isinstance(each, Path)}
            if (voice := values.pop("voice")) not in self.library.singing():
                voice = next(iter(self.library.singing()))
                values = {name: value for name, value in values.items() if name not in self._depending}
            updates |= self._voice_with(voice, values)
        return updates

    def follow_voice(self, key: str) -> Updates:
        try:
            return self._voice_with(key, {"harmony": [], "sections": ""})
        except MISTAKES as error:
            return {self.voice_note: self.studio.warning(error)}

    def fill(self, preset: str, key: str) -> Updates:
        try:
            values, left_out = options.values_of(load_preset(preset), self.library.entry(key).config())
            words = paragraphs(f"The controls now show {Path(preset).name}.", "quiet")
            words += warning(f"This voice and page cannot take {' or '.join(left_out)}." * bool(left_out))
        except MISTAKES as error:
            values, words = {}, self.studio.warning(error)
        updates = {self.controls[name]: value for name, value in values.items()}
        return updates | {self.controls["preset"]: None, self.controls.notes["preset"]: words}

    def look_at(self, file: str | None) -> str:
        """So that a wrong file is known before Convert is pressed."""
        try:
            if file:
                refuse_longer(open_audio(Path(file)), self.studio.limits.max_minutes)
        except MISTAKES as error:
            return self.studio.warning(error)
        return ""

    def add_files(self, files: list[str], request: gr.Request) -> Updates:
        if len(files) > MAX_FILES:
            return {self.files: None, self.song_note: warning(f"Add at most {MAX_FILES} files at a time.")}
        return {self.files: None} | self._added(dict.fromkeys(map(Path, files)), request)

    def add_recording(self, file: str | None, request: gr.Request) -> Updates:
        named = {Path(file): time.strftime("Recording of %Y-%m-%d %H.%M")} if file else {}
        return {self.recording: None} | self._added(named, request)

    def ask(self, keys: list[str], request: gr.Request) -> Updates:
        what = [f"{song.source.name} with its results ({len(song.results())})" for song in self._chosen(keys, request)]
        words = f"This deletes the studio's copy of {', and '.join(what)}. It cannot be undone."
        return {self.question: warning(words)} | self._asking(True)

    def remove_songs(self, keys: list[str], request: gr.Request) -> Updates:
        for song in self._chosen(keys, request):
            remove(song.folder)
        return self._showing([], request)

    def begin(self, request: gr.Request) -> tuple[Any, str]:
        remove(self._cancelled(request))
        return gr.update(visible=True), ""

    def stop(self, request: gr.Request) -> None:
        """By a file, since a host that lends a GPU converts in another process."""
        write_text(self._cancelled(request), "")

    def convert(self, data: Updates, request: gr.Request, progress: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        values = {name: data[control] for name, control in self.controls.items() if name != "preset"}
        values |= {name: Path(values[name]) for name in options.FILES if values[name]}
        if not 0 < len(songs := self._chosen(data[self.songs], request)) <= MAX_FILES:
            words = warning(f"Upload, record or choose from 1 to {MAX_FILES} songs.")
            return {self.song_note: words, self.status: words}
        progress(0, "Converting")
        before = [song.results() for song in songs]
        notes = dict.fromkeys([*options.FILES, "sections"], "")
        notes |= self._sing(Batch(values, songs, self._cancelled(request)), progress)
        shown = {} if before == [song.results() for song in songs] else self._showing(data[self.songs], request)
        placed = {self.controls.notes.get(name, self.status): words for name, words in notes.items()}
        return shown | placed | {self.song_note: ""}

    def convert_example(self, data: Updates, request: gr.Request, progress: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        """Both the phrase and the reference are synthesised, and nobody's voice."""
        home, reference = self.studio.scratch / secrets.token_hex(20), self.controls["reference"]
        added = self._added({write_example(home / "example.wav"): "Example"}, request, restores=False)
        if self.songs not in added:
            return added
        if data[self.voice] == self.library.REFERENCE and not data[reference]:
            added[reference] = data[reference] = str(write_example_reference(home / "synthesised alto.wav"))
        return added | self.convert(data | {self.songs: added[self.songs]["value"]}, request, progress)

    def _asking(self, is_asking: bool) -> Updates:
        return {self.confirmation: gr.update(visible=is_asking), self.removal: gr.update(visible=not is_asking)}

    def _added(self, uploads: Mapping[Path, str | None], request: gr.Request, restores: bool = True) -> Updates:
        keys, problems = [], ""
        for upload, name in uploads.items():
            try:
                keys.append(self.studio.shelf(request).add(upload, self.studio.limits.max_minutes, name))
            except MISTAKES as error:
                problems += self.studio.warning(error)
        return ((self.open if restores else self._showing)(keys, request) if keys else {}) | {self.song_note: problems}

    def _chosen(self, keys: Sequence[str] | None, request: gr.Request) -> list[Song]:
        songs = self.studio.shelf(request).songs()
        return [songs[key] for key in dict.fromkeys(keys or ()) if key in songs]

    def _showing(self, keys: list[str], request: gr.Request) -> Updates:
        songs, chosen = self.studio.shelf(request).songs(), self._chosen(keys, request)
        choices, value = [(song.source.name, key) for key, song in songs.items()], [song.folder.name for song in chosen]
        return {
            self.songs: gr.update(choices=choices, value=value, visible=bool(songs)),
            self.results: self.studio.views.songs(chosen),
            self.removal: gr.update(visible=bool(chosen)),
            self.confirmation: gr.update(visible=False),
            **dict.fromkeys([self.question, self.status], ""),
        }

    def _voice_with(self, key: str, values: Mapping[str, Any]) -> Updates:
        entry = self.library.entry(key)
        settings = voice_settings(entry.config())
        for name, value in values.items():
            settings[name] = settings.get(name, {}) | {"value": value}
        updates = {self.controls[name]: gr.update(**each) for name, each in settings.items() if name in self.controls}
        chosen = gr.update(choices=self.library.choices(), value=key)
        return updates | {self.voice: chosen, self.voice_note: warning("\n".join(entry.warnings()))}

    def _as_upload(self, file: Path) -> str:
        (home := self.studio.scratch / secrets.token_hex(20)).mkdir()
        return str(shutil.copy(file, home))

    def _cancelled(self, request: gr.Request) -> Path:
        return self.studio.visit(request) / "cancelled"
