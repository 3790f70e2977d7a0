"""What is decided between two steps of a stream, from the notes so far: the octave, the tuning and the bandwidth."""

import math

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.data.singers import Singer
from melisma.dsp.bandwidth import bandwidth_hz, harmonic_limit_hz
from melisma.dsp.blocks import History
from melisma.dsp.spectra import power_spectra
from melisma.music.ranges import FRY_HZ, MIN_MELODY_FRAMES, octave_shift
from melisma.music.tuning import Tuning

OCTAVE_SECONDS = 60.0  # of notes that are remembered
PAUSE_SECONDS = 0.4
WRONG_OCTAVES = 0.75  # between the shifted melody's median and the singer's, past which the octave is chosen again
TUNING_SECONDS, RETUNE_SECONDS = 0.8, 0.045  # of the past, in which the present note is found; and how often
GLIDE_SECONDS = 0.02  # the time constant with which a correction comes in
FIRST_SPECTRA, MOST_SPECTRA, SPECTRUM_MEMORY = 2, 64, 0.998  # before a look at the bandwidth; and what each one leaves


class RunningOctave:
    """The first note decides. That is revised only in a pause, and only if it has turned out clearly wrong."""

    def __init__(self, frame_rate: float) -> None:
        self.pause_frames = PAUSE_SECONDS * frame_rate
        self.sung, self.silent_frames = History(round(OCTAVE_SECONDS * frame_rate)), 0
        self.semitones, self._decided_for, self._seen = 0.0, "", 0

    def add(self, hz: np.ndarray) -> None:
        """The newest frames' pitch, with 0 where unvoiced."""
        if len(notes := hz[hz > FRY_HZ]):
            self.sung.add(notes)
        self.silent_frames = 0 if len(notes) else self.silent_frames + len(hz)

    def shift_for(self, singer: Singer) -> float:
        is_due = self.silent_frames >= self.pause_frames and self._seen < self.sung.count
        if self.sung.count and (is_due or self._decided_for != singer.name):
            pitch, self._seen = torch.from_numpy(self.sung[-self.sung.count :]), self.sung.count
            off = abs(math.log2(singer.median_hz / float(pitch.median())) - self.semitones / 12)
            if not self._decided_for or off > WRONG_OCTAVES:
                self.semitones = octave_shift(Melody(pitch, pitch > 0), singer)
            self._decided_for = singer.name if self.sung.count >= MIN_MELODY_FRAMES else ""
        return self.semitones


class RunningTuner:
    """Finding the notes takes about as long as a step, so it is not done for each."""

    def __init__(self, frame_rate: float) -> None:
        self.frame_rate, self._hz = frame_rate, History(round(TUNING_SECONDS * frame_rate))
        self.semitones, self._wanted, self._seen = 0.0, 0.0, 0

    def add(self, hz: np.ndarray, tuning: Tuning | None) -> None:
        self._hz.add(hz)
        if self._hz.count - self._seen >= RETUNE_SECONDS * self.frame_rate:
            self._seen = self._hz.count
            self._wanted = tuning.correction(self._hz.values, self.frame_rate) if tuning else 0.0
        self.semitones += (self._wanted - self.semitones) * -math.expm1(-len(hz) / self.frame_rate / GLIDE_SECONDS)


class RunningBandwidth:
    """Of the notes. It looks again after twice as many each time, since a microphone seldom changes."""

    def __init__(self, mel: MelConfig, source_rate: int) -> None:
        self.mel, self.source_rate = mel, source_rate
        self._audio, self._power = History(mel.fft_size), np.zeros(mel.fft_size // 2 + 1)
        self.hz, self._spectra, self._due = bandwidth_hz(self._power, mel.sample_rate, source_rate), 0, FIRST_SPECTRA

    def add(self, audio: np.ndarray, is_sung: bool) -> None:
        self._audio.add(audio)
        if not is_sung or self._audio.count < self.mel.fft_size:
            return
        self._power = SPECTRUM_MEMORY * self._power + power_spectra(self._audio.values, self.mel.fft_size)[0]
        self._audio.count, self._spectra, rate = 0, self._spectra + 1, self.mel.sample_rate
        if self._spectra == self._due:
            self._due += min(self._due, MOST_SPECTRA)
            self.hz = min(bandwidth_hz(self._power, rate, self.source_rate), harmonic_limit_hz(self._power, rate))
