"""Working on one result: another take of a phrase, keeping a take, undoing that, and throwing things away."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from melisma.app import options
from melisma.app.converter import MIX, Converter
from melisma.app.edits import CLIP_MARGIN_SECONDS, CLIPS, LEAST_SECONDS, Edits, Take, Weights
from melisma.app.songs import FILES, SETTINGS, Result, Song, link_or_copy
from melisma.app.studio import Studio
from melisma.audio.copying import copy_audio
from melisma.config import within
from melisma.config.conversion import Settings
from melisma.errors import MelismaError
from melisma.formats.labels import labels_text
from melisma.inference.lines import LEAD
from melisma.io.atomic import atomic
from melisma.io.paths import remove
from melisma.io.text import write_text

SEEDS = 2**63


@dataclass(frozen=True)
class Wish:
    """What a button among the results asks for. It comes from the browser, so it only picks from what is there."""

    action: Literal["retake", "keep", "undo", "discard", "remove"]
    song: str
    result: str
    take: int = 0
    start: float = within(0.0, 0)
    stop: float = within(0.0, 0)
    singer: str = ""  # a key of `Library.cast`
    octave: int = within(0, -2, 2)
    manner: float = within(0.0, 0, 1)
    vibrato: float = within(1.0, 0, 3)


class Editor:
    def __init__(self, studio: Studio, song: Song, name: str) -> None:
        found = [each for each in song.results().items() if each[0].name == name]
        if not found:
            raise MelismaError("That result is no longer here.")
        self.studio, self.song, (self.folder, self.result) = studio, song, found[0]

    def __call__(self, wish: Wish, progress: Callable[[float], None]) -> str:
        """Returns what to tell the user. If it fails, the result stays as it was."""
        if wish.action == "remove":
            remove(self.folder)
            return f"Removed result {int(self.folder.name)}."
        if not (edits := Edits.read(self.folder)):
            raise MelismaError("Convert the song again to work on its phrases.")
        if wish.action == "discard":
            self._discard(edits, edits.without_spare_takes((wish.start, wish.stop)))
            return "The other takes of that phrase are gone."
        if wish.action == "retake":
            self._sing(edits, edits.adding(take := self._new_take(edits, wish)), progress)
            return f"Take {take.number} is in the song. Switch between the takes, and keep the best."
        self._sing(edits, edits.keeping(wish.take) if wish.action == "keep" else edits.undone(), progress)
        return "Kept." if wish.action == "keep" else "Undone."

    def _new_take(self, edits: Edits, wish: Wish) -> Take:
        span, number = (round(wish.start, 1), round(min(wish.stop, self.song.source.seconds), 1)), edits.made + 1
        if round(span[1] - span[0], 1) < LEAST_SECONDS:
            raise MelismaError("Choose a phrase first, or drag over the notes.")
        usual = self._settings(edits)
        own = {
            name: getattr(wish, name) for name in ("manner", "vibrato") if getattr(wish, name) != getattr(usual, name)
        }
        if wish.octave:
            semitones = usual.offset + 12 * wish.octave
            own["shift"] = f"auto{semitones:+g}" if usual.is_shift_automatic else semitones
        words = [options.OCTAVES[wish.octave]] * bool(wish.octave) + [
            f"{k} {v:g}" for k, v in own.items() if k != "shift"
        ]
        take = Take(number, span, ", ".join(words), settings={"seed": (usual.seed + number) % SEEDS, **own})
        if not wish.singer:
            return take
        if not (member := self.studio.cast(edits.weights.voice).get(wish.singer)):
            raise MelismaError("That singer is no longer here. Choose another.")
        guest = (
            None if member.entry.key == edits.weights.voice else Weights(member.entry.key, member.entry.weights_digest)
        )
        return replace(take, words=", ".join([f"by {member.title}", *words]), singer=member.name, guest=guest)

    def _settings(self, edits: Edits) -> Settings:
        self._check([edits.weights])
        chosen = options.options_of(self._values(), self.studio.library.entry(edits.weights.voice).config())
        return Settings.of({name: chosen[name] for name in chosen.keys() - {"backing"}} | {"shift": edits.shift})

    def _values(self) -> dict[str, object]:
        return options.BLANK | self.song.settings(self.folder)

    def _check(self, weights: Iterable[Weights]) -> None:
        entries = self.studio.library.singing()
        if any(each.voice not in entries or entries[each.voice].weights_digest != each.digest for each in weights):
            raise MelismaError(
                "A voice that sings in this result has since been trained on or removed, so the result stays as it is. "
                "Convert the song again to work on its phrases."
            )

    def _sing(self, before: Edits, edits: Edits, progress: Callable[[float], None]) -> None:
        """The whole result is written again, and all but its new stretches come from the studio's groundwork."""
        self._check([edits.weights, *(take.guest for take in edits.kept_takes if take.guest)])
        library, values = self.studio.library, self._values()
        entry = library.entry(edits.weights.voice)
        converter = Converter(library.voice(entry.key), self.studio.limits, entry.own_title)
        chosen = options.options_of(values, entry.config()) | {"shift": edits.shift}
        with atomic(self.folder) as folder:
            for name in (FILES, CLIPS):
                if (self.folder / name).is_dir():
                    shutil.copytree(self.folder / name, folder / name, copy_function=link_or_copy)
            write_text(folder / SETTINGS, (self.folder / SETTINGS).read_text("utf-8"))
            typed = converter.typed_labels(str(values["sections"]), folder)
            text = labels_text(edits.labels(typed, self.song.source.seconds))
            groundwork = self.studio.groundwork(self.song, self.result.inputs)
            result = converter(self.song, folder, chosen, progress, text, groundwork)
            replace(result, settings=self.result.settings, inputs=self.result.inputs).save(folder)
            for take in edits.takes[len(before.takes) :]:
                self._cut_clips(take, *((result, folder) if take.settings else (self.result, self.folder)), folder)
            edits.save(folder)

    @staticmethod
    def _cut_clips(take: Take, result: Result, home: Path, folder: Path) -> None:
        for track in result.tracks:
            if track.name in {LEAD, MIX}:
                seconds = (take.clip_start, take.span[1] + CLIP_MARGIN_SECONDS)
                copy_audio(home / track.file, folder / take.clip(track.name), seconds)

    def _discard(self, before: Edits, edits: Edits) -> None:
        edits.save(self.folder)
        for take in before.takes:
            for track in () if take in edits.takes else (LEAD, MIX):
                remove(self.folder / take.clip(track))
