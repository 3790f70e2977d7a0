"""Post-filters of a generated mel: its contrast, its formants, and what it takes from the source."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp.levels import REST_MARGIN
from melisma.dsp.mel import LOG_FLOOR, above_floor, band_edges_hz, band_gaussians, crossover, log_mel
from melisma.dsp.timeline import WHOLE, Timeline
from melisma.inference.frames import Frames
from melisma.modules.dryer import sureness
from melisma.modules.inputs import Features
from melisma.modules.parts import STARTING_GATE

# The widths of two Gaussians on Slaney's mel scale, where a mel is 67 Hz below 1 kHz and 7% above it.
FINE_MELS, BROAD_MELS = 0.7, 2.1
SHARPENED_HZ = (2000.0, 4500.0)  # over which the sharpening ends. Higher up it would leave holes and blotches.
CONTRAST_SECONDS = {"quick": 0.012, "slow": 0.07}  # the widths of two Gaussians over time
SMOOTHING_PERIODS = 0.6  # a Gaussian this wide, in units of the pitch, leaves no trace of the harmonics
CHUNK_FRAMES, LEAST_LOG_WEIGHT = 32, -60.0  # more frames fall out of the cache, and smaller weights are slow
FRAME_GAIN_SECONDS = 0.012  # the width of a Gaussian
ARTICULATION_MELS, ARTICULATION_SECONDS = 4.0, 0.04  # the widths of two Gaussians
ARTICULATION_HZ, ARTICULATION_NATS = (1000.0, 2000.0), (-1.5, 1.5)  # over which it sets in, and its limits
BRIGHTER = 1.2  # than the singer, that a source must be to lend its top; a sliver would only bring its voice along
TOP_MELS = 1.0  # the width of the Gaussian that takes the harmonics out of the source's top
TOP_LEAK_NATS = 3.0  # the most by which that may raise a band, so that the source's own cut-off stays
JOIN_SHARE = 0.7  # of the singer's bandwidth, from which up the source's top is matched to the singer's level
TOP_GAIN_NATS = (-2.0, 0.5)  # the limits of that match


class Shaping(NamedTuple):
    """The amounts of the post-filters. In a stream, those that may change while it runs are tensors."""

    diction: float
    contrast: float
    sharpen: float | Tensor
    formant: float | Tensor
    bandwidth_hz: float | Tensor  # the singer's
    borrows: bool  # from the source: its articulation, and what lies above that bandwidth
    has_own_breath: bool = False  # and consonants, of which it then takes only the spectrum and the level


def postprocess_mel(
    mel: Tensor, source: Features, frames: Frames, shaping: Shaping, config: MelConfig, time: Timeline
) -> Tensor:
    """A generated log-mel [T, M] as it is to be sung."""
    if shaping.contrast:
        mel = deepen_contrast(mel, source, shaping.contrast, config, time.at("contrast"))
    if isinstance(shaping.sharpen, Tensor) or shaping.sharpen:
        mel = sharpen(mel, shaping.sharpen, config)
    if isinstance(shaping.formant, Tensor) or shaping.formant:
        mel = shift_formants(mel, source.pitch, shaping.formant, config)
    if shaping.borrows:
        mel = articulate(mel, source.mel, frames.wetness, config, time.at("articulation"))
        is_brighter = frames.bandwidth_hz > BRIGHTER * shaping.bandwidth_hz
        filled = partial(fill_top, mel, source, shaping.bandwidth_hz, is_brighter, config, time.at("top"))
        mel = time.if_needed(is_brighter, filled, mel)
    return level_frames(mel, source.mel, frames.rest, config, time.at("level"))


def sharpen(mel: Tensor, amount: float | Tensor, config: MelConfig) -> Tensor:
    """[T, M] with the peaks and valleys between those widths deeper by `amount`. Empty bands stay empty.

    Each broad stretch keeps its power, or the loudest peaks would take over and change the timbre.
    """
    live = above_floor(mel)

    def smoothed(values: Tensor, width: float) -> Tensor:
        weights = torch.from_numpy(band_gaussians(config, width)).to(mel)
        return (values * live) @ weights / (live.to(mel) @ weights).clamp(min=1e-6)

    amount = amount * (1 - crossover(config, *SHARPENED_HZ)).to(mel)
    sharp = mel + amount * (smoothed(mel, FINE_MELS) - smoothed(mel, BROAD_MELS)).where(live, 0)
    before, after = (smoothed((2 * each).exp(), BROAD_MELS) for each in (mel, sharp))
    return torch.where(live, sharp + (before / after).log() / 2, mel)


def deepen_contrast(
    mel: Tensor, features: Features, amount: float, config: MelConfig, time: Timeline = WHOLE
) -> Tensor:
    """[T, M] with its envelope's changes from one sound to the next deeper by `amount`. Empty bands stay empty."""
    envelope = mel - features.loudness[:, None] - STARTING_GATE * features.template
    quick, slow = (
        time.at(name).smoothed(envelope, width * config.frame_rate) for name, width in CONTRAST_SECONDS.items()
    )
    return torch.where(above_floor(mel), mel + amount * (quick - slow), mel)


def shift_formants(mel: Tensor, pitch: Tensor, semitones: float | Tensor, config: MelConfig) -> Tensor:
    """[T, M] with its envelope scaled along frequency. Empty bands stay empty."""
    edges = band_edges_hz(config).to(mel.device)
    centres, widths = edges[1:-1], edges[2:] - edges[:-2]
    live = above_floor(mel)
    summed = torch.stack([mel.exp() * widths * live, widths * live], -1)

    def envelope(at_hz: Tensor, frames: slice) -> Tensor:
        spread = (SMOOTHING_PERIODS * pitch[frames, None, None]).maximum(widths[:, None] / 2)
        weights = ((at_hz[:, None] - centres).square() * (-0.5 / spread.square())).clamp_(min=LEAST_LOG_WEIGHT).exp_()
        return torch.div(*(weights @ summed[frames]).unbind(-1)).log()

    chunks = [slice(start, start + CHUNK_FRAMES) for start in range(0, len(mel), CHUNK_FRAMES)]
    moved = (centres / 2 ** (semitones / 12)).minimum((centres * live).amax())
    change = torch.cat([envelope(moved, part) - envelope(centres, part) for part in chunks])
    return torch.where(live, mel + change, mel)


def articulate(mel: Tensor, source: Tensor, wetness: Tensor | None, config: MelConfig, time: Timeline) -> Tensor:
    """`mel` [T, M] with the `source` mel's quick changes of level in broad upper bands: its consonants and onsets.

    What lasts longer is timbre, and stays the singer's. A room blurs those changes, so a wet frame lends none.
    """
    both, weights = torch.stack([source, mel]), torch.from_numpy(band_gaussians(config, ARTICULATION_MELS)).to(mel)
    live = above_floor(both.amin(0))
    wanted, present = (((2 * both).exp() * live) @ weights + 1e-12).log().unbind()
    error = (wanted - present) / 2
    quick = (error - time.smoothed(error, ARTICULATION_SECONDS * config.frame_rate)).clamp(*ARTICULATION_NATS)
    share = crossover(config, *ARTICULATION_HZ).to(mel) * live
    return mel + quick * (share if wetness is None else share * (1 - sureness(wetness))[:, None])


def fill_top(
    mel: Tensor, source: Features, bandwidth_hz: float | Tensor, is_brighter: Tensor, config: MelConfig, time: Timeline
) -> Tensor:
    """[T, M] with the source's envelope above a dull singer's bandwidth, at the level at which the singer's ends."""
    centres, weights = band_edges_hz(config).to(mel)[1:-1], band_gaussians(config, TOP_MELS)
    heard, harmonics, is_missing = source.mel.exp(), STARTING_GATE * source.template, centres > bandwidth_hz
    envelope, tilt = log_mel(torch.stack([heard, harmonics.exp()]) @ torch.from_numpy(weights / weights.sum(0)).to(mel))
    join = ((centres > JOIN_SHARE * bandwidth_hz) & ~is_missing).to(mel)[:, None]
    gain = (log_mel(mel.exp() @ join) - log_mel(heard @ join)).clamp(*TOP_GAIN_NATS)
    gain = time.smoothed(gain, FRAME_GAIN_SECONDS * config.frame_rate)
    top = envelope.minimum(source.mel + TOP_LEAK_NATS) + gain + harmonics - tilt
    return torch.where(is_missing & is_brighter & above_floor(source.mel), top.clamp(min=LOG_FLOOR), mel)


def level_frames(mel: Tensor, source: Tensor, rest: Tensor, config: MelConfig, time: Timeline) -> Tensor:
    """`mel` [T, M] with the power of the `source` mel where that sings, and no band above it in a rest.

    Left alone, a voice makes consonants too soft, and sings a rest's hum or rumble.
    """
    edges, resting = band_edges_hz(config).to(mel), rest[:, None]
    wanted, present = ((2 * each + (edges[2:] - edges[:-2]).log()).logsumexp(1, True) / 2 for each in (source, mel))
    gain = time.smoothed((wanted - present) * (1 - resting), FRAME_GAIN_SECONDS * config.frame_rate)
    mel = torch.where(above_floor(mel), mel + gain, mel)
    return mel.lerp(mel.minimum(source + math.log(REST_MARGIN)), resting)
