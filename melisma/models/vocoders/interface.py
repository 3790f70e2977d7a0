"""What every vocoder offers."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.modules.inputs import Melody


@dataclass(frozen=True)
class Position:
    """Where a block lies in its song, so that two blocks make the same waveform where they overlap."""

    frame: int = 0
    phase: float = 0.0  # of the fundamental, in cycles
    seed: int = 0


SONG_START = Position()


class Vocoder(nn.Module, ABC):
    context_frames: int  # how far the edge of a block is felt

    def __init__(self, mel: MelConfig) -> None:
        super().__init__()
        self.mel = mel

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.buffers(), self.parameters())).device

    @abstractmethod
    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples."""


class NeuralVocoder(Vocoder):
    """One with weights. It can be built again from its kind, its mel and its config."""

    kind: ClassVar[str]

    def __init__(self, mel: MelConfig, config: Any) -> None:
        super().__init__(mel)
        self.config = config
