"""Pulling a song's notes to a key."""

import math
from dataclasses import dataclass

import numpy as np

from melisma.errors import MelismaError
from melisma.music.keys import Key
from melisma.music.notes import Note, find_notes
from melisma.music.transcription import Transcription

MEANT_SEMITONES = 0.35  # a note that is this near to one outside the scale may have been meant
PASSING_SECONDS = 0.15  # a shorter one is never taken to the next semitone


@dataclass(frozen=True)
class Tuning:
    key: Key | None  # None follows the song's
    strength: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Tuning":
        key, colon, amount = str(text).partition(":")
        try:
            strength = float(amount) if colon else 1.0
        except ValueError:
            strength = math.nan
        if not 0 <= strength <= 1:
            raise MelismaError(f"The strength of a tuning is from 0 to 1, as in A-minor:0.8, and not {amount}.")
        return cls(parse_key(key), strength)

    def __call__(self, song: Transcription) -> Transcription:
        notes = zip(song.notes, song.keys, strict=True)
        targets = (self._target(note, note.centre - song.detune, key, song.frame_rate) for note, key in notes)
        return song.moved(
            [self.strength * (to + song.reference - note.centre) for to, note in zip(targets, song.notes, strict=True)]
        )

    def correction(self, hz: np.ndarray, frame_rate: float) -> float:
        """In semitones, for the note that a stream is singing. Its last few are too few to tell a concert pitch."""
        assert self.key is not None
        notes = find_notes(hz, frame_rate) if hz[-1] else []
        if not notes or not hz[notes[-1].stop :].all():
            return 0.0
        note = notes[-1]
        return self.strength * (self._target(note, note.centre, self.key, frame_rate) - note.centre)

    def _target(self, note: Note, pitch: float, found: Key, frame_rate: float) -> int:
        """A key that the user names is obeyed. One that was found may be wrong, or the song may step outside it."""
        may_leave = not self.key or note.frames < PASSING_SECONDS * frame_rate
        is_meant = may_leave and abs(pitch - round(pitch)) < MEANT_SEMITONES
        return round(pitch) if is_meant else (self.key or found).nearest(pitch)


def parse_key(text: str | None) -> Key | None:
    """None stands for "auto"."""
    return None if not text or text.strip().lower() == "auto" else Key.parse(text)
