"""Moving a song's content to where the singer's own lies."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.modules.inputs import Features, ModelInputs

ENVELOPE_BANDS = 8  # each wider than the gaps between harmonics
VARIED_NATS = (0.3, 0.5)  # a second of one vowel has about 0.25, and a sung phrase over 0.5


class Centring(nn.Module):
    """Replaces the mean of a passage's content, which carries the source's timbre and room, with the singer's.

    It backs off where the spectrum hardly varies, since the mean of a held vowel is that vowel.
    """

    mean: Tensor  # [S, C] the table of mean contents

    def __init__(self, singers: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(singers, width))

    def forward(self, inputs: ModelInputs, amount: float) -> ModelInputs:
        features = inputs.features
        share = amount * centring_share(_variety(features))
        offset = share[:, None, None] * (inputs.singer.mean_content[:, None] - _sung_mean(features.content, features))
        return replace(inputs, features=replace(features, content=features.content + offset))


def centring_share(variety: Tensor) -> Tensor:
    low, high = VARIED_NATS
    return ((variety - low) / (high - low)).clamp(0, 1)


def envelope_of(mel: Tensor) -> Tensor:
    """[..., M] to [..., ENVELOPE_BANDS], without its level."""
    envelope = F.adaptive_max_pool1d(mel, ENVELOPE_BANDS)
    return envelope - envelope.mean(-1, keepdim=True)


def _variety(features: Features) -> Tensor:
    """[B]: the mean distance of the source's spectral envelope from its average, in nats."""
    envelope = envelope_of(features.mel)
    return _sung_mean((envelope - _sung_mean(envelope, features)).abs(), features).mean((1, 2))


def _sung_mean(values: Tensor, features: Features) -> Tensor:
    """[B, T, C] to [B, 1, C]."""
    voiced = features.voiced[..., None]
    return (values * voiced).sum(1, keepdim=True) / voiced.sum(1, keepdim=True).clamp(min=1)
