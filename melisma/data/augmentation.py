"""The versions of a clip that a model is trained on. Each has other inputs, and the clip's own mel as its target."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.config import DataConfig
from melisma.data.disguise import disguised
from melisma.data.rooms import Rooms
from melisma.dsp.seeds import SeedUse
from melisma.features.extractor import FeatureExtractor, loudness
from melisma.io.devices import has_bfloat16, upload
from melisma.modules.inputs import Features


@dataclass(frozen=True)
class Augmentation:
    """See `DataConfig`."""

    warp: float = 0.0  # semitones
    versions: int = 1
    disguise: bool = False
    spoilt_share: float = 0.0  # of the versions after the first, which is dry
    rooms: Rooms = field(default_factory=Rooms)

    @classmethod
    def of(cls, config: DataConfig) -> "Augmentation":
        if not (config.content_warp or config.content_disguise or config.spoilt_share):
            return cls()
        rooms = Rooms.find(Path(config.rooms)) if config.rooms and config.spoilt_share else Rooms()
        return cls(config.content_warp, config.content_versions, config.content_disguise, config.spoilt_share, rooms)

    def versions_of(
        self,
        extractor: FeatureExtractor,
        audio: np.ndarray,
        melody: Melody,
        seed: tuple[int, int],
        versions: Iterable[int],
    ) -> Iterator[Features]:
        """The content is that of the changed audio. The loudness includes the room, and the rest is the clip's own."""
        mel, own = extractor.config.mel, extractor.with_content(audio, melody, torch.zeros(0))
        device = extractor.device
        is_rounded = self.disguise and has_bfloat16(device)  # which is nothing beside a disguise
        for version in versions:
            rng = np.random.default_rng([*seed, SeedUse.AUGMENT, version])
            is_spoilt = version > 0 and rng.random() < self.spoilt_share
            room = self.rooms.draw(len(audio), mel.sample_rate, rng) if is_spoilt else None
            heard = disguised(audio, melody, mel, rng) if self.disguise else audio
            with torch.autocast(device.type, torch.bfloat16) if is_rounded else nullcontext():
                content = extractor.content(room.spoil(heard) if room else heard, self.speed(seed, version))
            features = replace(own, content=content)
            if room:
                spoilt = upload(torch.from_numpy(room.spoil(audio)), device)
                features = replace(features, loudness=loudness(extractor.mel(spoilt)))
            yield features

    def speed(self, seed: tuple[int, int], version: int) -> float:
        """At which a version's content is encoded. The versions lie evenly over the range, from a random start."""
        start = np.random.default_rng(seed).random()
        return 2 ** (self.warp * (2 * ((start + version / self.versions) % 1) - 1) / 12)
