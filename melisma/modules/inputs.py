"""What passes between the layers. B is the batch, T mel frames, M mel bands and S singers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from melisma.config import within
from melisma.io.devices import map_tensors, upload

PADDING_PITCH_HZ = 100.0  # any pitch whose logarithm is finite


@dataclass(frozen=True)
class Melody:
    """A pitch curve, one value to a mel frame. In a batch both fields have B in front."""

    pitch: Tensor  # [T] Hz, continuous through unvoiced frames
    voiced: Tensor  # [T] bool

    def __len__(self) -> int:
        return len(self.pitch)

    def __getitem__(self, index: slice | int | None) -> "Melody":
        return Melody(self.pitch[index], self.voiced[index])

    def to(self, device: torch.device) -> "Melody":
        return Melody(upload(self.pitch, device), upload(self.voiced, device))

    def shifted(self, semitones: float) -> "Melody":
        return Melody(self.pitch * 2 ** (semitones / 12), self.voiced)


@dataclass(frozen=True)
class Features:
    """One clip, frame by frame. In a batch each field has B in front."""

    mel: Tensor  # [T, M] natural log of magnitude
    content: Tensor  # [T, C] every encoder's output, side by side
    pitch: Tensor  # [T] Hz
    voiced: Tensor  # [T] bool
    loudness: Tensor  # [T] natural log of the mel's norm
    template: Tensor  # [T, M] where the harmonics fall

    def __len__(self) -> int:
        return self.pitch.shape[-1]

    @property
    def melody(self) -> Melody:
        return Melody(self.pitch, self.voiced)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Features":
        return Features(**{name: change(value) for name, value in self.tensors().items()})

    def crop(self, start: int, stop: int) -> "Features":
        return self.map(lambda value: value[start:stop])

    @staticmethod
    def stack(clips: Sequence["Features"]) -> "Features":
        padded = {
            name: pad_sequence([getattr(clip, name) for clip in clips], True, PADDING_PITCH_HZ * (name == "pitch"))
            for name in clips[0].tensors()
        }
        return Features(**padded)


@dataclass(frozen=True)
class Batch:
    features: Features
    mask: Tensor  # [B, T, 1] bool, true on real frames
    bands: Tensor  # [B, 1, M] bool, true on bands within the recording's bandwidth
    singer: Tensor  # [B, S] each singer's share: one-hot in training, any blend in conversion
    seeds: tuple[int, ...]  # each item's timestep and noise follow from its own
    names: tuple[str, ...]  # the recordings that the items come from
    frames: float | None = None  # the mask's sum, counted before it went to a device that would have to be waited for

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

    def tensors(self) -> dict[str, Tensor]:
        return {**self.features.tensors(), "mask": self.mask, "bands": self.bands, "singer": self.singer}

    def frame_sum(self, error: Tensor) -> Tensor:
        """Average `error` [B, T, M] over each frame's live bands, and sum that over the real frames."""
        error = torch.where(self.mask & self.bands, error.float(), 0)
        return (error.sum((1, 2)) / self.bands.sum((1, 2))).sum()


@dataclass(frozen=True)
class Condition:
    """All that a denoiser is told beside the noisy mel and the step."""

    hidden: Tensor  # [B, T, D]
    prior: Tensor | None  # [B, T, M] the encoder's own estimate of the mel, if it makes one
    batch: Batch


class Loss(NamedTuple):
    """A sum over a batch, never a mean: the trainer divides by the weight of the whole step."""

    total: Tensor
    factor: float = 1.0  # how much it counts in the objective


Losses = dict[str, Loss]


@dataclass(frozen=True)
class Singer:
    """What a voice knows about one of its singers. The range is the 2nd to the 98th percentile of sung frames."""

    name: str
    low_hz: float = within(100.0, 1, 20_000)
    median_hz: float = within(200.0, 1, 20_000)
    high_hz: float = within(400.0, 1, 20_000)
    bandwidth_hz: float = within(22_050.0, 1000, 400_000)
    minutes: float = within(0.0, 0)


@dataclass(frozen=True)
class MelStatistics:
    """Of each singer's training frames, each [S, M]."""

    mean: Tensor  # of the mel less its loudness
    low: Tensor
    high: Tensor
