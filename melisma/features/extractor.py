"""Audio to `Features`, the same way for the cache, online training and conversion."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import FeatureConfig
from melisma.dsp.mel import MelTransform
from melisma.dsp.pulse import pulse_train
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.features.content import ContentEncoder
from melisma.features.pitch import PitchTracker
from melisma.io.devices import upload
from melisma.modules.inputs import Features

TEMPLATE_NOISE = 0.03  # against pulses of unit power; it sets how deep the valleys between harmonics go


class FeatureExtractor:
    """`config` is the given one with each hub encoder's revision filled in."""

    def __init__(self, config: FeatureConfig, device: torch.device, folders: Sequence[Path | None] = ()) -> None:
        self.device = device
        self.mel = MelTransform(config.mel).to(device)
        self.pitch = PitchTracker(config.pitch, config.mel)
        self.encoders = [
            ContentEncoder(content, config.mel, device, folder)
            for content, folder in zip(config.content, folders or [None] * len(config.content), strict=True)
        ]
        self.config = replace(config, content=tuple(encoder.config for encoder in self.encoders))

    @property
    def content_widths(self) -> tuple[int, ...]:
        return tuple(encoder.width for encoder in self.encoders)

    def quantised(self) -> "FeatureExtractor":
        """A quicker copy, whose content is rounded. See `ContentEncoder.quantised`."""
        quantised = copy.copy(self)
        quantised.encoders = [encoder.quantised() for encoder in self.encoders]
        return quantised

    def store_in(self, voice: Path) -> FeatureConfig:
        """Copy the encoders that are not on the hub into a voice's folder, and return the settings that name them."""
        return replace(self.config, content=tuple(each.store_in(voice, i) for i, each in enumerate(self.encoders)))

    @torch.no_grad()
    def __call__(self, audio: np.ndarray, melody: Melody | None = None, speed: float = 1.0) -> Features:
        """`audio` is mono, levelled and at the mel's rate. `melody` is the one to sing, if not the audio's own.

        The content alone is that of the audio played at `speed`.
        """
        return self.with_content(audio, self.pitch(audio) if melody is None else melody, self.content(audio, speed))

    def content(self, audio: np.ndarray, speed: float = 1.0) -> Tensor:
        """[T, C]: every encoder's output, side by side."""
        return torch.cat([encoder(audio, speed) for encoder in self.encoders], dim=1)

    def with_content(self, audio: np.ndarray, melody: Melody, content: Tensor) -> Features:
        """For a caller who has the costly features already."""
        mel, melody = self.mel(upload(torch.tensor(audio), self.device)), melody.to(self.device)
        return Features(mel, content, melody.pitch, melody.voiced, loudness(mel), harmonic_template(melody, self.mel))


def loudness(mel: Tensor) -> Tensor:
    """[T, M] to [T]: the log of each frame's Euclidean norm."""
    return torch.logsumexp(2 * mel, dim=-1) / 2


def harmonic_template(melody: Melody, transform: MelTransform) -> Tensor:
    """[T, M]: the mean-removed log-mel of a pulse train at the pitch, and of faint noise alone where unvoiced."""
    pulses = (
        pulse_train(melody.pitch, transform.config) * melody.voiced[:, None].expand(-1, transform.config.hop).flatten()
    )
    noise = upload(torch.from_numpy(noise_at(0, SeedUse.TEMPLATE, 0, len(pulses))), pulses.device)
    return template_of(transform.stft(pulses + TEMPLATE_NOISE * noise), transform)


def template_of(spectrum: Tensor, transform: MelTransform) -> Tensor:
    mel = transform.of_spectrum(spectrum)
    return mel - mel.mean(dim=-1, keepdim=True)
