"""A small classifier that tells what lies over a solo voice. It hears up to 8 kHz."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

KINDS = ("accompaniment", "harmony", "reverb", "noise")
SAMPLE_RATE, FFT_SIZE, HOP, BINS = 16_000, 1024, 400, 256
WINDOW_SAMPLES = 4 * SAMPLE_RATE
FLOOR = 1e-3  # of magnitude, against the window's RMS
LAGS, SHORTEST_PERIOD, LONGEST_PERIOD = 2048, 28, 500  # of an autocorrelation, in 32,000ths of a second


def checker_inputs(audio: Tensor) -> Tensor:
    """[B, samples] to [B, 3, T, BINS]: both halves of the log spectrum, and a comb at each frame's strongest period."""
    audio = audio / (audio.std(1, keepdim=True) + 1e-9)
    window = torch.hann_window(FFT_SIZE) / FFT_SIZE**0.5
    magnitude = torch.fft.rfft(audio.unfold(1, FFT_SIZE, HOP) * window).abs()[..., : 2 * BINS]
    lags = torch.fft.irfft(magnitude[..., :BINS], LAGS)[..., SHORTEST_PERIOD:LONGEST_PERIOD]
    comb = torch.cos(2 * torch.pi * torch.arange(BINS) / LAGS * (lags.argmax(-1, keepdim=True) + SHORTEST_PERIOD))
    return torch.stack([*((magnitude + FLOOR).log() / 2 + 1.5).chunk(2, -1), comb / 2], 1)


class Checker(nn.Module):
    """[B, 3, T, BINS] to a logit for each of `KINDS`."""

    def __init__(self) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int]) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.spectrum = nn.Sequential(
            layer(3, 16, (3, 7), (1, 2)),
            layer(16, 24, (3, 5), (2, 2)),
            layer(24, 32, (3, 5), (1, 2)),
            layer(32, 32, (3, 3), (1, 2)),
        )
        self.time = nn.Sequential(layer(32 * 4 * 2, 64, (3, 1), (1, 1)), layer(64, 64, (7, 1), (2, 1)))
        self.output = nn.Sequential(nn.Linear(2 * 64, 64), nn.ReLU(), nn.Linear(64, len(KINDS)))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.spectrum(inputs.contiguous(memory_format=torch.channels_last))
        bands = torch.cat([pool(hidden, (1, hidden.shape[3] // 4)) for pool in (F.avg_pool2d, F.max_pool2d)], 1)
        frames = self.time(bands.transpose(2, 3).flatten(1, 2)[..., None])[..., 0]
        return self.output(torch.cat([frames.mean(2), frames.amax(2)], 1))
