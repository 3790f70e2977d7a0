"""The tab that keeps songs and converts them: from the song, by the voice, to the results."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app import options
from melisma.app.batch import Outcome, SongBatch
from melisma.app.controls import FILE_HEIGHT, Controls, note, voice_settings
from melisma.app.converter import Decorator
from melisma.app.messages import MISTAKES, in_page_words, paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import PRIVATE, QUEUED, QUIET, Studio, Updates, step
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio, refuse_longer
from melisma.data.synthetic import write_example, write_example_reference
from melisma.formats.preset import load_preset
from melisma.inference.reference import reference_problems
from melisma.io.paths import remove
from melisma.io.text import write_text

MAX_FILES = 20
CARRIED = ("voice", "singer", "reference")  # to a new song: who sings, which is all in plain sight

Values = dict[str, Any]  # by the controls' names, with files as paths


@dataclass
class Drafts:
    """What one open page had in its controls when it left each song. A song itself keeps only what was sung."""

    left: dict[str, Values] = field(default_factory=dict)
    refused: dict[str, Values] = field(default_factory=dict)

    def leave(self, key: str, values: Values) -> None:
        self.left[key] = {} if values == self.refused.get(key) else values

    def of(self, song: Song) -> Values:
        draft = self.left.get(song.folder.name, {})
        is_whole = all(each.exists() for each in draft.values() if isinstance(each, Path))  # uploads expire
        return draft if draft and is_whole else song.settings()


class ConvertTab:
    """Hidden fields hold the song and the voice that the controls are about. The two lists only ask for others."""

    def __init__(self, studio: Studio, on_gpu: Decorator | None) -> None:
        self.studio, self.library = studio, studio.library

        def sing(batch: SongBatch, progress: gr.Progress) -> Outcome:
            return batch.sing(studio, lambda share, words: progress(share, words))

        self._sing = on_gpu(sing) if on_gpu else sing
        first = next(iter(self.library.singing()))
        self.controls = Controls(voice_settings(self.library.entry(first).config()))
        self.shown_song, self.shown_voice = gr.Textbox(visible=False), gr.Textbox(first, visible=False)
        self.drafts = gr.State(Drafts())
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
        self.inputs = {self.shown_song, self.others, self.drafts, self.voice, *self.controls.values()}
        self._notes = [self.song_note, self.status, self.question, *self.controls.notes.values()]
        shown = [self.song, self.results, self.removal, self.confirmation, self.shown_voice, self.voice_note]
        self.outputs = [*shown, *self._notes, *self.inputs - {self.drafts}]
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
        self.song = gr.Dropdown([], label="Songs", info=kept, visible=False, elem_id="songs")
        own = "In the same way, but each with its own backing, melody, key and sections."
        several = {"multiselect": True, "max_choices": MAX_FILES - 1, "visible": False, "elem_id": "others"}
        self.others = gr.Dropdown([], label="Also convert", info=own, **several)

    def _lay_out_removal(self) -> None:
        self.removal = gr.Button("Remove…", size="sm", visible=False, elem_id="remove-songs")
        self.question = note("removal")
        with gr.Row(visible=False) as self.confirmation:
            self.remove, self.keep = gr.Button("Remove for good", variant="stop"), gr.Button("Keep")

    def _listen(self, button: gr.Button) -> None:
        controls, inputs, outputs, chosen = self.controls, self.inputs, self.outputs, [self.shown_song, self.others]
        once, running = QUIET | {"trigger_mode": "once"}, {"show_progress_on": self.status, "trigger_mode": "once"}
        example = self.example.click(self.open_example, inputs, outputs, **once)
        for start in (partial(gr.on, [button.click, controls["shift"].submit]), example.success):
            begun = start(self.begin, None, [self.cancel, self.status], **once)
            sung = begun.then(self.convert, inputs, self._notes, **running, **QUEUED, **PRIVATE)
            sung.then(self.finish, chosen, [self.cancel, self.results], **QUIET)
        self.cancel.click(self.stop, **QUIET)
        adding = {"show_progress_on": self.files, **PRIVATE}
        self.files.upload(self.add_files, {self.files, *inputs}, [self.files, *outputs], **adding)
        self.recording.stop_recording(
            self.add_recording, {self.recording, *inputs}, [self.recording, *outputs], **QUIET
        )
        self.song.input(self.pick, {self.song, *inputs}, outputs, **QUIET)
        self.others.input(self.show_batch, chosen, outputs, **QUIET)
        self.voice.input(self.follow_voice, {self.shown_voice, *inputs}, outputs, **QUIET)
        controls["preset"].upload(self.fill, [controls["preset"], self.shown_voice], outputs, **QUIET)
        controls["backing"].change(self.check_backing, controls["backing"], controls.notes["backing"], **QUIET)
        controls["reference"].change(self.check_reference, controls["reference"], controls.notes["reference"], **QUIET)
        self.removal.click(self.ask, chosen, outputs, **QUIET)
        self.keep.click(lambda: self._asking(""), None, outputs, **QUIET)
        self.remove.click(self.remove_songs, inputs, outputs, **QUIET)

    def load(self, request: gr.Request) -> Updates:
        """The song that was last worked on."""
        last = list(self.studio.shelf(request).songs().values())[:1]
        first = {"voice": next(iter(self.library.singing()))}
        return self._open(last, first | (last[0].settings() if last else {}), request)

    def revisit(self, key: str) -> Updates:
        """Voices may have come, gone or been renamed in the other tabs."""
        return self._voice(key)

    def pick(self, data: Updates, request: gr.Request) -> Updates:
        """A list also reports when it is only passed through."""
        if data[self.song] == data[self.shown_song]:
            return {self.shown_song: data[self.shown_song]}
        return self._move_to(self._songs([data[self.song]], request), data, request)

    def follow_voice(self, data: Updates) -> Updates:
        if not data[self.voice] or data[self.voice] == data[self.shown_voice]:
            return {self.shown_voice: data[self.shown_voice]}
        return self._voice_with(self._values(data), ())

    def show_batch(self, key: str, others: list[str], request: gr.Request) -> Updates:
        return {self.results: self.studio.views.songs(self._songs([key, *others], request))} | self._asking("")

    def fill(self, preset: str, key: str) -> Updates:
        try:
            values, left_out = options.values_of(load_preset(preset), self.library.entry(key).config())
            words = paragraphs(f"The controls now show {Path(preset).name}.", "quiet")
            words += warning(f"This voice and page cannot take {' or '.join(left_out)}." * bool(left_out))
        except MISTAKES as error:
            values, words = {}, self.studio.warning(error)
        updates = {self.controls[name]: value for name, value in values.items()}
        return updates | {self.controls["preset"]: None, self.controls.notes["preset"]: words}

    def check_backing(self, file: str | None) -> str:
        """So that a wrong file is known before Convert is pressed."""
        try:
            if file:
                refuse_longer(open_audio(Path(file)), self.studio.limits.max_minutes)
        except MISTAKES as error:
            return self.studio.warning(error)
        return ""

    def check_reference(self, file: str | None) -> str:
        if (words := self.check_backing(file)) or not file:
            return words
        try:
            problems = reference_problems(scan_audio(open_audio(Path(file))))
        except MISTAKES as error:
            return self.studio.warning(error)
        return warning(in_page_words("\n".join(f"In this clip, {problem}." for problem in problems)))

    def add_files(self, data: Updates, request: gr.Request) -> Updates:
        """Several at once are a batch."""
        if len(files := data[self.files]) > MAX_FILES:
            return {self.files: None, self.song_note: warning(f"Add at most {MAX_FILES} files at a time.")}
        return {self.files: None} | self._add(dict.fromkeys(map(Path, files)), data, request)

    def add_recording(self, data: Updates, request: gr.Request) -> Updates:
        named = {Path(file): time.strftime("Recording of %Y-%m-%d %H.%M")} if (file := data[self.recording]) else {}
        return {self.recording: None} | self._add(named, data, request)

    def open_example(self, data: Updates, request: gr.Request) -> Updates:
        """In the voice that is chosen. Both the phrase and the reference are synthesised, and nobody's voice."""
        home, reference = self.studio.scratch / secrets.token_hex(20), self.controls["reference"]
        if data[self.voice] == self.library.REFERENCE and not data[reference]:
            data[reference] = str(write_example_reference(home / "synthesised alto.wav"))
        return self._add({write_example(home / "example.wav"): "Example"}, data, request, insists=CARRIED)

    def ask(self, key: str, others: list[str], request: gr.Request) -> Updates:
        songs = self._songs([key, *others], request)
        what = ", and ".join(f"{song.source.name} with its results ({len(song.results())})" for song in songs)
        return self._asking(f"This deletes the studio's copy of {what}. It cannot be undone.")

    def remove_songs(self, data: Updates, request: gr.Request) -> Updates:
        for song in self._songs([data[self.shown_song], *data[self.others]], request):
            remove(song.folder)
        return self._open([], {name: self._values(data)[name] for name in CARRIED}, request)

    def begin(self, request: gr.Request) -> tuple[Any, str]:
        remove(self._cancelled(request))
        return gr.update(visible=True), ""

    def stop(self, request: gr.Request) -> None:
        """By a file, since a host that lends a GPU converts in another process."""
        write_text(self._cancelled(request), "")

    def convert(self, data: Updates, request: gr.Request, progress: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        values, drafts, key = self._values(data), data[self.drafts], data[self.shown_song]
        if not self._songs([key], request):
            return dict.fromkeys([self.song_note, self.status], warning("Upload, record or choose a song first."))
        shown, *others = self._songs([key, *data[self.others]], request)
        songs = [(shown, values), *((song, options.in_batch(values, drafts.of(song))) for song in others)]
        progress(0, "Converting")
        outcome = self._sing(SongBatch(songs[:MAX_FILES], self._cancelled(request)), progress)
        if outcome.is_refused:
            drafts.refused[key] = values
            drafts.leave(key, values)
        notes = dict.fromkeys(["pitch", "harmony_line", "backing", "sections"], "") | outcome.notes
        placed = {self.controls.notes[name]: words for name, words in notes.items()}
        return placed | {self.status: outcome.status, self.song_note: ""}

    def finish(self, key: str, others: list[str], request: gr.Request) -> tuple[Any, str]:
        """With the songs that are on show by now."""
        return gr.update(visible=False), self.studio.views.songs(self._songs([key, *others], request))

    def _values(self, data: Updates) -> Values:
        values = {name: data[control] for name, control in self.controls.items() if name != "preset"}
        return (
            values | {name: Path(values[name]) for name in options.FILES if values[name]} | {"voice": data[self.voice]}
        )

    def _add(
        self, uploads: Mapping[Path, str | None], data: Updates, request: gr.Request, insists: Sequence[str] = ()
    ) -> Updates:
        keys, problems = [], ""
        for upload, name in uploads.items():
            try:
                keys.append(self.studio.shelf(request).add(upload, self.studio.limits.max_minutes, name))
            except MISTAKES as error:
                problems += self.studio.warning(error)
        updates = self._move_to(self._songs(keys, request), data, request, insists) if keys else {}
        return updates | {self.song_note: problems}

    def _move_to(
        self, songs: Sequence[Song], data: Updates, request: gr.Request, insists: Sequence[str] = ()
    ) -> Updates:
        """The first opens as it was, but for the values that the page `insists` on. A new one starts clean.

        What was set while no song was open was meant for the next one.
        """
        values, drafts, left = self._values(data), data[self.drafts], data[self.shown_song]
        if left:
            drafts.leave(left, values)
        own = drafts.of(songs[0]) if songs else {}
        carried = {name: values[name] for name in CARRIED} if left or own else values
        return self._open(songs, carried | own | {name: values[name] for name in insists}, request)

    def _open(self, songs: Sequence[Song], values: Values, request: gr.Request) -> Updates:
        """The first song with these values, and the others as its batch. Every control is set."""
        key, *others = [song.folder.name for song in songs] or [""]
        choices = [(song.source.name, each) for each, song in self.studio.shelf(request).songs().items()]
        further = [choice for choice in choices if key and choice[1] != key]
        values = options.BLANK | values
        values |= {name: self.studio.as_upload(each) for name, each in values.items() if isinstance(each, Path)}
        return self._voice_with(values, self.controls.keys() & values.keys()) | {
            **dict.fromkeys([self.song_note, self.status, self.controls.notes["sections"]], ""),
            **dict.fromkeys([self.controls.notes[name] for name in ("pitch", "harmony_line", "preset")], ""),
            **self._asking(""),
            self.shown_song: key,
            self.song: gr.update(choices=choices, value=key or None, visible=bool(choices)),
            self.others: gr.update(choices=further, value=others, visible=bool(further)),
            self.results: self.studio.views.songs(songs),
            self.removal: gr.update(visible=bool(songs)),
        }

    def _voice_with(self, values: Values, names: Collection[str]) -> Updates:
        """The voice of these values with the controls that depend on it, and the other controls that it `names`."""
        entry = self.library.singing().get(values["voice"])
        settings = voice_settings(config := entry.config() if entry else None)
        for name, value in ({name: values[name] for name in names} | options.fitted(values, config)).items():
            settings[name] = settings.get(name, {}) | {"value": value}
        return {self.controls[name]: gr.update(**each) for name, each in settings.items()} | self._voice(
            values["voice"]
        )

    def _voice(self, key: str | None) -> Updates:
        """No other takes the place of one that has gone."""
        entry = self.library.singing().get(key or "")
        words = "\n".join(entry.warnings()) if entry else "The voice that was chosen is no longer here. Choose another."
        listed = gr.update(choices=self.library.choices(), value=entry and entry.key)
        return {self.voice: listed, self.shown_voice: entry.key if entry else "", self.voice_note: warning(words)}

    def _asking(self, question: str) -> Updates:
        confirmation, removal = gr.update(visible=bool(question)), gr.update(visible=not question)
        return {self.question: warning(question), self.confirmation: confirmation, self.removal: removal}

    def _songs(self, keys: Sequence[str | None], request: gr.Request) -> list[Song]:
        songs = self.studio.shelf(request).songs()
        return [songs[key] for key in dict.fromkeys(keys) if key in songs]

    def _cancelled(self, request: gr.Request) -> Path:
        return self.studio.visit(request) / "cancelled"
