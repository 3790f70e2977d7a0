"""Synthesis from a recording: its own waveform, filtered until its mel is the one wanted.

The mel decides the spectrum. The recording supplies what a mel cannot hold: phase, jitter, breath, rasp and the
bursts of consonants.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import LOG_FLOOR, MelTransform, band_edges_hz, power_of
from melisma.dsp.smoothing import REACH, smoothed
from melisma.models.vocoders.interface import Position
from melisma.models.vocoders.weightless import Sources, WeightlessVocoder

# The widths of two Gaussians over time. A gain that changes from frame to frame roughens the voice, so it is smoothed
# by the first. That lowers the spectrum's peaks, and so the likeness, which a correction over the second brings back.
GAIN_SECONDS, CORRECTION_SECONDS = 0.012, 0.093
UNVOICED_DEPTH = 0.5  # of the gain in dB: consonants and breaths gain more from being left alone than they lose
UNVOICED_DETAIL_HZ = 300.0  # a filter with finer detail would ring, and smear the pulses of fry
ROUGH, CLEAN = 0.9, 0.97  # correlation of one period with the next
ROUGHER_NATS = (0.5, 3.0)  # of noise power that an envelope adds: none is combed out at the first, all at the second
CROSSOVER = 0.05  # of the bandwidth, over which the recording gives way to pulses
FILL_MARGIN = 4  # bands below the bandwidth from which the fill is made, so that each band in the crossover is whole
ONLY_NOISE_HZ = 12_000.0  # above it a voice is mostly noise, so pulses are not worth their time
LEAST_GAIN = 1e-6
PHASE_RANGE = 4.0  # nats of gain, either way, that shape the filter's phase


class Excitation(NamedTuple):
    """A block of the recording."""

    spectrum: Tensor  # complex [T, bins], already at the wanted pitch
    rest: Tensor  # [T] from 0 to 1
    bandwidth_hz: float | Tensor
    fill: bool  # with pulses and noise, above the bandwidth
    ratio: Tensor | float = 1.0  # [T] by which its pitch was moved
    dry: Tensor | float = 1.0  # [T] the singer's share of its amplitude, beside the room's

    @property
    def hidden_noise(self) -> Tensor:
        """To raise a pitch the shifter repeats periods, noise and all, so there was about this many times as much."""
        return torch.as_tensor(self.ratio).clamp(min=1).sqrt()

    def beyond_bandwidth(self, hz: Tensor) -> Tensor:
        """From 0 where it has sound to 1 where it has none."""
        return ramp(hz / self.bandwidth_hz, 1 - CROSSOVER, 1)


class Periodicity:
    """The autocorrelation at one period, less the window's own effect on it."""

    def __init__(self, transform: MelTransform) -> None:
        self.window_power = torch.fft.rfft(transform.window).abs().square()
        self.window_power[0] /= 2
        self.hz = torch.linspace(0, transform.config.sample_rate / 2, len(self.window_power)).to(self.window_power)

    def __call__(self, powers: list[Tensor], pitch: Tensor) -> list[Tensor]:
        """Each [T, bins] to [T]."""
        comb = (self.hz * (2 * torch.pi / pitch[:, None])).cos_()
        of_window = (comb @ self.window_power / self.window_power.sum()).clamp(min=0.1)
        return [torch.linalg.vecdot(power, comb) / (power.sum(1) + 1e-20) / of_window for power in powers]


class SourceFilter:
    def __init__(self, vocoder: WeightlessVocoder) -> None:
        self.vocoder, self.transform, mel = vocoder, vocoder.transform, vocoder.mel
        self.gain_frames, self.correction_frames = GAIN_SECONDS * mel.frame_rate, CORRECTION_SECONDS * mel.frame_rate
        self.context_frames = vocoder.context_frames + round(REACH * (2 * self.gain_frames + self.correction_frames))
        edges = band_edges_hz(mel).to(vocoder.device)
        self.centres, self.widths = edges[1:-1], (edges[2:] - edges[:-2]) / 2
        self.envelope, self.periodicity = Envelope(mel).to(vocoder.device), Periodicity(self.transform)
        self.hz = self.periodicity.hz
        self.covered = vocoder.spread.sum(0) > 0  # the bins that lie in a band

    def __call__(self, mel: Tensor, melody: Melody, position: Position, source: Excitation) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples."""
        wanted = mel.exp() * (mel > LOG_FLOOR + 1e-3)
        spectrum = self.filtered(wanted, melody.to(mel.device), position, source)
        return self.transform.istft(self.vocoder.refit(spectrum, wanted).last)

    def spectrum(self, mel: Tensor, melody: Melody, sources: Sources, source: Excitation) -> Tensor:
        """Its STFT from tensors alone, for a graph. It makes the fill in every band."""
        wanted = mel.exp() * (mel > LOG_FLOOR + 1e-3)
        fill = self._fill(self.vocoder.mixed(melody, sources.pulses, sources.hiss), wanted, source, 0)
        return self._below_bandwidth(wanted, melody, source) + fill

    def filtered(self, wanted: Tensor, melody: Melody, position: Position, source: Excitation) -> Tensor:
        """Complex [T, bins], from mel magnitudes [T, M]."""
        spectrum, vocoder = self._below_bandwidth(wanted, melody, source), self.vocoder
        if source.fill:
            last = int((self.centres <= source.bandwidth_hz).sum()) - 1
            first = int((self.hz < self.centres[max(last - FILL_MARGIN, 0)]).sum())
            if self.hz[first] > ONLY_NOISE_HZ:
                synthetic = vocoder.noise_loop(position.seed)(position.frames(len(melody), vocoder.device))[0][
                    :, first:
                ]
            else:
                synthetic = vocoder.excitation(melody, vocoder.sources(melody.pitch, position), first)
            spectrum[:, first:] += self._fill(synthetic, wanted, source, first)
        return spectrum

    def _below_bandwidth(self, wanted: Tensor, melody: Melody, source: Excitation) -> Tensor:
        power = power_of(source.spectrum)
        present = self.transform.bands_of_power(power)
        target = self._target(wanted, present, melody, power, source.hidden_noise)
        gain = self._log_gain(target, present, melody.voiced, source.rest[:, None])
        # An empty band's gain is huge, and would spill into the last full one.
        last = ((self.centres <= source.bandwidth_hz).sum() - 1).clamp(min=0)
        gain = gain.index_select(1, torch.arange(len(self.centres), device=gain.device).minimum(last))
        angle = self.vocoder.minimum_phase(gain.clamp(-PHASE_RANGE, PHASE_RANGE), melody.pitch)
        size = (
            self.vocoder.to_bins(gain / math.log(2)).exp2_().mul_(self.covered * (1 - self._fill_share(source)).sqrt())
        )
        return source.spectrum * torch.complex(angle.cos().mul_(size), angle.sin().mul_(size))

    def _fill_share(self, source: Excitation) -> Tensor:
        """[bins], of the power."""
        return source.beyond_bandwidth(self.hz) * source.fill

    def _fill(self, synthetic: Tensor, wanted: Tensor, source: Excitation, first: int) -> Tensor:
        """Complex [T, bins from `first`]: pulses and noise with the wanted mel, above the bandwidth."""
        size, angle = self._fill_share(source)[first:].sqrt(), self.vocoder.dispersion[first:]
        return self.vocoder.fit(synthetic, wanted, first) * torch.complex(size * angle.cos(), size * angle.sin())

    def _target(self, wanted: Tensor, present: Tensor, melody: Melody, power: Tensor, hidden: Tensor) -> Tensor:
        """[T, M]. A voice generates clean harmonics, and fitting a rough sound to them would comb out its breath or
        rasp. Such a frame takes only the wanted envelope."""
        width = torch.where(melody.voiced, melody.pitch, UNVOICED_DETAIL_HZ)
        tilt = torch.div(*self.envelope.mean_around(torch.stack([wanted, present]).square(), width))
        periodicities = self.periodicity([power, self.vocoder.to_bins(tilt).mul_(power)], melody.pitch)
        noise, tilted_noise = (((1 - each) * hidden).clamp(min=1 - CLEAN) for each in periodicities)
        # An envelope that lifts the noisy bands would make it rougher than it was, which some of the combing undoes.
        roughened = ramp((tilted_noise / noise).log(), *ROUGHER_NATS)
        detail = (ramp(1 - noise, ROUGH, CLEAN).maximum(roughened) * melody.voiced)[:, None]
        return wanted**detail * (present * tilt.sqrt()) ** (1 - detail) * (wanted > 0)

    def _log_gain(self, target: Tensor, present: Tensor, voiced: Tensor, rest: Tensor) -> Tensor:
        """[T, M]"""
        exact, sounding = (target / present).clamp(min=LEAST_GAIN).log(), 1 - rest + 1e-3
        gain = smoothed(exact * sounding, self.gain_frames) / smoothed(sounding, self.gain_frames)
        reached, aimed = ((present * each.exp()).square() * sounding for each in (gain, exact))
        gain += (smoothed(aimed, self.correction_frames) / smoothed(reached, self.correction_frames)).log() / 2
        depth = UNVOICED_DEPTH + (1 - UNVOICED_DEPTH) * smoothed(voiced[:, None].float(), self.gain_frames / 2)
        gain *= torch.where(target > 0, depth, 1)
        reached, aimed = ((present * each.exp()).square() @ self.widths[:, None] for each in (gain, exact))
        return gain + smoothed((aimed / reached).log() / 2 * (1 - rest), self.gain_frames)  # each frame keeps its power


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """0 up to `low`, and 1 from `high`."""
    return ((values - low) / (high - low)).clamp(0, 1)
