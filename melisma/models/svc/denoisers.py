"""The networks inside `DiffusionWrapper`: a noisy [B, T, M], an encoded step and a `Condition` to [B, T, M]."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import DilatedDenoiserConfig, GatedDenoiserConfig
from melisma.modules.blocks import BlockList, DilatedBlock, GatedBlock, zeroed
from melisma.modules.inputs import Condition
from melisma.modules.singers import SingerTable


class Denoiser(nn.Module, ABC):
    @abstractmethod
    def noise(self, output: Tensor, noisy: Tensor, alpha_bar: Tensor) -> Tensor:
        """The noise that the network's `output` stands for."""


class GatedDenoiser(Denoiser):
    def __init__(self, config: GatedDenoiserConfig, bands: int, condition_width: int, singers: int) -> None:
        super().__init__()
        self.input = nn.Linear(bands, config.width)
        self.condition = nn.Linear(condition_width, config.width)
        self.singer = SingerTable(singers, config.width, spread=0.3)
        self.blocks = BlockList(GatedBlock(config.width, config.kernel) for _ in range(config.blocks))
        self.output = zeroed(nn.Linear(config.width, 3 * bands))

    def forward(self, noisy: Tensor, step: Tensor, condition: Condition) -> Tensor:
        inputs = condition.inputs
        hidden = self.input(noisy) + self.condition(condition.hidden)
        hidden = self.blocks(hidden, F.silu(step + self.singer.read(inputs.singer)), inputs.mask)
        value, gate, depth = self.output(F.layer_norm(hidden, hidden.shape[-1:])).float().chunk(3, dim=-1)
        return value + gate * noisy + depth * inputs.features.template

    def noise(self, output: Tensor, noisy: Tensor, alpha_bar: Tensor) -> Tensor:
        """With a skip, so that a narrow network need not learn to copy its input at high noise."""
        return (1 - alpha_bar).sqrt() * noisy + alpha_bar.sqrt() * output


class DilatedDenoiser(Denoiser):
    """Amphion's bidirectional dilated convolutions."""

    def __init__(self, config: DilatedDenoiserConfig, bands: int, condition_width: int) -> None:
        super().__init__()
        self.input = nn.Linear(bands, config.width)
        self.blocks = BlockList(
            DilatedBlock(config.width, condition_width, config.kernel, 2 ** (index % config.dilation_cycle))
            for index in range(config.blocks)
        )
        self.merge = nn.Linear(config.width, config.width)
        start_kaiming(self)
        self.output = zeroed(nn.Linear(config.width, bands))

    def forward(self, noisy: Tensor, step: Tensor, condition: Condition) -> Tensor:
        hidden = self.input(noisy).relu()
        _, skips = self.blocks((hidden, torch.zeros_like(hidden)), step, condition.hidden, condition.inputs.mask)
        return self.output(self.merge(skips / math.sqrt(len(self.blocks))).relu()).float()

    def noise(self, output: Tensor, noisy: Tensor, alpha_bar: Tensor) -> Tensor:
        return output


def start_kaiming(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d):
            nn.init.kaiming_normal_(layer.weight)
