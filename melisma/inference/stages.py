"""The stages of a conversion. Each is a function of one window of the song, and states the context that it needs.

They read no file and keep no state, so whoever cuts the windows decides whether they serve a file or a live stream.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import MelConfig, SamplingConfig
from melisma.dsp.mel import MelTransform, live_bands
from melisma.features.extractor import FeatureExtractor
from melisma.inference.controls import Controls, Request
from melisma.inference.generation import generate_mel
from melisma.inference.loudness import level_frames
from melisma.inference.postprocessing import contrasted, sharpened, shift_formants
from melisma.models.svc.generator import MelGenerator
from melisma.models.svc.model import SVCModel
from melisma.models.vocoders.interface import Position, Vocoder
from melisma.models.vocoders.source_filter import Excitation, SourceFilter
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.modules.inputs import Features, ModelInputs

MEL_CONTEXT_SECONDS = 0.4
FADE_FRAMES = 8


@dataclass(frozen=True)
class Window:
    """A stretch of T mel frames."""

    position: Position
    melody: Melody  # to sing
    source_pitch: Tensor  # [T] Hz
    rest: np.ndarray  # [T] from 0, where the singer makes a sound, to 1


class MelStage(Protocol):
    context: int  # frames on each side of those that are kept

    def __call__(self, window: Window, audio: np.ndarray) -> np.ndarray:
        """The levelled source [T * hop] to the log-mel [T, M] that is wanted."""


class AcousticStage:
    """Features, the acoustic model, and the edits of its mel: sharpening, formants and loudness."""

    def __init__(self, extractor: FeatureExtractor, model: SVCModel, request: Request) -> None:
        self.extractor, self.mel, self.request = extractor, extractor.config.mel, request
        self.generator = MelGenerator(model, request.sampling)
        self.context = round(MEL_CONTEXT_SECONDS * self.mel.frame_rate)

    def __call__(self, window: Window, audio: np.ndarray) -> np.ndarray:
        return self.mel_of(window, self.extractor(audio, window.melody))

    @torch.no_grad()
    def mel_of(self, window: Window, clip: Features) -> np.ndarray:
        request, position = self.request, window.position
        assert request.record is not None
        inputs = ModelInputs.of_clip(clip, live_bands(self.mel, request.singer.bandwidth_hz), request.record)
        mel = generate_mel(self.generator, inputs, [position.seed], position.frame)[0]
        return edited(mel, clip, window.rest, self.generator.sampling, request.controls, self.mel).cpu().numpy()


def edited(
    mel: Tensor,
    clip: Features,
    rest: np.ndarray | Tensor,
    sampling: SamplingConfig,
    controls: Controls,
    config: MelConfig,
) -> Tensor:
    """A generated log-mel [T, M] with its contrast, sharpening, formants and loudness."""
    mel = contrasted(mel, clip, sampling.contrast, config) if sampling.contrast else mel
    mel = sharpened(mel, controls.sharpen, config) if controls.sharpen else mel
    mel = shift_formants(mel, clip.pitch, controls.formant, config) if controls.formant else mel
    return level_frames(mel, clip.mel, rest, config)


class TrueMelStage:
    """The source's own mel, for resynthesis."""

    def __init__(self, mel: MelConfig, device: torch.device) -> None:
        self.transform, self.device = MelTransform(mel).to(device), device
        self.context = round(MEL_CONTEXT_SECONDS * mel.frame_rate)

    def __call__(self, window: Window, audio: np.ndarray) -> np.ndarray:
        return self.transform(torch.from_numpy(audio).to(self.device)).cpu().numpy()


class VocoderStage:
    """A log-mel [T, M] to [T * hop] samples, by a vocoder with its own pulses and noise."""

    def __init__(self, vocoder: Vocoder) -> None:
        self.vocoder, self.context = vocoder, vocoder.context_frames + FADE_FRAMES

    @torch.no_grad()
    def __call__(self, window: Window, mel: np.ndarray) -> np.ndarray:
        wanted = torch.from_numpy(mel).to(self.vocoder.device)
        return self.vocoder(wanted, window.melody, window.position).cpu().numpy()


class SourceFilterStage:
    """A log-mel [T, M] to [T * hop] samples, by filtering the source's waveform once it has the wanted pitch."""

    def __init__(self, pulses: WeightlessVocoder, bandwidth_hz: float, fill: bool) -> None:
        """If they are to `fill`, the `pulses` make what lies above the source's bandwidth."""
        self.filter, self.device, self.bandwidth_hz, self.fill = SourceFilter(pulses), pulses.device, bandwidth_hz, fill
        self.context = self.filter.context_frames + FADE_FRAMES

    @torch.no_grad()
    def __call__(self, window: Window, mel: np.ndarray, shifted: np.ndarray) -> np.ndarray:
        wanted, audio, rest = (torch.from_numpy(each).to(self.device) for each in (mel, shifted, window.rest))
        ratio = (window.melody.pitch / window.source_pitch).to(self.device)
        source = Excitation(audio, rest, self.bandwidth_hz, self.fill, ratio)
        return self.filter(wanted, window.melody, window.position, source).cpu().numpy()
