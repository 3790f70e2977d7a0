"""The running form of `Centring`."""

import torch
from torch import Tensor

from melisma.config import MelConfig
from melisma.models.svc.centring import centring_share, envelope_of
from melisma.modules.inputs import Features

MEMORY_SECONDS = 12.0  # of notes; as long as a window of a file
TRUSTED_SECONDS = 0.5  # of notes, after which half of the offset is applied


class RunningCentring:
    """The mean content of what has been sung, and how much its spectrum has varied."""

    def __init__(self, mel: MelConfig, device: torch.device) -> None:
        self.frame_rate, self.frames = mel.frame_rate, 0.0
        self.content = self.envelope = self.variety = torch.zeros(1, device=device)

    def add(self, clip: Features) -> None:
        if not (count := int(clip.voiced.sum())):
            return
        self.frames = min(self.frames + count, MEMORY_SECONDS * self.frame_rate)
        share, envelope = count / self.frames, envelope_of(clip.mel[clip.voiced])
        self.content = self.content.lerp(clip.content[clip.voiced].mean(0), share)
        self.envelope = self.envelope.lerp(envelope.mean(0), share)
        self.variety = self.variety.lerp((envelope - self.envelope).abs().mean(), share)

    def offset(self, mean_content: Tensor, amount: float) -> Tensor:
        """[1, C] to add to the content, from the singer's own mean [1, C]."""
        trust = self.frames / (self.frames + TRUSTED_SECONDS * self.frame_rate)
        return amount * trust * centring_share(self.variety) * (mean_content - self.content)
