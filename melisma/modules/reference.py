"""Describing a singer from frames of a reference recording."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import ReferenceEncoderConfig
from melisma.modules.blocks import zeroed
from melisma.modules.inputs import Features
from melisma.modules.parts import CENTRE_HZ, CENTRE_LOUDNESS, LOUDNESS_SPREAD, STARTING_GATE

CENTRE_SPECTRUM, SPECTRUM_SPREAD = -4.0, 2.0  # of a mean spectrum, in nats


@dataclass(frozen=True)
class ReferenceFrames:
    """R frames of each item's singer, in any order."""

    mel: Tensor  # [B, R, M]
    envelope: Tensor  # [B, R, M] the log-mel less its loudness and, roughly, its harmonics
    content: Tensor  # [B, R, C]
    pitch: Tensor  # [B, R] Hz
    voiced: Tensor  # [B, R] bool
    loudness: Tensor  # [B, R]
    bands: Tensor  # [B, R, M] bool, true within each frame's bandwidth

    @classmethod
    def of(cls, features: Features, bands: Tensor) -> Self:
        envelope = features.mel - features.loudness[..., None] - STARTING_GATE * features.template
        curves = features.pitch, features.voiced, features.loudness
        return cls(features.mel, envelope, features.content, *curves, bands.expand_as(envelope))

    def mean_content(self) -> Tensor:
        """[B, C], over the voiced frames."""
        weights = self.voiced[..., None] + 1e-6
        return (self.content * weights).sum(1) / weights.sum(1)

    def mean_spectrum(self) -> Tensor:
        """[B, M], over the voiced frames. Empty bands continue the last full one."""
        weights = (self.voiced[..., None] + 1e-3) * self.bands
        mean = (self.envelope * weights).sum(1) / weights.sum(1).clamp(min=1e-6)
        last = self.bands.any(1).sum(1, keepdim=True) - 1
        return mean.gather(1, torch.arange(mean.shape[1], device=mean.device).minimum(last.clamp(min=0)))


torch.export.register_dataclass(ReferenceFrames)


class ReferenceEncoder(nn.Module):
    """Frames to an offset [B, E] from the average singer's embedding.

    Each head pools the frames of one kind of sound, so the result depends little on which words the reference holds.
    """

    remembers: Tensor  # 0 until the model has learnt to read the frames as a memory

    def __init__(self, config: ReferenceEncoderConfig, bands: int, embedding_width: int) -> None:
        super().__init__()
        self.heads, self.dropout, width = config.heads, config.dropout, config.width
        self.frames = nn.Sequential(nn.Linear(bands + 3, width), nn.SiLU(), nn.Linear(width, config.heads + width))
        self.mean = nn.Linear(2 * bands, width)
        self.merge = nn.Linear(config.heads * width, width)
        self.output = zeroed(nn.Linear(width, embedding_width))
        self.register_buffer("remembers", torch.ones(()))

    def forward(self, reference: ReferenceFrames, mean_spectrum: Tensor) -> Tensor:
        loudness = (reference.loudness - CENTRE_LOUDNESS) / LOUDNESS_SPREAD
        curves = torch.stack([(reference.pitch / CENTRE_HZ).log2(), reference.voiced.float(), loudness], -1)
        hidden = self.frames(torch.cat([(reference.envelope - mean_spectrum[:, None]) * reference.bands, curves], -1))
        pooled = hidden[..., : self.heads].softmax(1).mT @ F.silu(hidden[..., self.heads :])
        live = reference.bands.any(1).float()
        whole = torch.cat([(mean_spectrum - CENTRE_SPECTRUM) / SPECTRUM_SPREAD * live, live], 1)
        summary = self.merge(pooled.flatten(1)) + self.mean(whole)
        offset = self.output(F.layer_norm(summary, summary.shape[-1:])).float()
        return offset * (torch.rand_like(offset[:, :1]) >= self.dropout) if self.training and self.dropout else offset
