"""A song as notes, with their keys and its concert pitch. Tuning, MIDI files and harmonies all work from this."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from melisma.formats.midi import MidiNote
from melisma.music.keys import Key, find_keys
from melisma.music.notes import Note, find_notes, legato, spread

LEAST_AGREEMENT = 3.0  # Rayleigh's statistic, which notes at random pass one time in twenty
LEAST_DETUNE, DETUNE_ERRORS = 0.06, 3.0  # in semitones, and in standard errors: less is taken for A = 440 Hz


@dataclass(frozen=True)
class Transcription:
    hz: np.ndarray  # [T] the performance, with 0 where unvoiced
    frame_rate: float
    notes: list[Note]
    keys: list[Key]  # one for each note
    detune: float  # semitones by which the singer's A lies above 440 Hz
    reference: float  # the same for the A that they should be singing to

    @classmethod
    def of(
        cls, hz: np.ndarray, frame_rate: float, key: Key | None = None, reference: float | None = None
    ) -> "Transcription":
        """The `key` is found if none is given, and the `reference` is then the singer's own."""
        notes = find_notes(hz, frame_rate)
        detune = _detune(notes, reference or 0.0)
        keys = (
            [key] * len(notes) if key else find_keys([n._replace(centre=n.centre - detune) for n in notes], frame_rate)
        )
        return cls(hz, frame_rate, notes, keys, detune, detune if reference is None else reference)

    @property
    def numbers(self) -> list[int]:
        """Each note's place on a keyboard."""
        return [round(note.centre - self.detune) for note in self.notes]

    @property
    def key(self) -> Key | None:
        """That of the most notes."""
        return max(dict.fromkeys(self.keys), key=self.keys.count, default=None)

    def moved(self, semitones: Sequence[float]) -> "Transcription":
        """With each note moved as a whole, so that its vibrato, scoops and glides stay as sung."""
        hz = self.hz * 2 ** (np.nan_to_num(spread(self.notes, semitones, self.hz, self.frame_rate)) / 12)
        notes = [note._replace(centre=note.centre + by) for note, by in zip(self.notes, semitones, strict=True)]
        return replace(self, hz=hz, notes=notes, detune=_detune(notes, self.reference))

    def midi_notes(self) -> list[MidiNote]:
        notes = zip(legato(self.notes, self.hz), self.numbers, strict=True)
        return [MidiNote(note.start / self.frame_rate, note.stop / self.frame_rate, number) for note, number in notes]

    def describe(self) -> str:
        """As in "C-major, then C#-major from 61.2 s, with A at 432 Hz"."""
        runs = itertools.groupby(zip(self.keys, self.notes, strict=True), lambda pair: pair[0])
        (first, _), *later = [next(group) for _, group in runs]
        changes = "".join(f", then {key} from {note.start / self.frame_rate:.1f} s" for key, note in later)
        hz = round(440 * 2 ** (self.reference / 12))
        return f"{first}{changes}{f', with A at {hz} Hz' * (hz != 440)}"


def _detune(notes: Sequence[Note], usual: float) -> float:
    """The `usual` one, unless the notes agree on another."""
    if not notes:
        return usual
    centres, weights = np.array([(note.centre - usual, math.sqrt(note.frames)) for note in notes]).T
    mean, count = np.average(np.exp(2j * np.pi * centres), weights=weights), weights.sum() ** 2 / (weights**2).sum()
    if count * abs(mean) ** 2 < LEAST_AGREEMENT:
        return usual
    offset, error = np.angle(mean) / math.tau, math.sqrt(max(1 - abs(mean) ** 4, 0) / 2 / count) / abs(mean) / math.tau
    return usual + float(offset) * (abs(offset) > max(LEAST_DETUNE, DETUNE_ERRORS * error))
