"""A post-filter that gives a generated mel back the contrast that regression averaged out of it."""

import librosa
import torch
from torch import Tensor

from melisma.audio.mel import LOG_FLOOR, band_edges_hz
from melisma.config import MelConfig

# The widths of two Gaussians on Slaney's mel scale, where a mel is 67 Hz below 1 kHz and 7% above it.
FINE_MELS, BROAD_MELS = 0.7, 2.1


def sharpened(mel: Tensor, amount: float, config: MelConfig) -> Tensor:
    """[T, M] with the peaks and valleys between those widths deeper by `amount`. Empty bands stay empty.

    Each broad stretch keeps its power, or the loudest peaks would take over and change the timbre.
    """
    mels = torch.from_numpy(librosa.hz_to_mel(band_edges_hz(config)[1:-1].numpy())).to(mel)
    live = mel > LOG_FLOOR + 1e-3

    def smoothed(values: Tensor, width: float) -> Tensor:
        weights = (-((mels[:, None] - mels) / width).square() / 2).exp()
        weights *= weights > 0.01
        return (values * live) @ weights / (live.to(mel) @ weights)

    sharp = mel + amount * (smoothed(mel, FINE_MELS) - smoothed(mel, BROAD_MELS)).where(live, 0)
    before, after = (smoothed((2 * each).exp(), BROAD_MELS) for each in (mel, sharp))
    return torch.where(live, sharp + (before / after).log() / 2, mel)
