"""Checking a pitch track against the waveform's own autocorrelation.

swift-f0 seldom picks the wrong octave, but it smooths quick turns and drops the soft edges of notes. Autocorrelation
has the opposite faults, so it is asked only about periods near the tracker's.
"""

import numpy as np
import torch
import torch.nn.functional as F

from melisma.config import MelConfig
from melisma.dsp.spectra import autocorrelation, peak_offset

WINDOW_SECONDS = 0.046
MIN_PERIODS = 3  # in the window; a lower note is left as the tracker gave it
HIGHEST_HZ = 5000.0  # above it a voice is mostly breath
SEARCH_SEMITONES = 2.0
PERIODIC = 0.5  # the least correlation, one period apart, of a voiced frame
EDGE_SECONDS = 0.1  # how far a note may grow at either end
FAINT = 0.15  # of the sung frames' RMS; a note does not grow into what is fainter, which is its echo


def refined(hz: np.ndarray, audio: np.ndarray, mel: MelConfig) -> np.ndarray:
    """`hz`, a value for each mel frame and 0 where unvoiced, moved onto the nearest periods and grown at its edges."""
    if not hz.any():
        return hz
    size = mel.hop + 2 * round((WINDOW_SECONDS * mel.sample_rate - mel.hop) / 2)
    frames = F.pad(torch.tensor(audio).float(), [(size - mel.hop) // 2] * 2).unfold(0, size, mel.hop)
    window = torch.hann_window(size, periodic=False)
    correlation = autocorrelation(frames, window, size // MIN_PERIODS, HIGHEST_HZ / mel.sample_rate)
    power = correlation[:, 0]
    correlation, is_loud = correlation / (power[:, None] + 1e-20), power > FAINT**2 * power[hz > 0].mean()
    peaks = _peak_near(hz, correlation, mel.sample_rate)
    hz = np.where(peaks > 0, peaks, hz)
    for _ in range(round(EDGE_SECONDS * mel.frame_rate)):
        padded = np.concatenate([[0], hz, [0]])
        beside = np.where(padded[:-2] > 0, padded[:-2], padded[2:]) * (hz == 0) * is_loud
        if not beside.any() or not (grown := _peak_near(beside, correlation, mel.sample_rate)).any():
            break
        hz = hz + grown
    return hz


def _peak_near(hz: np.ndarray, correlation: np.ndarray, sample_rate: int) -> np.ndarray:
    """The pitch of each frame's best peak near `hz`, and 0 where `hz` is 0 or no peak is high enough."""
    found, rows = np.zeros(len(hz)), np.flatnonzero(hz)
    before, here, after = correlation[rows, :-2], correlation[rows, 1:-1], correlation[rows, 2:]
    lags, period, reach = np.arange(1, here.shape[1] + 1), sample_rate / hz[rows, None], 2 ** (SEARCH_SEMITONES / 12)
    is_peak = (here > before) & (here >= after) & (here > PERIODIC) & (lags > period / reach) & (lags < period * reach)
    kept = np.flatnonzero(is_peak.any(1))
    best = (here * is_peak)[kept].argmax(1)
    found[rows[kept]] = sample_rate / (lags[best] + peak_offset(*(side[kept, best] for side in (before, here, after))))
    return found
