"""A reverb and a change of key, for stereo blocks [samples, 2]."""

import importlib.util
from collections.abc import Iterable

import numpy as np
import soxr
from scipy import fft

from melisma.dsp.blocks import BlockReader, Blocks, overlapped, regrouped

# A hall: the seconds in which each frequency, in Hz, falls by 60 dB.
RT60_CURVE = ((0, 1.2), (300, 1.8), (2000, 1.6), (8000, 0.8), (20_000, 0.3))
PREDELAY_SECONDS, TAIL_SECONDS, LOW_CUT_HZ = 0.025, 2.0, 150.0
KEY_BLOCK_SECONDS, KEY_CONTEXT_SECONDS, KEY_FADE_SECONDS = 120, 1, 0.03
STRETCH_SECONDS = 0.18  # its window: a shorter one cannot part a bass's harmonics, and a longer one blurs a kick drum


def hall(rate: int) -> np.ndarray:
    """[samples, 2] of unit energy: decaying noise, with another on each side."""
    time = np.arange(round(TAIL_SECONDS * rate)) / rate
    hz, (edges, rt60s) = fft.rfftfreq(len(time), 1 / rate), np.transpose(RT60_CURVE)
    noise = fft.rfft(np.random.default_rng(0).standard_normal((2, len(time)))) * hz / np.hypot(hz, LOW_CUT_HZ)
    bands = (fft.irfft(noise * np.interp(hz, edges, own), len(time)) for own in np.eye(len(edges)))
    tail = np.sum([band * 10 ** (-3 * time / rt60) for band, rt60 in zip(bands, rt60s, strict=True)], 0)
    tail *= time >= PREDELAY_SECONDS
    return (tail / np.linalg.norm(tail, axis=1, keepdims=True)).T.astype(np.float32)


def with_reverb(blocks: Iterable[np.ndarray], rate: int, amount: float) -> Blocks:
    """With the tail at the end. At an `amount` of 1 the reverb is about as loud as the dry sound."""
    from scipy.signal import oaconvolve

    response = amount * hall(rate)
    response[0] += 1
    response /= np.hypot(1, amount)
    tail = np.zeros((len(response) - 1, 2), np.float32)
    for block in regrouped(blocks, 4 * len(response)):
        wet = oaconvolve(block, response, axes=0)
        wet[: len(tail)] += tail
        tail = wet[len(block) :]
        yield wet[: len(block)]
    yield tail


def can_transpose() -> bool:
    """Signalsmith Stretch has no wheel for Linux on ARM, so it is not installed there unless asked for."""
    return importlib.util.find_spec("python_stretch") is not None


def transposed(blocks: Iterable[np.ndarray], rate: int, samples: int, semitones: float) -> Blocks:
    """At the same speed. It is stretched and resampled, since Signalsmith's own transposition detunes a bass."""
    import python_stretch

    reader, ratio = BlockReader(blocks), 2 ** (semitones / 12)

    def make(start: int, stop: int) -> np.ndarray:
        stretch = python_stretch.Signalsmith.Stretch()
        stretch.configure(2, round(STRETCH_SECONDS * rate), round(STRETCH_SECONDS * rate / 4))
        stretch.setTimeFactor(1 / ratio)
        padded = np.pad(reader.read(start, stop).T, [(0, 0), (rate // 2, rate // 2)])
        longer = np.array(stretch.process(np.ascontiguousarray(padded, np.float32))).T
        return soxr.resample(longer, rate * ratio, rate)[rate // 2 :][: stop - start]

    return overlapped(
        make, samples, KEY_BLOCK_SECONDS * rate, KEY_CONTEXT_SECONDS * rate, round(KEY_FADE_SECONDS * rate)
    )
