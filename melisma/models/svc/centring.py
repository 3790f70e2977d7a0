"""Moving a song's content to where the singer's own lies."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.modules.inputs import Features, ModelInputs

ENVELOPE_BANDS = 8  # each wider than the gaps between harmonics
VARIED_NATS = (0.3, 0.5)  # a second of one vowel has about 0.25, and a sung phrase over 0.5
MEMORY_SECONDS = 12.0  # of notes; as long as a window of a file
TRUSTED_SECONDS = 0.5  # of notes, after which half of the offset is applied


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
        share = amount * _share(_variety(features))
        offset = share[:, None, None] * (inputs.singer.mean_content[:, None] - _sung_mean(features.content, features))
        return replace(inputs, features=replace(features, content=features.content + offset))


class RunningCentring:
    """For a stream: the mean content of what has been sung, and how much its spectrum has varied."""

    def __init__(self, frame_rate: float, device: torch.device) -> None:
        self.frame_rate, self.frames = frame_rate, 0.0
        self.content = self.envelope = self.variety = torch.zeros(1, device=device)

    def add(self, clip: Features) -> None:
        if not (count := int(clip.voiced.sum())):
            return
        self.frames = min(self.frames + count, MEMORY_SECONDS * self.frame_rate)
        share, envelope = count / self.frames, _envelope(clip.mel[clip.voiced])
        self.content = self.content.lerp(clip.content[clip.voiced].mean(0), share)
        self.envelope = self.envelope.lerp(envelope.mean(0), share)
        self.variety = self.variety.lerp((envelope - self.envelope).abs().mean(), share)

    def offset(self, mean_content: Tensor, amount: float) -> Tensor:
        """[1, C] to add to the content, from the singer's own mean [1, C]."""
        trust = self.frames / (self.frames + TRUSTED_SECONDS * self.frame_rate)
        return amount * trust * _share(self.variety) * (mean_content - self.content)


def _share(variety: Tensor) -> Tensor:
    low, high = VARIED_NATS
    return ((variety - low) / (high - low)).clamp(0, 1)


def _envelope(mel: Tensor) -> Tensor:
    """[..., M] to [..., ENVELOPE_BANDS], without its level."""
    envelope = F.adaptive_max_pool1d(mel, ENVELOPE_BANDS)
    return envelope - envelope.mean(-1, keepdim=True)


def _variety(features: Features) -> Tensor:
    """[B]: the mean distance of the source's spectral envelope from its average, in nats."""
    envelope = _envelope(features.mel)
    return _sung_mean((envelope - _sung_mean(envelope, features)).abs(), features).mean((1, 2))


def _sung_mean(values: Tensor, features: Features) -> Tensor:
    """[B, T, C] to [B, 1, C]."""
    voiced = features.voiced[..., None]
    return (values * voiced).sum(1, keepdim=True) / voiced.sum(1, keepdim=True).clamp(min=1)
