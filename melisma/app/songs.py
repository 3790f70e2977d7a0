"""The songs of a studio. Each is a folder with its source, its last settings and its results."""

import contextlib
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from melisma.audio.meta import scan_and_keep
from melisma.audio.reading import open_audio, refuse_longer
from melisma.audio.writing import write_audio
from melisma.config.stored import stored_settings
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.dsp.dynamics import loudness_lufs
from melisma.errors import AudioError, MelismaError
from melisma.features.check import QUIETEST_RMS
from melisma.io.atomic import atomic
from melisma.io.paths import file_digest, remove
from melisma.io.text import plain_file_name, write_json

FORMAT = Format()
SONG, SETTINGS, RESULT = "song.json", "settings.json", "result.json"
PLAYABLE = "source.flac"  # as any browser plays it
OUTLINE_BARS = 240


@dataclass(frozen=True)
class SourceRecord:
    name: str
    file: str  # as it was given
    seconds: float
    lufs: float
    outline: list[float]  # its level over time, from 0 to 1


@dataclass(frozen=True)
class ResultTrack:
    name: str  # of a part, or "mix"
    file: str
    lufs: float
    notes: list[tuple[float, float, int]] = field(default_factory=list)  # start and stop in seconds, and MIDI number


@dataclass(frozen=True)
class Result:
    """Its files lie beside its record."""

    title: str
    tracks: list[ResultTrack]  # the lead first
    files: dict[str, str]  # the others, by what they are
    picture: str
    singer_range: tuple[int, int]  # MIDI numbers
    remarks: list[str]
    warnings: list[str]
    settings: str = ""  # in words
    inputs: str = ""  # a digest of all that it was made from
    # If the lead has several singers: the start and stop of each turn in seconds, and its singer's range.
    turns: list[tuple[float, float, int, int]] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        write_json(folder / RESULT, FORMAT.stamped(asdict(self)))


class Song:
    def __init__(self, folder: Path) -> None:
        self.folder, self.source = folder, _read(SourceRecord, folder / SONG)

    @property
    def audio(self) -> Path:
        return self.folder / "given" / self.source.file

    def results(self) -> dict[Path, Result]:
        """By their folders, the newest first."""
        found = {}
        for record in sorted(self.folder.glob(f"results/[!.]*/{RESULT}"), reverse=True):
            with contextlib.suppress(MelismaError):
                found[record.parent] = _read(Result, record)
        return found

    def new_result(self) -> Path:
        last = max((int(each.name) for each in self.folder.glob("results/[0-9]*")), default=0)
        return self.folder / f"results/{last + 1:05}"

    def settings(self) -> dict[str, Any]:
        """The controls as they were at its last conversion. Their files are paths."""
        if not (self.folder / SETTINGS).is_file():
            return {}
        with stored_settings(self.folder / SETTINGS, "song") as tree:
            stored = FORMAT.upgrade(tree)
        return stored["controls"] | {name: self.folder / "files" / file for name, file in stored["files"].items()}

    def keep_settings(self, values: Mapping[str, Any]) -> None:
        """With a copy of each value that is a path."""
        given = {name: value for name, value in values.items() if isinstance(value, Path)}
        files = {name: f"{file_digest(file)[:16]}/{file.name}" for name, file in given.items()}
        for name, file in files.items():
            if not (copy := self.folder / "files" / file).exists():
                with atomic(copy) as scratch:
                    shutil.copyfile(given[name], scratch)
        controls = {name: value for name, value in values.items() if name not in files}
        write_json(self.folder / SETTINGS, FORMAT.stamped({"controls": controls, "files": files}))
        kept = {(self.folder / "files" / file).parent for file in files.values()}
        for old in set(self.folder.glob("files/*")) - kept:
            remove(old)


class Shelf:
    """A visitor names a song only by a key of `songs`, never by a path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def songs(self) -> dict[str, Song]:
        """The one that was last worked on comes first."""
        found = {}
        for record in sorted(self.folder.glob(f"[!.]*/{SONG}"), key=lambda each: -each.parent.stat().st_mtime_ns):
            with contextlib.suppress(MelismaError):  # one damaged song must not hide the others
                (song := Song(record.parent)).settings()
                found[record.parent.name] = song
        return found

    def add(self, upload: Path, max_minutes: float, name: str | None = None) -> str:
        """Returns its key. The same file under the same name is the same song."""
        name, digest = name or upload.stem, file_digest(upload)
        for key, song in self.songs().items():
            if song.source.name == name and file_digest(song.audio) == digest:
                return key
        refuse_longer(audio := open_audio(upload), max_minutes)
        if (found := scan_and_keep(audio)).active_rms < QUIETEST_RMS:
            raise AudioError(str(upload), "it is silent; check that the right microphone or track was used")
        gain, rate = 1 / max(found.peak, 1), found.source.sample_rate
        bars = np.array([each.max() for each in np.array_split(found.levels, min(OUTLINE_BARS, len(found.levels)))])
        outline = [round(float(each), 2) for each in bars / bars.max()]
        source = SourceRecord(name, upload.name, found.seconds, loudness_lufs(found.mono(gain=gain), rate), outline)
        with atomic(self.folder / (key := f"{plain_file_name(name)[:40].strip()} {secrets.token_hex(4)}")) as folder:
            (folder / "given").mkdir(parents=True)
            shutil.copyfile(upload, folder / "given" / upload.name)
            write_audio(folder / PLAYABLE, found.mono(gain=gain), rate)
            write_json(folder / SONG, FORMAT.stamped(asdict(source)))
        return key


def _read(kind: Any, file: Path) -> Any:
    with stored_settings(file, "song") as tree:
        return build(kind, FORMAT.upgrade(tree))
