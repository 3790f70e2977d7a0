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
from matplotlib.image import imsave

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta, scan_audio
from melisma.audio.reading import open_audio, refuse_longer
from melisma.audio.writing import write_audio
from melisma.config import TINY, within
from melisma.config.conversion import Settings
from melisma.data.singers import note_range
from melisma.dsp.blocks import BlockReader
from melisma.errors import AudioError
from melisma.evaluation.pictures import Panel, draw, draw_range, pixels
from melisma.features.check import QUIETEST_RMS
from melisma.formats.preset import KEYS, save_preset
from melisma.inference.analysis import Progress
from melisma.inference.request import SingerChoice
from melisma.inference.voice import Conversion, Voice
from melisma.io.console import log
from melisma.io.text import plain_file_name
from melisma.music.mixing import mix_path

OUTSIDE_SHARE = 0.2  # of the notes, above which the page says that the song does not suit the singer
PICTURE_INCHES, PICTURE_DPI = 4.2, 170  # small enough for its lettering to be read on a phone
ROLES = {"backing": "The backing track", "reference": "The reference clip", "pitch": "The pitch file"}

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass(frozen=True)
class Limits:
    max_minutes: float = within(6.0, TINY, 60)
    max_megabytes: float = within(100.0, TINY)


@dataclass(frozen=True)
class Result:
    audio: Path
    picture: np.ndarray  # the spectrograms
    notes: str
    title: str = ""
    pictures: tuple[Path, ...] = ()  # of the range and of the spectrograms
    source: Path | None = None  # as any browser plays it
    mix: Path | None = None
    extras: tuple[Path, ...] = ()  # the pitch curve and the preset


class Converter:
    """For one request at a time. Each result goes in a folder of its own, whose name cannot be guessed."""

    def __init__(self, voice: Voice, limits: Limits, folder: Path) -> None:
        self.voice, self.limits, self.folder = voice, limits, folder

    def __call__(
        self,
        upload: Path,
        singer: SingerChoice,
        shift: float | str,
        steps: int | None,
        progress: Progress,
        suffix: str = ".wav",
        **options: Any,
    ) -> Result:
        """The `options` are those of `Voice.convert_file`."""
        for file in filter(None, [upload, options.get("backing"), options.get("reference")]):
            refuse_longer(open_audio(file), self.limits.max_minutes)
        if (song := scan_audio(open_audio(upload))).active_rms < QUIETEST_RMS:
            raise AudioError(str(upload), "it is silent; check that the right microphone or track was used")
        home = self.folder / secrets.token_hex(20)
        output, curve, preset, source = (home / name for name in (f"_{suffix}", "_.csv", "_.json", "source.flac"))
        settings = {"singer": singer, "shift": shift, "steps": steps, **options}
        with _warnings() as said:
            done = self.voice.convert_file(upload, output, pitch_out=curve, progress=progress, **settings)
        names = {upload: "The song", output: "The result"} | {options[k]: v for k, v in ROLES.items() if options.get(k)}
        for path, role in names.items():
            said = [text.replace(str(path), role) for text in said]
        save_preset(preset, {key: value for key, value in settings.items() if key in KEYS})
        write_audio(source, song.mono(gain=1 / max(song.peak, 1)), song.source.sample_rate)
        melodies = {"source": (song, done.melody), "converted": (scan_audio(open_audio(output)), done.sung)}
        panels, mel = [self._panel(title, *each) for title, each in melodies.items()], self.voice.config.features.mel
        spectra, notes = draw(panels, mel, inches=PICTURE_INCHES), draw_range(panels, mel, done.singer, PICTURE_INCHES)
        pictures = {
            home / "range.png": pixels(notes, PICTURE_DPI),
            home / "mels.png": (drawn := pixels(spectra, PICTURE_DPI)),
        }
        for path, image in pictures.items():
            imsave(path, image)
        moved = f"{done.shift:+g}" if done.shift else "no shift"
        name = f"{plain_file_name(upload.stem)} - {plain_file_name(done.singer.name)} - {moved}"

        def named(path: Path) -> Path:
            return path.rename(home / (name + path.name.removeprefix("_")))

        return Result(
            mix=named(mix_path(output)) if mix_path(output).exists() else None,
            audio=named(output),
            picture=drawn,
            notes="\n".join([*_describe(done, Settings(shift=shift)), *said]),
            title=f"{upload.name} as {done.singer.name}, {moved}",
            pictures=tuple(pictures),
            source=source,
            extras=(named(curve), named(preset)),
        )

    def _panel(self, title: str, audio: AudioMeta, melody: Melody) -> Panel:
        mel = self.voice.config.features.mel
        samples = torch.from_numpy(BlockReader(audio.mono(mel.sample_rate)).read(0, len(melody) * mel.hop))
        return Panel(title, self.voice.extractor.mel(samples.to(self.voice.device)).cpu().numpy(), melody)


def _describe(done: Conversion, asked: Settings) -> Iterator[str]:
    singer, sung = done.singer, done.sung.pitch[done.melody.voiced]
    yield f"Sung as {singer.name}, {f'shifted by {done.shift:+g} semitones' if done.shift else 'with no shift'}."
    if asked.is_shift_automatic and (own := asked.offset) and own != done.shift:
        yield f"That is your {own:+g}, and an automatic {done.shift - own:+g} into the singer's range."
    if done.key:
        yield f"Tuned to {done.key}."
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
