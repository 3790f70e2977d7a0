"""The stages that run on torch, and the chain of a conversion.

source ─ rumble filter ─┬─ content ─ room ─ acoustic model ─ mel ─┬─ synthesis ─ loudness ─ output
                        └─ pitch shifter ─────────────────────────┘
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.dsp.bandwidth import RESAMPLER_PASSBAND
from melisma.dsp.blocks import BlockReader
from melisma.dsp.mel import MelTransform, live_bands
from melisma.features.extractor import FeatureExtractor, features_of, loudness
from melisma.inference.chain import (
    FADE_FRAMES,
    Block,
    Chain,
    Map,
    PhaseStage,
    RumbleStage,
    ShiftStage,
    Stage,
    Timing,
    WindowedStage,
)
from melisma.inference.generation import generate_mel
from melisma.inference.loudness import LoudnessStage
from melisma.inference.postprocessing import Shaping, postprocess_mel
from melisma.inference.request import Performer
from melisma.io.devices import upload
from melisma.models.svc.generator import MelGenerator
from melisma.models.vocoders.harmonic import HarmonicSynthesiser
from melisma.models.vocoders.interface import Position, Vocoder
from melisma.models.vocoders.source_filter import Excitation, SourceFilter
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.modules.dryer import Dryer
from melisma.modules.inputs import ModelInputs


def conversion_chain(
    extractor: FeatureExtractor,
    content: Stage,
    performer: Performer,
    rate: int,
    timing: Timing,
    shifts: bool = True,
    run: Map = map,
    cycles: float = 0.0,
) -> Chain:
    """For an output at `rate`, whose first pulse has that phase in `cycles`.

    Without `shifts` it has no pitch shifter, which pulses and an unchanged melody do not need.
    """
    model, shifter = performer.model, [ShiftStage(timing.mel, extractor.config.pitch.low_hz)] * shifts
    return Chain(
        timing,
        [RumbleStage(timing.mel), PhaseStage(timing.mel, cycles)],
        [content, *shifter],
        *([[RoomStage(extractor.mel, model.dryer, timing, run)]] if model.dryer else []),
        [AcousticStage(extractor.mel, performer, timing, run)],
        [SynthesisStage(performer.vocoder, rate, timing, run)],
        [LoudnessStage(timing, run)],
    )


class ContentStage(WindowedStage):
    makes = "content"

    def __init__(self, extractor: FeatureExtractor, timing: Timing, run: Map = map) -> None:
        super().__init__(timing, timing.model_context, run)
        self.extractor = extractor

    def process(self, window: Block) -> np.ndarray:
        return self.extractor.content(window.levelled).cpu().numpy()


class StoredContentStage(Stage):
    """For a song that is sung more than once, and encoded only once."""

    makes = "content"

    def __init__(self, content: BlockReader) -> None:
        self._content = content

    def __call__(self, block: Block) -> np.ndarray:
        return self._content.read(block.start, block.start + len(block)).copy()


class RoomStage(WindowedStage):
    """Tells the singer from the reverb and noise. The later stages take their windows `dried` by that."""

    makes = "room"

    def __init__(self, transform: MelTransform, dryer: Dryer, timing: Timing, run: Map = map) -> None:
        super().__init__(timing, timing.model_context, run)
        self.transform, self.dryer = transform, dryer

    @torch.no_grad()
    def process(self, window: Block) -> np.ndarray:
        audio, content = _on(self.transform.window.device, window.levelled, window.content)
        return self.dryer.shares(content, loudness(self.transform(audio))).cpu().numpy()


class AcousticStage(WindowedStage):
    """The acoustic model, and the post-filters of its mel. The sampling settings are those of the `performer`."""

    makes = "mel"

    def __init__(self, transform: MelTransform, performer: Performer, timing: Timing, run: Map = map) -> None:
        super().__init__(timing, timing.model_context, run)
        self.transform, self.device = transform, transform.window.device
        self.generator = MelGenerator(performer.model, performer.request.sampling)
        self.fills_top = performer.takes_source  # a neural vocoder knows only the bands that its singer has

    @torch.no_grad()
    def process(self, window: Block) -> np.ndarray:
        request, window = window.request, window.dried("filtered")
        assert request is not None
        audio, content, rest = _on(self.device, window.levelled, window.content, window.rest)
        clip = features_of(audio, _melody(window).to(self.device), content, self.transform)
        inputs = ModelInputs.of_clip(clip, live_bands(self.mel, request.singer.bandwidth_hz), request.record)
        mel = generate_mel(self.generator, inputs, [request.settings.seed], window.start)[0]
        return postprocess_mel(mel, clip, rest, Shaping.of(request, self.fills_top), self.mel).cpu().numpy()


class SynthesisStage(WindowedStage):
    """The mel to audio: by filtering the source once it has the wanted pitch, or from a vocoder's own excitation."""

    makes = "sung"

    def __init__(self, vocoder: Vocoder, rate: int, timing: Timing, run: Map = map) -> None:
        self.vocoder, self.passband_hz = vocoder, RESAMPLER_PASSBAND * min(rate, timing.mel.sample_rate) / 2
        self.filters: dict[str, HarmonicSynthesiser | SourceFilter] = {}  # by excitation
        context = vocoder.context_frames
        if isinstance(vocoder, WeightlessVocoder):
            self.filters = {"singer": HarmonicSynthesiser(vocoder), "source": (widest := SourceFilter(vocoder))}
            context = widest.context_frames
        super().__init__(timing, context + FADE_FRAMES, run)

    @torch.no_grad()
    def process(self, window: Block) -> np.ndarray:
        window = (window if len(window.shifted) else replace(window, shifted=window.filtered)).dried("shifted")
        request, device = window.request, self.vocoder.device
        position = Position(window.start, float(window.phase[0]), request.settings.seed if request else 0)
        (mel,) = _on(device, window.mel)
        if (synthesiser := self.filters.get(window.excitation)) and request:
            shifted = window.shifted.ravel() * window.gain
            audio, rest, ratio, dry = _on(device, shifted, window.rest, window.ratio.astype(np.float32), window.dry)
            fills = window.bandwidth_hz < min(request.singer.bandwidth_hz, self.passband_hz)
            source = Excitation(synthesiser.transform.stft(audio), rest, window.bandwidth_hz, fills, ratio, dry)
            sung = synthesiser(mel, _melody(window), position, source)
        else:
            sung = self.vocoder(mel, _melody(window), position)
        return sung.cpu().numpy().reshape(len(window), -1) / window.gain


def _melody(window: Block) -> Melody:
    return Melody(torch.from_numpy(window.pitch), torch.from_numpy(window.voiced))


def _on(device: torch.device, *arrays: np.ndarray) -> list[Tensor]:
    return [upload(torch.from_numpy(each), device) for each in arrays]
