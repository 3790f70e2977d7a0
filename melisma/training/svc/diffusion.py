"""Training a voice's diffusion on mel spectrograms."""

import copy
from dataclasses import replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import OptimizerConfig
from melisma.features.extractor import loudness
from melisma.io.console import log
from melisma.io.devices import upload
from melisma.models.objectives import Objective
from melisma.models.svc.discriminator import EnvelopeDiscriminator
from melisma.models.svc.model import SVCModel
from melisma.modules.dryer import MOST_WETNESS, RoomEstimate
from melisma.modules.inputs import Features
from melisma.modules.losses import Loss, Losses
from melisma.modules.singers import SingerTable
from melisma.training.optim import Step, Update
from melisma.training.places import SCRATCH
from melisma.training.svc.batches import Batch
from melisma.training.svc.conversion import ConversionLosses
from melisma.training.svc.noise import as_index, as_normal, lots, uniform
from melisma.training.svc.phrases import MannerLoss
from melisma.training.svc.rehearsal import Rehearsal
from melisma.training.svc.trainer import SVCTrainer

PART = "model"
CONVERSION_LR_RATIOS = {"discriminator.": 4.0, "model.diction.": 4.0}  # they may start from nothing, in a trained model


class DiffusionObjective(nn.Module):
    """The whole loss behind one `forward`, which is what DDP needs."""

    def __init__(self, model: SVCModel) -> None:
        super().__init__()
        self.model = model
        self.lr_multipliers: dict[str, float] = {}  # see `OptimizerWrapper`
        self.takes_halves = not (model.reference and model.reference.dropout)  # likewise; torch draws that dropout
        self.rehearsal: Rehearsal | None = None
        self.conversion: ConversionLosses | None = None
        self.manner: MannerLoss | None = None
        self.discriminator: EnvelopeDiscriminator | None = None  # here, so that it is trained and saved with the model
        self.trains_dryer = model.dryer is not None and model.dryer.output.weight.requires_grad

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """A resumed run may gain or lose its discriminator."""
        own = f"{prefix}discriminator."
        stored = {name: state.pop(name) for name in list(state) if name.startswith(own)}
        if self.discriminator:
            state |= stored or self.discriminator.state_dict(prefix=own)
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def scheduler(self) -> Objective:
        """What adds the noise, and says what is to be predicted."""
        return self.model.diffusion.objective

    def forward(self, batch: Batch, drawn: tuple[Tensor, Tensor] | None = None) -> Losses:
        """`drawn` is the timesteps [B] and the noise [B, T, M], if they are not to follow from the batch's seeds."""
        timesteps, noise = drawn or self.draw(batch)
        heard, scaling, mel = batch.features, self.model.scaling, batch.features.mel
        if self.model.dryer:  # the other parts are given the loudness without the room, as they will be by the dryer
            batch = replace(batch, features=replace(heard, loudness=loudness(mel) * batch.mask[..., 0]))
        inputs = batch.inputs(self.model)
        condition = self.model.encoder(replace(inputs, lots=(dropout := self._lots(batch))))
        clean, importance = scaling.encode(mel, condition), scaling.importance(inputs)
        noisy = self.scheduler.add_noise(clean, noise, timesteps)
        error = (self.model.diffusion(noisy, timesteps, condition) - self.scheduler.target(clean, noise)).square()
        losses = {self.scheduler.predicts: Loss(batch.frame_sum(importance * error))}
        losses |= scaling.losses(mel, condition, importance)
        if (dryer := self.model.dryer) and self.trains_dryer:
            losses |= _room_losses(dryer(heard.content, heard.loudness, batch.mask), heard, batch)
        if self.conversion:
            losses |= self.conversion(self.model, batch, noise, dropout)
        if self.manner and self.model.manner and self.training:
            losses["manner"] = self.manner(self.model.manner, batch)
        if self.rehearsal:
            losses["rehearsal"] = self.rehearsal(self.model, batch, noisy, timesteps, dropout)
        return losses

    def draw(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Frame by frame from each item's own seed, so neither its neighbours nor its padding change them."""
        mel = batch.features.mel
        values = uniform(upload(torch.tensor(batch.seeds), mel.device), 1 + mel[0].numel())
        return as_index(values[:, 0], self.scheduler.timesteps), as_normal(values[:, 1:]).view_as(mel)

    def _lots(self, batch: Batch) -> Tensor | None:
        if not self.training or self.model.config.encoder != "prior":
            return None
        content = batch.features.content
        return lots(upload(torch.tensor(batch.seeds), content.device), content[0].numel()).view_as(content)


def _room_losses(room: RoomEstimate, heard: Features, dry: Batch) -> Losses:
    wetness, mask = (heard.loudness - dry.features.loudness).clamp(max=MOST_WETNESS), dry.mask[..., 0]
    voicing = F.binary_cross_entropy_with_logits(room.voicing, heard.voiced.float(), reduction="none")
    return {
        "wetness": Loss(((room.wetness - wetness).abs() * mask).sum(), factor=0.5),
        "voicing": Loss((voicing * mask).sum(), factor=0.1),
    }


class DiffusionTrainer(SVCTrainer):
    _has_memory = True

    def build(self) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        model = self.build_model()
        if model.diction:
            model.diction.requires_grad_(bool(self.config.train.conversion.content))
        if model.manner:
            model.manner.requires_grad_()
        encoder, wrapper, total = (
            sum(parameter.numel() for parameter in part.parameters() if parameter.requires_grad)
            for part in (model.encoder, model.diffusion, model)
        )
        log.info(f"Parameters: ConditionEncoder {encoder:,}, DiffusionWrapper {wrapper:,}, total {total:,}.")
        objective = DiffusionObjective(model)
        objective.manner = self.phrases.loss(self.singers, self.group.device) if self.phrases else None
        if self.start.origin != SCRATCH and (ratio := self.config.train.base_lr_ratio) is not None:
            tables = (f"model.{name}." for name, layer in model.named_modules() if isinstance(layer, SingerTable))
            objective.lr_multipliers = dict.fromkeys(tables, max(ratio, 1.0)) | {"": ratio}
        if self.config.train.conversion.adversarial:
            objective.discriminator = EnvelopeDiscriminator(self.config.features.mel)
        if self.config.train.conversion.is_on:
            objective.lr_multipliers = CONVERSION_LR_RATIOS | objective.lr_multipliers
        return {PART: (objective, self.config.train.optimizer)}

    def before_training(self) -> None:
        super().before_training()
        model = self.averaged_model
        if model.memories:
            self._has_memory = bool(
                model.memories.is_filled[[self.loader.rows[each] for each in self.corpus.train]].all()
            )
        elif model.reference:
            self._has_memory = bool(model.reference.remembers)
        live, train = cast(DiffusionObjective, self.weights.live[PART]), self.config.train
        if train.conversion.is_on:
            sampling, transform = self.config.sampling, self.extractor.mel
            live.conversion = ConversionLosses(train.conversion, sampling, transform, live.discriminator)
        start, share = self.starting_model, train.rehearsal
        if start and share and start.singer_tables():  # without tables, a model cannot tell its singers apart
            live.rehearsal = Rehearsal(
                copy.deepcopy(start).train(), self.singers, self.corpus.train, share, self.extractor.mel
            )

    def step(self, step: Step[Batch]) -> Update:
        """A checkpoint whose memory is empty stays as it was until it is trained on."""
        if not self._has_memory:
            for weights in (self.weights.live, self.weights.average):
                self.remember(cast(DiffusionObjective, weights[PART]).model)
            self._has_memory = True
        return super().step(step)

    @property
    def starting_model(self) -> SVCModel | None:
        return cast(DiffusionObjective, self.weights.start[PART]).model if self.weights.start else None

    @property
    def averaged_model(self) -> SVCModel:
        return cast(DiffusionObjective, self.weights.average[PART]).model

    def validation_losses(self, batch: Batch) -> Losses:
        return self.weights.average[PART](batch)
