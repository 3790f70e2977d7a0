"""Reference frames from the cache: for each crop, other frames of the same voice."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from melisma.audio.mel import live_bands
from melisma.data.clips import Clip, as_features, read_rows, widened
from melisma.data.crops import Crop
from melisma.modules.reference import ReferenceFrames

CLIPS, FRAMES_EACH = 3, 64


class ReferenceSampler:
    """It holds no audio, so its memory does not grow with the voices' recordings."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self.voices: dict[str, list[Clip]] = {}
        for clip in clips:
            self.voices.setdefault(clip.singer, []).append(clip)

    def __call__(self, crops: Sequence[Crop]) -> ReferenceFrames:
        rows, tops = [], []
        for crop in crops:
            rng, own = np.random.default_rng(crop.seed), self.voices[crop.clip.singer]
            lengths = np.array([clip.frames for clip in own])
            for clip in (own[index] for index in rng.choice(len(own), CLIPS, p=lengths / lengths.sum())):
                rows.append(read_rows(clip, rng.integers(clip.frames, size=FRAMES_EACH)))
                tops += [clip.take.summary.bandwidth_hz] * FRAMES_EACH
        features = as_features(np.concatenate(rows).reshape(len(crops), -1), with_content=False)
        bands = live_bands(crops[0].clip.take.mel, torch.tensor(tops).view(len(crops), -1, 1))
        return ReferenceFrames.of(widened(features), bands)
