"""How loud audio is, frame by frame and as a whole."""

import numpy as np

from melisma.config import MelConfig
from melisma.dsp.filters import neighbours

SILENT_RMS = 1e-6
RUMBLE_HZ = 45.0  # below it lie traffic and handling, which in a rest would pass for a loud breath
REST_MARGIN = 0.8  # of the source's amplitude: the most that a converted rest may have
WINDOW_SECONDS = 0.035  # over a period of the lowest voice, and of fry


def active_rms(levels: np.ndarray) -> float:
    """The level while there is singing, however long the rests: the frames within 20 dB of the loud ones."""
    sounding = levels[levels > SILENT_RMS]
    if not len(sounding):
        return 0.0
    loud = np.sort(sounding)[-min(10, len(sounding) // 20 + 1)]  # not the very loudest, which may be a click
    return float(np.sqrt(np.mean(np.minimum(sounding[sounding >= loud / 10], loud).astype(float) ** 2)))


def frame_levels(audio: np.ndarray, mel: MelConfig) -> np.ndarray:
    """[T]: the RMS around each mel frame."""
    return smoothed_rms(hop_powers(audio, mel.hop), mel)


def hop_powers(audio: np.ndarray, hop: int) -> np.ndarray:
    hops = audio[: len(audio) // hop * hop].reshape(-1, hop)
    return np.einsum("th,th->t", hops, hops).astype(float) / hop


def smoothed_rms(powers: np.ndarray, mel: MelConfig) -> np.ndarray:
    """From the power of each hop, along the last axis."""
    return np.sqrt(neighbours(powers, round(WINDOW_SECONDS * mel.frame_rate) | 1).mean(-2))
