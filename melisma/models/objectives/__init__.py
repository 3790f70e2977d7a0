"""What the denoiser learns to predict, and how a sample is drawn with it. Each file here registers one objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from melisma.config import ModelConfig, Sampler, SamplingConfig, ScheduleConfig
from melisma.config.registry import Registry
from melisma.errors import MelismaError

Predictor = Callable[[Tensor, Tensor], Tensor]  # a noisy [B, T, M] and its timesteps [B] to the objective's target
Sample = Callable[[Predictor, Tensor, torch.Generator | None], Tensor]  # from the starting noise to a clean signal


class Objective(nn.Module, ABC):
    """Signals are [B, T, M]. Timesteps are integers [B], from 0, nearly clean, to `timesteps - 1`, pure noise.

    It has no weights, and its buffers are not stored.
    """

    predicts: str  # the loss's name in the log

    def __init__(self, schedule: ScheduleConfig) -> None:
        super().__init__()
        self.schedule, self.timesteps = schedule, schedule.num_train_timesteps

    @abstractmethod
    def add_noise(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor: ...

    @abstractmethod
    def target(self, clean: Tensor, noise: Tensor) -> Tensor:
        """What is to be predicted from the two mixed."""

    @abstractmethod
    def with_skip(self, output: Tensor, noisy: Tensor, timesteps: Tensor) -> Tensor:
        """The best linear prediction for a signal of unit variance, plus a network's `output` for what that misses.

        A narrow network then need not learn to copy its input.
        """

    @abstractmethod
    def step_range(self, sampler: Sampler) -> range:
        """The numbers of steps that a sampler can take. Raises MelismaError if it does not suit the objective."""

    @abstractmethod
    def sampler(self, sampling: SamplingConfig) -> Sample:
        """Its steps are worked out here, so that a call is only arithmetic on tensors, and can be traced."""


OBJECTIVES: Registry[type[Objective]] = Registry("model.objective", __name__)


def step_range(model: ModelConfig, sampler: Sampler) -> range:
    """The numbers of steps that a model can take. Zero gives the prior alone, so it needs one."""
    steps = OBJECTIVES[model.objective](model.schedule).step_range(sampler)
    return range(0 if model.encoder == "prior" and steps.start == 1 else steps.start, steps.stop)


def check_steps(model: ModelConfig, sampling: SamplingConfig) -> None:
    if sampling.steps not in (steps := step_range(model, sampling.sampler)):
        raise MelismaError(
            f"This voice takes {steps[0]} to {steps[-1]} {sampling.sampler} steps, not {sampling.steps}."
        )
