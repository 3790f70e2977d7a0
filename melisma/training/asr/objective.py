"""A recogniser's loss: CTC and attention together."""

import torch.nn.functional as F
from torch import Tensor, nn

from melisma.models.recognizer.head import BLANK
from melisma.models.recognizer.model import RecognizerModel
from melisma.modules.losses import Loss, Losses
from melisma.training.asr.batches import NO_TOKEN, SpeechBatch


class JointObjective(nn.Module):
    """Each utterance counts once, by its mean over characters or tokens."""

    def __init__(self, model: RecognizerModel, prompt_length: int, whisper_lr_ratio: float) -> None:
        super().__init__()
        self.model, self.prompt_length = model, prompt_length
        self.rate_shares = {"model.whisper.": whisper_lr_ratio}

    def forward(self, batch: SpeechBatch) -> Losses:
        states = self.model.states(batch.mel, batch.mask)
        return self.losses(batch, states, self.model.ctc(states, batch.mask))

    def losses(self, batch: SpeechBatch, states: Tensor, log_probs: Tensor) -> Losses:
        share, lengths = self.model.meta.ctc_weight, (batch.symbols != BLANK).sum(1)
        inputs = (log_probs.transpose(0, 1), batch.symbols, batch.mask.sum(1), lengths)
        scores, symbols, frames, characters = (part.cpu() if part.is_mps else part for part in inputs)  # it has no CTC
        each = F.ctc_loss(scores, symbols, frames, characters, BLANK, "none").to(lengths.device)
        ctc = (each / lengths.clamp(min=1)).sum()
        if share == 1:
            return {"total": Loss(ctc), "ctc": Loss(ctc, 0)}
        wanted = batch.tokens[:, 1:] != NO_TOKEN
        wanted[:, : self.prompt_length - 1] = False
        logits = self.model.next_tokens(batch.tokens[:, :-1].clamp(min=0), states, batch.mask, wanted)
        nll = F.cross_entropy(logits, batch.tokens[:, 1:][wanted], reduction="none")
        attention = (nll / wanted.sum(1, keepdim=True).expand_as(wanted)[wanted]).sum()
        return {
            "total": Loss(share * ctc + (1 - share) * attention),
            "ctc": Loss(ctc, 0),
            "attention": Loss(attention, 0),
        }
