"""Intervals in a key, and a melody moved by one."""

import re
from dataclasses import dataclass

import numpy as np

from melisma.errors import MelismaError
from melisma.music.keys import SCALES, Key
from melisma.music.notes import spread
from melisma.music.transcription import Transcription

NAMES = "unison second third fourth fifth sixth seventh octave ninth tenth eleventh twelfth".split()
# The semitones that each may have within an octave, the more consonant first.
SIZES = ((0,), (2, 1), (3, 4), (5, 6), (7, 6), (9, 8), (10, 11))


@dataclass(frozen=True)
class Interval:
    steps: int  # of the scale; below the melody if negative

    @classmethod
    def parse(cls, text: str) -> "Interval":
        name, _, side = re.sub(r"[\s_-]+", "-", text.strip().lower()).partition("-")
        if name not in NAMES or side not in ({"above", "below"} if name != "unison" else {""}):
            raise MelismaError(
                f"There is no interval {text}. A harmony is a MIDI file, unison, or one of {', '.join(NAMES[1:])} "
                "with -above or -below, as in third-above."
            )
        return cls(NAMES.index(name) * (-1 if side == "below" else 1))

    def semitones(self, number: int, key: Key) -> int:
        """From a note of the melody. From one outside the scale, it is whichever size leads back into it."""
        scale = SCALES[key.scale]
        if number in key:
            degree = scale.index((number - key.tonic) % 12)
            octaves, reached = divmod(degree + self.steps, len(scale))
            return 12 * octaves + scale[reached] - scale[degree]
        octaves, steps = divmod(abs(self.steps), len(scale))
        sizes = [int(np.sign(self.steps)) * (12 * octaves + size) for size in SIZES[steps]]
        return next((size for size in sizes if number + size in key), sizes[0])

    def from_melody(self, song: Transcription) -> np.ndarray:
        """[T] Hz. The part has the melody's vibrato and intonation, and what has no note goes with its neighbours."""
        moves = [self.semitones(number, key) for number, key in zip(song.numbers, song.keys, strict=True)]
        curve = spread(song.notes, moves, song.hz, song.frame_rate)
        if not len(known := np.flatnonzero(np.isfinite(curve))):
            return song.hz * 2 ** (self.semitones(0, Key(0, "major")) / 12)
        return song.hz * 2 ** (np.interp(np.arange(len(curve)), known, curve[known]) / 12)
