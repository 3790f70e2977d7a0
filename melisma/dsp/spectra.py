"""Measuring how nearly a frame of audio repeats, at each lag."""

import numpy as np
import torch
from torch import Tensor

CHUNK_FRAMES = 128  # at a time; more fall out of the processor's cache


def autocorrelation(frames: Tensor, window: Tensor, lags: int, band: float = 1.0) -> np.ndarray:
    """[T, samples] to [T, lags]: a frame's power at lag 0, and as much again at a lag after which it repeats exactly.

    Only what lies below `band` times the sample rate counts. `lags` may be up to half a frame.
    """
    fft_size = 2 ** int(np.ceil(np.log2(len(window) + lags)))

    def correlate(signal: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(signal, fft_size)
        spectrum[..., int(band * fft_size) :] = 0
        (kept := spectrum[..., : int(band * fft_size)]).mul_(kept.conj())
        return torch.fft.irfft(spectrum)[..., :lags]

    own = correlate(window)
    parts = [correlate((part - part.mean(1, keepdim=True)).mul_(window)) / own for part in frames.split(CHUNK_FRAMES)]
    return torch.cat(parts).numpy()


def peak_offset(left: np.ndarray, top: np.ndarray, right: np.ndarray) -> np.ndarray:
    """How far past the middle of three neighbouring lags the parabola through them peaks."""
    return (left - right) / (2 * (left - 2 * top + right))
