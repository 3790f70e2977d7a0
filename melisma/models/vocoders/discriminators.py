"""The GAN's discriminators. Each maps audio [B, samples] to its feature maps, of which the last is its score."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PERIODS = (2, 3, 5, 7, 11)  # samples
FFT_SIZES = (256, 1024, 2048)
GAIN = 5.0  # brings levelled audio near unit spread
SLOPE = 0.1


class Discriminator(nn.Module):
    def __init__(self, widths: list[int], kernel: tuple[int, int], stride: tuple[int, int]) -> None:
        super().__init__()
        padding = (kernel[0] // 2, kernel[1] // 2)
        self.layers = nn.ModuleList(nn.Conv2d(*pair, kernel, stride, padding) for pair in itertools.pairwise(widths))
        self.verdict = nn.Conv2d(widths[-1], 1, (3, 1), padding=(1, 0))

    def feature_maps(self, image: Tensor) -> list[Tensor]:
        maps = [image[:, None].contiguous(memory_format=torch.channels_last)]
        for layer in self.layers:
            maps.append(F.leaky_relu(layer(maps[-1]), SLOPE))
        return [*maps[1:], self.verdict(maps[-1])]


class PeriodDiscriminator(Discriminator):
    """Sees every `period`th sample as one column, and so the waveform's shape."""

    def __init__(self, period: int, width: int) -> None:
        super().__init__([1, width, 2 * width, 4 * width, 8 * width], (7, 1), (4, 1))
        self.period = period

    def forward(self, audio: Tensor) -> list[Tensor]:
        return self.feature_maps(
            GAIN * F.pad(audio, (0, -audio.shape[1] % self.period)).unflatten(1, (-1, self.period))
        )


class ResolutionDiscriminator(Discriminator):
    """Sees a spectrogram, compressed so that faint bins count."""

    window: Tensor

    def __init__(self, fft_size: int, width: int) -> None:
        super().__init__([1, width, 2 * width, 4 * width], (7, 3), (4, 1))
        self.register_buffer("window", torch.hann_window(fft_size), persistent=False)

    def forward(self, audio: Tensor) -> list[Tensor]:
        size = len(self.window)
        spectrum = torch.stft(audio, size, size // 2, window=self.window, pad_mode="constant", return_complex=True)
        return self.feature_maps((spectrum.real.square() + spectrum.imag.square() + 1e-7).pow(0.15))


class Discriminators(nn.ModuleList):
    """Multi-period (Kong et al., 2020) and multi-resolution (Jang et al., 2021)."""

    def __init__(self, width: int) -> None:
        periods = [PeriodDiscriminator(period, width) for period in PERIODS]
        super().__init__([*periods, *(ResolutionDiscriminator(size, width) for size in FFT_SIZES)])

    def forward(self, audio: Tensor) -> list[list[Tensor]]:
        return [discriminator(audio) for discriminator in self]
