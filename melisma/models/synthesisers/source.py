"""Synthesis from a recording: its own waveform, filtered until its mel is the one wanted.

The mel decides the spectrum. The recording supplies what a mel cannot hold: phase, jitter, breath, rasp and the
bursts of consonants.
"""

import math

import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import above_floor, band_edges_hz, power_of
from melisma.dsp.timeline import GAUSSIAN_REACH, Timeline
from melisma.models.synthesisers.interface import Excitation, PlainPulses, ramp
from melisma.models.vocoders.weightless import WeightlessVocoder

# The widths of two Gaussians over time. A gain that changes from frame to frame roughens the voice, so it is smoothed
# by the first. That lowers the spectrum's peaks, and so the likeness, which a correction over the second brings back.
GAIN_SECONDS, CORRECTION_SECONDS = 0.012, 0.093
UNVOICED_DEPTH = 0.5  # of the gain in dB: consonants and breaths gain more from being left alone than they lose
UNVOICED_DETAIL_HZ = 300.0  # a filter with finer detail would ring, and smear the pulses of fry
ROUGH, CLEAN = 0.9, 0.97  # correlation of one period with the next
ROUGHER_NATS = (0.5, 3.0)  # of noise power that an envelope adds: none is combed out at the first, all at the second
LEAST_GAIN = 1e-6
PHASE_RANGE = 4.0  # nats of gain, either way, that shape the filter's phase


class SourceFilter(PlainPulses):
    takes_recording = True
    edges: Tensor

    def __init__(self, vocoder: WeightlessVocoder) -> None:
        super().__init__(vocoder)
        self.gain_frames, self.correction_frames = GAIN_SECONDS * self.frame_rate, CORRECTION_SECONDS * self.frame_rate
        self.context_frames += round(GAUSSIAN_REACH * (2 * self.gain_frames + self.correction_frames))
        self.envelope = Envelope(vocoder.mel)
        self.register_buffer("edges", band_edges_hz(vocoder.mel), persistent=False)

    def spectrum(self, mel: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        """Above the recording's bandwidth, pulses and noise fill in."""
        vocoder, wanted = self.vocoder, mel.exp() * above_floor(mel)
        beyond = excitation.beyond_bandwidth(self.hz)
        fill = vocoder.fit(vocoder.mixed(excitation.melody, excitation.pulses, excitation.hiss), wanted)
        fill = fill * torch.complex(vocoder.dispersion.cos() * beyond.sqrt(), vocoder.dispersion.sin() * beyond.sqrt())
        is_in_band = vocoder.spread.sum(0) > 0
        own = excitation.recording * self._filter(wanted, excitation, time) * (is_in_band * (1 - beyond).sqrt())
        return vocoder.refit(own + fill, wanted).last

    def _filter(self, wanted: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        """Complex [T, bins], of minimum phase."""
        melody, power = excitation.melody, power_of(excitation.recording)
        present = self.transform.bands_of_power(power)
        # To raise a pitch the shifter repeats periods, noise and all, so there was about this many times as much.
        target = self._target(wanted, present, melody, power, excitation.ratio.clamp(min=1).sqrt())
        gain = self._log_gain(target, present, melody.voiced, excitation.rest[:, None], time.at("gain"))
        # An empty band's gain is huge, and would spill into the last full one.
        last = ((self.edges[1:-1] <= excitation.bandwidth_hz).sum() - 1).clamp(min=0)
        gain = gain.index_select(1, torch.arange(gain.shape[1], device=gain.device).minimum(last))
        angle = self.vocoder.minimum_phase(gain.clamp(-PHASE_RANGE, PHASE_RANGE), melody.pitch)
        size = self.vocoder.to_bins(gain / math.log(2)).exp2_()
        return torch.complex(angle.cos().mul_(size), angle.sin().mul_(size))

    def _target(self, wanted: Tensor, present: Tensor, melody: Melody, power: Tensor, hidden: Tensor) -> Tensor:
        """[T, M]. A voice generates clean harmonics, and fitting a rough sound to them would comb out its breath or
        rasp. Such a frame takes only the wanted envelope."""
        width = torch.where(melody.voiced, melody.pitch, UNVOICED_DETAIL_HZ)
        tilt = torch.div(*self.envelope.mean_around(torch.stack([wanted, present]).square(), width))
        periodicities = self.clarity.periodicity(
            torch.stack([power, self.vocoder.to_bins(tilt).mul_(power)]), melody.pitch
        )
        noise, tilted_noise = ((1 - periodicities) * hidden).clamp(min=1 - CLEAN).unbind()
        # An envelope that lifts the noisy bands would make it rougher than it was, which some of the combing undoes.
        roughened = ramp((tilted_noise / noise).log(), *ROUGHER_NATS)
        detail = (ramp(1 - noise, ROUGH, CLEAN).maximum(roughened) * melody.voiced)[:, None]
        return wanted**detail * (present * tilt.sqrt()) ** (1 - detail) * (wanted > 0)

    def _log_gain(self, target: Tensor, present: Tensor, voiced: Tensor, rest: Tensor, time: Timeline) -> Tensor:
        """[T, M]"""

        def quickly(name: str, values: Tensor) -> Tensor:
            return time.at(name).smoothed(values, self.gain_frames)

        def slowly(name: str, values: Tensor) -> Tensor:
            return time.at(name).smoothed(values, self.correction_frames)

        exact, sounding = (target / present).clamp(min=LEAST_GAIN).log(), 1 - rest + 1e-3
        gain = quickly("exact", exact * sounding) / quickly("sounding", sounding)
        reached, aimed = ((present * each.exp()).square() * sounding for each in (gain, exact))
        gain += (slowly("aimed", aimed) / slowly("reached", reached)).log() / 2
        sung = time.at("voicing").smoothed(voiced[:, None].float(), self.gain_frames / 2)
        gain *= torch.where(target > 0, UNVOICED_DEPTH + (1 - UNVOICED_DEPTH) * sung, 1)
        widths = (self.edges[2:] - self.edges[:-2])[:, None] / 2
        reached, aimed = ((present * each.exp()).square() @ widths for each in (gain, exact))
        return gain + quickly("power", (aimed / reached).log() / 2 * (1 - rest))  # each frame keeps its power
