"""The one sampler: a function of any noise predictor, stepping with a scheduler of diffusers' kind.

A schedule's `sampling` setting picks one of two styles.

- residual: starts a little below the last timestep, where a cosine schedule still has some signal, and clips nothing.
- clamped: Amphion's. Steps are counted up from 0, PNDM warms up with Runge-Kutta, and every result is held to ±1.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from melisma.config import ModelConfig, Sampler, SamplingConfig, ScheduleConfig
from melisma.errors import MelismaError
from melisma.models.svc.schedule import DDIM, betas_of

START_SHARE = 0.95  # of the timesteps
PNDM_WARMUP_STEPS = 4


class DiffusionSampler:
    """The schedule is worked out once, so that a call does nothing but arithmetic on its tensors."""

    def __init__(self, schedule: ScheduleConfig, sampling: SamplingConfig) -> None:
        self.sampling, self.clamps = sampling, schedule.sampling == "clamped"
        self.scheduler = build_scheduler(schedule, sampling)
        self.timesteps: list[int] = self.scheduler.timesteps.tolist()
        if sampling.sampler == "dpm":
            self.scheduler.set_begin_index(0)  # or it would search a tensor for its first timestep

    def __call__(
        self, predict_noise: Callable[[Tensor, Tensor], Tensor], noise: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        """From standard normal `noise` [B, T, M] to a clean signal. DDPM draws more on the way, from `generator`."""
        scheduler = copy.copy(self.scheduler)  # PNDM and DPM-Solver remember their last steps, in lists
        vars(scheduler).update({key: list(value) for key, value in vars(scheduler).items() if isinstance(value, list)})
        extra = {"generator": generator} if self.sampling.sampler == "ddpm" else {}
        signal = noise * self.sampling.temperature
        for timestep in self.timesteps:
            predicted = predict_noise(signal, torch.full(signal.shape[:1], timestep, device=signal.device))
            signal = scheduler.step(predicted, timestep, signal, **extra).prev_sample
            if self.clamps:
                signal = signal.clamp(-1, 1)
        return signal


def step_range(model: ModelConfig, sampler: Sampler) -> range:
    """The numbers of steps that a model can take. Zero gives the prior alone, so it needs one."""
    clamped, timesteps = model.schedule.sampling == "clamped", model.schedule.num_train_timesteps
    least = PNDM_WARMUP_STEPS if clamped and sampler == "pndm" else 0 if model.encoder == "prior" else 1
    return range(least, (timesteps if clamped else int(START_SHARE * timesteps)) + 1)


def check_steps(model: ModelConfig, sampling: SamplingConfig) -> None:
    if sampling.steps not in (steps := step_range(model, sampling.sampler)):
        raise MelismaError(
            f"This voice takes {steps[0]} to {steps[-1]} {sampling.sampler} steps, not {sampling.steps}."
        )


def build_scheduler(schedule: ScheduleConfig, sampling: SamplingConfig) -> Any:
    betas, steps, clamped = betas_of(schedule), sampling.steps, schedule.sampling == "clamped"
    if not clamped:  # DDIM and PNDM assume equal strides, so the steps must divide the timesteps
        betas = betas[: int(START_SHARE * len(betas)) // steps * steps]
        if sampling.sampler == "ddim":
            return DDIM(betas, steps)
    from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, PNDMScheduler

    spacing = "leading" if clamped and sampling.sampler != "dpm" else "trailing"
    shared: Any = {"num_train_timesteps": len(betas), "trained_betas": betas.tolist(), "timestep_spacing": spacing}
    scheduler: Any
    match sampling.sampler:
        case "ddim":
            scheduler = DDIMScheduler(**shared, clip_sample=clamped)
        case "ddpm":
            scheduler = DDPMScheduler(**shared, clip_sample=clamped)
        case "pndm":
            scheduler = PNDMScheduler(**shared, skip_prk_steps=not clamped, set_alpha_to_one=not clamped)
        case "dpm":
            scheduler = DPMSolverMultistepScheduler(**shared, algorithm_type="dpmsolver++")
            # Its own trailing steps come from a range of floats, which for some counts ends in an extra step, at -1.
            scheduler.set_timesteps(timesteps=[round(len(betas) * n / steps) - 1 for n in range(steps, 0, -1)])
            return scheduler
    scheduler.set_timesteps(steps)
    return scheduler
