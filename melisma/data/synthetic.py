"""Two source-filter singers with distinct formants, for a first run and for tests. They are nobody's voice."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.audio.writing import write_audio

SAMPLE_RATE = 44_100
CONTROL_HOP = 147  # samples between the points of the pitch, vowel and level curves
TOP_HARMONIC_HZ = 12_000
MAJOR_SCALE = (0, 2, 4, 5, 7, 9, 11, 12, 14)
VOWEL_FORMANTS_HZ = np.array(
    [
        [750, 1200, 2600, 3400, 4400],  # a
        [480, 1850, 2550, 3400, 4400],  # e
        [310, 2200, 2900, 3500, 4400],  # i
        [500, 850, 2550, 3300, 4400],  # o
        [340, 760, 2400, 3300, 4400],  # u
    ]
)
FORMANT_WIDTHS_HZ = np.array([90, 110, 160, 220, 300])
FORMANT_GAINS = np.array([1.0, 0.6, 0.3, 0.2, 0.08])
BUILT_IN_FOLDER = "recordings"  # within a run
EXAMPLE_SEED = 7  # a melody an octave below the alto
PHRASES = 16  # for each singer


@dataclass(frozen=True)
class SyntheticSinger:
    lowest_note: int  # MIDI
    formant_scale: float  # a shorter throat has higher formants
    tilt: float  # how steeply the source falls with frequency
    breath: float
    vowels: np.ndarray = field(default_factory=VOWEL_FORMANTS_HZ.copy, compare=False)  # [vowels, formants] Hz


SINGERS = {
    "alto": SyntheticSinger(lowest_note=55, formant_scale=1.2, tilt=0.3, breath=0.004),
    "baritone": SyntheticSinger(lowest_note=45, formant_scale=0.88, tilt=1.0, breath=0.001),
}


def sing(singer: SyntheticSinger, seed: int, seconds: float = 5.0) -> np.ndarray:
    """A phrase of random notes and vowels, with vibrato, and a rest at each end."""
    rng = np.random.default_rng(seed)
    rate = SAMPLE_RATE / CONTROL_HOP
    time = np.arange(round(seconds * rate)) / rate
    note = np.searchsorted(np.cumsum(rng.uniform(0.25, 0.7, int(4 * seconds) + 1)), time)
    notes = int(note[-1]) + 1
    degrees = np.abs((rng.integers(16) + np.cumsum(rng.integers(-2, 3, notes))) % 16 - 8)
    midi = singer.lowest_note + rng.integers(3) + np.array(MAJOR_SCALE, float)[degrees][note]
    midi = gaussian_filter1d(midi, 0.02 * rate) + rng.uniform(0.1, 0.3) * np.sin(2 * np.pi * rng.uniform(5, 6) * time)
    vowels = rng.integers(len(singer.vowels), size=notes)[note]
    level = rng.uniform(0.5, 1, notes)[note] * (time > 0.25) * (time < seconds - 0.25)
    return perform(singer, midi, vowels, level, rng)


def perform(
    singer: SyntheticSinger, midi: np.ndarray, vowels: np.ndarray, level: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """From three curves with a point for every `CONTROL_HOP` samples. The `vowels` are rows of the singer's."""
    rate, pitch = SAMPLE_RATE / CONTROL_HOP, 440 * 2 ** ((midi - 69) / 12)
    formants = gaussian_filter1d(singer.vowels[vowels] * singer.formant_scale, 0.03 * rate, axis=0)
    level = gaussian_filter1d(level, 0.02 * rate)
    positions = np.arange(len(midi) * CONTROL_HOP) / CONTROL_HOP

    def at_samples(curve: np.ndarray) -> np.ndarray:
        return np.interp(positions, np.arange(len(curve)), curve)

    turn = np.exp(2j * np.pi * np.cumsum(at_samples(pitch)) / SAMPLE_RATE)
    audio, wave = np.zeros(len(positions)), turn.copy()
    for harmonic in itertools.takewhile(lambda k: k * pitch.min() < TOP_HARMONIC_HZ, itertools.count(1)):
        hz = harmonic * pitch
        resonance = (FORMANT_GAINS / np.hypot(1, (hz[:, None] - formants) / (FORMANT_WIDTHS_HZ / 2))).sum(1)
        audio += at_samples(resonance / (1 + hz / 500) ** singer.tilt * (hz < TOP_HARMONIC_HZ)) * wave.imag
        wave *= turn
    audio = (0.1 * audio / audio.std() + singer.breath * rng.standard_normal(len(audio))) * at_samples(level)
    return (audio + 1e-4 * rng.standard_normal(len(audio))).astype(np.float32)


def write_singers(folder: Path, phrases: int = PHRASES, seconds: float = 5.0) -> Path:
    """Fill `folder` like a user's recordings folder, keeping the files that are there."""
    for (number, name), index in itertools.product(enumerate(SINGERS, 1), range(phrases)):
        if not (path := folder / name / f"phrase-{index + 1:02}.flac").exists():
            write_audio(path, [sing(SINGERS[name], 1000 * number + index, seconds)], SAMPLE_RATE)
    return folder


def write_example(path: Path) -> Path:
    """A phrase by the baritone that is not among the training ones, unless the file is there."""
    if not path.exists():
        write_audio(path, [sing(SINGERS["baritone"], EXAMPLE_SEED)], SAMPLE_RATE)
    return path


def write_example_reference(path: Path) -> Path:
    """A clip of the alto, for the base model to sing the example in."""
    write_audio(path, (sing(SINGERS["alto"], EXAMPLE_SEED + n, 4) for n in range(1, 5)), SAMPLE_RATE)
    return path
