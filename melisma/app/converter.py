"""What the app does with one song. It knows nothing of Gradio."""

import logging
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.image import imsave

from melisma.app.options import MAX_STEPS
from melisma.app.songs import Result, ResultTrack, Song
from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta, scan_audio
from melisma.audio.reading import open_audio, refuse_longer
from melisma.config import TINY, within
from melisma.config.conversion import Settings, split_harmony
from melisma.data.singers import Singer, note_range
from melisma.dsp.blocks import BlockReader, true_runs
from melisma.dsp.dynamics import loudness_lufs
from melisma.dsp.scales import to_midi
from melisma.errors import MelismaError
from melisma.evaluation.pictures import Panel, draw, pixels
from melisma.formats.labels import Label, read_labels
from melisma.formats.named_files import NamedFiles, singer_file
from melisma.formats.preset import KEYS, save_preset
from melisma.inference.analysis import Progress
from melisma.inference.cover import Cover
from melisma.inference.groundwork import Groundwork
from melisma.inference.lines import LEAD
from melisma.inference.request import singer_shares
from melisma.inference.voice import Conversion, Voice
from melisma.io.console import counted, log
from melisma.io.hub import DOWNLOADING
from melisma.io.paths import remove
from melisma.io.text import plain_file_name, write_text
from melisma.music.mixing import beside
from melisma.music.transcription import Transcription

OUTSIDE_SHARE = 0.2  # of the notes, above which the page says that the song does not suit the singer
PICTURE_INCHES, PICTURE_DPI = 5.0, 150  # small enough for its lettering to be read on a phone
ROLES = {"backing": "The backing track", "reference": "The reference clip", "pitch": "The pitch file"}
MIX, LABELS = "mix", "_.txt"

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass(frozen=True)
class Limits:
    max_minutes: float = within(6.0, TINY, 60)
    max_megabytes: float = within(100.0, TINY)


class Converter:
    def __init__(self, voice: Voice, limits: Limits, title: str | None = None) -> None:
        """A voice's `title` stands for its only singer in the names of results."""
        self.voice, self.limits, self.title = voice, limits, title if len(voice.singers) == 1 else None

    def __call__(
        self,
        song: Song,
        folder: Path,
        options: Mapping[str, Any],
        progress: Progress,
        labels: str = "",
        kept: Groundwork | None = None,
    ) -> Result:
        """Into a `folder` of its own. The `options` are those of `Voice.convert_file`, and `labels` its sections."""
        output, rate = folder / "_.wav", self.voice.config.features.mel.frame_rate
        given = {name: value for name, value in options.items() if name != "backing"}
        if labels:
            write_text(given.setdefault("sections", folder / LABELS), labels)
        files = NamedFiles.of(settings := Settings.of(given), self.voice.singers)
        cover = Cover(song.audio, output, options.get("backing"), folder / "_.csv", settings, files.paths)
        cover.check()
        done = self.voice.write_cover(cover, self.voice.arrangement(settings, files), progress, kept)
        names = [self.title or lead.singer.name for lead in done.leads]
        sung_by = [
            (name, f"{lead.shift:+g}" if lead.shift else "no shift")
            for name, lead in zip(names, done.leads, strict=True)
        ]
        in_files = ", ".join(f"{plain_file_name(name)} - {shift}" for name, shift in sung_by)
        stem = f"{plain_file_name(song.source.name)} - {plain_file_name(in_files)}"

        def named(path: Path) -> str:
            return path.rename(folder / (stem + path.name.removeprefix("_"))).name

        self._draw(scan_audio(open_audio(song.audio)), scan_audio(open_audio(output)), done, folder / "mels.png")
        melodies, tracks = {LEAD: done.sung, **{part.name: part.sung for part in done.parts}, MIX: None}, []
        for name, melody in melodies.items():
            if (path := output if name == LEAD else beside(output, name)).exists():
                found = scan_audio(open_audio(path))
                lufs = loudness_lufs(found.mono(), found.source.sample_rate)
                tracks.append(ResultTrack(name, named(path), lufs, _notes(melody, rate) if melody else []))
        return Result(
            title="; ".join(map(", ".join, sung_by)),
            tracks=tracks,
            files={"pitch curve": named(folder / "_.csv"), **self._save_preset(given, folder / stem)},
            picture="mels.png",
            singer_range=_note_numbers(done.singer),
            remarks=list(_describe(done, names, settings)),
            turns=[
                (round(start / rate, 3), round(stop / rate, 3), *_note_numbers(lead.singer))
                for lead in done.leads
                for start, stop in true_runs(lead.frames)
                if done.leads[1:]
            ],
            warnings=[
                with_roles(each.text, song, options).replace(str(output), "The result") for each in done.warnings
            ],
        )

    def _save_preset(self, given: Mapping[str, Any], stem: Path) -> dict[str, str]:
        """Beside the files that it names. Returns them all, by what they are."""
        preset, files = {key: value for key, value in given.items() if key in KEYS}, {"preset": Path(f"{stem}.json")}
        if "sections" in given:
            files["labels"] = preset["sections"] = given["sections"].rename(f"{stem}.txt")
        if lines := [part for part in given.get("harmony", ()) if split_harmony(part)[1]]:
            files["harmony's MIDI"] = Path(shutil.copyfile(lines[0], f"{stem}.harmony.mid"))
            preset["harmony"] = [str(files["harmony's MIDI"]) if part in lines else part for part in given["harmony"]]
        save_preset(files["preset"], preset, singers=self.voice.singers)
        return {kind: file.name for kind, file in files.items()}

    def typed_labels(self, text: str, folder: Path) -> list[Label]:
        """For a voice of one singer the page hides the sections, and the song keeps them for another."""
        if not text.strip() or not self.voice.singers[1:]:
            return []
        write_text(file := folder / LABELS, text)
        try:
            return read_labels(file, self.voice.singers.__contains__)
        finally:
            remove(file)

    def check(self, options: Mapping[str, Any], labels: Sequence[Label], folder: Path) -> None:
        """On the command line, a part's singer may be the path of any voice or clip. Here it is one of this voice's."""
        for file in filter(None, [options.get("backing"), options.get("reference")]):
            refuse_longer(open_audio(file), self.limits.max_minutes)
        names = [singer for part in options.get("harmony", ()) if (singer := split_harmony(part)[2])]
        names += [label.singer for label in labels if label.singer]
        if any((Settings.of(label.settings).steps or 0) > MAX_STEPS for label in labels):
            raise MelismaError(f"This page takes at most {MAX_STEPS} diffusion steps.")
        if names and self.voice.config.model.is_base:
            raise MelismaError("A reference clip has one singer. For other singers, choose a voice that has several.")
        for name in names:
            singer_shares(name, self.voice.config.singers)
            if name not in self.voice.singers and any(map(singer_file, [name, str(folder / name)])):
                raise MelismaError(f"Write the blend {name} in another way, as with a space after its colon.")

    def _draw(self, source: AudioMeta, sung: AudioMeta, done: Conversion, path: Path) -> None:
        mel, panels = self.voice.config.features.mel, []
        for title, audio, melody in (("source", source, done.melody), ("converted", sung, done.sung)):
            samples = torch.from_numpy(BlockReader(audio.mono(mel.sample_rate)).read(0, len(melody) * mel.hop))
            panels.append(Panel(title, self.voice.extractor.mel(samples.to(self.voice.device)).cpu().numpy(), melody))
        imsave(path, pixels(draw(panels, mel, inches=PICTURE_INCHES), PICTURE_DPI))


def with_roles(text: str, song: Song, options: Mapping[str, Any]) -> str:
    """With what each file is in place of its path."""
    roles = {song.audio: "The song"} | {options[key]: role for key, role in ROLES.items() if options.get(key)}
    if clip := options.get("reference"):
        text = text.replace(f"The reference {clip}", str(clip))
    for path, role in roles.items():
        text = text.replace(f" {path}", f" {role.lower()}").replace(str(path), role)
    labels = rf"{re.escape(str(song.folder))}[/\\]results[/\\][^/\\]+[/\\]{re.escape(LABELS)}"
    return re.sub(f"^{labels}", "The text of the sections", re.sub(f" {labels}", " the sections", text))


def _notes(melody: Melody, frame_rate: float) -> list[tuple[float, float, int]]:
    notes = Transcription.of((melody.pitch * melody.voiced).numpy().astype(float), frame_rate).midi_notes()
    return [(round(note.start, 3), round(note.stop, 3), note.number or 0) for note in notes]


def _note_numbers(singer: Singer) -> tuple[int, int]:
    low, high = map(int, to_midi(np.array([singer.low_hz, singer.high_hz])).round())
    return low, high


def _describe(done: Conversion, names: Sequence[str], asked: Settings) -> Iterator[str]:
    """`names` has one for each singer of the lead."""
    for name, lead in zip(names, done.leads, strict=True):
        singer, shift = lead.singer, lead.shift
        sung = done.sung.pitch[done.melody.voiced & torch.from_numpy(lead.frames)]
        by = f"shifted by {'+' * (shift > 0) or '-'}{counted(abs(shift), 'semitone')}" if shift else "with no shift"
        yield f"Sung as {name}, {by}."
        if asked.is_shift_automatic and (own := asked.offset) and own != shift:
            yield f"That is your {own:+g}, and an automatic {shift - own:+g} into the singer's range."
        if (outside := float(((sung < singer.low_hz) | (sung > singer.high_hz)).float().mean())) > OUTSIDE_SHARE:
            whose = f"{name}'s part" if names[1:] else "it"
            yield f"{outside:.0%} of {whose} lies outside the singer's range, {note_range(singer)}. Try another shift."
    if done.key:
        key = done.key.moved(done.shift)
        yield f"Tuned to {key}." if key == done.key else f"Tuned, and with the shift it is in {key}."
    if not done.melody.voiced.any():
        yield "No notes were found in the song."


@contextmanager
def downloads_told(tell: Callable[[str], object]) -> Iterator[None]:
    """Of those that this thread starts. Other threads serve other visitors."""
    thread = threading.get_ident()

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread and hasattr(record, DOWNLOADING):
                tell(record.getMessage())

    log.addHandler(handler := Listener())
    try:
        yield
    finally:
        log.removeHandler(handler)
