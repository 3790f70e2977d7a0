"""Telling the singer from the room, frame by frame."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import DryerConfig
from melisma.dsp.timeline import WHOLE, Timeline
from melisma.modules.blocks import BlockList, GatedBlock, zeroed
from melisma.modules.parts import CENTRE_LOUDNESS, LOUDNESS_SPREAD

MOST_WETNESS = 4.0  # nats, which is 35 dB
DRY_NATS = 0.05  # less is taken for none
STEADY_FRAMES = 2.0  # the width of a Gaussian on the dry loudness, whose errors would otherwise roughen the voice


class RoomEstimate(NamedTuple):
    """Each [B, T]."""

    wetness: Tensor  # nats by which reverb and noise raise the loudness
    voicing: Tensor  # the log odds that the dry voice has a pitch

    @property
    def is_sung(self) -> Tensor:
        """False where only the room rings on. A dry recording keeps all its notes."""
        return sureness(self.wetness) * (-self.voicing).sigmoid() < 0.5


class Dryer(nn.Module):
    """It gives no spectrum, so nothing of the source's timbre can pass through it."""

    def __init__(self, config: DryerConfig, content_width: int) -> None:
        super().__init__()
        self.content, self.loudness = nn.Linear(content_width, config.width), nn.Linear(1, config.width)
        self.blocks = BlockList(GatedBlock(config.width, config.kernel) for _ in range(config.blocks))
        self.output = zeroed(nn.Linear(config.width, 2))

    def forward(self, content: Tensor, loudness: Tensor, mask: Tensor, time: Timeline = WHOLE) -> RoomEstimate:
        hidden = self.content(content) + self.loudness((loudness[..., None] - CENTRE_LOUDNESS) / LOUDNESS_SPREAD)
        hidden = self.blocks(hidden, torch.zeros_like(hidden[:, 0]), mask, time=time)
        return RoomEstimate(*self.output(F.layer_norm(hidden, hidden.shape[-1:])).float().unbind(-1))


def dry_share(wetness: Tensor, loudness: Tensor, time: Timeline) -> Tensor:
    """[T] of the amplitude. It is exactly 1 with next to no room, so that a dry recording keeps its dynamics."""
    steady = time.smoothed((loudness - wetness.clamp(0.0, MOST_WETNESS))[:, None], STEADY_FRAMES)[:, 0]
    return (sureness(wetness) * (steady - loudness).clamp(max=0)).exp()


def sureness(wetness: Tensor) -> Tensor:
    """From 0 to 1, that there is a room."""
    return (wetness / DRY_NATS - 1).clamp(0, 1)
