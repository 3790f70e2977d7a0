"""`DiffusionWrapper`, and the networks that can be inside it."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MemoryConfig, ModelConfig
from melisma.config.registry import Registry
from melisma.models.objectives import OBJECTIVES
from melisma.modules.blocks import BlockList, DilatedBlock, GatedBlock, StepEncoder, zeroed
from melisma.modules.inputs import Condition
from melisma.modules.memory import MemoryRead
from melisma.modules.singers import SingerTable


class Denoiser(nn.Module, ABC):
    """A noisy [B, T, M], an encoded timestep and a `Condition` to [B, T, M]."""

    takes_skip = True  # see `Objective.with_skip`

    @abstractmethod
    def __init__(self, model: ModelConfig, bands: int, condition_width: int, singers: int) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def step_encoder(model: ModelConfig) -> nn.Module:
        """Timesteps [B] to what `forward` takes."""


DENOISERS: Registry[type[Denoiser]] = Registry("model.denoiser")


class DiffusionWrapper(nn.Module):
    """A noisy [B, T, M] at `timesteps` [B] to a prediction of its objective's target."""

    def __init__(self, model: ModelConfig, bands: int, condition_width: int, singers: int) -> None:
        super().__init__()
        denoiser = DENOISERS[model.denoiser](model, bands, condition_width, singers)
        self.step_encoder, self.denoiser = denoiser.step_encoder(model), denoiser
        self.objective = OBJECTIVES[model.objective](model.schedule)

    def forward(self, noisy: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        # Bands above a recording's bandwidth are hidden from the network, in training and conversion alike.
        output = self.denoiser(noisy * condition.inputs.bands, self.step_encoder(timesteps), condition)
        return self.objective.with_skip(output, noisy, timesteps) if self.denoiser.takes_skip else output


class NoisyRead(nn.Module):
    """Reads the memory with the envelope as drawn so far, which leads to one of its sounds and not their mean."""

    def __init__(self, config: MemoryConfig, bands: int, width: int) -> None:
        super().__init__()
        self.read, self.clarity = MemoryRead(config, bands, width, config.reads), zeroed(nn.Linear(width, bands))

    def forward(self, noisy: Tensor, step: Tensor, hidden: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        recalled = condition.recalled
        assert recalled is not None
        shape = recalled.shape + self.clarity(step)[:, None].sigmoid() * noisy / 2
        return self.read(recalled.key, F.layer_norm(hidden, hidden.shape[-1:]), shape, condition.inputs)


@DENOISERS.register("gated")
class GatedDenoiser(Denoiser):
    def __init__(self, model: ModelConfig, bands: int, condition_width: int, singers: int) -> None:
        super().__init__(model, bands, condition_width, singers)
        config = model.gated
        self.input = nn.Linear(bands, config.width)
        self.condition = nn.Linear(condition_width, config.width)
        self.singer = SingerTable(singers, config.width, spread=0.3)
        self.blocks = BlockList(GatedBlock(config.width, config.kernel) for _ in range(config.blocks))
        self.output = zeroed(nn.Linear(config.width, 3 * bands))
        self.recall = NoisyRead(model.memory, bands, config.width) if model.encoder == "prior" else None

    def forward(self, noisy: Tensor, step: Tensor, condition: Condition) -> Tensor:
        inputs = condition.inputs
        hidden = self.input(noisy) + self.condition(condition.hidden)
        pattern, added = self.recall(noisy, step, hidden, condition) if self.recall else (inputs.features.template, 0)
        style = F.silu(step + self.singer.read(inputs.singer))
        hidden = self.blocks(hidden + added, style, inputs.mask, time=inputs.time("denoiser"))
        value, gate, depth = self.output(F.layer_norm(hidden, hidden.shape[-1:])).float().chunk(3, dim=-1)
        return value + gate * noisy + depth * pattern

    @staticmethod
    def step_encoder(model: ModelConfig) -> nn.Module:
        return StepEncoder([model.gated.width] * 3)


@DENOISERS.register("dilated")
class DilatedDenoiser(Denoiser):
    """Amphion's bidirectional dilated convolutions."""

    takes_skip = False

    def __init__(self, model: ModelConfig, bands: int, condition_width: int, singers: int) -> None:
        super().__init__(model, bands, condition_width, singers)
        config = model.dilated
        self.input = nn.Linear(bands, config.width)
        self.blocks = BlockList(
            DilatedBlock(config.width, condition_width, config.kernel, 2 ** (index % config.dilation_cycle))
            for index in range(config.blocks)
        )
        self.merge = nn.Linear(config.width, config.width)
        _kaiming_initialised(self)
        self.output = zeroed(nn.Linear(config.width, bands))

    def forward(self, noisy: Tensor, step: Tensor, condition: Condition) -> Tensor:
        hidden, inputs = self.input(noisy).relu(), condition.inputs
        start = (hidden, torch.zeros_like(hidden))
        _, skips = self.blocks(start, step, condition.hidden, inputs.mask, time=inputs.time("denoiser"))
        return self.output(self.merge(skips / math.sqrt(len(self.blocks))).relu()).float()

    @staticmethod
    def step_encoder(model: ModelConfig) -> nn.Module:
        config = model.dilated
        widths = [config.step_sinusoids, *[config.step_width] * config.step_layers, config.width]
        return _kaiming_initialised(StepEncoder(widths, config.step_activation, config.step_max_period))


def _kaiming_initialised(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d):
            nn.init.kaiming_normal_(layer.weight)
    return module
