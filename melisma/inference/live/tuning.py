"""The running form of tuning."""

import numpy as np

from melisma.dsp.scales import to_midi
from melisma.music.notes import VIBRATO_SECONDS
from melisma.music.tuning import Tuning

NEW_NOTE_SEMITONES = 1.2  # further than a vibrato goes from its centre
GLIDE_SECONDS = 0.03


class RunningTuning:
    """A note's centre is the mean of its last two cycles of vibrato, or of as much of it as has been sung."""

    def __init__(self, frame_rate: float) -> None:
        self.memory, self.glide = round(2 * VIBRATO_SECONDS * frame_rate), min(1 / (GLIDE_SECONDS * frame_rate), 1)
        self.note: list[float] = []
        self.correction = 0.0

    def __call__(self, hz: np.ndarray, tuning: Tuning | None) -> np.ndarray:
        """The correction of each new frame, in semitones. `hz` is 0 where unvoiced."""
        corrections = []
        for pitch, is_voiced in zip(to_midi(hz).tolist(), hz > 0, strict=True):
            goes_on = self.note and abs(pitch - sum(self.note) / len(self.note)) < NEW_NOTE_SEMITONES
            self.note = [*self.note[-self.memory :], pitch] if goes_on else [pitch]
            wanted = tuning.correction(sum(self.note) / len(self.note)) if tuning and is_voiced else 0.0
            self.correction += self.glide * (wanted - self.correction)
            corrections.append(self.correction)
        return np.array(corrections)
