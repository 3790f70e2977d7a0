"""Moving a song's content to where the singer's own lies."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from melisma.modules.inputs import ModelInputs

ENVELOPE_BANDS = 8  # each wider than the gaps between harmonics
VARIED_NATS = (0.3, 0.5)  # a second of one vowel has about 0.25, and a sung phrase over 0.5
MEMORY_FRAMES = 1000  # of a stream's notes; about as long as a window of a file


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
        share = amount * _share(_variety(inputs))
        offset = share * (inputs.singer.mean_content[:, None] - _sung_mean(features.content, inputs, "content"))
        return replace(inputs, features=replace(features, content=features.content + offset))


def _share(variety: Tensor) -> Tensor:
    low, high = VARIED_NATS
    return ((variety - low) / (high - low)).clamp(0, 1)


def _envelope(mel: Tensor) -> Tensor:
    """[..., M] to [..., ENVELOPE_BANDS], without its level."""
    bands = mel.shape[-1]
    ends = [
        (index * bands // ENVELOPE_BANDS, -(-(index + 1) * bands // ENVELOPE_BANDS)) for index in range(ENVELOPE_BANDS)
    ]
    envelope = torch.stack([mel[..., start:stop].amax(-1) for start, stop in ends], -1)
    return envelope - envelope.mean(-1, keepdim=True)


def _variety(inputs: ModelInputs) -> Tensor:
    """The mean distance of the source's spectral envelope from its average, in nats."""
    envelope = _envelope(inputs.features.mel)
    distance = (envelope - _sung_mean(envelope, inputs, "envelope")).abs()
    return _sung_mean(distance, inputs, "variety").mean(2, keepdim=True)


def _sung_mean(values: Tensor, inputs: ModelInputs, name: str) -> Tensor:
    """A stream's spectrum has not varied yet when it starts, so its centring comes in as the sound changes."""
    return inputs.time("centring").at(name).mean(values, inputs.features.voiced[..., None].float(), MEMORY_FRAMES)
