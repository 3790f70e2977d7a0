"""The noise predictor, and the noise schedule that it is trained under."""

from typing import Any

from torch import Tensor, nn

from melisma.config import ScheduleConfig
from melisma.models.svc.denoisers import Denoiser
from melisma.models.svc.schedule import betas_of
from melisma.modules.embeddings import StepEncoder
from melisma.modules.inputs import Condition


def noise_scheduler(config: ScheduleConfig) -> Any:
    from diffusers import DDPMScheduler

    return DDPMScheduler(
        num_train_timesteps=config.num_train_timesteps,
        beta_schedule=config.beta_schedule,
        beta_start=config.beta_start,
        beta_end=config.beta_end,
        clip_sample=config.sampling == "clamped",
    )


class DiffusionWrapper(nn.Module):
    """A noisy [B, T, M] at `timesteps` [B] to the noise that is in it."""

    alpha_bar: Tensor

    def __init__(self, step_encoder: StepEncoder, denoiser: Denoiser, schedule: ScheduleConfig) -> None:
        super().__init__()
        self.step_encoder, self.denoiser = step_encoder, denoiser
        self.register_buffer("alpha_bar", (1 - betas_of(schedule)).cumprod(0), persistent=False)

    def forward(self, noisy: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        # Bands above a recording's bandwidth are hidden from the network, in training and conversion alike.
        output = self.denoiser(noisy * condition.inputs.bands, self.step_encoder(timesteps), condition)
        return self.denoiser.noise(output, noisy, self.alpha_bar[timesteps, None, None])
