"""The inputs of a condition encoder. Each turns one side of `ModelInputs` into [B, T, width]."""

import math

import torch
from torch import Tensor, nn

from melisma.io.devices import double
from melisma.modules.inputs import ModelInputs
from melisma.modules.singers import SingerTable

# Where sung pitch and levelled loudness lie, to bring both near zero mean and unit spread.
CENTRE_HZ = 220.0
CENTRE_LOUDNESS, LOUDNESS_SPREAD = -1.0, 2.0
TEMPLATE_SPREAD = 2.0
STARTING_GATE = 0.5  # about how deep a real voice's harmonics are, against the template's
LOTS = 2**16


class ContentPart(nn.Module):
    """One encoder's `columns` of the content."""

    def __init__(self, columns: range, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.columns = slice(columns.start, columns.stop)
        self.dropout = dropout
        self.linear = nn.Linear(len(columns), width)

    def forward(self, inputs: ModelInputs) -> Tensor:
        content = inputs.features.content[..., self.columns]
        if not (self.training and self.dropout):
            return self.linear(content)
        lots = (
            torch.randint_like(content, -LOTS // 2, LOTS // 2)
            if inputs.lots is None
            else inputs.lots[..., self.columns]
        )
        is_kept = lots.to(content.dtype).ge_(round((self.dropout - 0.5) * LOTS))
        return self.linear(is_kept.mul_(content).div_(1 - self.dropout))


class CurvesPart(nn.Module):
    """Log pitch, voicing and loudness, as they are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3, width)

    def forward(self, inputs: ModelInputs) -> Tensor:
        features = inputs.features
        loudness = (features.loudness - CENTRE_LOUDNESS) / LOUDNESS_SPREAD
        return self.linear(torch.stack([(features.pitch / CENTRE_HZ).log2(), features.voiced.float(), loudness], -1))


class TemplatePart(nn.Module):
    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(bands, width)

    def forward(self, inputs: ModelInputs) -> Tensor:
        return self.linear(inputs.features.template / TEMPLATE_SPREAD)


class SingerPart(nn.Module):
    def __init__(self, singers: int, width: int, spread: float = 1.0) -> None:
        super().__init__()
        self.table = SingerTable(singers, width, spread)

    def forward(self, inputs: ModelInputs) -> Tensor:
        return self.table.read(inputs.singer)[:, None].expand(-1, inputs.mask.shape[1], -1)


class QuantisedPitchPart(nn.Module):
    """Pitch in even steps of the HTK mel scale. Unvoiced frames share bin 1 with the lowest notes."""

    no_weight_decay = ("table.weight",)

    def __init__(self, bins: int, width: int, low_hz: float, high_hz: float, voicing: bool) -> None:
        super().__init__()
        self.low, self.high = (math.log1p(hz / 700) for hz in (low_hz, high_hz))
        self.table = nn.Embedding(bins, width)
        self.unvoiced = nn.Embedding(2, width) if voicing else None

    def index(self, inputs: ModelInputs) -> Tensor:
        hz = double(inputs.features.pitch * inputs.features.voiced)  # float32 would move the bins' edges
        top = self.table.num_embeddings - 1
        position = 1 + (torch.log1p(hz / 700) - self.low) / (self.high - self.low) * (top - 1)
        return (position.clamp(1, top) + 0.5).long().to(inputs.mask.device)

    def forward(self, inputs: ModelInputs) -> Tensor:
        part = self.table(self.index(inputs))
        return part if self.unvoiced is None else part + self.unvoiced((~inputs.features.voiced).long())


class QuantisedLoudnessPart(nn.Module):
    """Energy in geometric steps. The edges are stored, since computing them again rounds differently."""

    LOWEST, HIGHEST = 1e-30, 1.5
    no_weight_decay = ("table.weight",)
    edges: Tensor

    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.linspace(math.log(self.LOWEST), math.log(self.HIGHEST), bins - 1).exp())
        self.table = nn.Embedding(bins, width)

    def index(self, inputs: ModelInputs) -> Tensor:
        return torch.bucketize(inputs.features.loudness.contiguous(), self.edges.log())

    def forward(self, inputs: ModelInputs) -> Tensor:
        return self.table(self.index(inputs))


class LinearLoudnessPart(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(1, width)

    def forward(self, inputs: ModelInputs) -> Tensor:
        return self.linear(inputs.features.loudness.exp()[..., None])
