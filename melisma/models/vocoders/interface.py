"""What every vocoder offers."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.config import MelConfig


@dataclass(frozen=True)
class Position:
    """Where a block lies in its song, so that two blocks make the same waveform where they overlap."""

    frame: int = 0
    phase: float = 0.0  # of the fundamental, in cycles
    seed: int = 0


SONG_START = Position()


class Vocoder(nn.Module):
    context_frames: int  # how far into a block its edge changes the audio

    def __init__(self, mel: MelConfig) -> None:
        super().__init__()
        self.mel = mel

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.buffers(), self.parameters())).device

    def forward(self, mel: Tensor, melody: Melody, position: Position = SONG_START) -> Tensor:
        """A log-mel [T, M] to [T * hop] samples, with the noise that belongs at that place in the song."""
        return self.synthesize(mel, melody.to(mel.device), self.sources(melody.pitch, position))

    def sources(self, pitch: Tensor, position: Position) -> Tensor:
        """[channels, T * hop]: the noise, and any pulses at this pitch, that `synthesize` starts from."""
        return torch.zeros(0, len(pitch) * self.mel.hop, device=self.device)

    def synthesize(self, mel: Tensor, melody: Melody, sources: Tensor) -> Tensor:
        """The network itself, which takes only tensors and draws nothing."""
        raise NotImplementedError


class NeuralVocoder(Vocoder):
    """A vocoder with weights. It can be built again from its kind, its mel and its config."""

    kind: ClassVar[str]

    def __init__(self, mel: MelConfig, config: Any) -> None:
        super().__init__(mel)
        self.config = config
