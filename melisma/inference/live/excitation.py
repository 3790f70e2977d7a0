"""A stream's excitation: pulses at the wanted pitch, the source moved to it, and noise.

Each frame's window is made by itself, from the phases at its middle. Neighbouring windows agree where they overlap, as
far as the pitch holds, and nothing waits for audio beyond the window.
"""

import math

import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import FeatureConfig, MelConfig
from melisma.dsp.psola import MARK_DELAY, MAX_PULL, PRE_EMPHASIS
from melisma.dsp.pulse import pulses_at
from melisma.dsp.seeds import LOOP_FRAMES
from melisma.dsp.streaming import Carried, recent, trailing

LOCK_GAIN = 0.5  # of the marks' distance from the pulses, that a step takes back


def pulse_frames(pitch: Tensor, mel: MelConfig) -> Tensor:
    """[T, fft_size]"""
    cycles = _cycles_at_centres(pitch / mel.frame_rate)[:, None] + _cycles_from_centres(pitch, mel)
    return pulses_at(cycles - cycles.round(), pitch[:, None], mel.sample_rate)


def shifted_frames(audio: Tensor, source: Melody, ratio: Tensor, config: FeatureConfig) -> Tensor:
    """[T * hop] new samples to [T, fft_size], by PSOLA as `PitchShifter` does it. Unvoiced frames pass untouched."""
    mel, size, pull = config.mel, config.mel.fft_size, Carried(1)
    margin = math.ceil(mel.sample_rate / min(config.pitch.low_hz, 40))
    heard, ratio = trailing(audio, margin + size, mel.hop), ratio[:, None]
    speed, around = source.pitch / mel.frame_rate + pull.value, _cycles_from_centres(source.pitch, mel)
    phase = _cycles_at_centres(speed)[:, None] + around
    shifted = _cycles_at_centres(speed * ratio[:, 0])[:, None] + around * ratio

    # Each sample lies between the centres of two grains, and each grain is the source around its nearest mark.
    since = (shifted - shifted.floor()) - torch.tensor([0.0, 1.0])[:, None, None]
    there, period = phase - since / ratio, mel.sample_rate / source.pitch[:, None]
    places = torch.arange(margin, margin + size) + (there.round() - there) * period
    places = (places - period * (places > margin + size - 2)).clamp(0, margin + size - 2)
    rows = (whole := places.floor()).long()
    before, after = (each.expand(2, -1, -1).gather(2, rows) for each in (heard[:, :-1], heard[:, 1:]))
    windows = 0.5 + 0.5 * (math.pi * (since / ratio.clamp(max=1)).clamp(-1, 1)).cos()
    grains = (before.lerp(after, places - whole) * windows).sum(0)

    # A phase-locked loop draws the marks onto the glottal pulses.
    frames = heard[:, margin:]
    energy = (frames - PRE_EMPHASIS * heard[:, margin - 1 : -1]).square() * torch.hann_window(size)
    error = (energy * (math.tau * (phase + MARK_DELAY)).sin()).sum(1) / (energy.sum(1) + 1e-20) / -math.tau
    most = MAX_PULL * speed[-1:]
    pull.keep((LOCK_GAIN * (error * source.voiced).mean(0, True) / len(error)).clamp(-most, most))
    return frames.lerp(grains, source.voiced[:, None].float())


def _cycles_at_centres(speed: Tensor) -> Tensor:
    """[T] from each frame's cycles per hop."""
    last = Carried(1)
    cycles = last.value + recent(speed, 2).mean(1).cumsum(0)
    last.keep_final(cycles := cycles - cycles.floor())
    return cycles


def _cycles_from_centres(pitch: Tensor, mel: MelConfig) -> Tensor:
    """[T, fft_size]. Letting the pitch glide within a window did not raise the naturalness score."""
    return pitch[:, None] * ((torch.arange(mel.fft_size) - mel.fft_size / 2) / mel.sample_rate)


def looped_frames(count: int) -> Tensor:
    """[count]: the places in a `NoiseLoop` of the next frames."""
    last = Carried(1)
    frames = (last.value.long() + torch.arange(1, count + 1)) % LOOP_FRAMES
    last.keep_final(frames.float())
    return frames
