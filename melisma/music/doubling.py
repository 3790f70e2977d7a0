"""How a part's timing, tuning and level differ from the lead's."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.music.notes import spread
from melisma.music.transcription import Transcription

# Each take leans one way in time and in pitch. One that lingered near the lead in both would comb with it.
LEAN_SECONDS, LEAN_SEMITONES = (0.014, 0.022), (0.1, 0.14)
# Each of these is a standard deviation, and the seconds over which it changes.
TIMING_SECONDS, DRIFT_SEMITONES, WAVER_SEMITONES, LEVEL_DB = (0.01, 0.35), (0.035, 0.3), (0.04, 0.04), (1.0, 0.3)
NOTE_SEMITONES = 0.035  # the standard deviation of a note's own error
FORMANT_SEMITONES = (0.25, 0.5)
HARMONY_LEAN = 0.4  # of a double's in time. At another pitch it cannot comb, so it needs no other.
FARTHEST = 2.0  # standard deviations


@dataclass(frozen=True)
class Variation:
    delay: np.ndarray  # [T] frames by which the take is late
    semitones: np.ndarray  # [T] by which it is sharp, on the lead's frames
    gain: np.ndarray  # [T]
    formant: float = 0.0  # semitones

    @classmethod
    def of_harmony(cls, song: Transcription, seed: int, number: int) -> "Variation":
        """Successive ones, from `number` 0, lean to opposite sides."""
        wander = partial(_wander, song, rng := np.random.default_rng(seed))
        lean = (-1) ** (number + 1) * HARMONY_LEAN * rng.uniform(*LEAN_SECONDS)
        delay = (lean + wander(*TIMING_SECONDS)) * song.frame_rate
        return cls(delay, np.zeros(len(delay)), 10 ** (wander(*LEVEL_DB) / 20))

    @classmethod
    def of_double(cls, song: Transcription, seed: int, number: int) -> "Variation":
        wander, rate = partial(_wander, song, rng := np.random.default_rng(seed)), song.frame_rate
        late, sharp = (-1) ** number, (-1) ** (number + number // 2)
        errors = NOTE_SEMITONES * rng.standard_normal(len(song.notes)).clip(-FARTHEST, FARTHEST)
        semitones = np.nan_to_num(spread(song.notes, errors.tolist(), song.hz, rate))
        return cls(
            delay=(late * rng.uniform(*LEAN_SECONDS) + wander(*TIMING_SECONDS)) * rate,
            semitones=semitones
            + sharp * rng.uniform(*LEAN_SEMITONES)
            + wander(*DRIFT_SEMITONES)
            + wander(*WAVER_SEMITONES),
            gain=10 ** (wander(*LEVEL_DB) / 20),
            formant=-sharp * rng.uniform(*FORMANT_SEMITONES),
        )


def _wander(song: Transcription, rng: np.random.Generator, deviation: float, seconds: float) -> np.ndarray:
    width = seconds * song.frame_rate
    smooth = gaussian_filter1d(rng.standard_normal(len(song.hz)), width) * math.sqrt(2 * math.sqrt(math.pi) * width)
    return deviation * FARTHEST * np.tanh(smooth / FARTHEST)
