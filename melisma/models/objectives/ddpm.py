"""DDPM noise prediction (Ho, Jain and Abbeel, 2020), sampled with diffusers' schedulers.

The schedule and DDIM are written out, since importing diffusers would take a third of a short conversion. Tests hold
them equal to its own. A schedule's `sampling` setting picks one of two styles.

- residual: starts a little below the last timestep, where a cosine schedule still has some signal, and clips nothing.
- clamped: Amphion's. Steps are counted up from 0, PNDM warms up with Runge-Kutta, and every result is held to ±1.
"""

import copy
import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from melisma.config import Sampler, SamplingConfig, ScheduleConfig
from melisma.models.objectives import OBJECTIVES, Objective, Predictor, Sample

COSINE_OFFSET, MAX_BETA = 0.008, 0.999
START_SHARE = 0.95  # of the timesteps
PNDM_WARMUP_STEPS = 4


@OBJECTIVES.register("ddpm")
class DDPM(Objective):
    predicts = "noise"
    alpha_bar: Tensor  # [timesteps, 1, 1] the signal's share of the power

    def __init__(self, schedule: ScheduleConfig) -> None:
        super().__init__(schedule)
        self.clamps = schedule.sampling == "clamped"
        self.register_buffer("alpha_bar", (1 - betas_of(schedule)).cumprod(0)[:, None, None], persistent=False)

    def add_noise(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        alpha_bar = self.alpha_bar[timesteps]
        return alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * noise

    def target(self, clean: Tensor, noise: Tensor) -> Tensor:
        return noise

    def with_skip(self, output: Tensor, noisy: Tensor, timesteps: Tensor) -> Tensor:
        alpha_bar = self.alpha_bar[timesteps]
        return (1 - alpha_bar).sqrt() * noisy + alpha_bar.sqrt() * output

    def step_range(self, sampler: Sampler) -> range:
        if self.clamps:
            return range(PNDM_WARMUP_STEPS if sampler == "pndm" else 1, self.timesteps + 1)
        return range(1, int(START_SHARE * self.timesteps) + 1)

    def sampler(self, sampling: SamplingConfig) -> Sample:
        prepared = build_scheduler(self.schedule, sampling)
        timesteps: list[int] = prepared.timesteps.tolist()

        def sample(predict: Predictor, signal: Tensor, generator: torch.Generator | None) -> Tensor:
            scheduler = copy.copy(prepared)  # PNDM and DPM-Solver remember their last steps, in lists
            vars(scheduler).update({key: list(old) for key, old in vars(scheduler).items() if isinstance(old, list)})
            extra = {"generator": generator} if sampling.sampler == "ddpm" else {}
            for timestep in timesteps:
                noise = predict(signal, torch.full(signal.shape[:1], timestep, device=signal.device))
                signal = scheduler.step(noise, timestep, signal, **extra).prev_sample
                if self.clamps:
                    signal = signal.clamp(-1, 1)
            return signal

        return sample


def betas_of(config: ScheduleConfig) -> Tensor:
    steps = config.num_train_timesteps
    if config.beta_schedule == "linear":
        return torch.linspace(config.beta_start, config.beta_end, steps, device="cpu")
    if config.beta_schedule == "scaled_linear":
        return torch.linspace(config.beta_start**0.5, config.beta_end**0.5, steps, device="cpu") ** 2
    angles = ((step / steps + COSINE_OFFSET) / (1 + COSINE_OFFSET) * math.pi / 2 for step in range(steps + 1))
    signal = itertools.pairwise(math.cos(angle) ** 2 for angle in angles)
    return torch.tensor([min(1 - after / before, MAX_BETA) for before, after in signal], device="cpu")


class SchedulerOutput(NamedTuple):
    prev_sample: Tensor


class DDIM:
    """Deterministic, in equal strides down from the last timestep. It is called as a scheduler of diffusers is."""

    def __init__(self, betas: Tensor, steps: int) -> None:
        self.stride = len(betas) // steps
        self.timesteps = torch.arange(len(betas) - 1, -1, -self.stride)
        alpha_bar = torch.cat([torch.ones(1), (1 - betas).cumprod(0)])  # of timestep -1 too
        self.signal, self.noise = alpha_bar.sqrt().tolist(), (1 - alpha_bar).sqrt().tolist()

    def step(self, noise: Tensor, timestep: int, noisy: Tensor) -> SchedulerOutput:
        now, then = timestep + 1, timestep + 1 - self.stride
        clean = (noisy - self.noise[now] * noise) / self.signal[now]
        return SchedulerOutput(self.signal[then] * clean + self.noise[then] * noise)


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
            scheduler.set_begin_index(0)  # or it would search a tensor for its first timestep
            return scheduler
    scheduler.set_timesteps(steps)
    return scheduler
