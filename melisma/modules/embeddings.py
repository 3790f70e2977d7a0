"""The diffusion timestep's embedding."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ACTIVATIONS: dict[str, type[nn.Module]] = {"silu": nn.SiLU, "relu": nn.ReLU, "gelu": nn.GELU}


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
