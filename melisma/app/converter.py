"""What the app does with one upload. It knows nothing of Gradio."""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from melisma.audio.blocks import BlockReader
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio, refuse_longer
from melisma.config import TINY, within
from melisma.data.singers import note_range
from melisma.evaluation.pictures import Panel, draw, pixels
from melisma.inference.analysis import Progress
from melisma.inference.controls import SingerChoice
from melisma.inference.voice import Conversion, Voice
from melisma.io.console import log

OUTSIDE_SHARE = 0.2  # of the notes, above which the page says that the song does not suit the singer

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass(frozen=True)
class Limits:
    max_minutes: float = within(6.0, TINY, 60)
    max_megabytes: float = within(100.0, TINY)


@dataclass(frozen=True)
class Result:
    audio: Path
    picture: np.ndarray
    notes: str


class Converter:
    """For one request at a time. Each result goes in a folder of its own, whose name cannot be guessed."""

    def __init__(self, voice: Voice, limits: Limits, folder: Path) -> None:
        voice.config.check_has_singers()
        self.voice, self.limits, self.folder = voice, limits, folder

    def __call__(
        self, upload: Path, singer: SingerChoice, shift: float | str, steps: int, progress: Progress
    ) -> Result:
        refuse_longer(open_audio(upload), self.limits.max_minutes)
        output = self.folder / secrets.token_hex(20) / "converted.wav"
        with _warnings() as warnings:
            done = self.voice.convert_file(upload, output, singer, shift, steps=steps, progress=progress)
        said = [text.replace(str(upload), "The song").replace(str(output), "The result") for text in warnings]
        melodies = {"source": (upload, done.melody), "converted": (output, done.melody.shifted(done.shift))}
        panels = [Panel(title, self._mel(path, len(melody)), melody) for title, (path, melody) in melodies.items()]
        picture = pixels(draw(panels, self.voice.config.features.mel, done.singer))
        return Result(output, picture, "\n".join([*_describe(done), *said]))

    def _mel(self, path: Path, frames: int) -> np.ndarray:
        mel = self.voice.config.features.mel
        audio = BlockReader(scan_audio(open_audio(path)).mono(mel.sample_rate)).read(0, frames * mel.hop)
        return self.voice.extractor.mel(torch.from_numpy(audio).to(self.voice.device)).cpu().numpy()


def _describe(done: Conversion) -> Iterator[str]:
    singer, sung = done.singer, done.melody.shifted(done.shift).pitch[done.melody.voiced]
    yield f"Sung as {singer.name}, shifted by {done.shift:+g} semitones."
    if not len(sung):
        yield "No notes were found in the song."
    elif (outside := float(((sung < singer.low_hz) | (sung > singer.high_hz)).float().mean())) > OUTSIDE_SHARE:
        yield f"{outside:.0%} of it lies outside the singer's range, {note_range(singer)}. Try another shift."


@contextmanager
def _warnings() -> Iterator[list[str]]:
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    log.addHandler(handler := Collector(logging.WARNING))
    try:
        yield messages
    finally:
        log.removeHandler(handler)
