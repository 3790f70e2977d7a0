"""What a press of Convert does: every chosen song is sung with the values that the controls show."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from melisma.app import options
from melisma.app.converter import Converter, overheard, with_roles
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import Studio
from melisma.config.conversion import Settings
from melisma.errors import MelismaError
from melisma.io.atomic import atomic
from melisma.io.hub import DOWNLOADING
from melisma.io.paths import file_digest
from melisma.io.text import write_text

STATUS = "status"
Notes = dict[str, str]  # HTML, by the name of the control that it is about, or by STATUS


class CancelledError(Exception):
    pass


@dataclass(frozen=True)
class Batch:
    values: Mapping[str, Any]  # by the controls' names
    songs: Sequence[Song]
    cancelled: Path  # it stops once this file exists

    def sung(self, studio: Studio, progress: Callable[[float, str], object]) -> Notes:
        """The results are left in the songs. One song's mistake does not stop the others."""
        notes, made, chosen, values = {STATUS: ""}, 0, dict[str, Any](), self.values

        def tell(error: Exception, song: Song) -> None:
            is_plain = type(error) is MelismaError
            words = studio.warning(MelismaError(with_roles(str(error), song, chosen)) if is_plain else error)
            notes[STATUS] += words * (words not in notes[STATUS])
            files = {name: values[name] for name in options.FILES} | {"sections": chosen.get("sections")}
            notes.update({name: words for name, file in files.items() if file and str(file) in str(error)})

        try:
            with overheard(logging.INFO, lambda words: progress(0, words), DOWNLOADING):
                entry = studio.library.entry(values["voice"])
                if (config := entry.config()).model.is_base and not values["reference"]:
                    return dict.fromkeys(["reference", STATUS], warning("Upload a reference clip first."))
                chosen = options.options_of(values, config) | self._sections()
                converter = Converter(studio.library.voice(entry.key), studio.limits, entry.own_title)
                chosen |= self._shared_octave(converter, chosen)
                label, inputs = f"{entry.title}; {options.in_words(chosen)}", self._digest(chosen, entry.changed)
                for number, song in enumerate(self.songs):
                    song.keep_settings(values)
                    if inputs in {each.inputs for each in song.results().values()}:  # as after a double tap
                        continue
                    (report := self._reporter(number, progress))(0)
                    try:
                        with atomic(song.new_result()) as folder:
                            result = converter(song, folder, chosen, report, values["suffix"])
                            replace(result, settings=label, inputs=inputs).save(folder)
                        made += 1
                    except MISTAKES as error:
                        tell(error, song)
        except CancelledError:
            return {STATUS: paragraphs("Cancelled. Earlier results stay.")}
        except MISTAKES as error:
            tell(error, self.songs[0])
        if made or not notes[STATUS]:
            notes[STATUS] = paragraphs("Done." if made else "Done. That result is here already.") + notes[STATUS]
        return notes

    def _reporter(self, number: int, progress: Callable[[float, str], object]) -> Callable[[float], None]:
        def report(share: float) -> None:
            if self.cancelled.exists():
                raise CancelledError
            progress((number + share) / len(self.songs), "Converting")

        return report

    def _sections(self) -> dict[str, Path]:
        if not self.values["sections"].strip():
            return {}
        write_text(file := self.cancelled.with_name("sections.txt"), self.values["sections"])
        return {"sections": file}

    def _shared_octave(self, converter: Converter, chosen: Mapping[str, Any]) -> dict[str, float]:
        if not (settings := Settings.of({key: chosen[key] for key in chosen.keys() - {"backing"}})).is_shift_shared:
            return {}
        files = [song.audio for song in self.songs]
        octave = converter.voice.shared_shift(files, settings.singer, settings.reference, settings.separate)
        return {"shift": octave + settings.offset}

    def _digest(self, chosen: Mapping[str, Any], weights_changed: int) -> str:
        named = {name: file_digest(value) if isinstance(value, Path) else value for name, value in self.values.items()}
        return hashlib.sha256(ascii([sorted(named.items()), chosen["shift"], weights_changed]).encode()).hexdigest()
