"""What a press of Convert does: the song on show is sung as its controls say, and so are any that join it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from melisma.app import options
from melisma.app.converter import LABELS, Converter, downloads_told, with_roles
from melisma.app.editing import Editor, Wish
from melisma.app.edits import Edits, Weights
from melisma.app.entries import Entry
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import Studio
from melisma.config.conversion import Settings
from melisma.errors import MelismaError
from melisma.io.atomic import atomic
from melisma.io.paths import file_digest, remove

Reporter = Callable[[float, str], object]
CANCELLED = paragraphs("Cancelled. Earlier results stay.")


class CancelledError(Exception):
    pass


@dataclass
class Outcome:
    status: str = ""  # HTML
    notes: dict[str, str] = field(default_factory=dict)  # HTML, by the name of the control that it is about
    is_refused: bool = False  # whether the song on show could not be sung with the values given


@dataclass(frozen=True)
class SongBatch:
    songs: Sequence[tuple[Song, Mapping[str, Any]]]  # with their values by the controls' names; first the one on show
    cancelled: Path  # it stops once this file exists

    def run(self, studio: Studio, progress: Reporter) -> Outcome:
        """The results are left in the songs. One song's mistake does not stop the others, and changes nothing."""
        try:
            with downloads_told(lambda words: progress(0, words)):
                return self._sing_all(studio, progress)
        except CancelledError:
            return Outcome(CANCELLED)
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
            values = {**values, "reference": values["reference"] if config.model.is_base else None}
            chosen = options.options_of(values, config) | octave

            def report(share: float, number: int = number) -> None:
                progress((number + share) / len(self.songs), "Converting")

            try:
                with _while_wanted(song, self.cancelled, report) as told:
                    made += _add_result(studio, converter, entry, song, values, chosen, told)
                    if number == 0 or not song.settings():
                        song.keep_settings(values)
            except MISTAKES as error:
                words = _in_words(studio, error, song, chosen)
                outcome.status += warning(f"{song.title}: {words}" if self.songs[1:] else words)
                if number == 0:
                    files = {name: values[name] for name in options.FILES} | {"sections": LABELS}
                    outcome.notes = {
                        name: warning(words) for name, file in files.items() if file and str(file) in str(error)
                    }
                    outcome.is_refused = True
        if made or not outcome.status:
            outcome.status = paragraphs("Done." if made else "Done. That result is here already.") + outcome.status
        return outcome

    def _shared_octave(self, converter: Converter, chosen: Mapping[str, Any]) -> dict[str, float]:
        if not (settings := Settings.of({key: chosen[key] for key in chosen.keys() - {"backing"}})).is_shift_shared:
            return {}
        files = [song.audio for song, _ in self.songs]
        octave = converter.voice.shared_shift(files, settings.singer, settings.reference, settings.separate)
        return {"shift": octave + settings.offset}


@dataclass(frozen=True)
class Change:
    """What a button among the results does."""

    song: Song
    wish: Wish
    cancelled: Path

    def run(self, studio: Studio, progress: Reporter) -> Outcome:
        try:
            with _while_wanted(self.song, self.cancelled, lambda share: progress(share, "Singing")) as told:
                return Outcome(paragraphs(Editor(studio, self.song, self.wish.result)(self.wish, told)))
        except CancelledError:
            return Outcome(CANCELLED)
        except MISTAKES as error:
            return Outcome(warning(_in_words(studio, error, self.song, {})))


def _add_result(
    studio: Studio,
    converter: Converter,
    entry: Entry,
    song: Song,
    values: Mapping[str, Any],
    chosen: Mapping[str, Any],
    progress: Callable[[float], None],
) -> bool:
    """Unless it is there already, as it is after a double tap."""
    inputs = _digest(values, chosen, entry.weights_digest)
    if any(each.inputs == inputs and not _is_edited(folder) for folder, each in song.results().items()):
        return False
    with atomic(song.new_result()) as folder:
        converter.check(chosen, labels := converter.typed_labels(values["sections"], folder), folder)
        result = converter(
            song, folder, chosen, progress, values["sections"] * bool(labels), studio.groundwork(song, inputs)
        )
        replace(result, settings=f"{entry.title}; {options.in_words(chosen, labels)}", inputs=inputs).save(folder)
        song.keep_settings(values, folder)
        Edits(Weights(entry.key, entry.weights_digest), chosen["shift"]).save(folder)
    return True


@contextmanager
def _while_wanted(
    song: Song, cancelled: Path, progress: Callable[[float], object]
) -> Iterator[Callable[[float], None]]:
    """Its reports of progress stop the work once that is cancelled, or the song is removed."""

    def report(share: float) -> None:
        if cancelled.exists() or not song.audio.exists():
            raise CancelledError
        progress(share)

    try:
        report(0)
        yield report
    except (CancelledError, *MISTAKES):
        if song.audio.exists():
            raise
    if not song.audio.exists():
        remove(song.folder)  # which the work may have made again
        raise MelismaError(f"{song.source.name} was removed before it was finished.")


def _in_words(studio: Studio, error: Exception, song: Song, chosen: Mapping[str, Any]) -> str:
    return studio.sentence(MelismaError(with_roles(str(error), song, chosen)) if type(error) is MelismaError else error)


def _is_edited(result: Path) -> bool:
    return bool((edits := Edits.read(result)) and edits.kept)


def _digest(values: Mapping[str, Any], chosen: Mapping[str, Any], weights: str) -> str:
    named = {name: file_digest(value) if isinstance(value, Path) else value for name, value in values.items()}
    return hashlib.sha256(ascii([sorted(named.items()), chosen["shift"], weights]).encode()).hexdigest()
