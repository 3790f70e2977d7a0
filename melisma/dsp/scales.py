"""Scales of frequency: MIDI notes, and Slaney's mels.

The mel filters equal librosa's, whose import would slow every short conversion.
"""

import numpy as np

HZ_PER_MEL, KNEE_HZ = 200.0 / 3, 1000.0  # the scale is linear below the knee
KNEE_MEL, LOG_STEP = KNEE_HZ / HZ_PER_MEL, np.log(6.4) / 27


def hz_to_mel(hz: np.ndarray) -> np.ndarray:
    above = KNEE_MEL + np.log(np.maximum(hz, KNEE_HZ) / KNEE_HZ) / LOG_STEP
    return np.where(hz < KNEE_HZ, hz / HZ_PER_MEL, above).astype(hz.dtype)


def mel_edges_hz(bands: int, low_hz: float, high_hz: float) -> np.ndarray:
    """[bands + 2], evenly spaced in mels."""
    low, high = hz_to_mel(np.array([low_hz, high_hz], float))
    mels = np.linspace(low, high, bands + 2)
    return np.where(mels < KNEE_MEL, HZ_PER_MEL * mels, KNEE_HZ * np.exp(LOG_STEP * (mels - KNEE_MEL)))


def mel_filters(sample_rate: int, fft_size: int, edges_hz: np.ndarray) -> np.ndarray:
    """[bands, bins]: triangles of unit area."""
    ramps, steps = edges_hz[:, None] - np.fft.rfftfreq(fft_size, 1 / sample_rate), np.diff(edges_hz)[:, None]
    triangles = np.minimum(-ramps[:-2] / steps[:-1], ramps[2:] / steps[1:]).clip(min=0).astype(np.float32)
    return (triangles * (2 / (edges_hz[2:] - edges_hz[:-2]))[:, None]).astype(np.float32)


def to_midi(hz: np.ndarray) -> np.ndarray:
    return 69 + 12 * np.log2(np.maximum(hz, 1, dtype=float) / 440)


def to_hz(pitch: np.ndarray) -> np.ndarray:
    return 440 * 2 ** ((pitch - 69) / 12)


def note_name(hz: float) -> str:
    octave, note = divmod(round(float(to_midi(np.array(hz)))), 12)
    return f"{'C C# D D# E F F# G G# A A# B'.split()[note]}{octave - 1}"
