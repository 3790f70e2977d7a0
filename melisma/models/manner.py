"""A diffusion model of the pitch around the notes: scoops, glides, overshoot, drift and vibrato.

A curve is [B, T, 1] semitones from its notes. A score [B, T, SCORE_COLUMNS] tells of those notes and of the loudness,
and a singer's manner is [B, 5], in the order of the fields of `Manner`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MannerConfig, SamplingConfig, ScheduleConfig
from melisma.dsp.timeline import WHOLE
from melisma.models.objectives.ddpm import DDPM
from melisma.modules.blocks import BlockList, GatedBlock, StepEncoder, zeroed

SCORE_COLUMNS = 16  # the first is 1 where something is sung
GLIDES = slice(1, 5)  # those that are shapes which the curve may take
SPREAD_SEMITONES = 0.4
# Unlike the mel's, it spends many steps at low noise, since a voice's jitter is a tenth of its vibrato.
SCHEDULE = ScheduleConfig(beta_schedule="scaled_linear", beta_start=1e-6)
SAMPLING = SamplingConfig(steps=10, temperature=1.1)  # so few steps would otherwise lose a tenth of each swing
LEAST_DRIFT_CENTS, LEAST_JITTER_CENTS = 10.0, 2.5  # a tuned or synthetic voice has less than any that it learnt from
# The widths of Gaussians over time: of low-pass filters, and of band-pass ones at the singer's rate of vibrato.
SMOOTHING_SECONDS, RESONANCE_SECONDS = (0.012, 0.04, 0.12), (0.06, 0.15)
FILTERS = len(SMOOTHING_SECONDS) + len(RESONANCE_SECONDS)


class MannerModel(nn.Module):
    """It mixes filtered copies of its input, so a few layers draw a vibrato at any singer's rate."""

    def __init__(self, config: MannerConfig, frame_rate: float) -> None:
        super().__init__()
        self.frame_rate, self.objective, width = frame_rate, DDPM(SCHEDULE), config.width
        self.step_encoder = StepEncoder([width] * 3)
        self.singer = nn.Sequential(nn.Linear(5, width), nn.SiLU(), nn.Linear(width, width))
        self.score, self.input = nn.Linear(SCORE_COLUMNS, width), nn.Linear(1 + FILTERS + len(RESONANCE_SECONDS), width)
        self.blocks = BlockList(GatedBlock(width, config.kernel) for _ in range(config.blocks))
        self.output = zeroed(nn.Linear(width, 2 + FILTERS + GLIDES.stop - GLIDES.start))

    def forward(self, noisy: Tensor, timesteps: Tensor, score: Tensor, manner: Tensor) -> Tensor:
        """The noise in a `noisy` curve."""
        is_sung = score[..., :1]
        copies, swings = self._filtered(noisy * is_sung, manner[:, 0])
        style = F.silu(self.step_encoder(timesteps) + self.singer(_standardised(manner)))
        hidden = self.input(torch.cat([copies, swings], -1)) + self.score(score)
        hidden = self.blocks(hidden, style, is_sung, time=WHOLE)
        shapes = torch.cat([is_sung, copies, score[..., GLIDES] / SPREAD_SEMITONES], -1)
        output = (self.output(F.layer_norm(hidden, hidden.shape[-1:])).float() * shapes).sum(-1, keepdim=True)
        return self.objective.with_skip(output, noisy, timesteps)

    def error(self, curve: Tensor, score: Tensor, manner: Tensor, timesteps: Tensor, noise: Tensor) -> Tensor:
        """[B]: the mean squared error of the noise, over the signal's share of the power.

        Without that weight it would hardly learn at high noise, where a scoop and a vibrato's depth are decided.
        """
        noisy, is_sung = self.objective.add_noise(curve / SPREAD_SEMITONES, noise, timesteps), score[..., :1]
        error = (self(noisy, timesteps, score, manner) - noise).square() / self.objective.alpha_bar[timesteps]
        return (error * is_sung).mean((1, 2))

    @torch.no_grad()
    def draw(self, kept: Tensor, is_free: Tensor, score: Tensor, manner: Tensor, noise: Tensor) -> Tensor:
        """A curve that is new where it `is_free` [B, T, 1], and fits the `kept` one around that."""
        noise = noise * SAMPLING.temperature

        def predict(noisy: Tensor, timesteps: Tensor) -> Tensor:
            known = self.objective.add_noise(kept / SPREAD_SEMITONES, noise, timesteps)
            return self(noisy.where(is_free, known), timesteps, score, manner)

        return (self.objective.sampler(SAMPLING)(predict, noise, None) * SPREAD_SEMITONES).where(is_free, kept)

    def _filtered(self, curve: Tensor, vibrato_hz: Tensor) -> tuple[Tensor, Tensor]:
        """The curve and its filtered copies, and the amplitude of each that is a band-pass."""
        frames = curve.shape[1]
        size = 2 ** math.ceil(math.log2(frames + 3 * max(RESONANCE_SECONDS) * self.frame_rate))
        hz = torch.fft.fftfreq(size, 1 / self.frame_rate, device=curve.device).expand(len(curve), -1)
        gains = [(-2 * (math.pi * width * hz).square()).exp() for width in SMOOTHING_SECONDS]
        gains += [
            2 * (-2 * (math.pi * width * (hz - vibrato_hz[:, None])).square()).exp() for width in RESONANCE_SECONDS
        ]
        copies = torch.fft.ifft(torch.fft.fft(curve.mT, size) * torch.stack(gains, 1))[..., :frames].mT
        return torch.cat([curve, copies.real], -1), copies[..., len(SMOOTHING_SECONDS) :].abs()


def _standardised(manner: Tensor) -> Tensor:
    """With about zero mean and unit spread among singers."""
    rate, depth, scoop, drift, jitter = manner.unbind(1)
    drift, jitter = drift.clamp(min=LEAST_DRIFT_CENTS), jitter.clamp(min=LEAST_JITTER_CENTS)
    sizes = [(depth + 5).log() - 3.5, (drift + 3).log() - 2.7, (jitter + 1).log() - 1.6]
    return torch.stack([rate - 5.6, (scoop / 50).asinh() + 0.7, *(2 * each for each in sizes)], 1)
