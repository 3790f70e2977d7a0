"""The whole acoustic model, put together from the parts that its settings name."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from melisma.audio.mel import LOG_FLOOR
from melisma.audio.seeds import Stream, derive, noise_at
from melisma.config import FeatureConfig, ModelConfig, PriorEncoderConfig, SamplingConfig, TableEncoderConfig
from melisma.io.devices import upload
from melisma.models.svc.centring import Centring
from melisma.models.svc.denoisers import DilatedDenoiser, GatedDenoiser, start_kaiming
from melisma.models.svc.sampling import sample
from melisma.models.svc.scaling import MinMaxScaling, ResidualScaling, Scaling
from melisma.models.svc.wrapper import DiffusionWrapper
from melisma.modules import parts
from melisma.modules.condition import ConditionEncoder, PriorHead
from melisma.modules.embeddings import StepEncoder
from melisma.modules.inputs import Batch, Condition, MelStatistics


class SVCModel(nn.Module):
    def __init__(
        self, config: ModelConfig, features: FeatureConfig, content_widths: Sequence[int], singers: int
    ) -> None:
        super().__init__()
        self.config, bands = config, features.mel.bands
        columns = [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(content_widths)])]
        if config.encoder == "prior":
            self.encoder = _prior_encoder(config.prior, columns, bands, singers)
        else:
            self.encoder = _table_encoder(config.tables, columns, features, singers)
        self.centring = Centring(singers, sum(content_widths)) if config.encoder == "prior" else None
        self.diffusion = _wrapper(config, bands, self.encoder.width, singers)
        scalings = {
            "residual": lambda: ResidualScaling(bands, config.prior.emphasis),
            "min_max": lambda: MinMaxScaling(singers, bands),
            "none": Scaling,
        }
        self.scaling: Scaling = scalings[config.scaling]()

    def set_statistics(self, statistics: MelStatistics) -> None:
        if self.encoder.head is not None:
            self.encoder.head.mean.copy_(statistics.mean)
        if isinstance(self.scaling, MinMaxScaling):
            self.scaling.low.copy_(statistics.low)
            self.scaling.high.copy_(statistics.high)

    @torch.no_grad()
    def generate(self, batch: Batch, sampling: SamplingConfig, first_frame: int = 0) -> Tensor:
        """The log-mel [B, T, M]. The noise goes by each item's seed and by its frames' place in the song."""
        if self.centring and sampling.centring:
            batch = self.centring(batch, sampling.centring)
        condition = self._guided(batch, sampling.guidance)
        signal = torch.zeros_like(batch.features.mel)
        if sampling.steps:
            _, frames, bands = signal.shape
            rows = [noise_at(seed, Stream.SAMPLING, first_frame * bands, frames * bands) for seed in batch.seeds]
            signal = sample(
                lambda noisy, timesteps: self.diffusion(noisy, timesteps, condition),
                upload(torch.stack([torch.from_numpy(row) for row in rows]).view_as(signal), signal.device),
                self.config.schedule,
                sampling,
                derive(batch.seeds[0], Stream.SAMPLING, first_frame),
            )
        return torch.where(batch.bands, self.scaling.decode(signal, condition).clamp(min=LOG_FLOOR), LOG_FLOOR)

    def _guided(self, batch: Batch, guidance: float) -> Condition:
        """Regression pulls every singer towards the average one. Guidance undoes some of that."""
        condition, singers = self.encoder(batch), batch.singer.shape[1]
        if condition.prior is None or singers == 1 or not guidance:
            return condition
        average = self.encoder(replace(batch, singer=torch.full_like(batch.singer, 1 / singers))).prior
        return replace(condition, prior=torch.lerp(average, condition.prior, 1 + guidance))


def _prior_encoder(config: PriorEncoderConfig, columns: list[range], bands: int, singers: int) -> ConditionEncoder:
    inputs: dict[str, nn.Module] = {
        **{f"content{i}": parts.ContentPart(c, config.width, config.content_dropout) for i, c in enumerate(columns)},
        "curves": parts.CurvesPart(config.width),
        "template": parts.TemplatePart(bands, config.width),
        "singer": parts.SingerPart(singers, config.width, spread=0.3),
    }
    head = PriorHead(singers, bands, config.width, config.blocks, config.kernel)
    return ConditionEncoder(inputs, config.width, head=head)


def _table_encoder(
    config: TableEncoderConfig, columns: list[range], features: FeatureConfig, singers: int
) -> ConditionEncoder:
    inputs: dict[str, nn.Module] = {}
    if config.pitch_width:
        low, high = features.pitch.low_hz, features.pitch.high_hz
        inputs["pitch"] = parts.QuantisedPitchPart(config.pitch_bins, config.pitch_width, low, high, config.voicing)
    if config.loudness_width and config.loudness_bins:
        inputs["loudness"] = parts.QuantisedLoudnessPart(config.loudness_bins, config.loudness_width)
    elif config.loudness_width:
        inputs["loudness"] = parts.LinearLoudnessPart(config.loudness_width)
    inputs |= {f"content{i}": parts.ContentPart(c, config.content_width) for i, c in enumerate(columns)}
    if config.singer_width:
        inputs["singer"] = parts.SingerPart(singers, config.singer_width)
    joined = config.pitch_width + config.loudness_width + len(columns) * config.content_width + config.singer_width
    return ConditionEncoder(inputs, joined if config.merge == "concat" else config.content_width, config.merge)


def _wrapper(config: ModelConfig, bands: int, condition_width: int, singers: int) -> DiffusionWrapper:
    if config.denoiser == "gated":
        gated = GatedDenoiser(config.gated, bands, condition_width, singers)
        return DiffusionWrapper(StepEncoder([config.gated.width] * 3), gated, config.schedule)
    dilated = config.dilated
    widths = [dilated.step_sinusoids, *[dilated.step_width] * dilated.step_layers, dilated.width]
    steps = StepEncoder(widths, dilated.step_activation, dilated.step_max_period)
    start_kaiming(steps)
    return DiffusionWrapper(steps, DilatedDenoiser(dilated, bands, condition_width), config.schedule)
