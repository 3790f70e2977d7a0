"""The A that a band is tuned to."""

import numpy as np

from melisma.audio.meta import AudioMeta
from melisma.dsp.blocks import regrouped
from melisma.dsp.scales import to_midi
from melisma.dsp.spectra import peak_offset, power_spectra

RATE, FFT_SIZE = 8000, 4096
PARTIALS_HZ = (80.0, 2000.0)
CLEAR_RATIO, BESIDE_BINS = 30.0, 4  # by which a partial's power exceeds what lies beside it, as a drum's does not
CENTS, WIDTH_CENTS = np.arange(-50, 50), 6.0  # the second is that of a Gaussian
LEAST_PARTIALS, LEAST_PROMINENCE = 8, 2.0  # the second is of the commonest tuning, over the mean of all


def concert_pitch(band: AudioMeta) -> float | None:
    """In semitones above 440 Hz, or None if it has no steady notes that agree."""
    weights, count = np.zeros(len(CENTS)), 0
    bins = np.arange(*(round(hz / RATE * FFT_SIZE) for hz in PARTIALS_HZ))
    for block in regrouped(band.mono(RATE), 32 * FFT_SIZE):
        power = np.log(power_spectra(block, FFT_SIZE) + 1e-20)
        below, left, top, right, above = (power[:, bins + n] for n in (-BESIDE_BINS, -1, 0, 1, BESIDE_BINS))
        is_peak = (top > left) & (top > right) & (top > np.maximum(below, above) + np.log(CLEAR_RATIO))
        places = bins[np.nonzero(is_peak)[1]] + peak_offset(left[is_peak], top[is_peak], right[is_peak])
        cents = np.rint(100 * to_midi(places * RATE / FFT_SIZE)).astype(int)
        weights += np.bincount((cents - CENTS[0]) % len(CENTS), np.exp(top[is_peak] / 2), len(CENTS))
        count += len(cents)
    apart = (CENTS[:, None] - CENTS + 50) % 100 - 50
    smooth = np.exp(-((apart / WIDTH_CENTS) ** 2) / 2) @ weights
    is_clear = count >= LEAST_PARTIALS and smooth.max() > LEAST_PROMINENCE * smooth.mean()
    return float(CENTS[smooth.argmax()] / 100) if is_clear else None
