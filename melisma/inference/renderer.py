"""From analysed frames to audio. Files, streams and the ONNX export all run this one module.

frames ─┬─ dryer ─ acoustic model ─ diction ─ post-filters ─ mel ─┬─ synthesiser ─ loudness ─ audio
        └─ pulses, and the source at their pitch ─────────────────┘
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.config import FeatureConfig
from melisma.dsp.mel import MelTransform, live_bands, log_mel
from melisma.dsp.psola import psola
from melisma.dsp.pulse import Oscillator, glide, oscillate, pulses_of, window_reach
from melisma.dsp.seeds import SeedUse, derive
from melisma.dsp.timeline import WHOLE, Timeline
from melisma.features.extractor import TEMPLATE_NOISE, loudness, template_of
from melisma.inference.frames import Frames, rumble_filter
from melisma.inference.loudness import match_loudness
from melisma.inference.postprocessing import Shaping, postprocess_mel
from melisma.models.svc.generator import MelGenerator
from melisma.models.synthesisers.interface import Excitation, Synthesiser
from melisma.models.synthesisers.singer import ALL_SUNG
from melisma.modules.diction import Diction
from melisma.modules.dryer import dry_share, sureness
from melisma.modules.inputs import Features, ModelInputs
from melisma.modules.singers import SingerRecord

MODEL_CONTEXT_SECONDS = 0.4


class Target(NamedTuple):
    """Who sings, and how. It may change from one call to the next."""

    singer: SingerRecord
    shaping: Shaping


class Renderer(nn.Module):
    without_rumble: Tensor

    def __init__(
        self,
        features: FeatureConfig,
        generator: MelGenerator | None,
        synthesiser: Synthesiser,
        diction: Diction | None = None,
    ) -> None:
        """Without a `generator` it sings the source's own mel, which shows what the synthesiser alone costs."""
        super().__init__()
        self.level, self.transform = features.level, MelTransform(features.mel)
        self.generator, self.synthesiser, self.diction = generator, synthesiser, diction
        self.register_buffer("without_rumble", rumble_filter(features), persistent=False)
        self.context_frames = round(MODEL_CONTEXT_SECONDS * features.mel.frame_rate) + synthesiser.context_frames

    @torch.no_grad()
    def forward(self, frames: Frames, target: Target | None, time: Timeline = WHOLE) -> Tensor:
        """[T * hop] samples, as loud as the source."""
        transform = self.transform
        gain = self.level / frames.singing_rms if self.level else torch.ones_like(frames.singing_rms)
        bands = transform.bands(frames.spectrum * gain[:, None])
        frames, dry = self._find_room(frames, bands, time.at("room"))
        excitation, sung_pulses = self._excite(frames, gain, dry, time.at("excitation"))
        excitation = excitation._replace(clarity_db=target.singer.clarity_db if target else None)
        if target and target.shaping.has_own_breath:
            excitation = self.synthesiser.with_own_breath(excitation)
        mel = log_mel(bands * dry[:, None])
        if self.generator and target:
            template = template_of(sung_pulses + frames.hiss * TEMPLATE_NOISE, transform)
            source = Features(mel, frames.content, frames.pitch, frames.voiced, loudness(mel), template)
            mel = _generate(self.generator, source, frames, target, transform, time.at("model"))
            if self.diction and target.shaping.diction:
                mel = mel + target.shaping.diction * _mend_words(self.diction, mel, source, frames, time.at("diction"))
            mel = postprocess_mel(mel, source, frames, target.shaping, transform.config, time.at("shaping"))
        audio = self.synthesiser(mel, excitation, time.at("synthesiser"))
        return match_loudness(audio, frames, dry, transform, time.at("loudness"))

    def _find_room(self, frames: Frames, bands: Tensor, time: Timeline) -> tuple[Frames, Tensor]:
        """The frames with their wetness, and the singer's share [T] of their amplitude."""
        if not self.generator or not (dryer := self.generator.model.dryer):
            return frames, torch.ones_like(frames.pitch)
        level, wetness, voiced = loudness(log_mel(bands)), frames.wetness, frames.voiced
        if wetness is None:
            room = dryer(frames.content[None], level[None], torch.ones_like(level)[None, :, None], time.at("dryer"))
            wetness, voiced = room.wetness[0], voiced & room.is_sung[0]
        return frames._replace(wetness=wetness, voiced=voiced), dry_share(wetness, level, time.at("share"))

    def _excite(self, frames: Frames, gain: Tensor, dry: Tensor, time: Timeline) -> tuple[Excitation, Tensor]:
        """Also the spectrum of the pulses in the notes alone."""
        mel, levelling = self.transform.config, (gain * dry)[:, None]
        recording = original = frames.spectrum * levelling
        sung = glide(time.at("voicing").extended(frames.voiced.float(), window_reach(mel)), mel)
        if frames.source_pitch is None or not self.synthesiser.takes_recording:
            wanted, ratio = oscillate(frames.pitch, frames.phases[1:], mel, time.at("pitch")), torch.ones_like(gain)
        else:
            curves, ratio = torch.stack([frames.source_pitch, frames.pitch]), frames.pitch / frames.source_pitch
            both = oscillate(curves, frames.phases[:, None], mel, time.at("pitches"))
            source, wanted = (Oscillator(both.cycles[row], both.speed[row]) for row in range(2))
            shifted = psola(frames.audio, source, wanted, sung, mel, time.at("psola"))
            recording = self.transform.spectrum(shifted) * (levelling * self.without_rumble)
        train = pulses_of(wanted)
        pulses = self.transform.spectrum(train)
        sung_pulses = time.if_needed(sung < ALL_SUNG, lambda: self.transform.spectrum(train * sung), pulses)
        excitation = Excitation(
            melody=Melody(frames.pitch, frames.voiced),
            pulses=pulses,
            hiss=frames.hiss,
            draws=frames.draws,
            original=original,
            recording=recording,
            bandwidth_hz=frames.bandwidth_hz,
            ratio=ratio,
            rest=frames.rest,
            dry=dry,
            gain=gain,
            position=frames.position,
        )
        return excitation, sung_pulses


def _generate(
    generator: MelGenerator, source: Features, frames: Frames, target: Target, transform: MelTransform, time: Timeline
) -> Tensor:
    inputs = ModelInputs.of_clip(source, live_bands(transform.config, target.shaping.bandwidth_hz), target.singer)
    on_the_way = torch.Generator().manual_seed(derive(frames.position.seed, SeedUse.SAMPLING, frames.position.frame))
    return generator(replace(inputs, timeline=time), frames.noise[None], on_the_way)[0]


def _mend_words(diction: Diction, mel: Tensor, source: Features, frames: Frames, time: Timeline) -> Tensor:
    """The change to `mel` [T, M]. A wet frame gets none, since its room would come along."""
    source_pitch = frames.pitch if frames.source_pitch is None else frames.source_pitch
    change = diction(mel[None], source.map(lambda value: value[None]), source_pitch[None], time)[0]
    return change if frames.wetness is None else change * (1 - sureness(frames.wetness))[:, None]
