"""What the networks know of a singer."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from melisma.modules.blocks import drawn

BLENDED_FIELDS = ("embedding", "mean_spectrum", "mean_content", "mel_range")
LEAST_SHARE = 1e-3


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
    memory: Tensor = field(default_factory=lambda: torch.zeros(1, 0, 0, 0))  # [B, G, K, W]; see modules/memory.py
    shares: Tensor = field(default_factory=lambda: torch.zeros(1, 0))  # [B, G] of each memory
    manner: Tensor | None = None  # [B, 5] the fields of a `Manner`, which likewise only a conversion reads
    clarity_db: Tensor | None = None  # [B, 4] a `Singer`'s, for the synthesiser

    @property
    def remembered(self) -> Tensor:
        """[B, 1, 1]: the share of the blend that has a memory."""
        return self.shares.sum(1)[:, None, None]

    def towards(self, other: "SingerRecord", share: float) -> "SingerRecord":
        """A blend of two batches of one, with this `share` of the `other`."""
        parts = {name: getattr(self, name).lerp(getattr(other, name), share) for name in BLENDED_FIELDS}
        memory = torch.cat([self.memory, other.memory], 1)
        shares = torch.cat([self.shares * (1 - share), other.shares * share], 1)
        return replace(other, **parts, memory=memory, shares=shares).pruned()

    def pruned(self) -> "SingerRecord":
        """A batch of one without the memories that count for next to nothing, which would only take time."""
        shares = self.shares[0]
        kept = (shares > LEAST_SHARE) | (torch.arange(len(shares), device=shares.device) == 0) & (shares.sum() == 0)
        scale = shares.sum() / shares[kept].sum().clamp(min=LEAST_SHARE)
        return replace(self, memory=self.memory[:, kept], shares=self.shares[:, kept] * scale)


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
