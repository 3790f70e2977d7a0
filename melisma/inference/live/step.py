"""One step of a stream: a few hops of audio in, and as many out. It takes only tensors, and is compiled as a whole.

audio ─ listener ─┬─ pitch, level, rests ─ pulses, shifter ─┐
                  └─ content, room ─ acoustic model ─ mel ──┴─ synthesis ─ overlap-add ─ loudness ─ output
"""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import FeatureConfig
from melisma.dsp.mel import MelTransform, live_bands, log_mel
from melisma.dsp.streaming import State, trailing, with_past
from melisma.features.encoders import SpeechEncoder
from melisma.features.extractor import TEMPLATE_NOISE, loudness, template_of
from melisma.features.listener import Listener, TaughtContent, WhisperContent
from melisma.features.profile import GATE_MARGIN_DB, GATE_RANGE_DB
from melisma.inference.chain import Timing
from melisma.inference.live.excitation import looped_frames, pulse_frames, shifted_frames
from melisma.inference.live.levelling import Levels, levelled
from melisma.inference.postprocessing import Shaping, postprocess_mel
from melisma.inference.request import Request
from melisma.models.svc.generator import MelGenerator
from melisma.models.svc.model import SVCModel
from melisma.models.vocoders.harmonic import HarmonicSynthesiser
from melisma.models.vocoders.source_filter import Excitation, SourceFilter
from melisma.models.vocoders.weightless import Sources, WeightlessVocoder
from melisma.modules.dryer import dry_share
from melisma.modules.inputs import Features, ModelInputs
from melisma.modules.memory import evenly
from melisma.modules.singers import SingerRecord

RECORD = tuple(field.name for field in fields(SingerRecord) if field.name != "range_hz")
MOST_SLOTS = 512  # of a reference's memory, which has every frame. Reading them all would add a tenth to the load.


class Frames(NamedTuple):
    """What a step has found in T frames, and made ready for them. All are zeros before the stream's start."""

    audio: Tensor  # [T, hop] with which each one's window ends
    source_hz: Tensor  # [T] 0 where unvoiced
    pitch: Tensor  # [T] Hz, to sing
    ratio: Tensor  # [T] that over the source's
    voiced: Tensor  # [T] 0 or 1
    rest: Tensor  # [T] these three are a `Heard`'s
    singing_rms: Tensor
    background_db: Tensor
    restoring: Tensor  # [T] the gain from the voice's level back to the source's
    dry: Tensor  # [T] the singer's share of the amplitude
    wetness: Tensor  # [T] a `Room`'s
    content: Tensor  # [T, C]
    mel: Tensor  # [T, M] the source's, levelled and dried
    template: Tensor  # [T, M]
    shifted: Tensor  # complex [T, bins] the source at the pitch to sing, levelled and dried
    pulses: Tensor  # these three are `Sources`
    hiss: Tensor
    draws: Tensor

    @property
    def melody(self) -> Melody:
        return Melody(self.pitch.clamp(min=1), self.voiced > 0)


def controls_of(request: Request) -> dict[str, Tensor]:
    """What changes seldom. All that follows from it alone is worked out once, and not in every step."""
    settings, gate = request.settings, request.settings.gate
    numbers = {
        "singer_bandwidth": request.singer.bandwidth_hz,
        "sharpen": settings.sharpen,
        "formant": settings.formant,
    }
    numbers |= {"gate": 0 if gate in {None, "auto"} else 10 ** (float(gate) / 20), "auto_gate": gate == "auto"}
    record = {name: getattr(request.record, name).detach().cpu().float() for name in RECORD}
    if request.shares is None and (slots := record["memory"].shape[2]) > MOST_SLOTS:
        record["memory"] = record["memory"][:, :, evenly(torch.arange(slots), MOST_SLOTS)]
    return record | {name: torch.tensor([float(value or 0)]) for name, value in numbers.items()}


class Step:
    """The sampling settings, the seed, the excitation and whether formants move are built in. It runs on the CPU."""

    def __init__(
        self,
        config: FeatureConfig,
        whisper: SpeechEncoder,
        model: SVCModel,
        request: Request,
        excitation: str,
        timing: Timing,
    ) -> None:
        self.config, self.transform, self.timing = config, MelTransform(config.mel), timing
        self.content = (
            TaughtContent(config.mel) if TaughtContent.serves(config) else WhisperContent(config.mel, whisper)
        )
        self.generator, self.contrast = MelGenerator(model, request.sampling), Shaping.of(request).contrast
        self.draws = torch.Generator().manual_seed(request.settings.seed)  # DDPM's, on its way
        self.shifts_formants = bool(request.settings.formant)
        self.excitation, self.vocoder = excitation, WeightlessVocoder(timing.mel, 0)
        self.listener, self.noise = Listener(config), self.vocoder.noise_loop(request.settings.seed)
        self.filter = (HarmonicSynthesiser if excitation == "singer" else SourceFilter)(self.vocoder)

    def __call__(self, inputs: Mapping[str, Tensor], state: State) -> dict[str, Tensor]:
        """formats/onnx_template/STREAMING.md describes the inputs and outputs. `controls_of` gives the others."""
        frames, spare = self.timing.frames, self.timing.spare
        with state.active("listener"):
            newest = self._analysed(inputs["audio"], inputs["shift"])
            window = Frames(*(with_past(each, spare) for each in newest))
            due = Frames(*(each[:frames] for each in window))  # whose lookahead has come
        with state.active("acoustic", spare):
            mel = self._mel(window, inputs)[:frames]
        with state.active(self.excitation):
            spectrum = self._sung(mel, due, inputs["bandwidth"][0])
        with state.active("output"):
            sung = self.transform.continued(spectrum * due.restoring[:, None])
            above = ((due.background_db + GATE_MARGIN_DB).clamp(*GATE_RANGE_DB) * (math.log(10) / 20)).exp()
            gate = inputs["gate"] + inputs["auto_gate"] * above * due.singing_rms
            output = levelled(
                sung, due.audio.flatten(), Levels(due.rest, due.dry, due.voiced, due.singing_rms, gate), self.config.mel
            )
        return {"output": output, "pitch": newest.source_hz}

    def _analysed(self, audio: Tensor, shift: Tensor) -> Frames:
        mel, transform = self.config.mel, self.transform
        windows = trailing(audio, mel.fft_size, mel.hop)
        heard, ratio = self.listener(audio, windows), (shift / 12).exp2().expand(len(windows))
        gain = (self.config.level or heard.singing_rms) / heard.singing_rms
        (content, wetness), source = self.content(audio, gain), transform.bands(self._levelled(windows, gain))
        dry, wetness = self._room(content, wetness, source)
        pulses = transform.spectrum(pulse_frames(heard.hz * ratio, mel))
        shifted = self._levelled(shifted_frames(audio, Melody(heard.hz, heard.voiced), ratio, self.config), gain * dry)
        hiss, draws = self.noise(looped_frames(len(windows)))
        return Frames(
            audio=audio.view(-1, mel.hop),
            source_hz=heard.hz * heard.voiced,
            pitch=heard.hz * ratio,
            ratio=ratio,
            voiced=heard.voiced.float(),
            rest=heard.rest,
            singing_rms=heard.singing_rms,
            background_db=heard.background_db,
            restoring=gain.reciprocal(),
            dry=dry,
            wetness=wetness,
            content=content,
            mel=log_mel(source * dry[:, None]),
            template=template_of(pulses * heard.voiced[:, None] + hiss * TEMPLATE_NOISE, transform),
            pulses=pulses,
            shifted=shifted,
            hiss=hiss,
            draws=draws,
        )

    def _levelled(self, frames: Tensor, gain: Tensor) -> Tensor:
        """Their spectrum as the voice's networks hear it."""
        return self.transform.spectrum(frames) * (gain[:, None] * self.listener.without_rumble)

    def _room(self, content: Tensor, wetness: Tensor | None, bands: Tensor) -> tuple[Tensor, Tensor]:
        """The singer's share of the amplitude, and the wetness. A voice without a dryer takes the room as it is."""
        if not (dryer := self.generator.model.dryer):
            return torch.ones(len(content)), torch.zeros(len(content))
        own = loudness(log_mel(bands))
        if wetness is None:
            wetness = dryer(content[None], own[None], torch.ones(1, len(own), 1)).wetness[0]
        return dry_share(wetness, own), wetness

    def _mel(self, window: Frames, given: Mapping[str, Tensor]) -> Tensor:
        config, melody, record = self.config.mel, window.melody, SingerRecord(**{name: given[name] for name in RECORD})
        clip = Features(window.mel, window.content, melody.pitch, melody.voiced, loudness(window.mel), window.template)
        inputs = ModelInputs.of_clip(clip, live_bands(config, given["singer_bandwidth"]), record)
        noise = window.draws[:, torch.arange(config.bands) % config.hop]
        mel = self.generator(replace(inputs, wetness=window.wetness[None]), noise[None], self.draws)[0]
        formant = given["formant"] if self.shifts_formants else 0
        shaping = Shaping(self.contrast, given["sharpen"], formant, given["singer_bandwidth"])
        return postprocess_mel(mel, clip, window.rest, shaping, config)

    def _sung(self, mel: Tensor, due: Frames, bandwidth_hz: Tensor) -> Tensor:
        if self.excitation == "pulses":
            return self.vocoder.shaped(self.vocoder.mixed(due.melody, due.pulses, due.hiss), mel, due.melody).last
        source = Excitation(due.shifted, due.rest, bandwidth_hz, True, due.ratio, due.dry)
        return self.filter.spectrum(mel, due.melody, Sources(due.pulses, due.hiss, due.draws), source)
