"""The mels that a voice generates for its own singers' recordings, on which a vocoder is fine-tuned."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from melisma.data.cache import Cache, CacheJob
from melisma.data.clips import Clip, Take
from melisma.dsp.mel import live_bands
from melisma.errors import MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.formats.voice import Bundle
from melisma.inference.generation import generate_mel
from melisma.io.tensors import fingerprint
from melisma.models.svc.generator import MelGenerator
from melisma.modules.inputs import ModelInputs

MELS = "mels.f32"


class GeneratedMels:
    def __init__(self, voice: Bundle, cache: Cache, device: torch.device) -> None:
        self.voice, self.cache, self.device = voice, cache, device
        self.names = [singer.name for singer in voice.config.singers]
        self.fingerprint = fingerprint(voice.model)
        self._folders: dict[tuple[Path, str], Path] = {}

    def prepare(self, clips: Sequence[Clip]) -> None:
        if len(self.names) > 1 and (strangers := sorted({clip.singer for clip in clips} - set(self.names))):
            raise MelismaError(
                f"The voice {self.voice.folder} does not know {', '.join(strangers)}.\n"
                f"Train its vocoder on recordings of its own singers: {', '.join(self.names)}."
            )
        jobs = []
        for key, take in {(clip.take.folder, clip.singer): clip.take for clip in clips}.items():
            self._folders[key] = self.cache.entry("features", key[0].name, key[1], self.fingerprint, self.voice.config)
            jobs.append(CacheJob(self._folders[key], sum(take.summary.slices), partial(self._write, take)))
        self.cache.make("Generating the voice's mels", jobs)

    def read(self, clip: Clip, start: int = 0, stop: int | None = None) -> np.ndarray:
        """[T, M]: the clip's frames from `start` to `stop`, or all."""
        bands, path = clip.take.mel.bands, self._folders[clip.take.folder, clip.singer] / MELS
        return clip.read_frames(path, bands, start, stop).reshape(-1, bands)

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.voice.config.features, self.device, self.voice.encoder_folders())

    @torch.no_grad()
    def _write(self, take: Take, folder: Path, progress: Callable[[float], None]) -> None:
        config, model = self.voice.config, self.voice.model.to(self.device)
        row = self.names.index(take.recording.singer) if len(self.names) > 1 else 0
        bands = live_bands(config.features.mel, min(config.singers[row].bandwidth_hz, take.summary.bandwidth_hz))
        singer = model.singer(torch.eye(len(self.names), device=self.device)[[row]])
        generator = MelGenerator(model, config.sampling.plain())  # or the vocoder would learn to undo the guidance
        with (folder / MELS).open("wb") as file:
            for clip in take.clips:
                inputs = ModelInputs.of_clip(clip.extract(self._extractor), bands, singer)
                file.write(generate_mel(generator, inputs, [clip.index])[0].cpu().numpy().astype("<f4").tobytes())
                progress((clip.start + clip.frames) / sum(take.summary.slices))
