"""Filters in plain NumPy, which is all that an ONNX export may ask for. Tests hold them equal to SciPy's."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from melisma.dsp.blocks import Blocks, regrouped

ORDER = 4
CHUNK_FRAMES = 8  # at a time; more fall out of the processor's cache
BLOCK_SAMPLES = 2**17
RINGING_PERIODS = 7  # of the cut-off, after which the filter's response is over 140 dB down


def neighbours(values: np.ndarray, size: int) -> np.ndarray:
    """[..., T] to [..., size, T]: the odd `size` values around each, mirrored at the ends. Reduce over axis -2."""
    length = values.shape[-1]
    places = np.arange(-(size // 2), length + size // 2) % (2 * length)
    return sliding_window_view(values[..., np.minimum(places, 2 * length - 1 - places)], length, -1)


def running_max(values: np.ndarray, size: int) -> np.ndarray:
    return neighbours(values, size).max(-2)


def running_min(values: np.ndarray, size: int) -> np.ndarray:
    return neighbours(values, size).min(-2)


class HighPass:
    """A Butterworth filter for mono blocks, by overlap-save. It keeps its state from one block to the next."""

    def __init__(self, rate: int, hz: float) -> None:
        self._past = np.zeros(round(RINGING_PERIODS * rate / hz), np.float32)
        self._size = 2 ** math.ceil(math.log2(2 * len(self._past)))
        analogue = 1j * np.tan(np.pi * np.fft.rfftfreq(self._size)[:, None]) / np.tan(np.pi * hz / rate)
        poles = np.exp(1j * np.pi * (0.5 + (np.arange(ORDER) + 0.5) / ORDER))
        self._response = (analogue / (analogue - poles)).prod(1).astype(np.complex64)

    def __call__(self, block: np.ndarray, final: int | None = None) -> np.ndarray:
        """The state moves on by the first `final` samples, or by all."""
        reach, length, step = len(self._past), len(block), self._size - len(self._past)
        audio = np.concatenate([self._past, block, np.zeros(-length % step)], dtype=np.float32)
        self._past = audio[length if final is None else final :][:reach].copy()
        frames = sliding_window_view(audio, self._size)[::step]
        filtered = np.empty((len(frames), step), np.float32)
        for rows in (slice(start, start + CHUNK_FRAMES) for start in range(0, len(frames), CHUNK_FRAMES)):
            spectra = np.fft.rfft(frames[rows], norm="ortho") * self._response
            filtered[rows] = np.fft.irfft(spectra, norm="ortho")[:, reach:]
        return filtered.ravel()[:length]


def high_passed(blocks: Iterable[np.ndarray], rate: int, hz: float) -> Blocks:
    """A decoder's blocks may be far shorter than the filter's FFT, so they are joined first."""
    return map(HighPass(rate, hz), filter(len, regrouped(blocks, BLOCK_SAMPLES)))
