"""Synthesis in which the mel alone shapes the pulses. The recording lends its consonants, attacks, breath and rasp.

Its spectrum is flattened harmonic by harmonic first, which leaves nothing of its formants, however fine.
"""

import math
from functools import partial

import torch
from torch import Tensor

from melisma.dsp.envelope import NARROWEST_HZ, UNVOICED_HZ, Envelope
from melisma.dsp.mel import above_floor, power_of
from melisma.dsp.timeline import Timeline
from melisma.models.synthesisers.interface import Excitation, PlainPulses, ramp
from melisma.models.vocoders.weightless import WeightlessVocoder

WANDER_HZ = 3000.0  # at most, a harmonic's amplitude and phase are all chance from here on, and less so below
SONG_SHARE = 0.4  # of the noise that the song has beyond the singer's
CLARITY_SECONDS = 0.03  # the width of a Gaussian
EDGE_SECONDS, DRY_EDGE = 0.023, 0.9  # at either end of a note; and the singer's least share of it, beside a room's
FITS = 2
ALL_SUNG = 1 - 1e-6  # of a frame's power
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


class SingerPulses(PlainPulses):
    takes_recording = True

    def __init__(self, vocoder: WeightlessVocoder) -> None:
        super().__init__(vocoder)
        self.envelope = Envelope(vocoder.mel)

    def spectrum(self, mel: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        wanted = mel.exp() * above_floor(mel)
        pitch, voiced, hiss = excitation.melody.pitch, excitation.melody.voiced, excitation.hiss
        is_edge = self._is_edge(excitation, time.at("edges"))
        sung = time.at("voicing").smoothed((voiced & ~is_edge)[:, None].float(), VOICING_SECONDS * self.frame_rate)
        heard_power = power_of(excitation.original)
        share = self._breath_share(heard_power, excitation, time)
        is_rough = time.at("roughness").smoothed(share[:, None], BREATH_SECONDS * self.frame_rate) > 0
        drawn = (excitation.pulses, hiss, excitation.draws, self._noise(heard_power, excitation, time.at("clarity")))
        voice = time.where_needed(sung > 0, self._voice, *drawn, mel, wanted, pitch, voiced)
        width = torch.where(is_edge, NARROWEST_HZ, torch.where(voiced, pitch, FLATTENED_HZ))
        heard = (excitation.recording, hiss, width, excitation.rest, wanted)
        flattened = partial(self._texture, excitation.beyond_bandwidth(self.hz))
        texture = time.where_needed((sung < ALL_SUNG) | is_rough, flattened, *heard)
        roughened = partial(self._add_breath, time.at("breath"))
        voice = time.where_needed(is_rough, roughened, voice, texture, hiss, share, pitch, otherwise=voice)
        return voice * sung.sqrt() + texture * (1 - sung).clamp(min=0).sqrt()

    def _is_edge(self, excitation: Excitation, time: Timeline) -> Tensor:
        """[T]: where a dry note starts or ends. Pulses would blur a stop's burst there, and the voice's attack.

        So the recording is heard, but fitted band by band, or it would bring some of its voice.
        """
        voiced = excitation.melody.voiced
        is_within = time.around(voiced.float(), round(EDGE_SECONDS * self.frame_rate)).amin(1) > 0
        return voiced & ~is_within & (excitation.dry > DRY_EDGE)

    def _noise(self, power: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        """[T, B]: the noise's amplitude against each band's. It is the singer's, and more where the song has more."""
        shares = self.clarity.noise_shares(power, excitation.melody.pitch / excitation.ratio)
        song = time.smoothed(shares, CLARITY_SECONDS * self.frame_rate).sqrt()
        if excitation.clarity_db is None:
            return song
        singer = (excitation.clarity_db.clamp(min=0) * (-math.log(10) / 20)).exp()
        return singer + SONG_SHARE * (song - singer).clamp(min=0)

    def _voice(
        self,
        pulses: Tensor,
        hiss: Tensor,
        draws: Tensor,
        noise: Tensor,
        mel: Tensor,
        wanted: Tensor,
        pitch: Tensor,
        voiced: Tensor,
    ) -> Tensor:
        """Complex [T, bins]. Harmonics that keep perfect step buzz, so each gets two of a frame's normal `draws`.

        They wander as far as gives that `noise`. It has a ceiling, since a recording's own noise passes for breath.
        The pulses point down, as a glottis's do when it closes.
        """
        halves = draws.chunk(2, 1)
        harmonic = (self.hz / pitch[:, None] + 0.5).long() % halves[1].shape[1]
        along, across = (each.gather(1, harmonic) for each in halves)
        periods = pitch[:, None] / self.frame_rate  # between two draws; the more, the less one differs from the next
        chance = ((noise * periods) @ self.clarity.spread).minimum((self.hz / WANDER_HZ).clamp(max=1))
        share = self.vocoder.noise_share
        spread = chance / math.sqrt(2)
        depth = -(1 - share).sqrt()
        wander = torch.complex(depth * (1 - chance.square()).sqrt() + depth * spread * along, depth * spread * across)
        envelope = self.envelope.mean_around(mel.exp(), torch.where(voiced, pitch, UNVOICED_HZ))
        voice = pulses * wander * self.vocoder.phases(envelope.log(), pitch) + hiss * share.sqrt()
        power, gain = power_of(voice), torch.ones(1, device=mel.device)
        for _ in range(FITS):
            gain = gain * self.vocoder.to_bins(wanted / self.transform.bands_of_power(power * gain.square()))
        return voice * gain

    def _texture(
        self, empty: Tensor, heard: Tensor, hiss: Tensor, width: Tensor, rest: Tensor, wanted: Tensor
    ) -> Tensor:
        """Complex [T, bins]: the recording under the wanted envelope, and noise where it is faint or `empty`."""
        present = self.transform.bands(heard)
        envelope, own = self.envelope.mean_around(torch.stack([wanted, present]), width)
        envelope = envelope * (wanted > 0)
        gain = (envelope / own).clamp(max=MOST_GAIN)
        fill = (envelope.square() - (gain * own).square()).clamp(min=0).sqrt()
        gain = gain.lerp(gain.minimum(wanted / present), rest[:, None])  # where the mel is a ceiling
        size, some, whole = self.vocoder.to_bins(torch.stack([gain, fill, envelope])).unbind()
        return heard * (size * (1 - empty).sqrt()) + hiss * (some.lerp(whole, empty.sqrt()) * self.noise_scale)

    def _breath_share(self, power: Tensor, excitation: Excitation, time: Timeline) -> Tensor:
        """[T]: the power that lies between the recording's harmonics, against theirs, where it is breathy or rough."""
        melody = excitation.melody
        noise = (1 - self.clarity.periodicity(power, melody.pitch / excitation.ratio)) * melody.voiced
        noise = time.at("noise").without_peaks(noise, round(ROUGH_SECONDS * self.frame_rate / 2))
        is_wet = (excitation.dry < WET_PAUSE).float()
        pauses = time.at("pauses").moving_mean(is_wet, round(ROOM_SECONDS * self.frame_rate / 2))
        noise = noise * (1 - ramp(pauses, *WET_PAUSE_SHARES))
        return BREATH_EXCESS * noise.clamp(0.0, MOST_NOISE) * ramp(noise, *ROUGH).square()

    def _add_breath(
        self, time: Timeline, voice: Tensor, texture: Tensor, hiss: Tensor, share: Tensor, pitch: Tensor
    ) -> Tensor:
        """`voice` with the `texture` between its harmonics, at that `share` of its power. Its envelope stays.

        Noise of the same level goes on the harmonics too, or the breath would have a pitch an octave below them.
        """

        def envelope(power: Tensor) -> Tensor:
            return self.envelope.mean_around(self.transform.bands_of_power(power), pitch)

        between = (1 - (self.hz * (2 * torch.pi / pitch[:, None])).cos()).clamp(max=1)
        breath, power = texture * between, power_of(voice)
        of_breath, of_voice = envelope(torch.stack([power_of(breath), power])).unbind()
        level = self.vocoder.to_bins(of_breath * (ON_HARMONICS * self.noise_scale))
        breath = breath + hiss * (level * (1 - between.square()).sqrt())
        gain = (share * power.sum(1) / (power_of(breath).sum(1) + 1e-12)).sqrt().clamp(max=MOST_BREATH_GAIN)
        rough = voice + breath * time.smoothed(gain[:, None], BREATH_SECONDS * self.frame_rate)
        return rough * self.vocoder.to_bins(of_voice / envelope(power_of(rough)))
