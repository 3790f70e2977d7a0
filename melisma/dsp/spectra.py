"""Power spectra and autocorrelations of frames of audio."""

import functools
import math

import numpy as np


@functools.cache
def hann(size: int) -> np.ndarray:
    return np.hanning(size).astype(np.float32)


def rfft(frames: np.ndarray, size: int | None = None) -> np.ndarray:
    """Orthonormal. Without a norm, NumPy would work in float64 and take several times as long."""
    return np.fft.rfft(frames, size, norm="ortho")


def fast_size(least: int) -> int:
    """A length from `least` up for which an FFT is quick."""
    return min(odd << max(math.ceil(math.log2(least / odd)), 0) for odd in (1, 3, 5, 9, 45))


def power_spectra(audio: np.ndarray, size: int, every: int = 1) -> np.ndarray:
    """[frames, bins], of the whole frames of `size` that fit end to end. A frame's bins add up to its power."""
    frames = audio[: len(audio) // size * size].reshape(-1, size)[::every]
    return np.square(np.abs(rfft(frames * hann(size)))) * (2 / np.square(hann(size)).sum())


def autocorrelation(frames: np.ndarray, window: np.ndarray, lags: int, band: float = 1.0) -> np.ndarray:
    """[T, samples] to [T, lags]: a frame's power at lag 0, and as much again at a lag after which it repeats exactly.

    Only what lies below `band` times the sample rate counts. `lags` may be up to half a frame.
    """
    size = fast_size(len(window) + lags)

    def correlate(signal: np.ndarray) -> np.ndarray:
        spectrum = rfft(signal, size)[..., : int(band * size)]
        power = np.zeros((*spectrum.shape[:-1], size // 2 + 1), spectrum.dtype)  # irfft's own padding is slow
        power[..., : spectrum.shape[-1]] = spectrum * spectrum.conj()
        return np.fft.irfft(power, size)[..., :lags]

    return correlate((frames - frames.mean(1)[:, None]) * window) / correlate(window)


def peak_offset(left: np.ndarray, top: np.ndarray, right: np.ndarray) -> np.ndarray:
    """How far past the middle of three neighbouring lags the parabola through them peaks."""
    return (left - right) / (2 * (left - 2 * top + right))
