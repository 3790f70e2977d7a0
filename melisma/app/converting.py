"""The tab that keeps songs and converts them: from the song, by the voice, to the results."""

import hashlib
import logging
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app import options
from melisma.app.controls import FILE_HEIGHT, Controls, note, voice_settings
from melisma.app.converter import Converter, Decorator, overheard, with_roles
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import PRIVATE, QUEUED, QUIET, Studio, step
from melisma.audio.reading import open_audio, refuse_longer
from melisma.config.conversion import Settings
from melisma.data.synthetic import write_example, write_example_reference
from melisma.errors import MelismaError
from melisma.formats.preset import load_preset
from melisma.io.atomic import atomic
from melisma.io.hub import DOWNLOADING
from melisma.io.paths import file_digest, remove
from melisma.io.text import write_text

MAX_FILES = 20
Updates = dict[Any, Any]  # by component


class CancelledError(Exception):
    pass


class ConvertTab:
    def __init__(self, studio: Studio, on_gpu: Decorator | None) -> None:
        self.studio, self.library = studio, studio.library
        self._sing = on_gpu(self._converted) if on_gpu else self._converted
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
                with gr.Row():
                    button, self.cancel = (
                        gr.Button("Convert", variant="primary", scale=3),
                        gr.Button("Cancel", visible=False),
                    )
                self.status, self.results = gr.HTML(elem_id="status", elem_classes="note"), gr.HTML(elem_id="results")
                self._lay_out_removal()
        self.controls["voice"], self._depending = self.voice, list(own)
        self.shown = [self.songs, self.results, self.removal, self.question, self.confirmation, self.status]
        self.outputs = [
            *self.shown,
            self.song_note,
            self.voice_note,
            *self.controls.notes.values(),
            *self.controls.values(),
        ]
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
        self.removal, self.question = (
            gr.Button("Remove…", size="sm", visible=False, elem_id="remove-songs"),
            note("removal"),
        )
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
        self.keep.click(lambda: ("", gr.update(visible=False)), None, [self.question, self.confirmation], **QUIET)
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
                values, voice = (
                    {k: v for k, v in values.items() if k not in self._depending},
                    next(iter(self.library.singing())),
                )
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
        return {self.question: warning(words), self.confirmation: gr.update(visible=True)}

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
        cleared = dict.fromkeys(
            [self.song_note, *(self.controls.notes[name] for name in [*options.FILES, "sections"])], ""
        )
        if not 0 < len(songs := self._chosen(data[self.songs], request)) <= MAX_FILES:
            return {
                self.song_note: (words := warning(f"Upload, record or choose from 1 to {MAX_FILES} songs.")),
                self.status: words,
            }
        progress(0, "Converting")
        before, notes = (
            [song.results() for song in songs],
            self._sing(values, songs, self._cancelled(request), progress),
        )
        shown = {} if before == [song.results() for song in songs] else self._showing(data[self.songs], request)
        return cleared | shown | {self.controls.notes.get(name, self.status): words for name, words in notes.items()}

    def convert_example(self, data: Updates, request: gr.Request, progress: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        """Both the phrase and the reference are synthesised, and nobody's voice."""
        home, reference = self.studio.scratch / secrets.token_hex(20), self.controls["reference"]
        added = self._added({write_example(home / "example.wav"): "Example"}, request, restores=False)
        if self.songs not in added:
            return added
        if data[self.voice] == self.library.REFERENCE and not data[reference]:
            added[reference] = data[reference] = str(write_example_reference(home / "synthesised alto.wav"))
        return added | self.convert(data | {self.songs: added[self.songs]["value"]}, request, progress)

    def _converted(
        self, values: dict[str, Any], songs: list[Song], cancelled: Path, progress: gr.Progress
    ) -> dict[str, str]:
        """What to say, as HTML, by the control that it is about. The results are left in the songs."""
        notes, made, chosen = {"status": ""}, 0, dict[str, Any]()
        try:
            with overheard(logging.INFO, lambda words: progress(0, words), DOWNLOADING):
                entry = self.library.entry(values["voice"])
                if entry.config().model.is_base and not values["reference"]:
                    return dict.fromkeys(["reference", "status"], warning("Upload a reference clip first."))
                chosen = options.options_of(values, entry.config())
                if values["sections"].strip():
                    write_text(sections := cancelled.with_name("sections.txt"), values["sections"])
                    chosen["sections"] = sections
                converter = Converter(self.library.voice(entry.key), self.studio.limits, entry.own_title)
                chosen = _with_shared_octave(converter, chosen, songs)
                label, inputs = f"{entry.title}; {options.in_words(chosen)}", _digest(values, chosen, entry.changed)
                for number, song in enumerate(songs):

                    def report(share: float, number: int = number) -> None:
                        if cancelled.exists():
                            raise CancelledError
                        progress((number + share) / len(songs), "Converting")

                    song.keep_settings(values)
                    if inputs not in {each.inputs for each in song.results().values()}:  # as after a double tap
                        try:
                            report(0)
                            with atomic(song.new_result()) as folder:
                                result = converter(song, folder, chosen, report, values["suffix"])
                                replace(result, settings=label, inputs=inputs).save(folder)
                            made += 1
                        except MISTAKES as error:
                            self._place(notes, error, song, chosen, values)
        except CancelledError:
            return {"status": paragraphs("Cancelled. Earlier results stay.")}
        except MISTAKES as error:
            self._place(notes, error, songs[0], chosen, values)
        if made or not notes["status"]:
            notes["status"] = paragraphs("Done." if made else "Done. That result is here already.") + notes["status"]
        return notes

    def _place(
        self, notes: dict[str, str], error: Exception, song: Song, chosen: Mapping[str, Any], values: Mapping[str, Any]
    ) -> None:
        """Under the button, and beside the file that caused it."""
        files = {name: values[name] for name in options.FILES} | {"sections": chosen.get("sections")}
        cause = next((name for name, file in files.items() if file and str(file) in str(error)), None)
        is_plain = type(error) is MelismaError
        words = self.studio.warning(MelismaError(with_roles(str(error), song, chosen)) if is_plain else error)
        notes["status"] += words * (words not in notes["status"])
        notes |= {cause: words} if cause else {}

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
        listing = gr.update(choices=choices, value=value, visible=bool(songs))
        updates = [
            listing,
            self.studio.views.songs(chosen),
            gr.update(visible=bool(chosen)),
            "",
            gr.update(visible=False),
            "",
        ]
        return dict(zip(self.shown, updates, strict=True))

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


def _with_shared_octave(converter: Converter, chosen: dict[str, Any], songs: Sequence[Song]) -> dict[str, Any]:
    if not (settings := Settings.of({key: chosen[key] for key in chosen.keys() - {"backing"}})).is_shift_shared:
        return chosen
    files = [song.audio for song in songs]
    octave = converter.voice.shared_shift(files, settings.singer, settings.reference, settings.separate)
    return chosen | {"shift": octave + settings.offset}


def _digest(values: Mapping[str, Any], chosen: Mapping[str, Any], weights_changed: int) -> str:
    named = {name: file_digest(value) if isinstance(value, Path) else value for name, value in values.items()}
    return hashlib.sha256(ascii([sorted(named.items()), chosen["shift"], weights_changed]).encode()).hexdigest()
