"""What one singer sings of one part of a song, and the changes that make it another take."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.config.conversion import RETAKE_KEYS
from melisma.dsp.pulse import phases_of
from melisma.inference.request import Excited, Request
from melisma.inference.windows import Curves
from melisma.music.doubling import Variation

MOST_CORRECTION = 0.01  # of the pitch, by which a retake's pulses are brought back into step
UNVOICED_WEIGHT = 100.0  # there the pitch is not heard


@dataclass(frozen=True)
class PartTake:
    """The arrays cover the frames of its `curves`."""

    request: Request
    excitation: Excited
    curves: Curves
    gain: np.ndarray  # [T], and 0 where they rest
    delay: np.ndarray | None = None  # [T] frames by which they are behind the source

    @cached_property
    def identity(self) -> object:
        """Two takes of one song that have the same sound the same."""
        settings = [getattr(self.request.settings, key) for key in RETAKE_KEYS]
        digest = hashlib.sha256(self.curves.pitch.numpy().tobytes() + self.gain.tobytes()).digest()
        return self.request.singer, *settings, self.curves.start, digest

    def varied(self, variation: Variation) -> "PartTake":
        curves, delay = self.curves, variation.delay

        def late(curve: Tensor, factor: np.ndarray | float = 1.0) -> Tensor:
            return torch.from_numpy(delay_curve(curve.numpy() * factor, delay))

        speed = torch.from_numpy(1 - np.gradient(delay)).float()
        source = Melody(late(curves.source.pitch) * speed, late(curves.source.voiced) > 0.5)
        curves = Curves(source, late(curves.pitch, 2 ** (variation.semitones / 12)), late(curves.rest))
        settings = self.request.settings
        request = replace(self.request, settings=replace(settings, formant=settings.formant + variation.formant))
        return PartTake(request, self.excitation, curves, delay_curve(self.gain * variation.gain, delay), delay)

    def in_step_with(self, other: "PartTake", mel: MelConfig) -> "PartTake":
        """With as many cycles, but for whole ones, where their pitch differs. Their pulses then join at both ends."""
        pitch, voiced = self.curves.pitch.double(), self.curves.source.voiced
        weights = (pitch != other.curves.pitch) * torch.where(voiced, 1.0, UNVOICED_WEIGHT)
        surplus = (pitch - other.curves.pitch).sum() / mel.frame_rate
        correction = (surplus - surplus.round()) * mel.frame_rate * weights / weights.sum().clamp(min=1)
        if (correction.abs() * voiced > MOST_CORRECTION * pitch).any():
            return self
        return replace(self, curves=replace(self.curves, pitch=(pitch - correction).clamp(min=1).float()))

    def cropped(self, margin: int, mel: MelConfig) -> "PartTake":
        """Of a whole song's take, where it is heard, and so many frames on either side."""
        heard, curves = np.flatnonzero(self.gain), self.curves
        frames = slice(start := max(int(heard[0]) - margin, 0), heard[-1] + 1 + margin)
        phases = phases_of(torch.stack([curves.source.pitch, curves.pitch]), mel)[:, start].clone()
        whole = (curves.source.pitch, curves.source.voiced, curves.pitch, curves.rest)
        own, voiced, pitch, rest = (each[frames].clone() for each in whole)
        delay = None if self.delay is None else self.delay[frames].copy()
        curves = Curves(Melody(own, voiced), pitch, rest, start, phases)
        return replace(self, curves=curves, gain=self.gain[frames].copy(), delay=delay)


def delay_curve(curve: np.ndarray, delay: np.ndarray) -> np.ndarray:
    """[T], late by `delay` [T] frames."""
    frames = np.arange(len(curve))
    return np.interp(frames - delay, frames, curve).astype(np.float32)
