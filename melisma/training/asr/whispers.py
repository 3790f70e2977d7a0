"""The two pretrained Whispers of a recogniser's run: the one that it starts from, and the one that labels its clips."""

import statistics
from collections.abc import Sequence
from functools import cached_property

import torch

from melisma.asr.recognizers import Recognizer, WhisperRecognizer
from melisma.data.clips import Clip
from melisma.errors import MelismaError, first_line
from melisma.evaluation.pretrained import NotMeasured, if_available
from melisma.formats.recognizer import load_recognizer
from melisma.io.console import log
from melisma.io.hub import locate_model
from melisma.io.pretrained import load_whisper
from melisma.io.tensors import fingerprint

LANGUAGE_CLIPS = 5  # that vote on the language


class PretrainedWhisper(WhisperRecognizer):
    def __init__(self, name: str, language: str | None) -> None:
        found = locate_model(name)
        try:
            super().__init__(*load_whisper(found.folder), beams=1)
            self.prompt(language or "en")  # refuses a wrong language before any work
        except MelismaError:
            raise
        except Exception as error:  # transformers raises many kinds for a model of the wrong sort
            raise MelismaError(f"{name} is not a whole Whisper ({first_line(error)}). Name one that is.") from None
        self.language = language if self.languages else None
        self.fingerprint = found.revision or fingerprint(self.model)

    @torch.no_grad()
    def settled_language(self, clips: Sequence[Clip]) -> str | None:
        """The one that was asked for, or else the one that most of the clips seem to be in."""
        if self.language or not self.languages:
            return self.language
        voters = clips[:: -(-len(clips) // LANGUAGE_CLIPS)]
        return statistics.mode(self.language_of(clip.audio(), clip.take.mel.sample_rate) for clip in voters)

    def tokens(self, text: str) -> list[int]:
        tokenizer = self.processor.tokenizer
        words = tokenizer.encode(f" {text}", add_special_tokens=False, split_special_tokens=True)
        return [*self.prompt(self.language), *words, tokenizer.eos_token_id]

    def fits_decoder(self, text: str) -> bool:
        return len(self.tokens(text)) <= self.model.config.max_target_positions


class Transcriber:
    """It is fetched only once a clip needs it."""

    def __init__(self, name: str, language: str | None, device: torch.device) -> None:
        self.name, self.language, self.device = name, language, device

    def __call__(self, clip: Clip) -> str:
        return self._recognizer(clip.audio(), clip.take.mel.sample_rate, self.language).text

    @cached_property
    def _recognizer(self) -> Recognizer:
        log.info(f"{self.name} transcribes the recordings that have no text. Its words are model-labelled.")
        found = if_available(lambda name: load_recognizer(name, self.device), self.name, "missing words")
        if isinstance(found, NotMeasured):
            raise MelismaError(f"{found.reason}\nName another recognizer.transcriber, or null to skip such files.")
        return found
