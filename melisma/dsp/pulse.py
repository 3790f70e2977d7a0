"""A band-limited pulse train: every harmonic of a pitch curve at one amplitude."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.config import MelConfig
from melisma.io.devices import double


def pulse_train(pitch: Tensor, config: MelConfig, phase: float | Tensor = 0.0) -> Tensor:
    """[T] Hz to [T * hop] samples of about unit power. `phase` is in cycles, at the first sample."""
    hz = F.interpolate(double(pitch)[None, None], scale_factor=config.hop, mode="linear")[0, 0]
    cycles = phase + torch.cumsum(hz / config.sample_rate, 0)
    angle = (2 * math.pi * (cycles - cycles.round())).float()
    room = (config.sample_rate / 2 / hz.float() - 1).clamp(min=1)
    whole = room.floor()
    # The sum of the first `whole` cosines in closed form. The next fades in, so that a glide does not click.
    half = torch.where(angle.abs() < 1e-6, 1e-6, angle) / 2
    pulses = torch.sin((2 * whole + 1) * half) / (2 * torch.sin(half)) - 0.5
    pulses += (room - whole) * torch.cos((whole + 1) * angle)
    return (pulses * (2 / room).sqrt()).to(pitch.device)
