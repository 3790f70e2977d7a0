"""What the acoustic model is given. B is the batch, T mel frames and M mel bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from melisma.audio.melody import Melody
from melisma.dsp.timeline import WHOLE, Timeline
from melisma.io.devices import upload
from melisma.modules.losses import masked_frame_sum
from melisma.modules.singers import SingerRecord

PADDING_PITCH_HZ = 100.0  # any pitch whose logarithm is finite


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
class ModelInputs:
    """All that the acoustic model is given, as tensors."""

    features: Features
    mask: Tensor  # [B, T, 1] bool, true on real frames
    bands: Tensor  # [B, 1, M] bool, true on bands within the recording's or the singer's bandwidth
    singer: SingerRecord
    lots: Tensor | None = None  # [B, T, C] random int16 for the content's dropout, in place of torch's generator
    timeline: Timeline | None = None  # a stream's

    @classmethod
    def of_clip(cls, clip: Features, bands: Tensor, singer: SingerRecord) -> Self:
        """A batch of one. `bands` is [M]."""
        mask = torch.ones(1, clip.mel.shape[0], 1, dtype=torch.bool, device=clip.mel.device)
        return cls(clip.map(lambda value: value[None]), mask, upload(bands[None, None], mask.device), singer)

    def time(self, owner: str) -> Timeline:
        """For the layers of one part of the model, which keep a stream's state under that name."""
        return (self.timeline or WHOLE).at(owner)

    def frame_sum(self, error: Tensor) -> Tensor:
        return masked_frame_sum(error, self.mask, self.bands)


@dataclass(frozen=True)
class Recalled:
    """The parts of a prior that has read the singer's memory. It is their `envelope` plus their `harmonics`."""

    envelope: Tensor  # [B, T, M]
    harmonics: Tensor  # [B, T, M]
    unaided: Tensor  # [B, T, M] the prior before the memory was read
    gained: Tensor  # [B, T, M] what the memory added to the envelope
    offered: Tensor  # [B, T, M] what its first read would have added, had it been trusted fully
    key: Tensor  # [B, T, key width] what kind of sound each frame is
    shape: Tensor  # [B, T, M] the envelope as a slot would hold it


@dataclass(frozen=True)
class Condition:
    """The condition encoder's output: what a denoiser is given beside the noisy mel and the step."""

    hidden: Tensor  # [B, T, D]
    prior: Tensor | None  # [B, T, M] the encoder's own estimate of the mel, if it makes one
    inputs: ModelInputs
    recalled: Recalled | None = None


for record in (Features, ModelInputs, Recalled, Condition):
    torch.export.register_dataclass(record)
