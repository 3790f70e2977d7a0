"""Synthesis from a recording: its own waveform, filtered until its mel is the one wanted.

The mel decides the spectrum. The recording supplies what a mel cannot hold: phase, jitter, breath, rasp and the
bursts of consonants.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.audio.levels import REST_MARGIN
from melisma.audio.mel import LOG_FLOOR, band_edges_hz
from melisma.models.vocoders.interface import Position
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.records import Melody

# The widths of two Gaussians over time. A gain that changes from frame to frame roughens the voice, so it is smoothed
# by the first. That lowers the spectrum's peaks, and so the likeness, which a correction over the second brings back.
GAIN_SECONDS, CORRECTION_SECONDS = 0.012, 0.093
REACH = 3  # of a Gaussian, in widths
UNVOICED_DEPTH = 0.5  # of the gain in dB: consonants and breaths gain more from being left alone than they lose
UNVOICED_DETAIL_HZ = 300.0  # a filter with finer detail would ring, and smear the pulses of fry
ROUGH, CLEAN = 0.9, 0.97  # correlation of one period with the next
CROSSOVER = 0.05  # of the bandwidth, over which the recording gives way to pulses
LEAST_GAIN = 1e-6
PHASE_RANGE = 4.0  # nats of gain, either way, that shape the filter's phase


class Excitation(NamedTuple):
    """A block of the recording."""

    audio: Tensor  # [T * hop], already at the wanted pitch
    rest: Tensor  # [T] from 0 to 1
    bandwidth_hz: float
    fill: bool  # with pulses and noise, above the bandwidth


class SourceFilter:
    def __init__(self, vocoder: WeightlessVocoder) -> None:
        self.vocoder, self.transform, mel = vocoder, vocoder.transform, vocoder.mel
        self.gain_frames, self.correction_frames = GAIN_SECONDS * mel.frame_rate, CORRECTION_SECONDS * mel.frame_rate
        self.context_frames = vocoder.context_frames + round(REACH * (self.gain_frames + self.correction_frames))
        self.edges = band_edges_hz(mel).to(vocoder.device)
        self.hz = torch.linspace(0, mel.sample_rate / 2, mel.fft_size // 2 + 1, device=vocoder.device)

    def __call__(self, mel: Tensor, melody: Melody, position: Position, source: Excitation) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples."""
        wanted = mel.exp() * (mel > LOG_FLOOR + 1e-3)
        spectrum = self.filtered(wanted, melody.to(mel.device), position, source)
        return self.transform.istft(self.vocoder.refit(spectrum, wanted).last)

    def filtered(self, wanted: Tensor, melody: Melody, position: Position, source: Excitation) -> Tensor:
        """Complex [T, bins], from mel magnitudes [T, M]."""
        spectrum = self.transform.stft(source.audio)
        present = self.transform.bands(spectrum)
        target = self._target(wanted, present, melody, self._periodicity(spectrum, melody.pitch))
        gain = self._log_gain(target, present, melody.voiced, source.rest[:, None])
        # An empty band's gain is huge, and would spill into the last full one.
        last = max(int((self.edges[1:-1] <= source.bandwidth_hz).sum()) - 1, 0)
        gain[:, last:] = gain[:, last : last + 1].clone()
        above = ((self.hz / source.bandwidth_hz - 1) / CROSSOVER + 1).clamp(0, 1) * source.fill
        angle = self.vocoder.minimum_phase(gain.clamp(-PHASE_RANGE, PHASE_RANGE) @ self.vocoder.spread, melody.pitch)
        size = (gain @ self.vocoder.spread).exp() * (self.vocoder.spread.any(0) * (1 - above).sqrt())
        spectrum *= torch.polar(size, angle)
        if source.fill:
            pulses = self.vocoder.excitation(melody, self.vocoder.sources(melody.pitch, position))
            spectrum += self.vocoder.fit(pulses, wanted) * (self.vocoder.dispersion * 1j).exp() * above.sqrt()
        return spectrum

    def _periodicity(self, spectrum: Tensor, pitch: Tensor) -> Tensor:
        """[T]: the autocorrelation at one period, less the window's own effect on it."""
        power, turns = spectrum.real.square() + spectrum.imag.square(), self.hz / pitch[:, None]
        comb = torch.cos(2 * torch.pi * turns)
        window = torch.fft.rfft(self.transform.window).abs().square()
        window[0] /= 2
        return (power * comb).sum(1) / (power.sum(1) + 1e-20) / (comb @ window / window.sum()).clamp(min=0.1)

    def _target(self, wanted: Tensor, present: Tensor, melody: Melody, periodicity: Tensor) -> Tensor:
        """[T, M]. A voice generates clean harmonics, and fitting a rough sound to them would comb out its breath or
        rasp. Such a frame takes only the wanted envelope."""
        width = torch.where(melody.voiced, melody.pitch, UNVOICED_DETAIL_HZ)
        envelope = present * (self._power_around(wanted, width) / self._power_around(present, width)).sqrt()
        detail = (((periodicity - ROUGH) / (CLEAN - ROUGH)).clamp(0, 1) * melody.voiced)[:, None]
        return wanted**detail * envelope ** (1 - detail) * (wanted > 0)

    def _power_around(self, bands: Tensor, width_hz: Tensor) -> Tensor:
        """[T, M]: the power in the stretch of `width_hz` [T] around each band."""
        centres, widths = self.edges[1:-1], (self.edges[2:] - self.edges[:-2]) / 2
        power = bands.square() * widths
        higher = F.pad(power.flip(1).cumsum(1).flip(1), (0, 1))  # summed downwards, so that the faint bands count
        starts = centres - widths / 2

        def above(hz: Tensor) -> Tensor:
            band = (torch.searchsorted(starts, hz) - 1).clamp(min=0)
            return higher.gather(1, band) - ((hz - starts[band]) / widths[band]).clamp(0, 1) * power.gather(1, band)

        half = (width_hz[:, None] / 2).maximum(widths / 2)
        return (above(centres - half) - above(centres + half)).maximum(power / 2) + 1e-30

    def _log_gain(self, target: Tensor, present: Tensor, voiced: Tensor, rest: Tensor) -> Tensor:
        """[T, M]"""
        exact, sounding = (target / present).clamp(min=LEAST_GAIN).log(), 1 - rest + 1e-3
        gain = _smoothed(exact * sounding, self.gain_frames) / _smoothed(sounding, self.gain_frames)
        reached, aimed = ((present * each.exp()).square() * sounding for each in (gain, exact))
        gain += (_smoothed(aimed, self.correction_frames) / _smoothed(reached, self.correction_frames)).log() / 2
        depth = UNVOICED_DEPTH + (1 - UNVOICED_DEPTH) * _smoothed(voiced[:, None].float(), self.gain_frames / 2)
        gain *= torch.where(target > 0, depth, 1)
        return gain.lerp(gain.clamp(max=torch.tensor(REST_MARGIN).log().item()), rest)


def _smoothed(values: Tensor, frames: float) -> Tensor:
    """[T, M], by a Gaussian over time."""
    reach = round(REACH * frames)
    weights = (-(torch.arange(-reach, reach + 1, device=values.device) / frames).square() / 2).softmax(0)
    return F.pad(values.T, (reach, reach), "replicate").unfold(1, len(weights), 1).matmul(weights).T
