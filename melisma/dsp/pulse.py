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
    return pulses_at((cycles - cycles.round()).float(), hz.float(), config.sample_rate).to(pitch.device)


def pulses_at(cycles: Tensor, hz: Tensor, sample_rate: int) -> Tensor:
    """The train's value at each phase, from -1/2 to 1/2 of a cycle."""
    angle, room = 2 * math.pi * cycles, (sample_rate / 2 / hz - 1).clamp(min=1)
    whole = room.floor()
    # The sum of the first `whole` cosines in closed form. The next fades in, so that a glide does not click.
    half = torch.where(angle.abs() < 1e-6, 1e-6, angle) / 2
    pulses = torch.sin((2 * whole + 1) * half) / (2 * torch.sin(half)) - 0.5
    pulses += (room - whole) * torch.cos((whole + 1) * angle)
    return pulses * (2 / room).sqrt()
