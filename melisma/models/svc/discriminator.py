"""Telling generated spectral envelopes from real ones, patch by patch. Only training uses it."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import LOG_FLOOR
from melisma.modules.inputs import ModelInputs
from melisma.modules.memory import CURVES, curves_of

BROAD_BANDS = 21  # over which the envelope's broad shape is taken, which tells of the microphone and not of the voice
RIPPLE_NATS = 0.5  # about the spread of what is left
SLOPE = 0.2


class EnvelopeDiscriminator(nn.Module):
    """It works on the mel's frames, where it costs a small part of what one on the waveform would."""

    def __init__(self, mel: MelConfig) -> None:
        super().__init__()
        self.envelope = Envelope(mel)
        self.places = nn.Parameter(torch.zeros(16, 1, -(-mel.bands // 2)))  # tell the first layer's bands apart
        self.curves, self.input = nn.Conv2d(CURVES, 16, 1), nn.Conv2d(1, 16, (3, 5), (1, 2), (1, 2))
        self.layers = nn.ModuleList(
            [nn.Conv2d(16, 32, (3, 5), 2, (1, 2)), nn.Conv2d(32, 48, 3, (2, 1), 1), nn.Conv2d(48, 1, 3, 1, 1)]
        )

    def forward(self, mel: Tensor, inputs: ModelInputs, learns: bool = True) -> tuple[Tensor, Tensor]:
        """A log-mel [B, T, M] to a score for each patch, and whether that lies on real frames and live bands.

        Unless it `learns`, gradients pass through it to the mel alone.
        """

        def own(weight: Tensor | None) -> Tensor:
            assert weight is not None
            return weight if learns else weight.detach()

        def apply(layer: nn.Conv2d, image: Tensor) -> Tensor:
            return F.conv2d(image, own(layer.weight), own(layer.bias), layer.stride, layer.padding)

        features, is_live = inputs.features, inputs.mask & inputs.bands
        envelope = self.envelope(mel.where(is_live, LOG_FLOOR), features.pitch, features.voiced) * is_live
        total, count = (F.avg_pool1d(each, BROAD_BANDS, 1, BROAD_BANDS // 2) for each in (envelope, is_live.float()))
        ripple = (envelope - total / count.clamp(min=1e-3)) * is_live / RIPPLE_NATS
        curves = curves_of(features.pitch, features.voiced, features.loudness).mT[..., None]
        hidden = apply(self.input, ripple[:, None]) + apply(self.curves, curves) + own(self.places)
        mask, is_live = inputs.mask[:, None], is_live[..., ::2]
        for layer in cast(list[nn.Conv2d], self.layers):
            hidden, (frames, bands) = apply(layer, F.leaky_relu(hidden, SLOPE) * mask), layer.stride
            mask, is_live = mask[:, :, ::frames], is_live[:, ::frames, ::bands]
        return hidden[:, 0].float(), is_live
