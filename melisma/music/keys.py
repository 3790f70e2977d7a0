"""Musical keys, and which one each of a song's notes is in."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from melisma.errors import MelismaError
from melisma.music.notes import Note

NAMES = "C C# D Eb E F F# G Ab A Bb B".split()
SCALES = {
    "major": (0, 2, 4, 5, 7, 9, 11),
    "minor": (0, 2, 3, 5, 7, 8, 10),
    "harmonic-minor": (0, 2, 3, 5, 7, 8, 11),
    "chromatic": tuple(range(12)),
}
# What each degree of a scale counts for when a key is found: a little more for those of its tonic chord.
DEGREE_WEIGHTS = (1.3, 1.0, 1.1, 1.0, 1.15, 1.0, 0.95)
# A note outside the scale costs the root of its seconds, so a change of key takes about five of them.
CHANGE_COST, CHANGE_COST_IN_A_REST, REST_SECONDS = 2.6, 2.2, 1.0
DOUBTFUL_SEMITONES = (0.4, 0.85)  # from the scale: a note at the first may be in it, and at the second is not


@dataclass(frozen=True)
class Key:
    tonic: int  # 0 is C
    scale: str

    def __str__(self) -> str:
        return self.scale if self.scale == "chromatic" else f"{NAMES[self.tonic]}-{self.scale}"

    @classmethod
    def parse(cls, text: str) -> "Key":
        plain = re.sub(r"[\s_-]+", "-", text.strip().lower().replace("♯", "#").replace("♭", "b"))
        if plain == "chromatic":
            return CHROMATIC
        if not (found := re.fullmatch("([a-g])([#b]?)-(major|minor|harmonic-minor)", plain)):
            raise MelismaError(f"There is no key {text}. Give one like A-minor, F#-major, Bb-major, chromatic or auto.")
        return cls((NAMES.index(found[1].upper()) + {"#": 1, "b": -1, "": 0}[found[2]]) % 12, found[3])

    def __contains__(self, number: int) -> bool:
        return (number - self.tonic) % 12 in SCALES[self.scale]

    def nearest(self, pitch: float) -> int:
        return round(pitch + min(((each + self.tonic - pitch + 6) % 12 - 6 for each in SCALES[self.scale]), key=abs))

    def moved(self, semitones: float) -> "Key":
        return Key((self.tonic + round(semitones)) % 12, self.scale) if self != CHROMATIC else self


CHROMATIC = Key(0, "chromatic")


def find_key(notes: Sequence[Note]) -> Key:
    """The major or minor key that most of their time is spent in. Their centres are on the keyboard's pitches."""
    if not notes:
        return CHROMATIC
    time = np.bincount([round(note.centre) % 12 for note in notes], [note.frames for note in notes], 12)
    keys = [Key(tonic, scale) for scale in ("major", "minor") for tonic in range(12)]
    return max(keys, key=lambda key: time[(np.array(SCALES[key.scale]) + key.tonic) % 12] @ DEGREE_WEIGHTS)


def find_keys(notes: Sequence[Note], frame_rate: float) -> list[Key]:
    """One for each note. The key changes only where its scale has stopped fitting, and by preference in a rest."""
    if not notes:
        return []
    starts, stops, centres = np.transpose(notes)
    tones = np.arange(12)[:, None] + SCALES["major"]
    distances = np.abs((centres[:, None, None] - tones + 6) % 12 - 6).min(2)
    misfits = (
        np.interp(distances, DOUBTFUL_SEMITONES, (0, 1)) * np.sqrt((stops - starts) / frame_rate).clip(0, 1)[:, None]
    )
    fees = np.interp((starts - np.roll(stops, 1)) / frame_rate, (0, REST_SECONDS), (CHANGE_COST, CHANGE_COST_IN_A_REST))
    costs, before = np.zeros(12), []
    for misfit, fee in zip(misfits, fees, strict=True):
        before.append(np.where(costs.min() + fee < costs, costs.argmin(), np.arange(12)))
        costs = np.minimum(costs, costs.min() + fee) + misfit
    scales = [int(costs.argmin())]
    for choices in before[:0:-1]:
        scales.append(int(choices[scales[-1]]))
    keys = []
    for _, group in itertools.groupby(zip(scales[::-1], notes, strict=True), lambda pair: pair[0]):
        keys += [find_key(own := [note for _, note in group])] * len(own)
    return keys
