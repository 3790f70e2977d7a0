"""A vocoder with nothing to train: pulses and noise, filtered until their mel is the one wanted."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.dsp.mel import BandedMatrix, MelTransform, above_floor
from melisma.dsp.pulse import pulse_train
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.io.devices import upload
from melisma.models.vocoders.interface import Position, Vocoder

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
    consistent: Tensor  # the STFT of the audio that `before` makes
    last: Tensor


class WeightlessVocoder(Vocoder):
    """A source-filter synthesiser. Each of the `rounds` is a Griffin-Lim iteration, which helps true mels most."""

    spread: Tensor
    noise_share: Tensor
    dispersion: Tensor
    to_cepstrum: Tensor  # [M, lags]
    to_phase: Tensor  # [lags, bins]

    def __init__(self, mel: MelConfig, rounds: int) -> None:
        super().__init__(mel)
        self.transform, self.rounds = MelTransform(mel), rounds
        self.context_frames = 16 + min(rounds, 32)
        filters = self.transform.filters
        self.register_buffer(
            "spread", (filters / filters.sum(1, keepdim=True).clamp(min=1e-12)).T.contiguous(), persistent=False
        )
        self.to_bins = BandedMatrix(self.spread)
        hz = np.linspace(0, mel.sample_rate / 2, len(filters))
        share, delay = (torch.tensor(np.interp(hz, *np.transpose(curve))) for curve in (NOISE_CURVE, DELAY_CURVE))
        self.register_buffer("noise_share", share.float(), persistent=False)
        self.register_buffer("dispersion", (-2 * torch.pi * hz[1] * delay.cumsum(0)).float(), persistent=False)
        # So few lags shape the phase that two matrices are quicker than two FFTs.
        lags = slice(1, 1 + int(mel.sample_rate / PHASE_DETAIL_HZ / 2))
        inner = torch.nn.functional.pad(self.spread[:, 1:-1], (1, 1), "replicate")  # no band covers the end bins
        impulses = torch.eye(min(lags.stop, mel.fft_size), mel.fft_size)[lags]
        self.register_buffer("to_cepstrum", torch.fft.irfft(inner, mel.fft_size)[:, lags].clone(), persistent=False)
        self.register_buffer("to_phase", torch.fft.rfft(impulses).imag.contiguous(), persistent=False)

    def synthesize(self, mel: Tensor, melody: Melody, sources: Tensor) -> Tensor:
        return self.transform.istft(self.spectra(mel, melody, sources).last)

    def sources(self, pitch: Tensor, position: Position) -> Tensor:
        """[T] Hz to the pulses and the noise, [2, T * hop]."""
        pulses = pulse_train(pitch.cpu(), self.mel, position.phase)
        noise = noise_at(position.seed, SeedUse.VOCODER, position.frame * self.mel.hop, len(pulses))
        return upload(torch.stack([pulses, torch.from_numpy(noise)]), self.device)

    def spectra(self, mel: Tensor, melody: Melody, sources: Tensor) -> Spectra:
        """The STFT of the `sources`, fitted to the mel. Any batch dimensions may come in front."""
        pulses, noise = (self.transform.stft(each) for each in sources.unbind(-2))
        return self.shaped(self.mixed(melody, pulses, noise), mel, melody)

    def shaped(self, excitation: Tensor, mel: Tensor, melody: Melody) -> Spectra:
        wanted = mel.exp() * above_floor(mel)  # the floor stands for nothing at all
        spectrum = excitation * self.phases(mel, melody.pitch.to(self.device))
        for _ in range(FITS):
            spectrum = self.fit(spectrum, wanted)
        return self.refit(spectrum, wanted)

    def mixed(self, melody: Melody, pulses: Tensor, noise: Tensor) -> Tensor:
        """Complex [T, bins], from the spectra of the pulses and of the noise."""
        share = torch.where(melody.voiced.to(self.device)[..., None], self.noise_share, 1.0)
        return pulses * (1 - share).sqrt() + noise * share.sqrt()

    def fit(self, spectrum: Tensor, wanted: Tensor) -> Tensor:
        """Scale each bin by the ratio of the wanted mel to the present one, in the bands that it belongs to."""
        return spectrum * self.to_bins(wanted / self.transform.bands(spectrum).clamp(min=1e-12))

    def refit(self, spectrum: Tensor, wanted: Tensor) -> Spectra:
        """Griffin-Lim with momentum: each round makes the STFT consistent, and fits it to the mel again."""
        before, consistent = spectrum, spectrum
        for done in range(self.rounds):
            before, previous, consistent = spectrum, consistent, self.transform.stft(self.transform.istft(spectrum))
            spectrum = self.fit(consistent + MOMENTUM * (consistent - previous) if done else consistent, wanted)
        return Spectra(before, consistent, spectrum)

    def phases(self, mel: Tensor, pitch: Tensor) -> Tensor:
        """[T, bins] of unit size. Bare pulses buzz and peak far above a real voice, whose throat rings after each
        one: so give them the minimum phase of the mel's envelope, and delay their highs a little."""
        angle = self.minimum_phase(mel.maximum(mel.amax(-1, keepdim=True) - PHASE_RANGE), pitch) + self.dispersion
        return torch.complex(angle.cos(), angle.sin())

    def minimum_phase(self, log_bands: Tensor, pitch: Tensor) -> Tensor:
        """[T, M] to [T, bins] in radians: the phase of a filter with this envelope that rings only after a pulse."""
        lags = torch.arange(1, len(self.to_phase) + 1, device=log_bands.device)
        half_period = self.mel.sample_rate / pitch.clamp(min=PHASE_DETAIL_HZ)[..., None] / 2
        lifter = 2 * torch.cos(torch.pi / 2 * (lags / half_period).clamp(max=1)) ** 2
        return (log_bands @ self.to_cepstrum * lifter) @ self.to_phase
