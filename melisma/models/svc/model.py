"""The whole acoustic model, put together from the parts that its settings name."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from melisma.config import FeatureConfig, MelConfig, ModelConfig, TableEncoderConfig
from melisma.models.manner import MannerModel
from melisma.models.svc.centring import Centring
from melisma.models.svc.denoisers import DiffusionWrapper
from melisma.models.svc.scaling import EnvelopeScaling, MinMaxScaling, Scaling
from melisma.models.svc.upgrading import upgrade_weights
from melisma.modules import parts
from melisma.modules.condition import ConditionEncoder, PriorHead
from melisma.modules.diction import Diction
from melisma.modules.dryer import Dryer
from melisma.modules.memory import MemoryTable, Slots, sampled
from melisma.modules.recall import RecallHead
from melisma.modules.reference import ReferenceEncoder, ReferenceFrames
from melisma.modules.singers import MelStatistics, SingerRecord, SingerTable, blend_rows


class SVCModel(nn.Module):
    """The parts, and the tables of its singers. `MelGenerator` samples from it, and `DiffusionObjective` trains it."""

    def __init__(
        self, config: ModelConfig, features: FeatureConfig, content_widths: Sequence[int], singers: int
    ) -> None:
        super().__init__()
        self.config, self.singer_count, self.mel, bands = config, singers, features.mel, features.mel.bands
        columns = [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(content_widths)])]
        has_prior = config.encoder == "prior"
        if has_prior:
            self.encoder = _prior_encoder(config, columns, features.mel, singers)
        else:
            self.encoder = _table_encoder(config.tables, columns, features, singers)
        self.centring = Centring(singers, sum(content_widths)) if has_prior else None
        self.diffusion = DiffusionWrapper(config, bands, self.encoder.width, singers)
        scalings = {
            "residual": lambda: EnvelopeScaling(features.mel, config.prior.loud_band_weight),
            "min_max": lambda: MinMaxScaling(singers, bands),
            "none": Scaling,
        }
        self.scaling: Scaling = scalings[config.scaling]()
        start = 0
        for table in self.singer_tables():
            table.columns = slice(start, start := start + table.rows.shape[1])
        self.reference = ReferenceEncoder(config.reference, bands, start) if config.is_base else None
        self.dryer = Dryer(config.dryer, sum(content_widths)) if has_prior and config.dryer.width else None
        self.diction = Diction(config.diction, features.mel) if config.diction.width else None
        self.manner = MannerModel(config.manner, features.mel.frame_rate) if config.has_manner else None
        self.memories = None
        if self.encoder.recall and not config.is_base:  # a base remembers nobody
            self.memories = MemoryTable(config.memory, bands, singers)
            self.encoder.recall.writer.requires_grad_(False)  # which then serves only to fill a singer's slots

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        stored = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
        state |= {prefix + name: value for name, value in upgrade_weights(stored, self.state_dict()).items()}
        super()._load_from_state_dict(state, prefix, *rest)

    def set_statistics(self, statistics: MelStatistics) -> None:
        if self.encoder.head is not None:
            self.encoder.head.mean.copy_(statistics.mean)
        if isinstance(self.scaling, MinMaxScaling):
            self.scaling.low.copy_(statistics.low)
            self.scaling.high.copy_(statistics.high)

    def singer(self, shares: Tensor) -> SingerRecord:
        """The record of each item's singer or blend, from its shares [B, S] in the tables."""
        empty, head, scaling = shares.new_zeros(shares.shape[0], 0), self.encoder.head, self.scaling
        ends = [scaling.low, scaling.high] if isinstance(scaling, MinMaxScaling) else []
        memory, remembered = self._no_memory(shares) if self.memories is None else self.memories(shares)
        return SingerRecord(
            embedding=torch.cat([table(shares) for table in self.singer_tables()] or [empty], dim=1),
            mean_spectrum=empty if head is None else blend_rows(shares, head.mean),
            mean_content=empty if self.centring is None else shares @ self.centring.mean,
            mel_range=torch.stack([blend_rows(shares, end) for end in ends] or [empty, empty], dim=1),
            memory=memory,
            shares=remembered,
        )

    def _no_memory(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Blank slots that count for nothing, or none at all if the model reads none."""
        config, items = self.config.memory, shares.shape[0]
        shape = (1, config.slots, sum(Slots.widths(config, self.mel.bands))) if self.encoder.recall else (0, 0, 0)
        return shares.new_zeros(shape).expand(items, -1, -1, -1), shares.new_zeros(items, shape[0])

    def singer_from(self, reference: ReferenceFrames) -> SingerRecord:
        """A base model's record of each item's singer. Its one row is the average singer's."""
        assert self.reference is not None
        assert self.encoder.recall is not None
        mean_spectrum = reference.mean_spectrum()
        average = self.singer(torch.ones_like(mean_spectrum[:, :1]))
        embedding = average.embedding + self.reference(reference, mean_spectrum)
        record = replace(
            average, embedding=embedding, mean_spectrum=mean_spectrum, mean_content=reference.mean_content()
        )
        slots = self.encoder.recall.remember(reference, mean_spectrum, record.mean_content)
        return replace(record, memory=slots[:, None], shares=self.reference.remembers.expand(len(slots), 1))

    @torch.no_grad()
    def remember(self, row: int, frames: ReferenceFrames, share: float = 1.0) -> None:
        """Fill a singer's memory from a batch of one, which is that `share` of all the audio that they are known by."""
        recall, head, centring = self.encoder.recall, self.encoder.head, self.centring
        assert recall is not None
        assert head is not None
        assert centring is not None
        assert self.memories is not None
        slots = recall.remember(frames, head.mean[row, None], centring.mean[row, None])[0]
        self.memories.fill(row, sampled(slots, self.memories.slots.shape[1]), share)

    def average_embedding(self) -> Tensor:
        """[1, E]"""
        return torch.cat([table.rows.mean(0, keepdim=True) for table in self.singer_tables()], dim=1)

    def shareable_weights(self) -> dict[str, Tensor]:
        """What a voice's file holds."""
        return self.state_dict() | ({"memories.slots": self.memories.shareable()} if self.memories else {})

    def singer_tables(self) -> list[SingerTable]:
        """In the order in which they lie side by side in an embedding."""
        return [module for module in self.modules() if isinstance(module, SingerTable)]


def _prior_encoder(model: ModelConfig, columns: list[range], mel: MelConfig, singers: int) -> ConditionEncoder:
    config, bands, memory = model.prior, mel.bands, model.memory
    layers: dict[str, nn.Module] = {
        **{f"content{i}": parts.ContentPart(c, config.width, config.content_dropout) for i, c in enumerate(columns)},
        "curves": parts.CurvesPart(config.width),
        "template": parts.TemplatePart(bands, config.width),
        "singer": parts.SingerPart(singers, config.width, spread=0.3),
    }
    head = PriorHead(singers, bands, config.width, config.blocks, config.kernel)
    recall = RecallHead(memory, mel, columns[-1].stop, singers, config.width, config.kernel)
    return ConditionEncoder(layers, config.width, head=head, recall=recall)


def _table_encoder(
    config: TableEncoderConfig, columns: list[range], features: FeatureConfig, singers: int
) -> ConditionEncoder:
    layers: dict[str, nn.Module] = {}
    if config.pitch_width:
        low, high = features.pitch.low_hz, features.pitch.high_hz
        layers["pitch"] = parts.QuantisedPitchPart(config.pitch_bins, config.pitch_width, low, high, config.voicing)
    if config.loudness_width and config.loudness_bins:
        layers["loudness"] = parts.QuantisedLoudnessPart(config.loudness_bins, config.loudness_width)
    elif config.loudness_width:
        layers["loudness"] = parts.LinearLoudnessPart(config.loudness_width)
    layers |= {f"content{i}": parts.ContentPart(c, config.content_width) for i, c in enumerate(columns)}
    if config.singer_width:
        layers["singer"] = parts.SingerPart(singers, config.singer_width)
    joined = config.pitch_width + config.loudness_width + len(columns) * config.content_width + config.singer_width
    return ConditionEncoder(layers, joined if config.merge == "concat" else config.content_width, config.merge)
