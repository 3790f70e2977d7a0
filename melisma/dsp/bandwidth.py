"""How high a recording really goes. An upsampled or lossy file stops well short of what its header says."""

import numpy as np

RESAMPLER_PASSBAND = 0.94  # of the lower Nyquist frequency
LOWEST_CUTOFF_HZ = 3200.0
STEP_HZ = 100.0
CLIFF_STEPS = 8
CLIFF_DB = 15.0
CLIFF_TOP = 0.97  # of the frequency at which it is half way down
FLAT_DB = 8.0
FLOOR_RANGE = np.array([0.1, 0.98])  # the quantiles, of what follows a cliff, between which it must be flat
# Against the spectrum's peak. A voice's own plateau above its formants lies near -30 dB.
FLOOR_DB, NOTHING_DB = -55.0, -85.0
FAINTEST_HARMONIC_DB = -65.0


def bandwidth_hz(power: np.ndarray, sample_rate: int, source_rate: int) -> float:
    """From a long-term power spectrum [bins] at `sample_rate`, of audio that was stored at `source_rate`.

    A cut-off is a cliff with nothing above it but a low, flat floor. A voice's own valleys have more voice above them.
    """
    nyquist = sample_rate / 2
    limit = nyquist if source_rate >= sample_rate else RESAMPLER_PASSBAND * source_rate / 2
    steps = (np.linspace(0, nyquist, len(power)) // STEP_HZ).astype(int)
    level = 10 * np.log10(np.bincount(steps, power) / np.maximum(np.bincount(steps), 1) + 1e-30)
    level = np.maximum(level - level.max(), NOTHING_DB - CLIFF_DB - FLAT_DB)[: int(limit / STEP_HZ)]
    candidates = np.arange(int(LOWEST_CUTOFF_HZ / STEP_HZ), len(level) - CLIFF_STEPS - 3)
    before = level[candidates[:, None] - np.arange(1, 6)].max(1)
    # Nearly all that follows a cliff lies far below it, which rules out most steps at once.
    far_below = (before[:, None] - level > CLIFF_DB) & (np.arange(len(level)) >= candidates[:, None] + CLIFF_STEPS)
    is_steep = far_below.sum(1) > np.floor(FLOOR_RANGE[1] * (len(level) - candidates - CLIFF_STEPS - 1))
    for step, below in zip(candidates[is_steep], before[is_steep], strict=True):
        above = np.sort(level[step + CLIFF_STEPS :])
        floor, ceiling = np.interp(FLOOR_RANGE * (len(above) - 1), np.arange(len(above)), above)
        if below - ceiling > CLIFF_DB and ceiling < (FLOOR_DB if ceiling - floor < FLAT_DB else NOTHING_DB):
            edge = level[step - 5 : step + CLIFF_STEPS]
            return float(step - 5 + np.flatnonzero(edge > (below + ceiling) / 2)[-1]) * STEP_HZ * CLIFF_TOP
    return limit


def harmonic_limit_hz(power: np.ndarray, sample_rate: int) -> float:
    """Where a whistle or a plain tone ends, if that is below any cut-off that `bandwidth_hz` looks for."""
    highest = np.flatnonzero(power >= power.max() * 10 ** (FAINTEST_HARMONIC_DB / 10))[-1]
    hz = float(np.linspace(0, sample_rate / 2, len(power))[highest])
    return max(hz, STEP_HZ) if hz < LOWEST_CUTOFF_HZ else sample_rate / 2
