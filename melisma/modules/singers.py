"""What the networks know of a singer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from melisma.modules.blocks import drawn


@dataclass(frozen=True)
class SingerRecord:
    """One singer for each item of a batch. A network cannot tell whether it came from a table, a blend or a clip.

    A model that has no use for a field has it empty.
    """

    embedding: Tensor  # [B, E] learnt; each layer that is conditioned on the singer reads its own columns
    mean_spectrum: Tensor  # [B, M] the mean of the log-mel less its loudness
    mean_content: Tensor  # [B, C]
    mel_range: Tensor  # [B, 2, M] each band's lowest and highest value, for Amphion's scaling
    range_hz: Tensor | None = None  # [B, 4] the low, median and high pitch, and the bandwidth; only conversion reads it


torch.export.register_dataclass(SingerRecord)


class SingerTable(nn.Module):
    """A learnt row for each of S singers: one layer's `columns` of their embeddings."""

    no_weight_decay = ("rows",)  # so that a singer who is not being trained keeps their row

    def __init__(self, singers: int, width: int, spread: float = 1.0) -> None:
        super().__init__()
        self.rows = drawn((singers, width), lambda rows: rows.normal_() * spread)
        self.columns = slice(0, width)

    def forward(self, shares: Tensor) -> Tensor:
        """Shares [B, S] to the blend of the rows, [B, width]."""
        return shares @ self.rows

    def read(self, singer: SingerRecord) -> Tensor:
        """[B, width]"""
        return singer.embedding[:, self.columns]


def blend_rows(shares: Tensor, rows: Tensor) -> Tensor:
    """[B, S] and [S, M] to [B, M]. Not a matrix product, which mixed precision would round."""
    return (shares[:, :, None] * rows).sum(1)


@dataclass(frozen=True)
class MelStatistics:
    """Of each singer's training frames, each [S, M]."""

    mean: Tensor  # of the mel less its loudness
    low: Tensor
    high: Tensor
