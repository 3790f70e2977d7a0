"""Checking a pitch track against the waveform's own autocorrelation.

swift-f0 seldom picks the wrong octave, but it smooths quick turns and drops the soft edges of notes. Autocorrelation
has the opposite faults, so it is asked only about periods near the tracker's.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.config import MelConfig

WINDOW_SECONDS = 0.046
MIN_PERIODS = 3  # in the window; a lower note is left as the tracker gave it
HIGHEST_HZ = 5000.0  # above it a voice is mostly breath
SEARCH_SEMITONES = 2.0
PERIODIC = 0.5  # the least correlation, one period apart, of a voiced frame
EDGE_SECONDS = 0.1  # how far a note may grow at either end
CHUNK_FRAMES = 128  # at a time; more fall out of the processor's cache
FAINT = 0.15  # of the sung frames' RMS; a note does not grow into what is fainter, which is its echo


def refined(hz: np.ndarray, audio: np.ndarray, mel: MelConfig) -> np.ndarray:
    """`hz` has a value for each mel frame of `audio`, and 0 where unvoiced. So has the result."""
    if not hz.any():
        return hz
    correlation = _autocorrelation(torch.tensor(audio), mel).numpy()
    power = correlation[:, 0]
    correlation, is_loud = correlation / (power[:, None] + 1e-20), power > FAINT**2 * power[hz > 0].mean()
    peaks = _peak_near(hz, correlation, mel.sample_rate)
    hz = np.where(peaks > 0, peaks, hz)
    for _ in range(round(EDGE_SECONDS * mel.frame_rate)):
        padded = np.pad(hz, 1)
        beside = np.where(padded[:-2] > 0, padded[:-2], padded[2:]) * (hz == 0) * is_loud
        hz = hz + _peak_near(beside, correlation, mel.sample_rate)
    return hz


def _autocorrelation(audio: Tensor, mel: MelConfig) -> Tensor:
    """[T, lags]: the frame's power at lag 0, and as much again at a lag after which it repeats exactly."""
    size = mel.hop + 2 * round((WINDOW_SECONDS * mel.sample_rate - mel.hop) / 2)
    fft_size, window = 2 ** int(np.ceil(np.log2(1.5 * size))), torch.hann_window(size, periodic=False)
    frames = F.pad(audio.float(), [(size - mel.hop) // 2] * 2).unfold(0, size, mel.hop)

    def correlate(signal: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(signal, fft_size)[..., : int(HIGHEST_HZ / mel.sample_rate * fft_size)]
        return torch.fft.irfft(spectrum.real.square() + spectrum.imag.square(), fft_size)[..., : size // MIN_PERIODS]

    parts = [correlate((part - part.mean(1, keepdim=True)) * window) for part in frames.split(CHUNK_FRAMES)]
    return torch.cat(parts) / correlate(window)


def _peak_near(hz: np.ndarray, correlation: np.ndarray, sample_rate: int) -> np.ndarray:
    """The pitch of each frame's best peak near `hz`, and 0 where `hz` is 0 or no peak is high enough."""
    found, rows = np.zeros(len(hz)), np.flatnonzero(hz)
    before, here, after = correlation[rows, :-2], correlation[rows, 1:-1], correlation[rows, 2:]
    lags, period, reach = np.arange(1, here.shape[1] + 1), sample_rate / hz[rows, None], 2 ** (SEARCH_SEMITONES / 12)
    is_peak = (here > before) & (here >= after) & (here > PERIODIC) & (lags > period / reach) & (lags < period * reach)
    kept = np.flatnonzero(is_peak.any(1))
    best = (here * is_peak)[kept].argmax(1)
    left, top, right = (side[kept, best] for side in (before, here, after))
    found[rows[kept]] = sample_rate / (lags[best] + (left - right) / (2 * (left - 2 * top + right)))  # a parabola's top
    return found
