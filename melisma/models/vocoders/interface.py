"""What every vocoder offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from melisma.records import Melody


@dataclass(frozen=True)
class Position:
    """Where a block lies in its song, so that two blocks make the same waveform where they overlap."""

    frame: int = 0
    phase: float = 0.0  # of the fundamental, in cycles
    seed: int = 0


SONG_START = Position()


class Vocoder(nn.Module, ABC):
    context_frames: int  # how far the edge of a block is felt

    @abstractmethod
    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples."""
