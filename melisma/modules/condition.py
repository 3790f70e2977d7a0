"""The condition encoder, and the head that makes it a prior."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.modules.blocks import BlockList, GatedBlock, zeroed
from melisma.modules.inputs import Condition, ModelInputs
from melisma.modules.parts import STARTING_GATE
from melisma.modules.recall import RecallHead
from melisma.modules.singers import SingerTable


class PriorHead(nn.Module):
    """Predicts the mel directly: the singer's mean spectrum + loudness + an envelope + a gate times the template."""

    mean: Tensor  # [S, M] the table of mean spectra

    def __init__(self, singers: int, bands: int, width: int, blocks: int, kernel: int) -> None:
        super().__init__()
        self.singer = SingerTable(singers, width)
        self.blocks = BlockList(GatedBlock(width, kernel) for _ in range(blocks))
        self.output = zeroed(nn.Linear(width, 2 * bands))
        self.register_buffer("mean", torch.zeros(singers, bands))

    def forward(self, merged: Tensor, inputs: ModelInputs) -> Condition:
        hidden = self.blocks(merged, self.singer.read(inputs.singer), inputs.mask, time=inputs.time("prior"))
        hidden = F.layer_norm(hidden, hidden.shape[-1:])
        envelope, gate = self.output(hidden).float().chunk(2, dim=-1)
        base = inputs.singer.mean_spectrum[:, None] + inputs.features.loudness[..., None]
        return Condition(hidden, base + envelope + (STARTING_GATE + gate) * inputs.features.template, inputs)


class ConditionEncoder(nn.Module):
    """Adds or concatenates its `parts`, and passes the result through whichever heads it has."""

    def __init__(
        self,
        parts: dict[str, nn.Module],
        width: int,
        merge: str = "add",
        head: PriorHead | None = None,
        recall: RecallHead | None = None,
    ) -> None:
        super().__init__()
        self.parts, self.width, self.merge, self.head, self.recall = nn.ModuleDict(parts), width, merge, head, recall

    def forward(self, inputs: ModelInputs, focus: float = 1.0) -> Condition:
        """`focus` is that of each `MemoryRead`."""
        parts = [part(inputs) for part in self.parts.values()]
        merged = torch.cat(parts, dim=-1) if self.merge == "concat" else sum(parts[1:], parts[0])
        condition = Condition(merged, None, inputs) if self.head is None else self.head(merged, inputs)
        return condition if self.recall is None else self.recall(condition, focus)
