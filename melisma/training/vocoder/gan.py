"""The refiner against its discriminators, under mel, feature-matching and least-squares adversarial losses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from melisma.config import MelConfig, OptimizerConfig
from melisma.dsp.mel import MelTransform
from melisma.models.vocoders import Position
from melisma.models.vocoders.discriminators import Discriminators
from melisma.models.vocoders.refiner import Refiner, RefinerInputs
from melisma.modules.losses import Loss, Losses
from melisma.training.checkpoints import Identity
from melisma.training.optim import SCALE_BACK_OFF, Step, Update
from melisma.training.validation import ClipScores
from melisma.training.vocoder.batches import VocoderBatch
from melisma.training.vocoder.trainer import VocoderTrainer

GENERATOR, DISCRIMINATORS = "generator", "critics"  # as checkpoints and logs spell them
RESOLUTIONS = ((0.012, 24), (0.03, 48), (0.06, 128))  # the mel loss's windows in seconds, and their bands
COMPRESSION = 0.4  # of magnitudes, about as loudness grows; a logarithm would spend most on what cannot be heard
MEL_WEIGHT = 200.0  # brings that loss near 1


@dataclass(frozen=True, eq=False)
class GANBatch:
    """Audio crops, with what the weightless vocoder makes of their mels."""

    crops: VocoderBatch
    inputs: RefinerInputs

    @property
    def weight(self) -> float:
        return self.crops.weight

    @property
    def names(self) -> tuple[str, ...]:
        return self.crops.names

    @property
    def real(self) -> Tensor:
        return self.crops.audio[:, self.crops.scored]

    def tensors(self) -> dict[str, Tensor]:
        return self.crops.tensors()


class Generator(nn.Module):
    def __init__(self, refiner: Refiner) -> None:
        super().__init__()
        self.refiner, rate = refiner, refiner.mel.sample_rate
        hops = [(max(2 * round(seconds * rate / 8), 16), bands) for seconds, bands in RESOLUTIONS]
        self.mels = nn.ModuleList(
            MelTransform(MelConfig(rate, 4 * hop, hop=hop, bands=min(n, hop // 2))) for hop, n in hops
        )

    def forward(self, batch: GANBatch) -> Tensor:
        """[B, samples], without the margins."""
        return self.refiner.refine(batch.inputs)[:, batch.crops.scored]

    def mel_loss(self, made: Tensor, real: Tensor) -> Tensor:
        errors = [_mean(((COMPRESSION * mel(made)).exp() - (COMPRESSION * mel(real)).exp()).abs()) for mel in self.mels]
        return MEL_WEIGHT * torch.stack(errors).mean()


class GANTrainer(VocoderTrainer[GANBatch]):
    score_name = "mel"

    def identity(self) -> Identity:
        return super().identity() | {DISCRIMINATORS: {"width": self.settings.discriminators.width}}

    def build(self) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        discriminators = self.settings.discriminators
        return {
            GENERATOR: (Generator(cast(Refiner, self.build_vocoder())), self.config.train.optimizer),
            DISCRIMINATORS: (Discriminators(discriminators.width), discriminators.optimizer),
        }

    @property
    def averaged_generator(self) -> Generator:
        return cast(Generator, self.weights.average[GENERATOR])

    @property
    def averaged_vocoder(self) -> Refiner:
        return self.averaged_generator.refiner

    def to_device(self, loaded: VocoderBatch) -> GANBatch:
        crops, refiner = loaded.to(self.group.device), self.averaged_vocoder
        items = zip(loaded.melody.pitch, loaded.seeds, strict=True)
        sources = torch.stack([refiner.sources(pitch, Position(seed=seed)) for pitch, seed in items])
        return GANBatch(crops, refiner.prepare(crops.mel, crops.melody, sources))

    def step(self, step: Step[GANBatch]) -> Update:
        """The generator goes first, so that the discriminators can learn from the same audio."""
        live, optimizers, settings = (
            self.weights.live[DISCRIMINATORS],
            self.weights.optimizers,
            self.settings.discriminators,
        )
        kept: dict[GANBatch, Tensor] = {}

        def generate(generator: nn.Module, batch: GANBatch) -> Losses:
            made = generator(batch)
            kept[batch] = made.detach()
            fake, real = live(self._excerpt(made)), live(self._excerpt(batch.real))
            distances = [
                _mean((a - b).abs())
                for f, r in zip(fake, real, strict=True)
                for a, b in zip(f[:-1], r[:-1], strict=True)
            ]
            return {
                "mel": Loss(self.averaged_generator.mel_loss(made, batch.real)),
                "features": Loss(torch.stack(distances).sum(), settings.feature_weight),
                "adversarial": Loss(_least_squares([each[-1] for each in fake], 1), settings.adversarial_weight),
            }

        def discriminate(discriminators: nn.Module, batch: GANBatch) -> Losses:
            seen = discriminators(self._excerpt(torch.cat([batch.real, kept[batch]])))
            real, fake = zip(*(each[-1].chunk(2) for each in seen), strict=True)
            return {DISCRIMINATORS: Loss(_least_squares(real, 1) + _least_squares(fake, 0))}

        live.requires_grad_(False)
        update = optimizers[GENERATOR].update(step, generate)
        live.requires_grad_(True)
        return (
            update | optimizers[DISCRIMINATORS].update(step, discriminate)
            if update.skipped in {None, SCALE_BACK_OFF}
            else update
        )

    def validate(self, name: str, index: int) -> ClipScores:
        clip, generator = self.corpus.valid[name][index], self.averaged_generator
        batch = self.to_device(self.clip_batch(clip, index))
        return {"mel": clip.frames * float(generator.mel_loss(generator(batch), batch.real))}, clip.frames

    def _excerpt(self, audio: Tensor) -> Tensor:
        spare = max(audio.shape[1] - self.settings.discriminators.frames * self.config.features.mel.hop, 0)
        return audio[:, spare // 2 : audio.shape[1] - spare // 2]


def _mean(values: Tensor) -> Tensor:
    """Each item's mean, summed over the batch."""
    return values.float().flatten(1).mean(1).sum()


def _least_squares(scores: Sequence[Tensor], aim: float) -> Tensor:
    return torch.stack([_mean((score.float() - aim).square()) for score in scores]).sum()
