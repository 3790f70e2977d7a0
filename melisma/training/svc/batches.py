"""A training batch of a voice: the model's inputs, with each item's seed and file name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import SamplingConfig
from melisma.data.singers import Singer
from melisma.dsp.mel import MelTransform, live_bands
from melisma.features.extractor import harmonic_template
from melisma.inference.generation import generate_mel
from melisma.io.devices import map_tensors, upload
from melisma.models.svc.generator import MelGenerator
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import Features, ModelInputs
from melisma.modules.losses import masked_frame_sum
from melisma.modules.reference import ReferenceFrames
from melisma.music.ranges import octave_shift


@dataclass(frozen=True)
class Partners:
    """For each item of a batch, a singer to convert it to. The first three are as in `Batch`."""

    singer: Tensor
    bands: Tensor
    reference: ReferenceFrames | None
    semitones: Tensor  # [B] into their range


@dataclass(frozen=True)
class Batch:
    features: Features
    mask: Tensor  # [B, T, 1] bool, true on real frames
    bands: Tensor  # [B, 1, M] bool, true on bands within the recording's bandwidth
    singer: Tensor  # [B, S] each singer's share: one-hot in training, any blend in conversion
    seeds: tuple[int, ...]  # each item's timestep and noise follow from its own
    names: tuple[str, ...]  # the recordings that the items come from
    frames: float | None = None  # the mask's sum, counted before it went to a device that would have to be waited for
    reference: ReferenceFrames | None = None  # for a base model, in place of `singer`
    partners: Partners | None = None

    @classmethod
    def of(
        cls, clips: Sequence[Features], bands: Tensor, singer: Tensor, seeds: Sequence[int], names: Sequence[str]
    ) -> Self:
        """Pad clips into a batch. `bands` is [B, M]."""
        return cls.of_padded(Features.stack(clips), [len(clip) for clip in clips], bands, singer, seeds, names)

    @classmethod
    def of_padded(
        cls,
        features: Features,
        lengths: Sequence[int],
        bands: Tensor,
        singer: Tensor,
        seeds: Sequence[int],
        names: Sequence[str],
    ) -> Self:
        mask = torch.arange(len(features))[None, :, None] < torch.tensor(lengths)[:, None, None]
        return cls(features, mask, bands[:, None], singer, tuple(seeds), tuple(names)).to(features.mel.device)

    @property
    def weight(self) -> float:
        """The number of real frames."""
        return float(self.mask.sum()) if self.frames is None else self.frames

    def to(self, device: torch.device) -> Self:
        moved = map_tensors(self, lambda value: upload(value, device))
        return replace(moved, frames=None if moved.mask.is_cpu else self.weight)

    def halves(self) -> list[Self]:
        """Its first and its last items, or itself if it has only one."""
        middle = (len(self.seeds) + 1) // 2
        return [self._items(rows) for rows in (slice(middle), slice(middle, None)) if self.seeds[rows]]

    def _items(self, rows: slice) -> Self:
        cut = map_tensors(self, lambda value: value[rows])
        return replace(cut, seeds=self.seeds[rows], names=self.names[rows], frames=None)

    def tensors(self) -> dict[str, Tensor]:
        return {**self.features.tensors(), "mask": self.mask, "bands": self.bands, "singer": self.singer}

    def inputs(self, model: SVCModel) -> ModelInputs:
        """With each item's singer looked up in the model's tables, or described by its reference."""
        singer = model.singer(self.singer) if self.reference is None else model.singer_from(self.reference)
        return ModelInputs(self.features, self.mask, self.bands, singer)

    def converted(self, transform: MelTransform) -> Self:
        """As its partners are to sing it, in the bands that both have."""
        assert self.partners is not None
        to = self.partners
        features = transpose(self.features, (to.semitones / 12).exp2(), transform)
        return replace(self, features=features, singer=to.singer, bands=self.bands & to.bands, reference=to.reference)

    def generate(self, model: SVCModel, sampling: SamplingConfig) -> Tensor:
        """The log-mels [B, T, M] that the model makes of it, each from its own seed's noise."""
        return generate_mel(MelGenerator(model, sampling), self.inputs(model), self.seeds)

    def frame_sum(self, error: Tensor) -> Tensor:
        return masked_frame_sum(error, self.mask, self.bands)


def transpose(features: Features, ratio: Tensor, transform: MelTransform) -> Features:
    """A batch with each item's pitch times its `ratio` [B]. The mel stays the recording's."""
    pitch = features.pitch * ratio[:, None]
    melodies = (Melody(*each) for each in zip(pitch, features.voiced, strict=True))
    return replace(features, pitch=pitch, template=torch.stack([harmonic_template(m, transform) for m in melodies]))


def sung_as(batch: Batch, singer: Singer, shares: Tensor, transform: MelTransform) -> Batch:
    """A batch of one clip, moved by octaves into the singer's range. `shares` [S] select that singer."""
    device, ratio = batch.mask.device, 2 ** (octave_shift(batch.features.melody[0], singer) / 12)
    features = transpose(batch.features, torch.full((1,), ratio, device=device), transform)
    bands = live_bands(transform.config, singer.bandwidth_hz)
    return replace(batch, features=features, singer=shares[None].to(device), bands=bands[None, None].to(device))
