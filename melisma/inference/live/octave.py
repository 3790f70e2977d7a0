"""The running form of the automatic shift."""

import math

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.data.singers import Singer
from melisma.dsp.blocks import History
from melisma.music.ranges import FRY_HZ, octave_shift

MEMORY_SECONDS = 60.0  # of notes
FIRST_FRAMES = 5  # of notes, on which the first decision is made
PAUSE_SECONDS = 0.4
WRONG_OCTAVES = 0.75  # between the shifted melody's median and the singer's, past which the decision is revised


class RunningOctave:
    """The first note decides. That is revised only in a pause, and only if it has turned out clearly wrong."""

    def __init__(self, frame_rate: float) -> None:
        self.pause_frames = PAUSE_SECONDS * frame_rate
        self.sung, self.silent_frames = History(round(MEMORY_SECONDS * frame_rate)), 0
        self.semitones, self.decided_for = 0.0, ""

    def add(self, hz: np.ndarray) -> None:
        """The newest frames' pitch, with 0 where unvoiced."""
        notes = hz[hz > FRY_HZ]
        self.sung.add(notes)
        self.silent_frames = 0 if len(notes) else self.silent_frames + len(hz)

    def shift_for(self, singer: Singer) -> float:
        is_open = self.decided_for != singer.name
        if self.sung.count and (is_open or self.silent_frames >= self.pause_frames):
            pitch = torch.from_numpy(self.sung[-self.sung.count :])
            off = abs(math.log2(singer.median_hz / float(pitch.median())) - self.semitones / 12)
            if not self.decided_for or off > WRONG_OCTAVES:
                self.semitones = octave_shift(Melody(pitch, pitch > 0), singer)
            self.decided_for = singer.name if self.sung.count >= FIRST_FRAMES else ""
        return self.semitones
