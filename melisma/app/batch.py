"""What a press of Convert does: the song on show is sung as its controls say, and so are any that join it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from melisma.app import options
from melisma.app.converter import Converter, downloads_told, with_roles
from melisma.app.library import Entry
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import Studio
from melisma.config.conversion import Settings
from melisma.errors import MelismaError
from melisma.io.atomic import atomic
from melisma.io.paths import file_digest
from melisma.io.text import write_text

Reporter = Callable[[float, str], object]


class CancelledError(Exception):
    pass


@dataclass
class Outcome:
    status: str = ""  # HTML
    notes: dict[str, str] = field(default_factory=dict)  # HTML, by the name of the control that it is about
    is_refused: bool = False  # whether the song on show could not be sung with the values given


@dataclass(frozen=True)
class SongBatch:
    songs: Sequence[
        tuple[Song, Mapping[str, Any]]
    ]  # each with its values by the controls' names; first the one on show
    cancelled: Path  # it stops once this file exists

    def sing(self, studio: Studio, progress: Reporter) -> Outcome:
        """The results are left in the songs. One song's mistake does not stop the others, and changes nothing."""
        try:
            with downloads_told(lambda words: progress(0, words)):
                return self._sing_all(studio, progress)
        except CancelledError:
            return Outcome(paragraphs("Cancelled. Earlier results stay."))
        except MISTAKES as error:
            return Outcome(studio.warning(error), is_refused=True)

    def _sing_all(self, studio: Studio, progress: Reporter) -> Outcome:
        shown, outcome, made = self.songs[0][1], Outcome(), 0
        entry = studio.library.entry(shown["voice"])
        if (config := entry.config()).model.is_base and not shown["reference"]:
            words = warning("Upload a reference clip first.")
            return Outcome(words, {"reference": words})
        converter = Converter(studio.library.voice(entry.key), studio.limits, entry.own_title)
        octave = self._shared_octave(converter, options.options_of(shown, config))
        for number, (song, values) in enumerate(self.songs):
            chosen = options.options_of(values, config) | octave | self._sections(values, entry)
            inputs = _digest(values, chosen, entry.changed)
            try:
                if inputs not in {each.inputs for each in song.results().values()}:  # as it is after a double tap
                    (report := self._reporter(number, progress))(0)
                    with atomic(song.new_result()) as folder:
                        result = converter(song, folder, chosen, report, values["suffix"])
                        label = f"{entry.title}; {options.in_words(chosen)}"
                        replace(result, settings=label, inputs=inputs).save(folder)
                    made += 1
                if number == 0 or not song.settings():
                    song.keep_settings(values)
            except MISTAKES as error:
                is_plain = type(error) is MelismaError
                words = studio.sentence(MelismaError(with_roles(str(error), song, chosen)) if is_plain else error)
                outcome.status += warning(f"{song.source.name}: {words}" if self.songs[1:] else words)
                if number == 0:
                    files = {name: values[name] for name in options.FILES} | {"sections": chosen.get("sections")}
                    outcome.notes = {
                        name: warning(words) for name, file in files.items() if file and str(file) in str(error)
                    }
                    outcome.is_refused = True
        if made or not outcome.status:
            outcome.status = paragraphs("Done." if made else "Done. That result is here already.") + outcome.status
        return outcome

    def _reporter(self, number: int, progress: Reporter) -> Callable[[float], None]:
        def report(share: float) -> None:
            if self.cancelled.exists():
                raise CancelledError
            progress((number + share) / len(self.songs), "Converting")

        return report

    def _sections(self, values: Mapping[str, Any], entry: Entry) -> dict[str, Path]:
        """For a voice of one singer the page hides them, and the song keeps them for another."""
        if not values["sections"].strip() or not entry.singers[1:]:
            return {}
        write_text(file := self.cancelled.with_name("sections.txt"), values["sections"])
        return {"sections": file}

    def _shared_octave(self, converter: Converter, chosen: Mapping[str, Any]) -> dict[str, float]:
        if not (settings := Settings.of({key: chosen[key] for key in chosen.keys() - {"backing"}})).is_shift_shared:
            return {}
        files = [song.audio for song, _ in self.songs]
        octave = converter.voice.shared_shift(files, settings.singer, settings.reference, settings.separate)
        return {"shift": octave + settings.offset}


def _digest(values: Mapping[str, Any], chosen: Mapping[str, Any], weights_changed: int) -> str:
    named = {name: file_digest(value) if isinstance(value, Path) else value for name, value in values.items()}
    return hashlib.sha256(ascii([sorted(named.items()), chosen["shift"], weights_changed]).encode()).hexdigest()
