"""Rectified flow (Liu, Gong and Liu, 2023): the velocity along the straight line from a signal to its noise."""

import itertools

import torch
from torch import Tensor

from melisma.config import Sampler, SamplingConfig
from melisma.errors import MelismaError
from melisma.models.objectives import OBJECTIVES, Objective, Predictor, Sample


@OBJECTIVES.register("flow")
class RectifiedFlow(Objective):
    predicts = "velocity"

    def add_noise(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        return clean + self._time(timesteps) * (noise - clean)

    def target(self, clean: Tensor, noise: Tensor) -> Tensor:
        return noise - clean

    def with_skip(self, output: Tensor, noisy: Tensor, timesteps: Tensor) -> Tensor:
        time = self._time(timesteps)
        variance = (1 - time).square() + time.square()
        return (2 * time - 1) / variance * noisy + output / variance.sqrt()

    def step_range(self, sampler: Sampler) -> range:
        if sampler != "ddim":
            raise MelismaError(f"A flow has no {sampler} sampler. Use ddim, which on its path is Euler's method.")
        return range(1, self.timesteps + 1)

    def sampler(self, sampling: SamplingConfig) -> Sample:
        stops = [round(self.timesteps * left / sampling.steps) for left in range(sampling.steps, -1, -1)]

        def euler(predict: Predictor, signal: Tensor, generator: torch.Generator | None) -> Tensor:
            for now, then in itertools.pairwise(stops):
                velocity = predict(signal, torch.full(signal.shape[:1], now - 1, device=signal.device))
                signal = signal - (now - then) / self.timesteps * velocity
            return signal

        return euler

    def _time(self, timesteps: Tensor) -> Tensor:
        """[B, 1, 1]: the noise's share."""
        return (timesteps[:, None, None] + 1) / self.timesteps
