"""BigVGAN's generator (Lee et al., 2023): upsampling stages of dilated convolutions and anti-aliased Snakes."""

import itertools
import math
import operator
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.config import BigVGANConfig, MelConfig
from melisma.errors import MelismaError
from melisma.models.vocoders.interface import SONG_START, NeuralVocoder, Position

TAPS = 12  # of the half-band filter, at twice the signal's rate
KAISER_BETA = 4.6638001  # Kaiser's formula for the published transition band
OUTER_KERNEL = 7


class Snake(nn.Module):
    """x + sin²(alpha·x) / beta on [channels, samples], at twice the rate so that its overtones do not fold back."""

    low_pass: Tensor

    def __init__(self, channels: int, config: BigVGANConfig) -> None:
        super().__init__()
        self.is_log = config.snake_logscale
        self.alpha = nn.Parameter(torch.ones(channels))
        self.beta = nn.Parameter(torch.ones(channels)) if config.activation == "snakebeta" else None
        window = torch.kaiser_window(TAPS, periodic=False, beta=KAISER_BETA, device="cpu")
        taps = window * torch.sinc((torch.arange(TAPS, device="cpu") - (TAPS - 1) / 2) / 2)
        self.register_buffer("low_pass", (taps / taps.sum()).repeat(channels, 1, 1), persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        channels, edge = len(signal), TAPS // 2 - 1
        alpha, beta = self.alpha[:, None], (self.alpha if self.beta is None else self.beta)[:, None]
        if self.is_log:
            alpha, beta = alpha.exp(), beta.exp()
        padded = F.pad(signal, (edge, edge), "replicate")
        fine = F.conv_transpose1d(padded, 2 * self.low_pass, stride=2, padding=3 * edge, groups=channels)
        fine = torch.addcdiv(fine, torch.sin(alpha * fine).square(), beta + 1e-9)
        return F.conv1d(F.pad(fine, (edge, edge + 1), "replicate"), self.low_pass, stride=2, groups=channels)


class Branch(nn.ModuleList):
    """Residual units of one kernel size. Each is a Snake and a convolution, once or twice."""

    def __init__(self, channels: int, kernel: int, dilations: tuple[int, ...], config: BigVGANConfig) -> None:
        def layers(dilation: int) -> list[nn.Module]:
            return [Snake(channels, config), nn.Conv1d(channels, channels, kernel, padding="same", dilation=dilation)]

        twice = config.resblock == "1"
        super().__init__(nn.Sequential(*layers(each), *(layers(1) if twice else [])) for each in dilations)
        self.reach = sum(kernel // 2 * (each + twice) + TAPS // 2 * (1 + twice) for each in dilations)  # samples

    def forward(self, signal: Tensor) -> Tensor:
        for unit in self:
            signal = signal + unit(signal)
        return signal


class UpsamplingStage(nn.Module):
    """Upsamples to half the channels, and takes the mean of its branches."""

    def __init__(self, channels: int, rate: int, kernel: int, config: BigVGANConfig) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose1d(channels, channels // 2, kernel, rate, (kernel - rate) // 2)
        sizes = zip(config.resblock_kernel_sizes, config.resblock_dilation_sizes, strict=True)
        branches = [Branch(channels // 2, *each, config) for each in sizes]
        self.branches, self.reach = nn.ModuleList(branches), kernel + max(branch.reach for branch in branches)

    def forward(self, signal: Tensor) -> Tensor:
        signal = self.upsample(signal)
        return reduce(operator.add, (branch(signal) for branch in self.branches)) / len(self.branches)


class BigVGAN(NeuralVocoder):
    """The generator. It needs neither pitch nor noise."""

    kind = "bigvgan"
    config: BigVGANConfig

    def __init__(self, mel: MelConfig, config: BigVGANConfig) -> None:
        super().__init__(mel, config)
        width, rates = config.upsample_initial_channel, config.upsample_rates
        if math.prod(rates) != mel.hop:
            raise MelismaError(f"BigVGAN's upsample_rates do not multiply to its hop of {mel.hop}. Mend its config.")
        sizes = enumerate(zip(rates, config.upsample_kernel_sizes, strict=True))
        stages, last = [UpsamplingStage(width >> index, *each, config) for index, each in sizes], width >> len(rates)
        self.input = nn.Conv1d(mel.bands, width, OUTER_KERNEL, padding="same")
        self.stages = nn.Sequential(*stages)
        self.snake = Snake(last, config)
        self.output = nn.Conv1d(last, 1, OUTER_KERNEL, padding="same", bias=config.use_bias_at_final)
        per_frame = itertools.accumulate(rates, operator.mul)
        reach = sum(stage.reach / samples for stage, samples in zip(stages, per_frame, strict=True))
        self.context_frames = OUTER_KERNEL // 2 + math.ceil(reach + (TAPS + OUTER_KERNEL) / mel.hop)

    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        return self.synthesize(mel, melody, mel.new_zeros(0))

    def synthesize(self, mel: Tensor, melody: Melody, sources: Tensor) -> Tensor:
        audio = self.output(self.snake(self.stages(self.input(mel.T))))[0]
        return audio.tanh() if self.config.use_tanh_at_final else audio.clamp(-1, 1)
