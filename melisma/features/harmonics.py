"""Checking a pitch track against the spectrum: is each note there at all, and is it in the right octave?

A pitch is present where its harmonics stand above what lies half way between them. Formants can make a true pitch's
even harmonics the stronger ones, but never all of them. So the octave above wins only if it leaves a gap everywhere,
as it does in a rasp, whose weak subharmonics are its texture and not its note.
"""

import functools

import numpy as np
from scipy import fft
from scipy.ndimage import median_filter

from melisma.config import MelConfig
from melisma.dsp.blocks import true_runs

HARMONICS = 8
OCTAVES = np.array([0.5, 1, 2])
WINDOW_SECONDS = 0.046
LOW_HZ = 100.0  # a lower pitch needs twice the window to show what lies between its harmonics
STEADY_SECONDS = 0.1  # for which a contrast must hold to overrule the tracker
PRESENT_DB, CLEAR_DB = 7.0, 14.0  # of contrast
NO_GAP_DB, GAP_DB = 2.5, 5.0  # real singers' own odd harmonics lie at most 4 dB down throughout
FEW_GAPS_PENALTY_DB = 8.0


def checked_octaves(hz: np.ndarray, audio: np.ndarray, mel: MelConfig) -> tuple[np.ndarray, np.ndarray]:
    """`hz` with its octave errors mended, and the contrast in dB of its harmonics around each frame.

    `hz` has a value for each mel frame of `audio`, and 0 for those to leave out.
    """
    levels = np.zeros((len(OCTAVES), len(hz), 2 * HARMONICS + 1))
    for rows, seconds in (((hz > 0) & (hz < LOW_HZ), 2 * WINDOW_SECONDS), (hz >= LOW_HZ, WINDOW_SECONDS)):
        if not rows.any():
            continue
        spectra = _spectra(audio, np.flatnonzero(rows), seconds, mel)
        levels[:, rows] = [_half_harmonics(spectra, octave * hz[rows] / mel.sample_rate) for octave in OCTAVES]
    contrasts, gaps = _contrast(levels), _gap(levels)
    is_high = (gaps[1] < NO_GAP_DB) & (contrasts[0] > CLEAR_DB)
    proposed = hz * np.select([gaps[2] > GAP_DB, is_high], [2, 0.5], 1)
    # A frame moves to the octave that its neighbours propose, if its own spectrum allows that.
    distances = np.abs(np.log2((OCTAVES[:, None] * hz + 1) / (_steady(proposed, hz > 0, mel) + 1)))
    nearest = distances.argmin(0)
    is_allowed = (contrasts[nearest, np.arange(len(hz))] > PRESENT_DB / 2) & (distances.min(0) < 1 / 6)
    return hz * np.where(is_allowed, OCTAVES[nearest], 1), _steady(contrasts[1], hz > 0, mel)


def _contrast(levels: np.ndarray) -> np.ndarray:
    """How far the first five harmonics stand above their surroundings. The median, so that no formant decides."""
    return np.median((levels[..., 1::2] - (levels[..., :-1:2] + levels[..., 2::2]) / 2)[..., :5], -1)


def _gap(levels: np.ndarray) -> np.ndarray:
    """The depth that all gaps between harmonics but one reach. Where noise fills the upper ones, four deep ones do."""
    gaps = (levels[..., 1:-2:2] + levels[..., 3::2]) / 2 - levels[..., 2:-1:2]
    return np.maximum(np.sort(gaps)[..., 1], gaps[..., :4].min(-1) - FEW_GAPS_PENALTY_DB)


def _steady(values: np.ndarray, within: np.ndarray, mel: MelConfig) -> np.ndarray:
    """The running median, inside each run of `within`."""
    steady = np.zeros_like(values)
    for start, stop in true_runs(within):
        steady[start:stop] = median_filter(values[start:stop], round(STEADY_SECONDS * mel.frame_rate) | 1)
    return steady


def _spectra(audio: np.ndarray, rows: np.ndarray, seconds: float, mel: MelConfig) -> np.ndarray:
    """Complex [rows, bins], around the middle of each of these frames."""
    size = 2 * fft.next_fast_len(round(seconds * mel.sample_rate / 2), real=True)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(audio, (size // 2, size)), size)
    return fft.rfft(windows[rows * mel.hop + mel.hop // 2] * _hann(size))


@functools.cache
def _hann(size: int) -> np.ndarray:
    return np.hanning(size).astype(np.float32)


def _half_harmonics(spectra: np.ndarray, cycles_per_sample: np.ndarray) -> np.ndarray:
    """[rows, 2 * HARMONICS + 1]: the level in dB at each multiple of half the pitch."""
    top = spectra.shape[1] - 1
    bins = np.rint(top * cycles_per_sample[:, None] * np.arange(1, 2 * HARMONICS + 2)).astype(int)
    return 20 * np.log10(np.abs(np.take_along_axis(spectra, bins.clip(max=top), 1)) + 1e-9)
