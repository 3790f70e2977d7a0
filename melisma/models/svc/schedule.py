"""The noise schedule, and DDIM on it. They equal diffusers', whose import would take a third of a short conversion."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from melisma.config import ScheduleConfig

COSINE_OFFSET, MAX_BETA = 0.008, 0.999


def betas_of(config: ScheduleConfig) -> Tensor:
    steps = config.num_train_timesteps
    if config.beta_schedule == "linear":
        return torch.linspace(config.beta_start, config.beta_end, steps, device="cpu")
    if config.beta_schedule == "scaled_linear":
        return torch.linspace(config.beta_start**0.5, config.beta_end**0.5, steps, device="cpu") ** 2
    angles = ((step / steps + COSINE_OFFSET) / (1 + COSINE_OFFSET) * math.pi / 2 for step in range(steps + 1))
    signal = itertools.pairwise(math.cos(angle) ** 2 for angle in angles)
    return torch.tensor([min(1 - after / before, MAX_BETA) for before, after in signal], device="cpu")


class Step(NamedTuple):
    prev_sample: Tensor


class DDIM:
    """Deterministic, in equal strides down from the last timestep. It is called as a scheduler of diffusers is."""

    def __init__(self, betas: Tensor, steps: int) -> None:
        self.stride = len(betas) // steps
        self.timesteps = torch.arange(len(betas) - 1, -1, -self.stride)
        alpha_bar = torch.cat([torch.ones(1), (1 - betas).cumprod(0)])  # of timestep -1 too
        self.signal, self.noise = alpha_bar.sqrt().tolist(), (1 - alpha_bar).sqrt().tolist()

    def step(self, noise: Tensor, timestep: int, noisy: Tensor) -> Step:
        now, then = timestep + 1, timestep + 1 - self.stride
        clean = (noisy - self.noise[now] * noise) / self.signal[now]
        return Step(self.signal[then] * clean + self.noise[then] * noise)
