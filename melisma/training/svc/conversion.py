"""Teaching a model to convert, which rebuilding a singer's own recordings never does.

Each crop is also sung as another singer, with the guidance and the sampler of a conversion. There is no recording to
compare that with. So a discriminator must take it for real, and Whisper must hear in it what it hears in the crop.

Only the diction learns from Whisper, and it pays for each change. Whisper also hears who sings, so the rest of the
model would please it by ignoring the singer's memory, and keep the source's voice.
"""

from dataclasses import replace

import torch
from torch import Tensor

from melisma.config import ConversionLossConfig, SamplingConfig
from melisma.dsp.mel import LOG_FLOOR, MelTransform
from melisma.models.svc.discriminator import EnvelopeDiscriminator
from melisma.models.svc.generator import MelGenerator
from melisma.models.svc.model import SVCModel
from melisma.modules.losses import Loss, Losses
from melisma.training.svc.batches import Batch
from melisma.training.svc.mel_whisper import MelWhisper

CHANGE_COST = 0.5  # of a squared nat in each band, against Whisper's distance
MOST_STEPS = 3  # of the sampler, since every step of training pays for them


class ConversionLosses:
    def __init__(
        self,
        config: ConversionLossConfig,
        sampling: SamplingConfig,
        transform: MelTransform,
        discriminator: EnvelopeDiscriminator | None,
    ) -> None:
        self.config, self.transform, self.discriminator = config, transform, discriminator
        # DDIM draws nothing on its way.
        self.sampling = replace(sampling, sampler="ddim", steps=min(sampling.steps, MOST_STEPS))
        device = transform.window.device
        self.whisper = MelWhisper(config.whisper, transform.config, device) if config.content else None

    def __call__(self, model: SVCModel, batch: Batch, noise: Tensor, lots: Tensor | None) -> Losses:
        converted = replace(batch.converted(self.transform).inputs(model), lots=lots)
        with torch.set_grad_enabled(torch.is_grad_enabled() and bool(self.discriminator)):
            sung = MelGenerator(model, self.sampling)(converted, noise)
        own, losses = batch.features.mel.where(converted.bands, LOG_FLOOR), {}
        if self.whisper and model.diction:
            change = model.diction(sung.detach(), converted.features, batch.features.pitch)
            distance = self.whisper.distance(sung.detach() + change, own, batch.mask)
            losses["content"] = Loss(_frame_sum(distance, batch.mask), self.config.content)
            losses["change"] = Loss(converted.frame_sum(change.square()), CHANGE_COST * self.config.content)
        if discriminator := self.discriminator:
            real = _miss(discriminator(own, replace(converted, features=batch.features)), 1, batch.mask)
            losses["discriminator"] = Loss(real + _miss(discriminator(sung.detach(), converted), 0, batch.mask))
            judged = discriminator(sung, converted, learns=False)
            losses["adversarial"] = Loss(_miss(judged, 1, batch.mask), self.config.adversarial)
        return losses


def _miss(judged: tuple[Tensor, Tensor], label: float, mask: Tensor) -> Tensor:
    """The squared distance of each patch's score from the label, as in a least-squares GAN."""
    scores, is_live = judged
    return _frame_sum(((scores - label).square() * is_live).sum((1, 2)) / is_live.sum((1, 2)), mask)


def _frame_sum(means: Tensor, mask: Tensor) -> Tensor:
    """From each item's mean, [B]."""
    return (means * mask.sum((1, 2))).sum()
