"""Training crops as a function of seed, step and position, so that no restart or number of processes changes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from melisma.config import DataConfig
from melisma.data.clips import Clip
from melisma.dsp.seeds import SeedUse

REFERENCE_CLIPS = 16  # clips of each singer whose mean content is measured


@dataclass(frozen=True)
class ContentShift:
    """Moves a crop's content by the difference between two clips' mean content, one of them its own singer's.

    A speech encoder's mean tells who sings and in what room. Trained on it as it is, the model takes the timbre from
    there and not from the singer that it is told, and so a conversion keeps some of its source's.
    """

    own: Clip
    other: Clip
    amount: float


@dataclass(frozen=True)
class Crop:
    clip: Clip
    start: int  # frames
    stop: int
    seed: int
    content_shift: ContentShift | None = None
    partner: Clip | None = None  # of any singer, to whom training may convert it

    @property
    def version(self) -> int:
        """Of the clip's content."""
        return self.seed % self.clip.take.versions

    def span(self) -> tuple[Clip, int, int]:
        """Where it lies in the clip's cached features."""
        offset = self.version * sum(self.clip.take.summary.slices)
        return self.clip, offset + self.start, offset + self.stop


def clips_from_all_over(clips: Sequence[Clip], frames: int) -> list[Clip]:
    """All of them, or as many as have about so many frames."""
    count = min(math.ceil(len(clips) * frames / sum(clip.frames for clip in clips)), len(clips))
    return [clips[index * len(clips) // count] for index in range(count)]


class CropSampler:
    """Draws singers equally, and within a singer every frame about equally."""

    def __init__(self, singers: Sequence[Sequence[Clip]], config: DataConfig, seed: int) -> None:
        self.singers, self.seed = singers, seed
        self.frames, self.content_shift = config.crop_frames, config.content_shift
        self.references = [clips[:: -(-len(clips) // REFERENCE_CLIPS)] for clips in singers]
        self._ends = [np.cumsum([clip.frames for clip in clips]) for clips in singers]

    @property
    def crops_per_epoch(self) -> float:
        return sum(max(clip.frames / self.frames, 1) for clips in self.singers for clip in clips)

    def __call__(self, step: int, position: int) -> Crop:
        rng = np.random.default_rng([self.seed, SeedUse.BATCH, step, position])
        singer = int(rng.integers(len(self.singers)))
        ends = self._ends[singer]
        clip = self.singers[singer][int(np.searchsorted(ends, rng.integers(ends[-1]), side="right"))]
        start = int(rng.integers(max(clip.frames - self.frames, 0) + 1))
        pools = (self.references[singer], self.references[rng.integers(len(self.singers))])
        own, other = (pool[int(rng.integers(len(pool)))] for pool in pools)
        content_shift = ContentShift(own, other, self.content_shift * rng.random())
        stop, seed = min(start + self.frames, clip.frames), int(rng.integers(2**63))
        return Crop(clip, start, stop, seed, content_shift if self.content_shift else None, other)
