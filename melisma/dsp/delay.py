"""Reading a signal between its samples."""

import math
from collections.abc import Iterable

import numpy as np

from melisma.dsp.blocks import BlockReader, Blocks

FRAMES_AT_ONCE = 128


def delayed(blocks: Iterable[np.ndarray], delay: np.ndarray, hop: int) -> Blocks:
    """A signal with `hop` rows to a frame, late by `delay` [T] frames, as on a tape whose speed wavers."""
    reader, total, margin = BlockReader(blocks), len(delay) * hop, math.ceil(np.abs(delay).max() * hop) + 2
    for start in range(0, total, FRAMES_AT_ONCE * hop):
        rows, first = np.arange(start, min(start + FRAMES_AT_ONCE * hop, total)), max(start - margin, 0)
        around = np.arange(max(start // hop - 1, 0), min(start // hop + FRAMES_AT_ONCE + 1, len(delay)))
        places = rows - first - hop * np.interp((rows + 0.5) / hop - 0.5, around, delay[around])
        held, before = reader.read(first, min(rows[-1] + 1 + margin, total)), np.floor(places).astype(int)
        taps = enumerate(cubic_weights(places - before), -1)
        yield np.sum([held.take(before + tap, 0, mode="clip").T * weight for tap, weight in taps], 0).T


def cubic_weights(x: np.ndarray) -> np.ndarray:
    """[4, N]: Lagrange's weights for reading `x` of the way from the second of four samples to the third."""
    weights = (
        -x * (x - 1) * (x - 2),
        3 * (x + 1) * (x - 1) * (x - 2),
        -3 * (x + 1) * x * (x - 2),
        (x + 1) * x * (x - 1),
    )
    return np.array(weights, np.float32) / 6
