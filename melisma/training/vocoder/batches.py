"""Batches for a vocoder: crops of audio with their mel and melody."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from melisma.audio.mel import LOG_FLOOR, MelTransform
from melisma.config import MelConfig
from melisma.features.pitch import continuous
from melisma.io.devices import map_tensors, upload
from melisma.modules.inputs import Melody
from melisma.training.svc.batches import Crop
from melisma.training.vocoder.generated import GeneratedMels

MARGIN_FRAMES = 6  # on both sides of a crop: a model reads them, and no loss counts them


@dataclass(frozen=True)
class Sounds:
    """Of one length, so there is no mask: a short clip goes on as silence, which a vocoder must make too."""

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

    def to(self, device: torch.device) -> "Sounds":
        return map_tensors(self, lambda tensor: upload(tensor, device))


class SoundLoader:
    def __init__(self, mel: MelConfig, generated: GeneratedMels | None = None) -> None:
        self.transform, self.generated, self.hop = MelTransform(mel), generated, mel.hop
        self.reach = -(-self.transform.padding // mel.hop)  # frames of audio that a mel frame hears on either side

    def __call__(self, crops: Sequence[Crop], frames: int, generated_share: float = 0.0) -> Sounds:
        """`frames` from each crop's start. Its seed says whether it is among those whose mel is a voice's."""
        rows = [self._row(crop, frames, np.random.default_rng(crop.seed).random() < generated_share) for crop in crops]
        audio, mel, pitch, voiced = (torch.stack(column) for column in zip(*rows, strict=True))
        return Sounds(audio, mel, Melody(pitch, voiced), *zip(*((c.seed, c.clip.name) for c in crops), strict=True))

    def _row(self, crop: Crop, frames: int, wants_generated: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        clip, hop, reach = crop.clip, self.hop, self.reach
        start, stop = crop.start - MARGIN_FRAMES, crop.start + frames + MARGIN_FRAMES
        wide = torch.from_numpy(_span(clip.audio(), (start - reach) * hop, (stop + reach) * hop, 0))
        if wants_generated and self.generated:
            mel = torch.from_numpy(_span(self.generated.read(clip), start, stop, LOG_FLOOR))
        else:
            mel = self.transform(wide)[reach:-reach]
        melody, places = continuous(clip.pitch()), torch.arange(start, stop)
        inside = places.clamp(0, clip.frames - 1)
        return wide[reach * hop : -reach * hop], mel, melody.pitch[inside], melody.voiced[inside] & (inside == places)


def _span(rows: np.ndarray, start: int, stop: int, fill: float) -> np.ndarray:
    """`rows[start:stop]`, with `fill` for what lies outside."""
    outside = [(max(-start, 0), max(stop - len(rows), 0))] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows[max(start, 0) : stop], outside, constant_values=fill)
