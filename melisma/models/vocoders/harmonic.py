"""Synthesis in which the mel alone shapes the pulses. The recording lends its consonants, breath and roughness.

Its spectrum is flattened harmonic by harmonic first, which leaves nothing of its formants, however fine.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.dsp.envelope import UNVOICED_HZ, Envelope
from melisma.dsp.mel import LOG_FLOOR, power_of
from melisma.dsp.smoothing import smoothed
from melisma.models.vocoders.interface import Position
from melisma.models.vocoders.source_filter import Excitation, Periodicity, ramp
from melisma.models.vocoders.weightless import WeightlessVocoder

WANDER_HZ = 3000.0  # a harmonic's amplitude and phase vary more the higher it lies, and from here on are all chance
FITS = 2
FLATTENED_HZ = 200.0  # the width over which an unvoiced frame is flattened; less would smear the pulses of fry
MOST_GAIN = 30.0  # on the recording; what would need more is its rounding noise or the window's leakage
ROUGH = (0.03, 0.06)  # 1 less the correlation of one period with the next, from where breath is added to where all is
ROUGH_SECONDS = 0.1  # what is shorter is an onset or a turn
# A room's noise is no breath. Unlike a scream it fills the pauses, so it is told by the share of frames around that
# have less than this of the singer in them.
WET_PAUSE, WET_PAUSE_SHARES, ROOM_SECONDS = 0.6, (0.01, 0.04), 4.0
MOST_NOISE = 0.5  # of a voiced frame's power
BREATH_EXCESS = 2.0  # by which the breath's power is raised, since its frames partly cancel where they overlap
MOST_BREATH_GAIN = 4.0  # against the recording's own breath
ON_HARMONICS = 1.6  # the noise's level there, against the breath's mean
VOICING_SECONDS, BREATH_SECONDS = 0.006, 0.012  # the widths of two Gaussians


class HarmonicSynthesiser:
    def __init__(self, vocoder: WeightlessVocoder) -> None:
        self.vocoder, self.transform, self.frame_rate = vocoder, vocoder.transform, vocoder.mel.frame_rate
        self.envelope, self.periodicity = Envelope(vocoder.mel).to(vocoder.device), Periodicity(vocoder.transform)
        self.hz = self.periodicity.hz
        self.wander = (self.hz / WANDER_HZ).clamp(max=1)
        # White noise of unit power has Rayleigh magnitudes, and this brings the mel of their mean to 1.
        mean = (math.pi / 4 * self.transform.window.square().sum()).sqrt()
        self.noise_scale = 1 / (mean * self.transform.filters.sum(0).median())

    def __call__(self, mel: Tensor, melody: Melody, position: Position, source: Excitation) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples."""
        return self.synthesize(mel, melody.to(mel.device), self.vocoder.sources(melody.pitch, position), source)

    def synthesize(self, mel: Tensor, melody: Melody, sources: Tensor, source: Excitation) -> Tensor:
        """The same from tensors alone, for export: the vocoder's `sources` are the pulses and the noise."""
        wanted, (pulses, noise) = mel.exp() * (mel > LOG_FLOOR + 1e-3), sources.unbind()
        envelope = self.envelope.mean_around(mel.exp(), torch.where(melody.voiced, melody.pitch, UNVOICED_HZ))
        hiss, heard = self.transform.stft(noise), self.transform.stft(source.audio)
        voice = self._voice(pulses, noise.view(mel.shape[0], -1), hiss, envelope, melody.pitch)
        for _ in range(FITS):
            voice = self.vocoder.fit(voice, wanted)
        power = power_of(heard)
        texture = self._texture(heard, power, hiss, melody, source, wanted)
        voice = self._roughened(voice, texture, hiss, self._breath_share(power, melody, source), melody.pitch)
        voiced = smoothed(melody.voiced[:, None].float(), VOICING_SECONDS * self.frame_rate)
        return self.transform.istft(voice * voiced.sqrt() + texture * (1 - voiced).clamp(min=0).sqrt())

    def _voice(self, pulses: Tensor, draws: Tensor, hiss: Tensor, envelope: Tensor, pitch: Tensor) -> Tensor:
        """Complex [T, bins]. Harmonics that keep perfect step buzz, so each gets two of a frame's normal `draws`.

        The pulses point down, as a glottis's do when it closes.
        """
        harmonic = (self.hz / pitch[:, None] + 0.5).long()
        along, across = (each.gather(1, harmonic % each.shape[1]) for each in draws.chunk(2, 1))
        spread, share = self.wander / math.sqrt(2), self.vocoder.noise_share
        wander = torch.complex((1 - self.wander.square()).sqrt() + spread * along, spread * across)
        ringing = self.vocoder.phases(envelope.log(), pitch)
        return self.transform.stft(pulses) * wander * ringing * -(1 - share).sqrt() + hiss * share.sqrt()

    def _texture(
        self, heard: Tensor, power: Tensor, hiss: Tensor, melody: Melody, source: Excitation, wanted: Tensor
    ) -> Tensor:
        """Complex [T, bins]: the recording under the wanted envelope, and noise where it has too little."""
        width = torch.where(melody.voiced, melody.pitch, FLATTENED_HZ)
        present, empty = self.transform.bands_of_power(power), source.beyond_bandwidth(self.hz)
        envelope, own = self.envelope.mean_around(torch.stack([wanted, present]), width)
        envelope = envelope * (wanted > 0)
        gain = (envelope / own).clamp(max=MOST_GAIN)
        fill = (envelope.square() - (gain * own).square()).clamp(min=0).sqrt()
        gain = gain.lerp(gain.minimum(wanted / present), source.rest[:, None])  # where the mel is a ceiling
        size = self.vocoder.to_bins(gain) * (1 - empty).sqrt()
        some, whole = self.vocoder.to_bins(torch.stack([fill, envelope]) * self.noise_scale).unbind()
        return heard * size + hiss * some.lerp(whole, empty.sqrt())

    def _breath_share(self, power: Tensor, melody: Melody, source: Excitation) -> Tensor:
        """[T]: the power that lies between the recording's harmonics, against theirs, where it is breathy or rough."""

        def pooled(pool: Callable[..., Tensor], values: Tensor, seconds: float) -> Tensor:
            reach = round(seconds * self.frame_rate / 2)
            return pool(values[None, None, None], (1, 2 * reach + 1), 1, (0, reach))[0, 0, 0]

        noise = (1 - self.periodicity([power], melody.pitch)[0]) * source.hidden_noise * melody.voiced
        noise = pooled(F.max_pool2d, -pooled(F.max_pool2d, -noise, ROUGH_SECONDS), ROUGH_SECONDS)  # no shorter peak
        pauses = (torch.ones_like(noise) * source.dry < WET_PAUSE).float()
        noise = noise * (1 - ramp(pooled(F.avg_pool2d, pauses, ROOM_SECONDS), *WET_PAUSE_SHARES))
        return BREATH_EXCESS * noise.clamp(0.0, MOST_NOISE) * ramp(noise, *ROUGH).square()

    def _roughened(self, voice: Tensor, texture: Tensor, hiss: Tensor, share: Tensor, pitch: Tensor) -> Tensor:
        """`voice` with the `texture` between its harmonics, at that `share` of its power. Its envelope stays.

        Noise of the same level goes on the harmonics too, or the breath would have a pitch an octave below them.
        """

        def envelope(spectrum: Tensor) -> Tensor:
            return self.envelope.mean_around(self.transform.bands(spectrum), pitch)

        between = (1 - (self.hz * (2 * torch.pi / pitch[:, None])).cos()).clamp(max=1)
        breath = texture * between
        level = self.vocoder.to_bins(envelope(breath) * (ON_HARMONICS * self.noise_scale))
        breath = breath + hiss * (level * (1 - between.square()).sqrt())
        gain = (share * power_of(voice).sum(1) / (power_of(breath).sum(1) + 1e-12)).sqrt().clamp(max=MOST_BREATH_GAIN)
        rough = voice + breath * smoothed(gain[:, None], BREATH_SECONDS * self.frame_rate)
        return rough * self.vocoder.to_bins(envelope(voice) / envelope(rough))
