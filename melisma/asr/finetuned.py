"""Transcribing with a recogniser that Melisma trained, by each of its four decodings."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from melisma.asr import ctc
from melisma.asr.ngrams import NGrams
from melisma.asr.recognizers import Transcript, WhisperRecognizer, ctc_nats
from melisma.audio.meta import scan_audio
from melisma.audio.reading import ArraySource
from melisma.models.recognizer.head import BLANK
from melisma.models.recognizer.model import RecognizerModel
from melisma.modules.whisper import HOP, SAMPLE_RATE


class FineTunedRecognizer(WhisperRecognizer):
    min_samples = HOP  # it was trained on unpadded audio

    def __init__(self, model: RecognizerModel, processor: Any, ngrams: NGrams, beams: int) -> None:
        super().__init__(model.whisper, processor, beams)
        self.recognizer, self.meta, self.ngrams = model, model.meta, ngrams

    def gain(self, speech: np.ndarray) -> float:
        return scan_audio(ArraySource(speech, SAMPLE_RATE)).gain_to(self.meta.level)

    def encode(self, piece: np.ndarray) -> Any:
        return BaseModelOutput(self._states(piece))

    def transcribe(self, piece: np.ndarray, language: str | None) -> Transcript:
        """By attention, unless only CTC was trained."""
        if self.meta.ctc_weight < 1:
            return super().transcribe(piece, language or self.meta.language)
        return Transcript(self._searched(self.posteriors(piece), self.beams, self.beams > 1), self.meta.language)

    def token_nats(self, piece: np.ndarray, text: str, language: str | None) -> Tensor:
        if self.meta.ctc_weight < 1:
            return super().token_nats(piece, text, language)
        return ctc_nats(self.posteriors(piece), self.meta.symbols(text), BLANK)

    def decodings(self, piece: np.ndarray, width: int) -> dict[str, str]:
        """The text by each decoding that was trained."""
        return self.decode_all(piece, width)[0]

    def decode_all(self, piece: np.ndarray, width: int) -> tuple[dict[str, str], np.ndarray]:
        """`decodings` and `posteriors`, from one pass through the encoder."""
        states = self._states(piece)
        log_probs = self.recognizer.ctc(states)[0].cpu().numpy()
        by_ctc = {"greedy": (1, False), "beam": (width, False), "ngram": (width, True)}
        texts = {name: self._searched(log_probs, *search) for name, search in by_ctc.items()}
        if self.meta.ctc_weight < 1:
            texts["attention"] = self.decode(BaseModelOutput(states), len(piece), self.meta.language).text
        return texts, log_probs

    def posteriors(self, piece: np.ndarray) -> np.ndarray:
        """Log-probabilities [frames, symbols]."""
        return self.recognizer.ctc(self._states(piece))[0].cpu().numpy()

    def _searched(self, log_probs: np.ndarray, width: int, with_ngrams: bool) -> str:
        """A width of 1 is greedy."""
        if width == 1:
            return self.meta.text(ctc.greedy_search(log_probs, BLANK))
        return self.meta.text(ctc.beam_search(log_probs, BLANK, width, self._bonus if with_ngrams else None))

    def _bonus(self, prefix: ctc.Prefix, symbol: int) -> float:
        config = self.meta.language_model
        text = self.meta.text([*prefix[-config.order :], symbol])
        return config.weight * self.ngrams.log_probability(text[:-1], text[-1]) + config.bonus

    def _states(self, piece: np.ndarray) -> Tensor:
        return self.recognizer.states(self.recognizer.log_mel(torch.from_numpy(piece).to(self.model.device))[None])
