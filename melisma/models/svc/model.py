"""The whole acoustic model, put together from the parts that its settings name."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from melisma.config import FeatureConfig, ModelConfig, PriorEncoderConfig, TableEncoderConfig
from melisma.models.svc.centring import Centring
from melisma.models.svc.denoisers import DiffusionWrapper
from melisma.models.svc.scaling import MinMaxScaling, ResidualScaling, Scaling
from melisma.modules import parts
from melisma.modules.condition import ConditionEncoder, PriorHead
from melisma.modules.reference import ReferenceEncoder, ReferenceFrames
from melisma.modules.singers import MelStatistics, SingerRecord, SingerTable, blend_rows


class SVCModel(nn.Module):
    """The parts, and the tables of its singers. `MelGenerator` samples from it, and `DiffusionObjective` trains it."""

    def __init__(
        self, config: ModelConfig, features: FeatureConfig, content_widths: Sequence[int], singers: int
    ) -> None:
        super().__init__()
        self.config, self.singer_count, bands = config, singers, features.mel.bands
        columns = [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(content_widths)])]
        if config.encoder == "prior":
            self.encoder = _prior_encoder(config.prior, columns, bands, singers)
        else:
            self.encoder = _table_encoder(config.tables, columns, features, singers)
        self.centring = Centring(singers, sum(content_widths)) if config.encoder == "prior" else None
        self.diffusion = DiffusionWrapper(config, bands, self.encoder.width, singers)
        scalings = {
            "residual": lambda: ResidualScaling(bands, config.prior.loud_band_weight),
            "min_max": lambda: MinMaxScaling(singers, bands),
            "none": Scaling,
        }
        self.scaling: Scaling = scalings[config.scaling]()
        start = 0
        for table in self.singer_tables():
            table.columns = slice(start, start := start + table.rows.shape[1])
        self.reference = ReferenceEncoder(config.reference, bands, start) if config.is_base else None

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
        return SingerRecord(
            embedding=torch.cat([table(shares) for table in self.singer_tables()] or [empty], dim=1),
            mean_spectrum=empty if head is None else blend_rows(shares, head.mean),
            mean_content=empty if self.centring is None else shares @ self.centring.mean,
            mel_range=torch.stack([blend_rows(shares, end) for end in ends] or [empty, empty], dim=1),
        )

    def singer_from(self, reference: ReferenceFrames) -> SingerRecord:
        """A base model's record of each item's singer. Its one row is the average singer's."""
        assert self.reference is not None
        mean_spectrum = reference.mean_spectrum()
        average = self.singer(torch.ones_like(mean_spectrum[:, :1]))
        embedding = average.embedding + self.reference(reference, mean_spectrum)
        return replace(average, embedding=embedding, mean_spectrum=mean_spectrum)

    def singer_tables(self) -> list[SingerTable]:
        """In the order in which they lie side by side in an embedding."""
        return [module for module in self.modules() if isinstance(module, SingerTable)]


def _prior_encoder(config: PriorEncoderConfig, columns: list[range], bands: int, singers: int) -> ConditionEncoder:
    layers: dict[str, nn.Module] = {
        **{f"content{i}": parts.ContentPart(c, config.width, config.content_dropout) for i, c in enumerate(columns)},
        "curves": parts.CurvesPart(config.width),
        "template": parts.TemplatePart(bands, config.width),
        "singer": parts.SingerPart(singers, config.width, spread=0.3),
    }
    head = PriorHead(singers, bands, config.width, config.blocks, config.kernel)
    return ConditionEncoder(layers, config.width, head=head)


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
