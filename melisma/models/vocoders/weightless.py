"""A vocoder with nothing to train: pulses and noise, filtered until their mel is the one wanted."""

import numpy as np
import torch
from torch import Tensor

from melisma.audio.mel import LOG_FLOOR, MelTransform
from melisma.audio.pulse import pulse_train
from melisma.config import MelConfig
from melisma.models.vocoders.interface import SONG_START, Position, Vocoder
from melisma.records import Melody
from melisma.seeds import Stream, noise_at

FITS = 3
MOMENTUM = 0.9
# The noise's share of a voiced frame's power, by frequency in Hz.
NOISE_CURVE = ((0, 0.001), (2000, 0.01), (5000, 0.1), (9000, 0.5), (14_000, 0.9))


class WeightlessVocoder(Vocoder):
    """Each of the `rounds` makes the STFT consistent and fits it again. They help true mels most."""

    spread: Tensor
    noise_share: Tensor

    def __init__(self, mel: MelConfig, rounds: int) -> None:
        super().__init__()
        self.transform, self.rounds = MelTransform(mel), rounds
        self.context_frames = 16 + min(rounds, 32)
        filters = self.transform.filters
        self.register_buffer("spread", (filters / filters.sum(1, keepdim=True).clamp(min=1e-12)).T.contiguous())
        share = np.interp(np.linspace(0, mel.sample_rate / 2, len(filters)), *np.transpose(NOISE_CURVE))
        self.register_buffer("noise_share", torch.from_numpy(share).float())

    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        wanted = mel.exp() * (mel > LOG_FLOOR + 1e-3)  # the floor stands for nothing at all
        spectrum = self._excitation(melody, position).to(mel.device)
        for _ in range(FITS):
            spectrum = self._fit(spectrum, wanted)
        previous = None
        for _ in range(self.rounds):
            consistent = self.transform.stft(self.transform.istft(spectrum))
            pushed = consistent if previous is None else consistent + MOMENTUM * (consistent - previous)
            spectrum, previous = self._fit(pushed, wanted), consistent
        return self.transform.istft(spectrum)

    def _excitation(self, melody: Melody, position: Position) -> Tensor:
        config, device = self.transform.config, self.spread.device
        pulses = pulse_train(melody.pitch, config, position.phase).to(device)
        noise = torch.from_numpy(noise_at(position.seed, Stream.VOCODER, position.frame * config.hop, len(pulses)))
        share = torch.where(melody.voiced.to(device)[:, None], self.noise_share, 1.0)
        return self.transform.stft(pulses) * (1 - share).sqrt() + self.transform.stft(noise.to(device)) * share.sqrt()

    def _fit(self, spectrum: Tensor, wanted: Tensor) -> Tensor:
        """Scale each bin by the ratio of the wanted mel to the present one, in the bands that it belongs to."""
        return spectrum * ((wanted / self.transform.bands(spectrum).clamp(min=1e-12)) @ self.spread)
