"""Moving a mel's formants while its harmonics stay where they are."""

import torch
from torch import Tensor

from melisma.audio.mel import LOG_FLOOR, band_edges_hz
from melisma.config import MelConfig

SMOOTHING_PERIODS = 0.6  # a Gaussian this wide, in units of the pitch, leaves no trace of the harmonics
CHUNK_FRAMES = 256


def shift_formants(mel: Tensor, pitch: Tensor, semitones: float, config: MelConfig) -> Tensor:
    """[T, M] with its envelope scaled along frequency. Empty bands stay empty."""
    edges = band_edges_hz(config).to(mel.device)
    centres, widths = edges[1:-1], edges[2:] - edges[:-2]
    live = mel > LOG_FLOOR + 1e-3

    def envelope(at_hz: Tensor, frames: slice) -> Tensor:
        spread = (SMOOTHING_PERIODS * pitch[frames, None, None]).maximum(widths[:, None] / 2)
        weights = -(((at_hz[:, None] - centres) / spread).square()) / 2 + widths.log() - 1e9 * ~live[frames, None]
        return (weights.softmax(-1) * mel[frames, None].exp()).sum(-1).log()

    chunks = [slice(start, start + CHUNK_FRAMES) for start in range(0, len(mel), CHUNK_FRAMES)]
    change = torch.cat([envelope(centres / 2 ** (semitones / 12), part) - envelope(centres, part) for part in chunks])
    return torch.where(live, mel + change, mel)
