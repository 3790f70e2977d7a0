"""The tab that converts, and keeps a visit's results for comparing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from melisma.app import controls
from melisma.app.converter import Converter, Decorator, Limits, Result
from melisma.app.library import Library
from melisma.app.messages import errors_shown, in_page_words, paragraphs, refusal, warning
from melisma.app.uploads import audio_inputs, uploaded
from melisma.audio.reading import open_audio, refuse_longer
from melisma.config.conversion import Settings
from melisma.data.synthetic import write_example
from melisma.errors import MelismaError
from melisma.formats.preset import load_preset
from melisma.formats.voice import read_voice_config
from melisma.io.tensors import WEIGHTS

MAX_FILES, KEPT_RESULTS = 20, 40
QUEUED = {"concurrency_limit": 1, "concurrency_id": "convert"}
OLD = "The song or the settings have changed, so what follows is old. Press Convert for a new result."


@dataclass(frozen=True, eq=False)
class Entry:
    result: Result
    settings: str  # in words
    inputs: str  # all that it was made from, to tell whether it is still current
    failures: str = ""  # as HTML, why other songs that came with it have no result


class ConvertTab:
    def __init__(self, library: Library, limits: Limits, folder: Path, on_gpu: Decorator | None) -> None:
        self.library, self.limits, self.folder = library, limits, folder
        self._sing = on_gpu(self._converted) if on_gpu else self._converted
        names = list(library.folders())
        own = controls.voice_settings(read_voice_config(library.folder(names[0])))
        gr.Markdown(
            "Give it a dry solo vocal, with no backing or reverb, and it sings it back in another voice. "
            f"Up to {limits.max_minutes:g} minutes and {limits.max_megabytes:g} MB."
        )
        self.voice = gr.Dropdown(names, value=names[0], label="Voice", visible=len(names) > 1 or bool(library.root))
        self.inputs = {"voice": self.voice, **audio_inputs("Songs", "source"), **controls.common_controls(own)}
        with gr.Accordion("Tuning, mix and more", open=False):
            self.inputs |= controls.folded_controls(own)
        with gr.Row():
            self.button = gr.Button("Convert", variant="primary", scale=2, min_width=120)
            example = gr.Button("Try an example", scale=1, min_width=150)
        self.status = gr.HTML(elem_id="status", min_height=56)
        self.entries, stale = gr.State([]), gr.HTML(elem_id="stale")
        gr.render([self.entries], triggers=[self.entries.change])(self._show)

        everything, private = {*self.inputs.values(), self.entries}, {"api_visibility": "private"}
        running = {"show_progress_on": self.status, "trigger_mode": "once", **QUEUED, **private}
        outputs = [self.entries, self.status]
        gr.on([self.button.click, self.inputs["shift"].submit], self.convert_songs, everything, outputs, **running)
        example.click(self.convert_example, everything, outputs, **running)
        quiet = {"show_progress": "hidden", **private}
        changes = [each.change for each in everything]
        gr.on(changes, self.staleness, everything, stale, trigger_mode="always_last", **quiet)
        self.inputs["files"].change(self.look_at, self.inputs["files"], self.status, **quiet)
        self.voice.change(self.follow_voice, self.voice, [self.inputs[name] for name in own], **quiet)

    def follow_voice(self, name: str) -> list[Any]:
        with errors_shown(self.folder):
            own = controls.voice_settings(read_voice_config(self.library.folder(name)))
        return [gr.update(**settings) for settings in own.values()]

    def look_at(self, files: list[str] | None) -> str:
        """So that a wrong file is known before Convert is pressed."""
        try:
            with errors_shown(self.folder):
                for file in files or []:
                    open_audio(Path(file))
        except gr.Error as error:
            return warning(error)
        return ""

    def staleness(self, data: dict[Any, Any]) -> str:
        entries, values = data[self.entries], self._values(data)
        is_example = entries and entries[0].inputs == self._fingerprint(values, [self._example])
        is_current = not entries or is_example or entries[0].inputs == self._fingerprint(values, uploaded(values))
        return "" if is_current else paragraphs(OLD, "warning")

    def convert_songs(self, data: dict[Any, Any], progress: gr.Progress = gr.Progress()) -> tuple[list[Entry], str]:  # noqa: B008
        if not (songs := uploaded(self._values(data))):
            raise refusal("Upload or record a song first.")
        if len(songs) > MAX_FILES:
            raise refusal(f"Convert at most {MAX_FILES} files at a time.")
        return self._add(data, songs, progress)

    def convert_example(self, data: dict[Any, Any], progress: gr.Progress = gr.Progress()) -> tuple[list[Entry], str]:  # noqa: B008
        """It leaves the visitor's own songs where they are."""
        return self._add(data, [write_example(self._example)], progress)

    @property
    def _example(self) -> Path:
        return self.folder / "example" / "synthesised phrase.wav"

    def _values(self, data: dict[Any, Any]) -> dict[str, Any]:
        return {name: data[component] for name, component in self.inputs.items()}

    def _fingerprint(self, values: Mapping[str, Any], songs: Sequence[Path]) -> str:
        folder = self.library.folders().get(values["voice"])
        weights = folder and (folder / WEIGHTS).stat().st_mtime_ns  # a voice may still be training
        return repr([songs, weights, [value for name, value in values.items() if name not in {"files", "recording"}]])

    def _add(self, data: dict[Any, Any], songs: list[Path], progress: gr.Progress) -> tuple[list[Entry], str]:
        values, kept = self._values(data), [each for each in data[self.entries] if each.result.audio.exists()]
        if kept and kept[0].inputs == self._fingerprint(values, songs):  # as after a double tap
            return kept, paragraphs("Done. Nothing has changed since the result below.") + kept[0].failures
        progress(0, "Converting")
        made, failures = self._sing(values, songs, progress)
        done = paragraphs(f"Done. The {'results are' if made[1:] else 'result is'} below.") if made else ""
        return [*(replace(each, failures=failures) for each in made), *kept][:KEPT_RESULTS], done + failures

    def _converted(self, values: dict[str, Any], songs: list[Path], progress: gr.Progress) -> tuple[list[Entry], str]:
        """The results, and as HTML why the other songs have none."""
        made, failures, inputs = [], [], self._fingerprint(values, songs)
        with errors_shown(self.folder):
            converter = Converter(self.library.voice(values["voice"]), self.limits, self.folder)
            settings = self._settings(converter, values, songs)
        label = controls.settings_label(settings)
        label = f"{values['voice']}; {label}" if self.voice.visible else label
        for number, song in enumerate(songs):

            def report(share: float, number: int = number) -> None:
                progress((number + share) / len(songs), "Converting")

            try:
                with errors_shown(self.folder):
                    result = converter(song, progress=report, suffix=values["suffix"], **settings)
                made.append(Entry(replace(result, picture=np.zeros(0)), label, inputs))  # a visit keeps only paths
            except gr.Error as error:
                failures.append(warning(error))
        return made, "".join(dict.fromkeys(failures))

    def _settings(self, converter: Converter, values: Mapping[str, Any], songs: Sequence[Path]) -> dict[str, Any]:
        voice, settings = converter.voice, controls.keywords(values, converter.voice.config)
        if values["preset"]:
            files = {name: value for name, value in settings.items() if isinstance(value, Path)}
            settings = {"singer": settings["singer"], "shift": "auto", "steps": None, **files}
            settings |= load_preset(values["preset"])
            if settings.get("sections") or settings.get("harmony") or settings.get("double"):
                raise MelismaError(
                    "This page sings no harmonies, doubles or sections. Use the preset with melisma convert."
                )
        if (settings["steps"] or 0) > (most := controls.step_limits(voice.config.model, voice.config.sampling)[1]):
            raise MelismaError(f"This page takes at most {most} steps.")
        if voice.config.model.is_base and "reference" not in settings:
            raise MelismaError("Upload a reference clip first: about 20 s of the voice to sing in.")
        if (checked := Settings.of({key: settings[key] for key in settings.keys() - {"backing"}})).is_shift_shared:
            for song in songs:
                refuse_longer(open_audio(song), self.limits.max_minutes)
            octave = voice.shared_shift(songs, checked.singer, checked.reference, checked.separate)
            settings["shift"] = octave + checked.offset
        return settings

    def _show(self, entries: list[Entry]) -> None:
        for entry in entries:
            result = entry.result
            with gr.Column(variant="panel", elem_classes="result"):
                gr.HTML(paragraphs(result.title, "title") + paragraphs(entry.settings, "quiet"))
                if not result.audio.exists():
                    gr.HTML(paragraphs("This result has expired. Convert the song again.", "quiet"))
                    continue
                with gr.Row():
                    for title, audio, kind in _players(result):
                        buttons = [] if kind == "source" else ["download"]
                        gr.Audio(
                            str(audio), label=title, buttons=buttons, editable=False, elem_classes=kind, min_width=280
                        )
                gr.HTML(paragraphs(in_page_words(result.notes, self.folder)), elem_classes="notes")
                with gr.Accordion("Pictures and files", open=entry is entries[0]):
                    with gr.Row():
                        for picture in map(str, result.pictures):
                            gr.Image(picture, show_label=False, buttons=[], min_width=280)
                    gr.File([str(each) for each in result.extras], show_label=False)


def _players(result: Result) -> Iterator[tuple[str, Path | None, str]]:
    yield "Source", result.source, "source"
    yield "Converted", result.audio, "converted"
    if result.mix:
        yield "Mix", result.mix, "mix"
