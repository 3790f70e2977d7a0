"""A pitch tracker that hears nothing beyond a frame's own window. The tracker of files taught it."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.dsp.mel import BandedMatrix, power_of
from melisma.dsp.timeline import WHOLE, Timeline

WINDOW_SECONDS = 2048 / 44_100
BINS_PER_OCTAVE, LOWEST_HZ, CANDIDATES = 36, 46.0, 200  # which reach 2,120 Hz
BANDS = 10 * BINS_PER_OCTAVE  # from an octave below the lowest candidate
HIGHEST_HZ, PERIODIC_HZ = 8000.0, 4000.0  # that are heard at all, and in the autocorrelation
MULTIPLES = (1 / 2, 2 / 3, 1, 4 / 3, 3 / 2, 2, 5 / 2, 3, 7 / 2, 4, 9 / 2, 5, 6, 7)  # of a candidate's pitch
PERIODS = (1 / 3, 1 / 2, 1, 2)  # of a candidate's period
RANGE = 1e-7  # of the power, below a frame's whole
WIDTH, PAST_FRAMES, LEVEL_FRAMES = 24, 6, 16
REFINED_HARMONICS = (4, 10)  # a rough pitch finds only the low ones


def candidates_hz() -> Tensor:
    return LOWEST_HZ * 2 ** (torch.arange(CANDIDATES) / BINS_PER_OCTAVE)


class PitchSpectrum(nn.Module):
    """What the tracker sees of audio. It is laid out in hertz and seconds, so it is the same at any sample rate."""

    window: Tensor
    hz: Tensor
    to_lags: Tensor

    def __init__(self, sample_rate: int, hop: int) -> None:
        super().__init__()
        self.hop, size = hop, round(WINDOW_SECONDS * sample_rate)
        self.fft_size = 2 ** math.ceil(math.log2(2 * size))
        hz = np.fft.rfftfreq(self.fft_size, 1 / sample_rate)
        hz = hz[hz <= HIGHEST_HZ]
        centres = LOWEST_HZ / 2 * 2 ** (np.arange(BANDS) / BINS_PER_OCTAVE)
        widths = np.maximum(centres * (2 ** (1 / BINS_PER_OCTAVE) - 1), hz[1])
        triangles = (1 - np.abs(hz[:, None] - centres) / widths).clip(min=0)
        self.to_bands = BandedMatrix(torch.from_numpy(triangles).float())
        lags = 1 / centres[: CANDIDATES + 3 * BINS_PER_OCTAVE]
        waves = np.cos(2 * np.pi * hz[hz < PERIODIC_HZ, None] * lags) * (lags < WINDOW_SECONDS / 2)
        waves = np.column_stack([waves, np.ones(len(waves))]) * (hz[: len(waves), None] > LOWEST_HZ / 2)
        for name, value in {"window": np.hanning(size) / size, "hz": hz, "to_lags": waves}.items():
            self.register_buffer(name, torch.from_numpy(value).float(), persistent=False)

    def power(self, audio: Tensor, time: Timeline = WHOLE) -> Tensor:
        """[..., T * hop] to [..., T, bins], of the window that ends with each hop."""
        size = len(self.window)
        frames = time.with_past(audio, size - self.hop, -1).unfold(-1, size, self.hop) * self.window
        return power_of(torch.fft.rfft(frames, self.fft_size)[..., : len(self.hz)]) + 1e-20

    def forward(self, power: Tensor) -> Tensor:
        """[..., T, features]: the log spectrum, the autocorrelation, and last the log level."""
        bands = self.to_bands(power)
        total = bands.sum(-1, keepdim=True)
        correlation = power[..., : len(self.to_lags)] ** 0.5 @ self.to_lags
        periodic = 2 * correlation[..., :-1] / correlation[..., -1:]
        return torch.cat([(bands / total + RANGE).log() / 4 + 2, periodic, total.log() / 2], -1)

    def refined(self, hz: Tensor, power: Tensor) -> Tensor:
        """Pitches [T] moved to where their harmonics lie, by least squares."""
        for most in REFINED_HARMONICS:
            harmonic = (self.hz / hz[:, None]).round()
            weights = power * harmonic * (harmonic <= most)
            hz = (weights @ self.hz / (weights * harmonic).sum(-1)).clamp(min=LOWEST_HZ)
        return hz


class CausalPitch(nn.Module):
    """Every candidate is scored by the same small network, from its harmonics, its period and its recent past."""

    columns: Tensor

    def __init__(self) -> None:
        super().__init__()
        above = [round(BINS_PER_OCTAVE * math.log2(2 * multiple)) for multiple in MULTIPLES]
        above += [BANDS + round(BINS_PER_OCTAVE * math.log2(2 / periods)) for periods in PERIODS]
        self.register_buffer("columns", torch.arange(CANDIDATES)[:, None] + torch.tensor(above), persistent=False)
        self.first, self.place = nn.Linear(len(above), WIDTH), nn.Parameter(torch.zeros(CANDIDATES, WIDTH))
        self.second, self.past = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.rivals, self.score = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(WIDTH, 1)
        heard = 2 * WIDTH * PAST_FRAMES + LEVEL_FRAMES
        self.voicing = nn.Sequential(nn.Linear(heard, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, spectrum: Tensor, time: Timeline = WHOLE) -> tuple[Tensor, Tensor]:
        """From a `PitchSpectrum`, the logits of each candidate [..., T, CANDIDATES], and of voicing [..., T]."""
        first = F.relu(self.first(spectrum[..., self.columns]) + self.place)
        mean = torch.full((PAST_FRAMES,), 1 / PAST_FRAMES)
        past, best = time.at("candidates").filtered(first.flatten(-2), mean).view_as(first), first.amax(-2)
        second = F.relu(self.second(first) + self.past(past) + self.rivals(best)[..., None, :])
        strongest = time.at("strongest").recent(torch.cat([best, second.amax(-2)], -1).mT, PAST_FRAMES)
        strongest = strongest.transpose(-2, -3).flatten(-2)
        change = (time.at("level").recent(spectrum[..., -1], LEVEL_FRAMES) - spectrum[..., -1:]).clamp(-3, 3)
        return self.score(second)[..., 0], self.voicing(torch.cat([strongest, change], -1))[..., 0]
