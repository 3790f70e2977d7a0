"""Pretrained models that listen: recognisers for the words, and x-vector models for the timbre."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import soxr
import torch
import transformers

from melisma.audio.slicing import cut_at_quietest
from melisma.console import log
from melisma.errors import MelismaError, first_line
from melisma.evaluation import ctc
from melisma.hub import locate_model
from melisma.storage import read_json

T = TypeVar("T")

SAMPLE_RATE = 16_000
FRAME = 320
PIECE_FRAMES = 1400  # 28 s, within Whisper's window
SHORTEST_SAMPLES = SAMPLE_RATE
PEAK = 0.7
TOKENS_PER_SECOND = 10  # bounds the time lost when Whisper loops on a held note


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str | None = None


@dataclass(frozen=True)
class NotMeasured:
    reason: str


def if_available(load: Callable[[str], T], name: str | None, what: str) -> T | NotMeasured:
    """A listener that cannot be had leaves its scores unmeasured, and stops nothing."""
    if name is None or name == "none":
        return NotMeasured(f"no model was asked for the {what}")
    try:
        return load(name)
    except MelismaError as error:
        reason = " ".join(str(error).split())
    except Exception as error:  # transformers raises many kinds for a model of the wrong sort
        reason = f"{name} could not be loaded ({first_line(error)})."
    log.warning(f"Not measuring the {what}: {reason}")
    return NotMeasured(reason)


class Recognizer(ABC):
    def __call__(self, audio: np.ndarray, sample_rate: int, language: str | None = None) -> Transcript:
        """Pass a source's language with its conversion, so that both are heard in the same one."""
        texts = []
        for piece in _pieces(audio, sample_rate):
            with torch.no_grad():
                heard = self.hear(piece, language)
            texts.append(heard.text)
            language = heard.language
        return Transcript(" ".join(" ".join(texts).split()), language)

    @abstractmethod
    def hear(self, piece: np.ndarray, language: str | None) -> Transcript:
        """Up to 28 s at 16 kHz."""


class WhisperRecognizer(Recognizer):
    def __init__(self, folder: Path, device: torch.device, beams: int) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self.model, self.beams = _pretrained(transformers.WhisperForConditionalGeneration, folder, device), beams
        self.languages = getattr(self.model.generation_config, "lang_to_id", None) or {}

    def hear(self, piece: np.ndarray, language: str | None) -> Transcript:
        mel = self.processor(piece, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        inputs = {"encoder_outputs": self.model.get_encoder()(mel.to(self.model.device))}
        if self.languages:
            if language is None:
                language = self.processor.decode(self.model.detect_language(**inputs)).strip("<|>")
            if f"<|{language}|>" not in self.languages:
                raise MelismaError(f"Whisper knows no language {language!r}. Give a code such as en, ja or tr.")
            inputs |= {"language": language, "task": "transcribe"}
        limit = 10 + TOKENS_PER_SECOND * len(piece) // SAMPLE_RATE
        tokens = self.model.generate(**inputs, num_beams=self.beams, max_new_tokens=limit)
        return Transcript(self.processor.decode(tokens[0], skip_special_tokens=True), language)


class CTCRecognizer(Recognizer):
    def __init__(self, folder: Path, device: torch.device, beams: int) -> None:
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.model, self.beams = _pretrained(transformers.AutoModelForCTC, folder, device), beams

    def hear(self, piece: np.ndarray, language: str | None) -> Transcript:
        inputs = self.extractor(piece, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(self.model.device)
        scores, blank = self.model(**inputs).logits[0].log_softmax(-1).cpu().numpy(), self.tokenizer.pad_token_id
        symbols = ctc.beam_search(scores, blank, self.beams) if self.beams > 1 else ctc.greedy_search(scores, blank)
        return Transcript(self.tokenizer.decode(symbols, group_tokens=False))


def load_recognizer(name: str, device: torch.device, beams: int = 1) -> Recognizer:
    folder = locate_model(name).folder
    is_whisper = read_json(folder / "config.json").get("model_type") == "whisper"
    return (WhisperRecognizer if is_whisper else CTCRecognizer)(folder, device, beams)


class SpeakerEncoder:
    def __init__(self, name: str, device: torch.device) -> None:
        folder = locate_model(name).folder
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        self.model = _pretrained(transformers.AutoModelForAudioXVector, folder, device)

    @torch.no_grad()
    def __call__(self, audio: np.ndarray, sample_rate: int) -> np.ndarray:
        """A unit vector."""
        pieces = (
            self.extractor(p, sampling_rate=SAMPLE_RATE, return_tensors="pt") for p in _pieces(audio, sample_rate)
        )
        return centre([self.model(**piece.to(self.model.device)).embeddings[0].cpu().numpy() for piece in pieces])


def centre(vectors: list[np.ndarray]) -> np.ndarray:
    """The mean direction."""
    total = np.sum([vector / np.linalg.norm(vector) for vector in np.array(vectors, float)], axis=0)
    return total / np.linalg.norm(total)


def _pretrained(kind: Any, folder: Path, device: torch.device) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, info = kind.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True)
    # transformers would fill what is missing with random numbers, and the scores would look real.
    if missing := sorted(key for key in info["missing_keys"] if "masked_spec_embed" not in key):
        raise ValueError(f"it is another kind of model, with no {missing[0]}")
    return model.to(device).eval()


def _pieces(audio: np.ndarray, sample_rate: int) -> Iterator[np.ndarray]:
    speech = soxr.resample(audio, sample_rate, SAMPLE_RATE)
    speech = np.pad(speech, (0, max(SHORTEST_SAMPLES - len(speech), -len(speech) % FRAME)))
    speech *= PEAK / max(float(np.abs(speech).max()), 1e-3)
    levels = speech.reshape(-1, FRAME).std(1)
    for start, stop in cut_at_quietest(levels, 0, len(levels), PIECE_FRAMES):
        yield speech[start * FRAME : stop * FRAME]
