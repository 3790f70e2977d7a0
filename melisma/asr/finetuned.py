"""Listening with a recogniser that Melisma trained, by each of its four decodings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from melisma.asr import ctc
from melisma.asr.ngrams import NGrams
from melisma.asr.recognizers import Transcript, WhisperRecognizer
from melisma.audio.meta import survey
from melisma.audio.reading import ArraySource
from melisma.config import FeatureConfig
from melisma.models.recognizer.head import BLANK
from melisma.models.recognizer.model import RecognizerModel
from melisma.modules.whisper import SAMPLE_RATE


class TrainedRecognizer(WhisperRecognizer):
    def __init__(self, model: RecognizerModel, processor: Any, ngrams: NGrams, beams: int) -> None:
        super().__init__(model.whisper, processor, beams)
        self.recognizer, self.trained, self.ngrams = model, model.trained, ngrams

    def pieces(self, audio: np.ndarray, sample_rate: int) -> Iterator[np.ndarray]:
        """As it heard them in training: at one level, and with no padding."""
        for piece in super().pieces(audio, sample_rate):
            sound = piece[: max(len(audio) * SAMPLE_RATE // sample_rate, 1)]
            yield sound * survey(ArraySource(sound, SAMPLE_RATE)).gain_to(FeatureConfig().level)

    def encode(self, piece: np.ndarray) -> Any:
        return BaseModelOutput(self._states(piece))

    def hear(self, piece: np.ndarray, language: str | None) -> Transcript:
        """By attention, unless only CTC was trained."""
        if self.trained.ctc_weight < 1:
            return super().hear(piece, language or self.trained.language)
        return Transcript(self._searched(self.posteriors(piece), self.beams, self.beams > 1), self.trained.language)

    def readings(self, piece: np.ndarray, width: int) -> dict[str, str]:
        """The text by each decoding that was trained."""
        log_probs = self.posteriors(piece)
        by_ctc = {"greedy": (1, False), "beam": (width, False), "ngram": (width, True)}
        heard = {name: self._searched(log_probs, *search) for name, search in by_ctc.items()}
        return heard | ({"attention": self.hear(piece, None).text} if self.trained.ctc_weight < 1 else {})

    def posteriors(self, piece: np.ndarray) -> np.ndarray:
        """Log-probabilities [frames, symbols]."""
        return self.recognizer.ctc(self._states(piece))[0].cpu().numpy()

    def _searched(self, log_probs: np.ndarray, width: int, with_ngrams: bool) -> str:
        """A width of 1 is greedy."""
        if width == 1:
            return self.trained.text(ctc.greedy_search(log_probs, BLANK))
        return self.trained.text(ctc.beam_search(log_probs, BLANK, width, self._bonus if with_ngrams else None))

    def _bonus(self, prefix: ctc.Prefix, symbol: int) -> float:
        config = self.trained.language_model
        text = self.trained.text([*prefix[-config.order :], symbol])
        return config.weight * self.ngrams.log_probability(text[:-1], text[-1]) + config.bonus

    def _states(self, piece: np.ndarray) -> Tensor:
        return self.recognizer.states(self.recognizer.log_mel(torch.from_numpy(piece).to(self.model.device))[None])
