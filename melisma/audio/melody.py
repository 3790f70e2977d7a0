"""A pitch curve as the networks take it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from melisma.io.devices import upload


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


torch.export.register_dataclass(Melody)
