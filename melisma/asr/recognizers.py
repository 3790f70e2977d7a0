"""Audio to words, by a Whisper or by a CTC model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.asr import ctc
from melisma.errors import MelismaError
from melisma.features.slicer import cut_at_quietest
from melisma.io.pretrained import load_pretrained
from melisma.modules.whisper import HOP, SAMPLE_RATE

PIECE_FRAMES = 1400  # 28 s, within Whisper's window
SHORTEST_SAMPLES = SAMPLE_RATE
PEAK = 0.7
TOKENS_PER_SECOND = 10  # bounds the time lost when Whisper loops on a held note


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str | None = None
    segments: tuple[tuple[int, str], ...] = ()  # of a whole recording: each one's samples at 16 kHz, and its text


class Recognizer(ABC):
    """Transcribes audio of any length, in segments that are cut at its quietest moments."""

    min_samples = SHORTEST_SAMPLES  # a shorter segment is padded

    def __call__(self, audio: np.ndarray, sample_rate: int, language: str | None = None) -> Transcript:
        """Pass a source's language with its conversion, so that both are transcribed in the same one."""
        segments = []
        for piece in self.pieces(audio, sample_rate):
            with torch.no_grad():
                transcript = self.transcribe(piece, language)
            segments.append((len(piece), " ".join(transcript.text.split())))
            language = transcript.language
        return Transcript(" ".join(text for _, text in segments if text), language, tuple(segments))

    @torch.no_grad()
    def surprise(self, audio: np.ndarray, sample_rate: int, words: Transcript) -> float | None:
        """How unlikely it finds the `words` of a recording with the same timing, in nats a token. None without any.

        Unlike an error rate it changes little with a near miss, so it serves on singing, where those abound.
        """
        speech, start, nats = np.concatenate(list(self.pieces(audio, sample_rate))), 0, list[Tensor]()
        for samples, text in words.segments:
            if text:
                nats.append(self.token_nats(speech[start : start + samples], text, words.language))
            start += samples
        return float(torch.cat(nats).mean()) if sum(map(len, nats)) else None

    def pieces(self, audio: np.ndarray, sample_rate: int) -> Iterator[np.ndarray]:
        """The segments for `transcribe`."""
        return pieces(audio, sample_rate, self.min_samples, self.gain)

    def gain(self, speech: np.ndarray) -> float:
        """What brings 16 kHz audio to the level that the model expects."""
        return _peak_gain(speech)

    @abstractmethod
    def transcribe(self, piece: np.ndarray, language: str | None) -> Transcript:
        """One segment, of up to 28 s at 16 kHz."""

    @abstractmethod
    def token_nats(self, piece: np.ndarray, text: str, language: str | None) -> Tensor:
        """[tokens]: the negative log-likelihood of each, if the segment has this `text`."""


class WhisperRecognizer(Recognizer):
    def __init__(self, model: Any, processor: Any, beams: int) -> None:
        self.model, self.processor, self.beams = model, processor, beams
        self.languages = getattr(model.generation_config, "lang_to_id", None) or {}

    def encode(self, piece: np.ndarray) -> Any:
        mel = self.processor(piece, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        return self.model.get_encoder()(mel.to(self.model.device))

    def transcribe(self, piece: np.ndarray, language: str | None) -> Transcript:
        return self.decode(self.encode(piece), len(piece), language)

    def decode(self, encoded: Any, samples: int, language: str | None) -> Transcript:
        """The attention decoder's text, from the encoder's output for that many samples."""
        inputs = {"encoder_outputs": encoded}
        if self.languages:
            language = language or self._detect(encoded)
            inputs |= {"language": self._token_of(language), "task": "transcribe"}
        limit = 10 + TOKENS_PER_SECOND * samples // SAMPLE_RATE
        tokens = self.model.generate(**inputs, num_beams=self.beams, max_new_tokens=limit)
        return Transcript(self.processor.decode(tokens[0], skip_special_tokens=True), language)

    def token_nats(self, piece: np.ndarray, text: str, language: str | None) -> Tensor:
        prompt, words = self.prompt(language), self.processor.tokenizer.encode(f" {text}", add_special_tokens=False)
        tokens = torch.tensor([*prompt, *words], device=self.model.device)[: self.model.config.max_target_positions]
        logits = self.model(encoder_outputs=self.encode(piece), decoder_input_ids=tokens[None, :-1]).logits[0]
        return F.cross_entropy(logits, tokens[1:], reduction="none")[len(prompt) - 1 :]

    def language_of(self, audio: np.ndarray, sample_rate: int) -> str:
        return self._detect(self.encode(next(self.pieces(audio, sample_rate))))

    def prompt(self, language: str | None) -> list[int]:
        """The tokens that `transcribe` starts its decoder with."""
        config = self.model.generation_config
        task = [self.languages[self._token_of(language)], config.task_to_id["transcribe"]] if self.languages else []
        return [config.decoder_start_token_id, *task, config.no_timestamps_token_id]

    def _detect(self, encoded: Any) -> str:
        return self.processor.decode(self.model.detect_language(encoder_outputs=encoded)).strip("<|>")

    def _token_of(self, language: str | None) -> str:
        if f"<|{language}|>" not in self.languages:
            raise MelismaError(f"Whisper knows no language {language!r}. Give a code such as en, ja or tr.")
        return f"<|{language}|>"


class CTCRecognizer(Recognizer):
    def __init__(self, folder: Path, device: torch.device, beams: int) -> None:
        import transformers

        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.model, self.beams = load_pretrained("AutoModelForCTC", folder).to(device), beams

    def transcribe(self, piece: np.ndarray, language: str | None) -> Transcript:
        scores, blank = self._log_probs(piece), self.tokenizer.pad_token_id
        symbols = ctc.beam_search(scores, blank, self.beams) if self.beams > 1 else ctc.greedy_search(scores, blank)
        return Transcript(self.tokenizer.decode(symbols, group_tokens=False))

    def token_nats(self, piece: np.ndarray, text: str, language: str | None) -> Tensor:
        symbols = self.tokenizer.encode(text, add_special_tokens=False)
        return ctc_nats(self._log_probs(piece), symbols, self.tokenizer.pad_token_id)

    def _log_probs(self, piece: np.ndarray) -> np.ndarray:
        inputs = self.extractor(piece, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(self.model.device)
        return self.model(**inputs).logits[0].log_softmax(-1).cpu().numpy()


def ctc_nats(log_probs: np.ndarray, symbols: list[int], blank: int) -> Tensor:
    """[symbols]: CTC scores a text only as a whole, so each gets an equal share."""
    lengths = (len(log_probs),), (len(symbols),)
    mean = F.ctc_loss(torch.from_numpy(log_probs), torch.tensor(symbols).long(), *lengths, blank, zero_infinity=True)  # type: ignore[arg-type]
    return mean.expand(len(symbols))


def _peak_gain(speech: np.ndarray) -> float:
    return PEAK / max(float(np.abs(speech).max()), 1e-3)


def pieces(
    audio: np.ndarray,
    sample_rate: int,
    min_samples: int = SHORTEST_SAMPLES,
    gain: Callable[[np.ndarray], float] = _peak_gain,
) -> Iterator[np.ndarray]:
    """Levelled segments of up to 28 s at 16 kHz, each a whole number of the encoder's frames."""
    speech = soxr.resample(audio, sample_rate, SAMPLE_RATE)
    speech = np.pad(speech, (0, max(min_samples - len(speech), -len(speech) % HOP)))
    speech *= gain(speech)
    levels = speech.reshape(-1, HOP).std(1)
    for start, stop in cut_at_quietest(levels, 0, len(levels), PIECE_FRAMES):
        yield speech[start * HOP : stop * HOP]
