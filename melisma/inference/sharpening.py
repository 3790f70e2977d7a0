"""Post-filters that give a generated mel back the contrast that regression averaged out of it."""

import functools

import numpy as np
import torch
from torch import Tensor

from melisma.audio import smoothing
from melisma.audio.mel import LOG_FLOOR, exact_edges_hz
from melisma.audio.slaney import hz_to_mel
from melisma.config import MelConfig
from melisma.modules.condition import STARTING_GATE
from melisma.modules.inputs import Features

# The widths of two Gaussians on Slaney's mel scale, where a mel is 67 Hz below 1 kHz and 7% above it.
FINE_MELS, BROAD_MELS = 0.7, 2.1
CONTRAST_SECONDS = (0.012, 0.07)  # the widths of two Gaussians over time


def sharpened(mel: Tensor, amount: float, config: MelConfig) -> Tensor:
    """[T, M] with the peaks and valleys between those widths deeper by `amount`. Empty bands stay empty.

    Each broad stretch keeps its power, or the loudest peaks would take over and change the timbre.
    """
    live = mel > LOG_FLOOR + 1e-3

    def smoothed(values: Tensor, width: float) -> Tensor:
        weights = torch.from_numpy(_gaussians(config, width)).to(mel)
        return (values * live) @ weights / (live.to(mel) @ weights).clamp(min=1e-6)

    sharp = mel + amount * (smoothed(mel, FINE_MELS) - smoothed(mel, BROAD_MELS)).where(live, 0)
    before, after = (smoothed((2 * each).exp(), BROAD_MELS) for each in (mel, sharp))
    return torch.where(live, sharp + (before / after).log() / 2, mel)


@functools.cache
def _gaussians(config: MelConfig, width: float) -> np.ndarray:
    """[M, M]: one around each band."""
    mels = hz_to_mel(exact_edges_hz(config)[1:-1])
    weights = np.exp(-np.square((mels[:, None] - mels) / width) / 2)
    return (weights * (weights > 0.01)).astype(np.float32)


def contrasted(mel: Tensor, features: Features, amount: float, config: MelConfig) -> Tensor:
    """[T, M] with its envelope's changes from one sound to the next deeper by `amount`. Empty bands stay empty."""
    envelope = mel - features.loudness[:, None] - STARTING_GATE * features.template
    quick, slow = (smoothing.smoothed(envelope, seconds * config.frame_rate) for seconds in CONTRAST_SECONDS)
    return torch.where(mel > LOG_FLOOR + 1e-3, mel + amount * (quick - slow), mel)
