"""Audio with its words, from the text beside it or from a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import numpy as np
import soxr

from melisma.asr.lyrics import Reference, lyrics_beside, normalised
from melisma.data.cache import Cache, CacheJob
from melisma.data.clips import Clip, Take
from melisma.data.report import FileNote, file_notes
from melisma.io.text import read_json, write_json
from melisma.modules.whisper import HOP, MAX_SAMPLES, SAMPLE_RATE

MAX_SECONDS = MAX_SAMPLES / SAMPLE_RATE
TRANSCRIPTS = "model_labelled.json"


@dataclass(frozen=True)
class Utterance:
    name: str
    clips: tuple[Clip, ...]  # the slices of a recording that has a text, or one slice that a model labelled
    words: Reference

    @cached_property
    def sentence(self) -> str:
        return normalised(self.words.text)

    @property
    def seconds(self) -> float:
        return sum(clip.seconds for clip in self.clips)

    @property
    def fits_ctc(self) -> bool:
        """CTC needs a frame for each character, and a blank between two that are the same."""
        text = self.sentence
        return len(text) + sum(map(str.__eq__, text, text[1:])) <= self.seconds * SAMPLE_RATE // HOP

    def audio(self) -> np.ndarray:
        """At 16 kHz."""
        joined = np.concatenate([clip.audio() for clip in self.clips])
        return soxr.resample(joined, self.clips[0].take.mel.sample_rate, SAMPLE_RATE)[:MAX_SAMPLES]


class Transcribing(Protocol):
    name: str
    language: str | None

    def __call__(self, clip: Clip) -> str: ...


@dataclass
class Labeller:
    """Gives takes their words, and notes those that it could not use as they were."""

    cache: Cache
    encoding: str | None
    transcriber: Transcribing | None
    notes: list[FileNote] = field(default_factory=list)

    def __call__(self, takes: Sequence[Take]) -> list[Utterance]:
        utterances, unlabelled = [], []
        self.notes += [note for note in file_notes(takes) if note.kind in {"skipped", "duplicate"}]
        for take in (take for take in takes if take.clips):
            name, words = take.recording.name, lyrics_beside(take.recording.path, self.encoding)
            if words and (whole := Utterance(name, tuple(take.clips), words)).seconds <= MAX_SECONDS:
                utterances.append(whole)
                continue
            if words:
                advice = "Cut it into lines, each with its text"
                self.notes.append(FileNote("text not used", name, f"Whisper hears at most {MAX_SECONDS:g} s. {advice}"))
            unlabelled.append(take)
        return utterances + self._model_labelled(unlabelled)

    def _model_labelled(self, takes: Sequence[Take]) -> list[Utterance]:
        if (model := self.transcriber) is None:
            self.notes += [FileNote("skipped", take.recording.name, "it has no text to use") for take in takes]
            return []
        entries = [self.cache.entry("transcripts", take.folder.name, model.name, model.language) for take in takes]
        pairs = list(zip(takes, entries, strict=True))
        self.cache.make(
            "Transcribing", [CacheJob(e, sum(t.summary.slices), partial(_write, model, t)) for t, e in pairs]
        )
        return [
            Utterance(f"{take.recording.name} #{clip.index + 1}", (clip,), Reference(text, model_labelled=True))
            for take, entry in pairs
            for clip, text in zip(take.clips, read_json(entry / TRANSCRIPTS), strict=True)
        ]


def _write(transcribe: Transcribing, take: Take, folder: Path, progress: Callable[[float], None]) -> None:
    texts = []
    for clip in take.clips:
        texts.append(transcribe(clip))
        progress(len(texts) / len(take.summary.slices))
    write_json(folder / TRANSCRIPTS, texts)
