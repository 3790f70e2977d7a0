"""The one STFT and log-mel definition. Frame t is centred on sample (t + 1/2) * hop."""

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.dsp.scales import hz_to_mel, mel_edges_hz, mel_filters

MEL_FLOOR = 1e-5
LOG_FLOOR = math.log(MEL_FLOOR)
POWER_EPSILON = 1e-9
BLOCKS = 4  # more would skip more zeros, but each is a product of its own


def band_edges_hz(config: MelConfig) -> Tensor:
    """[M + 2]: band b rises from edge b, peaks at edge b + 1 and ends at edge b + 2."""
    return torch.from_numpy(exact_edges_hz(config)).float()


@functools.cache
def exact_edges_hz(config: MelConfig) -> np.ndarray:
    return mel_edges_hz(config.bands, config.low_hz, config.high_hz or config.sample_rate / 2)


def live_bands(config: MelConfig, bandwidth_hz: float | Tensor) -> Tensor:
    """[M] bool: the bands that a recording of this bandwidth fills. Bandwidths [B, 1] give [B, M]."""
    return band_edges_hz(config)[1:-1] <= bandwidth_hz


def above_floor(mel: Tensor) -> Tensor:
    """Where a log-mel is not empty."""
    return mel > LOG_FLOOR + 1e-3


@functools.cache
def band_gaussians(config: MelConfig, width: float) -> np.ndarray:
    """[M, M]: one around each band, whose `width` is in Slaney's mels."""
    mels = hz_to_mel(exact_edges_hz(config)[1:-1])
    weights = np.exp(-np.square((mels[:, None] - mels) / width) / 2)
    return (weights * (weights > 0.01)).astype(np.float32)


def crossover(config: MelConfig, low_hz: float, high_hz: float) -> Tensor:
    """[M]: 0 in the bands up to `low_hz`, and 1 in those from `high_hz`, evenly by octaves in between."""
    return ((band_edges_hz(config)[1:-1] / low_hz).log() / math.log(high_hz / low_hz)).clamp(0, 1)


def log_mel(bands: Tensor) -> Tensor:
    return bands.clamp(min=MEL_FLOOR).log()


def power_of(spectrum: Tensor) -> Tensor:
    real, imaginary = spectrum.real, spectrum.imag
    return (real * real).addcmul_(imaginary, imaginary)


class BandedMatrix(nn.Module):
    """`values @ matrix`, from a few blocks of columns with only the rows that they use."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.rows: list[slice] = []
        for index, columns in enumerate(matrix.chunk(BLOCKS, 1)):
            used = columns.any(1).nonzero().flatten().tolist() or [0]
            self.rows.append(slice(used[0], used[-1] + 1))
            self.register_buffer(f"block{index}", columns[self.rows[-1]].contiguous(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        products = [values[..., rows] @ block for rows, block in zip(self.rows, self.buffers(), strict=True)]
        return torch.cat(products, -1)


class MelTransform(nn.Module):
    """Reflect-padded and uncentred, so n samples give n // hop frames. Any batch dimensions may come in front."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config
        self.padding = (config.fft_size - config.hop) // 2
        window = torch.hann_window(config.window_size or config.fft_size)
        spare = config.fft_size - len(window)
        filters = mel_filters(config.sample_rate, config.fft_size, exact_edges_hz(config))
        self.register_buffer("window", F.pad(window, (spare // 2, spare - spare // 2)), persistent=False)
        self.register_buffer("filters", torch.from_numpy(filters).T.contiguous(), persistent=False)  # [bins, M]
        self.to_bands = BandedMatrix(self.filters)

    def forward(self, audio: Tensor) -> Tensor:
        """[samples] to the log-mel [T, M]."""
        return self.of_spectrum(self.stft(audio))

    def of_spectrum(self, spectrum: Tensor) -> Tensor:
        """A complex [T, bins] to the log-mel [T, M]."""
        return log_mel(self.bands(spectrum))

    def bands(self, spectrum: Tensor) -> Tensor:
        """A complex [T, bins] to mel magnitudes [T, M]."""
        return self.bands_of_power(power_of(spectrum))

    def bands_of_power(self, power: Tensor) -> Tensor:
        with torch.autocast(power.device.type, enabled=False):  # faint bands are zero in half precision
            return self.to_bands((power + POWER_EPSILON).sqrt_())

    def stft(self, audio: Tensor) -> Tensor:
        mode = "reflect" if audio.shape[-1] > self.padding else "constant"
        padded = F.pad(audio.float().reshape(-1, audio.shape[-1]), (self.padding, self.padding), mode)
        return self.spectrum(padded.view(*audio.shape[:-1], -1))

    def spectrum(self, audio: Tensor) -> Tensor:
        """The samples under T frames' windows, [(T - 1) * hop + fft_size], to complex [T, bins]."""
        return torch.fft.rfft(audio.unfold(-1, self.config.fft_size, self.config.hop) * self.window)

    def istft(self, spectrum: Tensor) -> Tensor:
        """A complex [T, bins] to [T * hop] samples, by least squares."""
        frames = torch.fft.irfft(spectrum, self.config.fft_size) * self.window
        return self._overlap_add(frames) / self._overlap_add(self.window.square().expand(frames.shape[-2:]))

    def _overlap_add(self, frames: Tensor) -> Tensor:
        *batch, count, _ = frames.shape
        hop = self.config.hop
        parts = frames.split(hop, dim=-1)
        total = frames.new_zeros(*batch, count + len(parts), hop)
        for index, part in enumerate(parts):
            total[..., index : index + count, : part.shape[-1]] += part
        return total.flatten(-2)[..., self.padding : self.padding + count * hop]
