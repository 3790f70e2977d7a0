"""A vocoder with nothing to train: pulses and noise, filtered until their mel is the one wanted."""

from typing import NamedTuple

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
NOISE_CURVE = ((0, 0.0001), (2000, 0.001), (5000, 0.02), (9000, 0.25), (14_000, 0.8))
DELAY_CURVE = ((0, -0.001), (1000, 0.0), (4000, 0.001))  # seconds, by frequency in Hz
PHASE_RANGE = 7.0  # nats below a frame's peak that shape its phase
PHASE_DETAIL_HZ = 200.0  # finer ripples of the envelope than this, or than the harmonics, do not


class Spectra(NamedTuple):
    """The last round, as complex [T, bins]."""

    before: Tensor
    heard: Tensor  # the STFT of the audio that `before` makes
    last: Tensor


class WeightlessVocoder(Vocoder):
    """Each of the `rounds` makes the STFT consistent and fits it again. They help true mels most."""

    spread: Tensor
    noise_share: Tensor
    dispersion: Tensor

    def __init__(self, mel: MelConfig, rounds: int) -> None:
        super().__init__(mel)
        self.transform, self.rounds = MelTransform(mel), rounds
        self.context_frames = 16 + min(rounds, 32)
        filters = self.transform.filters
        self.register_buffer(
            "spread", (filters / filters.sum(1, keepdim=True).clamp(min=1e-12)).T.contiguous(), persistent=False
        )
        hz = np.linspace(0, mel.sample_rate / 2, len(filters))
        share, delay = (torch.tensor(np.interp(hz, *np.transpose(curve))) for curve in (NOISE_CURVE, DELAY_CURVE))
        self.register_buffer("noise_share", share.float(), persistent=False)
        self.register_buffer("dispersion", (-2 * torch.pi * hz[1] * delay.cumsum(0)).float(), persistent=False)

    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        return self.transform.istft(self.spectra(mel, melody, self.sources(melody.pitch, position)).last)

    def sources(self, pitch: Tensor, position: Position) -> Tensor:
        """[T] Hz to the pulses and the noise, [2, T * hop]."""
        pulses = pulse_train(pitch.cpu(), self.mel, position.phase)
        noise = noise_at(position.seed, Stream.VOCODER, position.frame * self.mel.hop, len(pulses))
        return torch.stack([pulses, torch.from_numpy(noise)]).to(self.device)

    def spectra(self, mel: Tensor, melody: Melody, sources: Tensor) -> Spectra:
        """Any batch dimensions may come in front."""
        wanted = mel.exp() * (mel > LOG_FLOOR + 1e-3)  # the floor stands for nothing at all
        spectrum = self.excitation(melody, sources) * self._phases(mel, melody.pitch.to(self.device))
        for _ in range(FITS):
            spectrum = self.fit(spectrum, wanted)
        return self.refit(spectrum, wanted)

    def excitation(self, melody: Melody, sources: Tensor) -> Tensor:
        """Complex [T, bins]: the pulses and the noise, mixed."""
        pulses, noise = self.transform.stft(sources).unbind(-3)
        share = torch.where(melody.voiced.to(self.device)[..., None], self.noise_share, 1.0)
        return pulses * (1 - share).sqrt() + noise * share.sqrt()

    def fit(self, spectrum: Tensor, wanted: Tensor) -> Tensor:
        """Scale each bin by the ratio of the wanted mel to the present one, in the bands that it belongs to."""
        return spectrum * ((wanted / self.transform.bands(spectrum).clamp(min=1e-12)) @ self.spread)

    def refit(self, spectrum: Tensor, wanted: Tensor) -> Spectra:
        """The rounds."""
        before, heard = spectrum, spectrum
        for done in range(self.rounds):
            before, previous, heard = spectrum, heard, self.transform.stft(self.transform.istft(spectrum))
            spectrum = self.fit(heard + MOMENTUM * (heard - previous) if done else heard, wanted)
        return Spectra(before, heard, spectrum)

    def _phases(self, mel: Tensor, pitch: Tensor) -> Tensor:
        """[T, bins] of unit size. Bare pulses buzz and peak far above a real voice, whose throat rings after each
        one: so give them the minimum phase of the mel's envelope, and delay their highs a little."""
        log_magnitude = mel.maximum(mel.amax(-1, keepdim=True) - PHASE_RANGE) @ self.spread
        angle = self.minimum_phase(log_magnitude, pitch) + self.dispersion
        return torch.polar(torch.ones_like(angle), angle)

    def minimum_phase(self, log_magnitude: Tensor, pitch: Tensor) -> Tensor:
        """[T, bins] in radians: that of a filter which rings only after a pulse, and has this envelope."""
        config = self.mel
        inner = torch.nn.functional.pad(log_magnitude[..., 1:-1], (1, 1), "replicate")  # no band covers the end bins
        lags = torch.arange(config.fft_size, device=inner.device)
        half_period = config.sample_rate / pitch.clamp(min=PHASE_DETAIL_HZ)[..., None] / 2
        lifter = 2 * (lags > 0) * torch.cos(torch.pi / 2 * (lags / half_period).clamp(max=1)) ** 2
        return torch.fft.rfft(torch.fft.irfft(inner, config.fft_size) * lifter).imag
