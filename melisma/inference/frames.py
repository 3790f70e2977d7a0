"""What both analysers make, a file's and a stream's, and what the renderer takes."""

from typing import NamedTuple

import torch
from torch import Tensor

from melisma.config import FeatureConfig
from melisma.dsp.filters import ORDER
from melisma.dsp.levels import RUMBLE_HZ
from melisma.dsp.mel import MelTransform
from melisma.dsp.seeds import LOOP_FRAMES, SeedUse, noise_at
from melisma.io.devices import upload
from melisma.models.vocoders.interface import Position


class Frames(NamedTuple):
    """T mel frames of the source, at its own level, and the melody to sing them to."""

    audio: Tensor  # [(T - 1) * hop + fft_size] the samples under the frames' windows
    spectrum: Tensor  # complex [T, bins] of those windows, without rumble
    bandwidth_hz: Tensor  # [1]
    content: Tensor  # [T, C]
    wetness: Tensor | None  # [T] a `RoomEstimate`'s, if the analyser has estimated that
    source_pitch: Tensor | None  # [T] Hz, unless it is known to be the pitch to sing
    pitch: Tensor  # [T] Hz, held through unvoiced frames
    phases: Tensor  # [2] the cycles of those two pitches before the first frame
    voiced: Tensor  # [T] bool
    rest: Tensor  # [T] from 0, where the singer makes a sound, to 1
    singing_rms: Tensor  # [T] the level of the phrase
    gate_rms: Tensor  # [T] below which the output is muted
    hiss: Tensor  # these two are from a `NoiseLoop`
    draws: Tensor
    noise: Tensor  # [T, M] standard normal, from which the diffusion starts
    position: Position


def rumble_filter(config: FeatureConfig) -> Tensor:
    """[bins]: a voice that levels its audio also takes the rumble out of it."""
    hz = torch.fft.rfftfreq(config.mel.fft_size, 1 / config.mel.sample_rate)
    return (1 + (RUMBLE_HZ / hz) ** (2 * ORDER)).rsqrt() if config.level else torch.ones_like(hz)


class NoiseLoop:
    """The noise of a synthesised voice. It repeats, and so is drawn and transformed only once."""

    def __init__(self, transform: MelTransform, seed: int) -> None:
        noise = torch.from_numpy(noise_at(seed, SeedUse.VOCODER, 0, LOOP_FRAMES * transform.config.hop))
        noise, padding = upload(noise, transform.window.device), transform.padding
        self._hiss = transform.spectrum(torch.cat([noise[-padding:], noise, noise[:padding]]))
        self._draws = noise.view(LOOP_FRAMES, -1)

    def __call__(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """For these frames [T] of a song: the spectrum of white noise, and [T, hop] standard normal values."""
        rows = frames % LOOP_FRAMES
        return self._hiss[rows], self._draws[rows]
