"""The notes in a pitch curve, and musical keys. Pitches are MIDI note numbers, with fractions."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from melisma.dsp.blocks import true_runs
from melisma.dsp.scales import to_midi
from melisma.errors import MelismaError

NAMES = "C C# D Eb E F F# G Ab A Bb B".split()
SCALES = {
    "major": (0, 2, 4, 5, 7, 9, 11),
    "minor": (0, 2, 3, 5, 7, 8, 10),
    "harmonic-minor": (0, 2, 3, 5, 7, 8, 11),
    "chromatic": tuple(range(12)),
}
# What each degree of a scale counts for when a key is found: a little more for those of its tonic chord.
DEGREE_WEIGHTS = (1.3, 1.0, 1.1, 1.0, 1.15, 1.0, 0.95)
VIBRATO_SECONDS = 0.19  # about one cycle
NEW_NOTE_SEMITONES, SHORTEST_NOTE_SECONDS = 0.55, 0.1
HELD_SECONDS = 0.35  # a speaker seldom stays on one pitch for so long


class Note(NamedTuple):
    start: int  # frames
    stop: int
    centre: float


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
            return cls(0, plain)
        if not (found := re.fullmatch("([a-g])([#b]?)-(major|minor|harmonic-minor)", plain)):
            raise MelismaError(f"There is no key {text}. Give one like A-minor, F#-major, Bb-major, chromatic or auto.")
        return cls((NAMES.index(found[1].upper()) + {"#": 1, "b": -1, "": 0}[found[2]]) % 12, found[3])

    def nearest(self, pitch: float) -> float:
        distances = (np.array(SCALES[self.scale]) + self.tonic - pitch + 6) % 12 - 6
        return pitch + float(distances[np.abs(distances).argmin()])


def find_notes(hz: np.ndarray, frame_rate: float) -> list[Note]:
    """In a curve with 0 where unvoiced. A slide between two notes belongs to neither."""
    notes, cycle = [], round(VIBRATO_SECONDS * frame_rate) | 1
    for first, last in true_runs(hz > 0):
        pitch = to_midi(hz[first:last])
        steady = gaussian_filter1d(median_filter(pitch, cycle, mode="mirror"), cycle / 6, mode="mirror")
        start, total = 0, 0.0
        for frame, value in enumerate([*steady.tolist(), np.inf]):
            if frame > start and abs(value - total / (frame - start)) > NEW_NOTE_SEMITONES:
                if frame - start >= SHORTEST_NOTE_SECONDS * frame_rate:
                    notes.append(Note(first + start, first + frame, float(np.median(steady[start:frame]))))
                start, total = frame, 0.0
            total += value
    return notes


def held_share(hz: np.ndarray, frame_rate: float) -> float:
    """Of the voiced frames, those in long notes. It tells singing from speech."""
    lengths = [note.stop - note.start for note in find_notes(hz, frame_rate)]
    return sum(n for n in lengths if n >= HELD_SECONDS * frame_rate) / max(int((hz > 0).sum()), 1)


def find_key(notes: list[Note]) -> Key:
    """The major or minor key that most of their time is spent in, however sharp or flat they all are."""
    if not notes:
        return Key(0, "chromatic")
    centres, lengths = np.array([(note.centre, note.stop - note.start) for note in notes]).T
    detune = np.angle(lengths @ np.exp(2j * np.pi * centres)) / (2 * np.pi)
    time = np.bincount(np.rint(centres - detune).astype(int) % 12, lengths, 12)
    keys = [Key(tonic, scale) for scale in ("major", "minor") for tonic in range(12)]
    return max(keys, key=lambda key: time[(np.array(SCALES[key.scale]) + key.tonic) % 12] @ DEGREE_WEIGHTS)
