"""From a pitch curve to its phase at each sample, and to a band-limited pulse train."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp.timeline import WHOLE, Timeline


class Oscillator(NamedTuple):
    """[..., N] for the samples under T frames' windows."""

    cycles: Tensor  # less any whole number
    speed: Tensor  # cycles in a sample


def window_reach(mel: MelConfig) -> int:
    """The frames on either side of one whose middles its window reaches."""
    return math.ceil(mel.fft_size / 2 / mel.hop)


def between_frames(terms: list[Tensor], shapes: list[Tensor], mel: MelConfig) -> Tensor:
    """A curve at each sample under the frames' windows, from what it does between each two frames' middles.

    There it is the sum of the `terms` [..., stretches], each times its one of the `shapes` [hop].
    """
    samples = (torch.stack(terms, -1) @ torch.stack(shapes)).flatten(-2)
    spare = window_reach(mel) * mel.hop - mel.fft_size // 2
    return samples[..., spare : samples.shape[-1] - spare]


def glide(curve: Tensor, mel: MelConfig) -> Tensor:
    """[..., T] with the `window_reach` on either side, to the samples under the frames' windows."""
    rise = rise_over(mel.hop, curve.device)
    return between_frames([curve[..., :-1], curve[..., 1:]], [1 - rise, rise], mel)


def rise_over(samples: int, device: torch.device) -> Tensor:
    return (torch.arange(samples, device=device) + 0.5) / samples


def oscillate(hz: Tensor, phase: Tensor, mel: MelConfig, time: Timeline = WHOLE) -> Oscillator:
    """`hz` is [..., T], and `phase` [..., 1] the `phases_of` its first frame."""
    reach, rise = window_reach(mel), torch.arange(1, mel.hop + 1, device=hz.device) / mel.hop  # to each sample's end
    speeds = time.extended(hz, reach).clamp(min=1) / mel.frame_rate  # cycles in a hop
    before, after = speeds[..., :-1], speeds[..., 1:]
    gains = (before + after) / 2 % 1  # without whole cycles, which would cost the sum its precision
    starts = gains.cumsum(-1) - gains
    starts = (starts + (phase + speeds[..., reach : reach + 1] / 2 - starts[..., reach : reach + 1])) % 1
    cycles = between_frames([starts, before, after], [torch.ones_like(rise), rise - rise**2 / 2, rise**2 / 2], mel)
    return Oscillator(cycles, glide(speeds / mel.hop, mel))


def phases_of(hz: Tensor, mel: MelConfig) -> Tensor:
    """[..., T] to the cycles before each frame. Pulses that go by these agree wherever a window of the song starts."""
    cycles = hz.double() / mel.frame_rate
    return ((cycles.cumsum(-1) - cycles) % 1).float()


def pulses_of(oscillator: Oscillator) -> Tensor:
    """Every harmonic at one amplitude, with about unit power."""
    angle = math.tau * (oscillator.cycles - oscillator.cycles.round())
    room = (0.5 / oscillator.speed - 1).clamp(min=1)
    whole = room.floor()
    # The sum of the first `whole` cosines in closed form. The next fades in, so that a glide does not click.
    half = torch.where(angle.abs() < 1e-6, 1e-6, angle) / 2
    pulses = torch.sin((2 * whole + 1) * half) / (2 * torch.sin(half)) - 0.5
    pulses += (room - whole) * torch.cos((whole + 1) * angle)
    return pulses * (2 / room).sqrt()


def pulse_train(pitch: Tensor, mel: MelConfig, phase: float = 0.0) -> Tensor:
    """[T] Hz to [T * hop] samples."""
    first = (mel.fft_size - mel.hop) // 2
    with torch.autocast(pitch.device.type, enabled=False):
        oscillator = oscillate(pitch.float(), pitch.new_full((1,), phase, dtype=torch.float32), mel)
    return pulses_of(Oscillator(*(each[first:-first] for each in oscillator)))
