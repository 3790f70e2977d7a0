"""Post-filters of a generated mel: the contrast that regression averaged out of it, its formants, top and loudness."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp import smoothing
from melisma.dsp.levels import REST_MARGIN
from melisma.dsp.mel import LOG_FLOOR, band_edges_hz, exact_edges_hz, log_mel
from melisma.dsp.scales import hz_to_mel
from melisma.inference.request import Request
from melisma.modules.inputs import Features
from melisma.modules.parts import STARTING_GATE

# The widths of two Gaussians on Slaney's mel scale, where a mel is 67 Hz below 1 kHz and 7% above it.
FINE_MELS, BROAD_MELS = 0.7, 2.1
CONTRAST_SECONDS = (0.012, 0.07)  # the widths of two Gaussians over time
SMOOTHING_PERIODS = 0.6  # a Gaussian this wide, in units of the pitch, leaves no trace of the harmonics
CHUNK_FRAMES, LEAST_LOG_WEIGHT = 32, -60.0  # more frames fall out of the cache, and smaller weights are slow
FRAME_GAIN_SECONDS = 0.012  # the width of a Gaussian
TOP_MELS = 1.0  # the width of the Gaussian that takes the harmonics out of the source's top
TOP_LEAK_NATS = 3.0  # the most by which that may raise a band, so that the source's own cut-off stays
JOIN_SHARE = 0.7  # of the singer's bandwidth, from which up the source's top is matched to the singer's level
TOP_GAIN_NATS = (-2.0, 0.5)  # the limits of that match


class Shaping(NamedTuple):
    """The amounts of the post-filters. A stream's last three are tensors, since they change while it runs."""

    contrast: float
    sharpen: float | Tensor
    formant: float | Tensor
    bandwidth_hz: float | Tensor | None  # the singer's, above which the source fills in; None leaves the top empty

    @classmethod
    def of(cls, request: Request, fills_top: bool = True) -> "Shaping":
        top = request.singer.bandwidth_hz if fills_top else None
        return cls(request.sampling.contrast or 0, request.settings.sharpen or 0, request.settings.formant, top)


def postprocess_mel(mel: Tensor, source: Features, rest: Tensor, shaping: Shaping, config: MelConfig) -> Tensor:
    """A generated log-mel [T, M] as it is to be sung. `rest` [T] is from 0 to 1."""
    contrast, sharpen, formant, bandwidth_hz = shaping
    mel = contrasted(mel, source, contrast, config) if contrast else mel
    mel = sharpened(mel, sharpen, config) if isinstance(sharpen, Tensor) or sharpen else mel
    mel = shift_formants(mel, source.pitch, formant, config) if isinstance(formant, Tensor) or formant else mel
    mel = mel if bandwidth_hz is None else fill_top(mel, source, bandwidth_hz, config)
    return level_frames(mel, source.mel, rest, config)


def sharpened(mel: Tensor, amount: float | Tensor, config: MelConfig) -> Tensor:
    """[T, M] with the peaks and valleys between those widths deeper by `amount`. Empty bands stay empty.

    Each broad stretch keeps its power, or the loudest peaks would take over and change the timbre.
    """
    live = mel > LOG_FLOOR + 1e-3

    def smoothed(values: Tensor, width: float) -> Tensor:
        weights = torch.from_numpy(_gaussians(config, width)).to(mel)
        return (values * live) @ weights / (live.to(mel) @ weights).clamp(min=1e-6)

    sharp = mel + amount * (smoothed(mel, FINE_MELS) - smoothed(mel, BROAD_MELS)).where(live, 0)
    before, after = (smoothed((2 * each).exp(), BROAD_MELS) for each in (mel, sharp))
    return torch.where(live, sharp + (before / after).log() / 2, mel)


@functools.cache
def _gaussians(config: MelConfig, width: float) -> np.ndarray:
    """[M, M]: one around each band."""
    mels = hz_to_mel(exact_edges_hz(config)[1:-1])
    weights = np.exp(-np.square((mels[:, None] - mels) / width) / 2)
    return (weights * (weights > 0.01)).astype(np.float32)


def contrasted(mel: Tensor, features: Features, amount: float, config: MelConfig) -> Tensor:
    """[T, M] with its envelope's changes from one sound to the next deeper by `amount`. Empty bands stay empty."""
    envelope = mel - features.loudness[:, None] - STARTING_GATE * features.template
    quick, slow = (smoothing.smoothed(envelope, seconds * config.frame_rate) for seconds in CONTRAST_SECONDS)
    return torch.where(mel > LOG_FLOOR + 1e-3, mel + amount * (quick - slow), mel)


def shift_formants(mel: Tensor, pitch: Tensor, semitones: float | Tensor, config: MelConfig) -> Tensor:
    """[T, M] with its envelope scaled along frequency. Empty bands stay empty."""
    edges = band_edges_hz(config).to(mel.device)
    centres, widths = edges[1:-1], edges[2:] - edges[:-2]
    live = mel > LOG_FLOOR + 1e-3
    summed = torch.stack([mel.exp() * widths * live, widths * live], -1)

    def envelope(at_hz: Tensor, frames: slice) -> Tensor:
        spread = (SMOOTHING_PERIODS * pitch[frames, None, None]).maximum(widths[:, None] / 2)
        weights = ((at_hz[:, None] - centres).square() * (-0.5 / spread.square())).clamp_(min=LEAST_LOG_WEIGHT).exp_()
        return torch.div(*(weights @ summed[frames]).unbind(-1)).log()

    chunks = [slice(start, start + CHUNK_FRAMES) for start in range(0, len(mel), CHUNK_FRAMES)]
    moved = (centres / 2 ** (semitones / 12)).minimum((centres * live).amax())
    change = torch.cat([envelope(moved, part) - envelope(centres, part) for part in chunks])
    return torch.where(live, mel + change, mel)


def fill_top(mel: Tensor, source: Features, bandwidth_hz: float | Tensor, config: MelConfig) -> Tensor:
    """[T, M] with the source's envelope above a dull singer's bandwidth, at the level at which the singer's ends."""
    centres, weights = band_edges_hz(config).to(mel)[1:-1], _gaussians(config, TOP_MELS)
    heard, harmonics, is_missing = source.mel.exp(), STARTING_GATE * source.template, centres > bandwidth_hz
    envelope, tilt = log_mel(torch.stack([heard, harmonics.exp()]) @ torch.from_numpy(weights / weights.sum(0)).to(mel))
    join = ((centres > JOIN_SHARE * bandwidth_hz) & ~is_missing).to(mel)[:, None]
    gain = (log_mel(mel.exp() @ join) - log_mel(heard @ join)).clamp(*TOP_GAIN_NATS)
    gain = smoothing.smoothed(gain, FRAME_GAIN_SECONDS * config.frame_rate)
    top = envelope.minimum(source.mel + TOP_LEAK_NATS) + gain + harmonics - tilt
    return torch.where(is_missing & (source.mel > LOG_FLOOR + 1e-3), top.clamp(min=LOG_FLOOR), mel)


def level_frames(mel: Tensor, source: Tensor, rest: Tensor, config: MelConfig) -> Tensor:
    """`mel` [T, M] with the power of the `source` mel where that sings, and no band above it in a rest.

    Left alone, a voice makes consonants too soft, and sings a rest's hum or rumble.
    """
    edges, resting = band_edges_hz(config).to(mel), rest[:, None]
    wanted, present = ((2 * each + (edges[2:] - edges[:-2]).log()).logsumexp(1, True) / 2 for each in (source, mel))
    gain = smoothing.smoothed((wanted - present) * (1 - resting), FRAME_GAIN_SECONDS * config.frame_rate)
    mel = torch.where(mel > LOG_FLOOR + 1e-3, mel + gain, mel)
    return mel.lerp(mel.minimum(source + math.log(REST_MARGIN)), resting)
