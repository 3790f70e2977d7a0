"""The tab that keeps songs and converts them: from the song, by the voice, to the results."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import gradio as gr

from melisma.app import options
from melisma.app.batch import SongBatch
from melisma.app.controls import FILE_HEIGHT, Controls, note, voice_settings
from melisma.app.converter import Decorator
from melisma.app.messages import MISTAKES, in_page_words, paragraphs, warning
from melisma.app.results import Results
from melisma.app.songs import Song
from melisma.app.studio import PRIVATE, QUIET, Studio, Updates, step
from melisma.app.visit import Values, Visit
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio, refuse_longer
from melisma.data.synthetic import write_example, write_example_reference
from melisma.formats.preset import load_preset
from melisma.inference.reference import reference_problems
from melisma.io.console import counted
from melisma.io.paths import remove

MAX_FILES = 20
CARRIED = ("voice", "singer", "reference")  # to a new song: who sings, which is all in plain sight
GONE = "Choose a voice"  # a list with nothing chosen would take its first entry by itself
INTO_VIEW = "() => document.querySelector('#actions').scrollIntoView({ block: 'nearest' })"


class ConvertTab:
    """Hidden fields hold the song and the voice that the controls are about. The two lists only ask for others."""

    def __init__(self, studio: Studio, on_gpu: Decorator | None) -> None:
        self.studio, self.library = studio, studio.library
        first = next(iter(self.library.singing()))
        self.controls = Controls(voice_settings(self.library.entry(first).config()))
        self.shown_song, self.shown_voice = gr.Textbox(visible=False), gr.Textbox(first, visible=False)
        self.visit = gr.State(Visit())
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
                self.results = Results(studio, self.visit, on_gpu)
                self._lay_out_removal()
        self.status, self._songs = self.results.status, self.results.songs
        self.inputs = {self.shown_song, self.others, self.visit, self.voice, *self.controls.values()}
        self._notes = [self.song_note, self.status, self.question, *self.controls.notes.values()]
        shown = [self.song, self.results.view, self.removal, self.confirmation, self.shown_voice, self.voice_note]
        self.outputs = [*shown, *self._notes, *self.inputs - {self.visit}, *self.controls.panels]
        self._listen()

    def _lay_out_song(self) -> None:
        limits = self.studio.limits
        step(1, "Song")
        self.example = gr.Button("Try an example")
        with gr.Tabs():
            with gr.Tab("Upload"):
                most = f"{counted(limits.max_minutes, 'minute')} and {limits.max_megabytes:g} MB"
                label = f"A dry solo vocal, of up to {most}"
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

    def _listen(self) -> None:
        controls, inputs, outputs = self.controls, self.inputs, self.outputs
        chosen, presses = [self.shown_song, self.others], [self.results.button.click, controls["shift"].submit]
        example = self.example.click(self.open_example, inputs, outputs, **QUIET | {"trigger_mode": "once"})
        for start in (partial(gr.on, presses), example.success):
            self.results.start_on(start, self.convert, inputs, self._notes)
        example.success(None, js=INTO_VIEW, **PRIVATE)
        folded = {name: controls[name] for _, names in controls.panels.values() for name in names}
        gr.on(
            [each.change for each in folded.values()],
            lambda *values: controls.panel_titles(dict(zip(folded, values, strict=True))),
            list(folded.values()),
            list(controls.panels),
            preprocess=False,
            **QUIET | {"trigger_mode": "always_last"},
        )
        adding = {"show_progress_on": self.files, **PRIVATE}
        self.files.upload(self.add_files, {self.files, *inputs}, [self.files, *outputs], **adding)
        self.recording.stop_recording(
            self.add_recording, {self.recording, *inputs}, [self.recording, *outputs], **QUIET
        )
        self.song.input(self.pick, {self.song, *inputs}, outputs, **QUIET)
        self.others.input(self.show_batch, [self.visit, *chosen], outputs, **QUIET)
        self.voice.input(self.follow_voice, {self.shown_voice, *inputs}, outputs, **QUIET)
        controls["preset"].upload(self.fill, {self.shown_voice, *inputs}, outputs, **QUIET)
        controls["backing"].change(self.check_backing, controls["backing"], controls.notes["backing"], **QUIET)
        controls["reference"].change(self.check_reference, controls["reference"], controls.notes["reference"], **QUIET)
        self.removal.click(self.ask, chosen, outputs, **QUIET)
        self.keep.click(lambda: self._asking(""), None, outputs, **QUIET)
        self.remove.click(self.remove_songs, inputs, outputs, **QUIET)

    def load(self, visit: Visit, request: gr.Request) -> Updates:
        """The song that was last worked on."""
        last = list(self.studio.shelf(request).songs().values())[:1]
        first = {"voice": next(iter(self.library.singing()))}
        self.results.ignore_the_past(visit)
        return self._open(last, first | (last[0].settings() if last else {}), visit, request)

    def watch(self, visit: Visit, key: str, request: gr.Request) -> Updates:
        """Conversions, results and voices may come and go on other pages."""
        if "voices" not in visit.seen:  # it is still being loaded
            return {self.voice: gr.skip()}
        updates = {self.voice: gr.skip()} | self.results.watch(visit, request)
        if visit.is_new("voices", choices := self.library.choices()):
            # The key may be outdated by now, so it only ever takes away a voice that is gone.
            updates |= {self.voice: gr.update(choices=choices)} if key in self.library.singing() else self._voice(key)
        return updates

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

    def show_batch(self, visit: Visit, key: str, others: list[str], request: gr.Request) -> Updates:
        return {self.results.view: self.results.show(visit, [key, *others], request)} | self._asking("")

    def fill(self, data: Updates) -> Updates:
        preset, key = data[self.controls["preset"]], data[self.shown_voice]
        try:
            values, left_out = options.values_of(load_preset(preset), self.library.entry(key).config())
            words = paragraphs(f"The controls now show {Path(preset).name}.", "quiet")
            words += warning(f"This voice and page cannot take {' or '.join(left_out)}." * bool(left_out))
        except MISTAKES as error:
            values, words = {}, self.studio.warning(error)
        updates = {self.controls[name]: value for name, value in values.items()}
        updates |= self.controls.panel_titles(self._values(data) | values)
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
        return warning(in_page_words("\n".join(f"The clip: {problem}." for problem in problems)))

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
        what = ", and ".join(f"{song.title} with its results ({len(song.results())})" for song in songs)
        return self._asking(f"This deletes the studio's copy of {what}. It cannot be undone.")

    def remove_songs(self, data: Updates, request: gr.Request) -> Updates:
        updates: Updates = {} if data[self.visit].jobs else {self.status: ""}
        for song in self._songs([data[self.shown_song], *data[self.others]], request):
            remove(song.folder)
        self.studio.changes += 1
        return updates | self._open([], {name: self._values(data)[name] for name in CARRIED}, data[self.visit], request)

    def convert(self, data: Updates, request: gr.Request, progress: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        values, visit, key = self._values(data), data[self.visit], data[self.shown_song]
        if not self._songs([key], request):
            return dict.fromkeys([self.song_note, self.status], warning("Upload, record or choose a song first."))
        if not values["voice"]:
            return {self.status: warning("Choose a voice first.")}
        shown, *others = self._songs([key, *data[self.others]], request)
        songs = [(shown, values), *((song, options.in_batch(values, visit.draft_of(song))) for song in others)]
        progress(0, "Converting")
        outcome = self.results.run(SongBatch(songs[:MAX_FILES], self.results.cancelled(request)), visit, progress)
        if outcome.is_refused:
            visit.refused[key] = values
            visit.leave(key, values)
        if visit.shown[:1] != [key]:  # the notes would stand beside another song's controls
            return {self.status: paragraphs(f"{shown.title}:") + outcome.status}
        notes = dict.fromkeys(["pitch", "harmony_line", "backing", "sections"], "") | outcome.notes
        placed = {self.controls.notes[name]: words for name, words in notes.items()}
        return placed | {self.status: outcome.status, self.song_note: ""}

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
        values, visit, left = self._values(data), data[self.visit], data[self.shown_song]
        if left:
            visit.leave(left, values)
        own = visit.draft_of(songs[0]) if songs else {}
        carried = {} if own else {name: values[name] for name in CARRIED} if left else values
        updates = self._open(songs, carried | own | {name: values[name] for name in insists}, visit, request)
        return updates if visit.jobs else updates | {self.status: ""}

    def _open(self, songs: Sequence[Song], values: Values, visit: Visit, request: gr.Request) -> Updates:
        """The first song with these values, and the others as its batch. Every control is set."""
        key, *others = keys = [song.folder.name for song in songs] or [""]
        choices = [(song.title, each) for each, song in self.studio.shelf(request).songs().items()]
        further = [choice for choice in choices if key and choice[1] != key]
        values = options.BLANK | values
        if values["voice"] != self.library.REFERENCE:  # a clip that was hidden is not this song's
            values["reference"] = None
        values |= {name: self.studio.as_upload(each) for name, each in values.items() if isinstance(each, Path)}
        visit.seen["voices"] = self.library.choices()
        return self._voice_with(values, self.controls.keys() & values.keys()) | {
            **dict.fromkeys([self.song_note, self.controls.notes["sections"]], ""),
            **dict.fromkeys([self.controls.notes[name] for name in ("pitch", "harmony_line", "preset")], ""),
            **self._asking(""),
            **self.controls.panel_titles(values),
            self.shown_song: key,
            self.song: gr.update(choices=choices, value=key or None, visible=bool(choices)),
            self.others: gr.update(choices=further, value=others, visible=bool(further)),
            self.results.view: self.results.show(visit, keys, request),
            self.removal: gr.update(visible=bool(songs)),
        }

    def _voice_with(self, values: Values, names: Collection[str]) -> Updates:
        """The voice of these values with the controls that depend on it, and the other controls that it `names`."""
        entry = self.library.singing().get(values["voice"])
        settings = voice_settings(config := entry.config() if entry else None, values)
        fitted = options.fitted(values, config)
        for name, value in ({name: values[name] for name in names} | fitted).items():
            settings[name] = settings.get(name, {}) | {"value": value}
        updates = {self.controls[name]: gr.update(**each) for name, each in settings.items()} | self._voice(
            values["voice"]
        )
        if lost := [options.harmony_in_words(part) for part in values["harmony"] if part not in fitted["harmony"]]:
            updates[self.voice_note] += warning(f"The lead's singer takes over these harmonies: {'; '.join(lost)}.")
        return updates

    def _voice(self, key: str | None) -> Updates:
        """No other takes the place of one that has gone."""
        entry = self.library.singing().get(key or "")
        words = "\n".join(entry.warnings()) if entry else "The voice that was chosen is no longer here. Choose another."
        listed = gr.update(
            choices=[*[(GONE, "")] * (not entry), *self.library.choices()], value=entry.key if entry else ""
        )
        return {self.voice: listed, self.shown_voice: entry.key if entry else "", self.voice_note: warning(words)}

    def _asking(self, question: str) -> Updates:
        confirmation, removal = gr.update(visible=bool(question)), gr.update(visible=not question)
        return {self.question: warning(question), self.confirmation: confirmation, self.removal: removal}
