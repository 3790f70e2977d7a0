"""Batches for a vocoder: crops of audio with their mel and melody."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.data.crops import Crop
from melisma.dsp.mel import LOG_FLOOR, MelTransform
from melisma.features.pitch import continuous
from melisma.io.devices import map_tensors, upload
from melisma.training.vocoder.generated import GeneratedMels

MARGIN_FRAMES = 6  # on both sides of a crop: a model reads them, and no loss counts them


@dataclass(frozen=True)
class VocoderBatch:
    """Audio crops of equal length for vocoder training. A short clip is padded with silence, which is learnt too."""

    audio: Tensor  # [B, T * hop]
    mel: Tensor  # [B, T, M]
    melody: Melody  # [B, T]
    seeds: tuple[int, ...]
    names: tuple[str, ...]

    @property
    def weight(self) -> float:
        return float(len(self.audio))

    @property
    def scored(self) -> slice:
        """The samples between the margins."""
        margin = MARGIN_FRAMES * self.audio.shape[1] // self.mel.shape[1]
        return slice(margin, self.audio.shape[1] - margin)

    def tensors(self) -> dict[str, Tensor]:
        return {"audio": self.audio, "mel": self.mel, **vars(self.melody)}

    def to(self, device: torch.device) -> "VocoderBatch":
        return map_tensors(self, lambda tensor: upload(tensor, device))


class VocoderCollator:
    def __init__(self, mel: MelConfig, generated: GeneratedMels | None = None) -> None:
        self.transform, self.generated, self.hop = MelTransform(mel), generated, mel.hop
        self.reach = -(-self.transform.padding // mel.hop)  # frames of audio that a mel frame covers on either side

    def __call__(self, crops: Sequence[Crop], frames: int, generated_share: float = 0.0) -> VocoderBatch:
        """A batch of `frames` from each crop's start. Each crop's seed decides whether its mel is a generated one."""
        rows = [self._row(crop, frames, np.random.default_rng(crop.seed).random() < generated_share) for crop in crops]
        audio, mel, pitch, voiced = (torch.stack(column) for column in zip(*rows, strict=True))
        return VocoderBatch(
            audio, mel, Melody(pitch, voiced), *zip(*((c.seed, c.clip.name) for c in crops), strict=True)
        )

    def _row(self, crop: Crop, frames: int, wants_generated: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        clip, hop, reach = crop.clip, self.hop, self.reach
        start, stop = crop.start - MARGIN_FRAMES, crop.start + frames + MARGIN_FRAMES
        wide = _padded(clip.audio(start - reach, stop + reach), (start - reach) * hop, (stop + reach) * hop, 0)
        if wants_generated and self.generated:
            mel = _padded(self.generated.read(clip, start, stop), start, stop, LOG_FLOOR)
        else:
            mel = self.transform(wide)[reach:-reach]
        melody = continuous(clip.pitch(), np.arange(start, stop))
        return wide[reach * hop : -reach * hop], mel, melody.pitch, melody.voiced


def _padded(rows: np.ndarray, start: int, stop: int, fill: float) -> Tensor:
    """The `rows` that a clip has between `start` and `stop`, with `fill` for those that lie outside it."""
    before = max(-start, 0)
    outside = [(before, stop - start - before - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return torch.from_numpy(np.pad(rows, outside, constant_values=fill))
