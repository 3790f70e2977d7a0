"""WaveRNN, by the likelihood of each sample given the real ones before it."""

from typing import cast

from torch import nn

from melisma.config import OptimizerConfig
from melisma.models.vocoders.wavernn import WaveRNN
from melisma.modules.losses import Loss, Losses
from melisma.training.validation import ClipScores
from melisma.training.vocoder.batches import VocoderBatch
from melisma.training.vocoder.trainer import VocoderTrainer

PART = "model"
NLL = "surprise"  # the negative log-likelihood, as checkpoints and logs spell it
VALIDATION_FRAMES = 16  # from the middle of each clip; a GRU takes seconds over a whole one


class WaveRNNObjective(nn.Module):
    def __init__(self, vocoder: WaveRNN) -> None:
        super().__init__()
        self.vocoder = vocoder

    def forward(self, batch: VocoderBatch) -> Losses:
        """The negative log-likelihood under teacher forcing, in nats a sample."""
        audio, start, stop = batch.audio, batch.scored.start, batch.scored.stop
        outputs = self.vocoder.teacher_forced(batch.mel, batch.melody, audio, start, stop)
        likelihood = self.vocoder.distribution.log_likelihood(
            outputs, audio[:, start - 1 : stop - 1], audio[:, start:stop]
        )
        return {NLL: Loss(-likelihood.mean(1).sum())}


class WaveRNNTrainer(VocoderTrainer[VocoderBatch]):
    score_name = NLL

    def build(self) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        return {PART: (WaveRNNObjective(cast(WaveRNN, self.build_vocoder())), self.config.train.optimizer)}

    @property
    def averaged_vocoder(self) -> WaveRNN:
        return cast(WaveRNNObjective, self.weights.average[PART]).vocoder

    def validate(self, name: str, index: int) -> ClipScores:
        batch = self.to_device(self.clip_batch(self.corpus.valid[name][index], index, VALIDATION_FRAMES))
        return {key: float(loss.total) for key, loss in self.weights.average[PART](batch).items()}, 1
