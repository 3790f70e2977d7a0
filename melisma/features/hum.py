"""Telling mains hum from a note. A pitch tracker does not, and would have a voice sing it through every rest."""

import numpy as np

from melisma.dsp.blocks import true_runs

MAINS_HZ = (50.0, 60.0)
MULTIPLES = np.array([1, 2, 3])  # a tracker may take any of these for the hum's pitch
EXACT, NEAR = 0.01, 0.04  # of the frequency
HELD_SECONDS = 0.3
QUIET_DB = -9.0  # against the singing
STEADY_DB = 3.0
HIGHEST_HUM_HZ, LEAST_SECONDS = 260, 4  # in less, a held note's harmonic could pass for it
LINE_DB, FAINTEST_DB = 12.0, -52.0  # above what lies beside it, and against the singing


def is_hum(hz: np.ndarray, level_db: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T] bool, from a pitch track and each frame's level against the singing.

    A soft tone that holds its level and the mains' exact pitch shows that there is hum. Every frame near that pitch
    and no louder is then hum too, however short the gap that it fills.
    """
    found, is_quiet = np.zeros(len(hz), bool), (hz > 0) & (level_db < QUIET_DB)
    if is_quiet.sum() < HELD_SECONDS * frame_rate:
        return found
    for mains in MAINS_HZ:
        distance = _distance(hz, mains)
        for start, stop in true_runs((distance < EXACT) & is_quiet):
            if stop - start < HELD_SECONDS * frame_rate:
                continue
            low, middle, high = np.percentile(level_db[start:stop], [20, 50, 80])
            if high - low < STEADY_DB:
                found |= (distance < NEAR) & (level_db < middle + STEADY_DB)
    return found


def may_be_hum(hz: np.ndarray, level_db: np.ndarray) -> np.ndarray:
    """[T] bool: soft, and near the mains' pitch."""
    return (np.minimum(*(_distance(hz, mains) for mains in MAINS_HZ)) < NEAR) & (level_db < QUIET_DB)


def mains_line(powers: np.ndarray) -> tuple[int, float] | None:
    """The frequency and level of the loudest hum, from the spectrum of each second [T, Hz] against the singing."""
    if len(powers) < LEAST_SECONDS:
        return None
    steady = 10 * np.log10(np.percentile(powers, 20, 0) + 1e-20)
    lines = [hz for mains in map(int, MAINS_HZ) for hz in range(mains, HIGHEST_HUM_HZ - 5, mains)]
    clear = [hz for hz in lines if steady[hz] > max(steady[hz - 4], steady[hz + 4]) + LINE_DB]
    loudest = max(clear, key=lambda hz: steady[hz], default=None)
    return (loudest, float(steady[loudest])) if loudest and FAINTEST_DB < steady[loudest] < QUIET_DB else None


def _distance(hz: np.ndarray, mains: float) -> np.ndarray:
    return np.abs(hz[:, None] / (mains * MULTIPLES) - 1).min(1)
