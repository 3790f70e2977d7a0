"""Residual blocks over [B, T, width], and the timestep's embedding that they take.

Each zeroes padded frames before it convolves, so padding reaches no real one.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from melisma.dsp.timeline import Timeline

ACTIVATIONS: dict[str, type[nn.Module]] = {"silu": nn.SiLU, "relu": nn.ReLU, "gelu": nn.GELU}


class BlockList(nn.ModuleList):
    """Blocks applied in turn. They are the unit that a trainer compiles, or recomputes in the backward pass."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        super().__init__(blocks)
        self.recompute = False

    def forward(self, state: Any, *context: Tensor, time: Timeline | None = None) -> Any:
        """Blocks that look along time are also given their part of it."""
        for index, block in enumerate(self):
            given = context if time is None else (*context, time.at(index))
            recompute = self.recompute and torch.is_grad_enabled()
            state = checkpoint(block, state, *given, use_reentrant=False) if recompute else block(state, *given)
        return state


def drawn(shape: tuple[int, ...], draw: Callable[[Tensor], Tensor]) -> nn.Parameter:
    """Random weights. Nothing is drawn on the meta device, whose arithmetic takes seconds to import."""
    empty = torch.empty(shape)
    return nn.Parameter(empty if empty.is_meta else draw(empty))


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class DepthwiseConvolution(nn.Module):
    """Along time, on [B, T, width]."""

    def __init__(self, width: int, kernel: int, causal: bool = False) -> None:
        super().__init__()
        self.ahead = 0 if causal else (kernel - 1) // 2
        self.weight = drawn((width, kernel), lambda weight: weight.uniform_(-1, 1) / math.sqrt(kernel))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, hidden: Tensor, time: Timeline) -> Tensor:
        return time.convolved(hidden, self.weight, self.bias, self.ahead)


class GatedBlock(nn.Module):
    """A depthwise convolution, a layer norm modulated by `style` [B, width], and a gated MLP."""

    def __init__(self, width: int, kernel: int, causal: bool = False, style_width: int | None = None) -> None:
        super().__init__()
        self.mix = DepthwiseConvolution(width, kernel, causal)
        self.modulation = zeroed(nn.Linear(style_width or width, 2 * width))
        self.gate = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(2 * width, width)

    def forward(self, hidden: Tensor, style: Tensor, mask: Tensor, time: Timeline) -> Tensor:
        mixed = self.mix(hidden * mask, time)
        scale, shift = self.modulation(style)[:, None].chunk(2, dim=-1)
        mixed = torch.addcmul(shift, F.layer_norm(mixed, mixed.shape[-1:]), 1 + scale)
        return hidden + self.output(F.silu(self.gate(mixed)) * self.value(mixed))


class DilatedBlock(nn.Module):
    """WaveNet's gated unit, looking both ways. Its state is the residual stream and the sum of the skips."""

    def __init__(self, width: int, condition_width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.mix = nn.Conv1d(width, 2 * width, kernel, dilation=dilation)
        self.reach = dilation * (kernel - 1) // 2
        self.condition = nn.Linear(condition_width, 2 * width)
        self.output = nn.Linear(width, 2 * width)

    def forward(
        self, state: tuple[Tensor, Tensor], step: Tensor, condition: Tensor, mask: Tensor, time: Timeline
    ) -> tuple[Tensor, Tensor]:
        hidden, skips = state
        padded = time.zero_padded((hidden + step[:, None]) * mask, self.reach, self.reach)
        mixed = self.mix(padded.mT).mT + self.condition(condition)
        signal, gate = mixed.chunk(2, dim=-1)
        residual, skip = self.output(signal.tanh() * gate.sigmoid()).chunk(2, dim=-1)
        return (hidden + residual) / math.sqrt(2), skips + skip


class StepEncoder(nn.Module):
    """Integer steps [B] to [B, widths[-1]]: `widths[0]` sinusoids, cosines first, then an MLP."""

    def __init__(self, widths: list[int], activation: str = "silu", max_period: float = 10_000) -> None:
        super().__init__()
        self.sinusoids, self.max_period = widths[0], max_period
        pairs = [(nn.Linear(*sizes), ACTIVATIONS[activation]()) for sizes in itertools.pairwise(widths)]
        self.layers = nn.Sequential(*itertools.chain(*pairs))[:-1]

    def forward(self, steps: Tensor) -> Tensor:
        half = self.sinusoids // 2
        rates = torch.exp(-math.log(self.max_period) * torch.arange(half, device=steps.device) / half)
        angles = steps[:, None].float() * rates
        return self.layers(F.pad(torch.cat([angles.cos(), angles.sin()], dim=1), (0, self.sinusoids % 2)))
