"""The songs of a studio. Each is a folder with its source, its last settings and its results."""

import contextlib
import os
import secrets
import shutil
import time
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
from melisma.io.atomic import PREVIOUS_SUFFIX, atomic, recover
from melisma.io.paths import file_digest, remove
from melisma.io.text import plain_file_name, write_json

FORMAT = Format()
SONG, SETTINGS, RESULT, FILES = "song.json", "settings.json", "result.json", "files"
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
        self.folder, self.source = folder, read_record(SourceRecord, folder / SONG)
        self.title = self.source.name  # which a shelf makes unique

    @property
    def audio(self) -> Path:
        return self.folder / "given" / self.source.file

    @property
    def added(self) -> float:
        return (self.folder / SONG).stat().st_mtime

    def results(self) -> dict[Path, Result]:
        """By their folders, the newest first."""
        found = {}
        for record in sorted(self.folder.glob(f"results/[!.]*/{RESULT}"), reverse=True):
            with contextlib.suppress(MelismaError):
                found[record.parent] = read_record(Result, record)
        return found

    def recover_results(self) -> None:
        """Put back any that a crash caught while it was being edited."""
        for aside in self.folder.glob(f"results/.*{PREVIOUS_SUFFIX}"):
            recover(aside.with_name(aside.stem.lstrip(".")))

    def new_result(self) -> Path:
        last = max((int(each.name) for each in self.folder.glob("results/[0-9]*")), default=0)
        return self.folder / f"results/{last + 1:05}"

    def settings(self, result: Path | None = None) -> dict[str, Any]:
        """The controls as they were at its last conversion, or for a `result`. Their files are paths."""
        if not ((home := result or self.folder) / SETTINGS).is_file():
            return {}
        with stored_settings(home / SETTINGS, "song") as tree:
            stored = FORMAT.upgrade(tree)
        return stored["controls"] | {name: home / FILES / file for name, file in stored["files"].items()}

    def keep_settings(self, values: Mapping[str, Any], result: Path | None = None) -> None:
        """With a copy of each value that is a path. The song and its results share theirs."""
        home, given = result or self.folder, {name: value for name, value in values.items() if isinstance(value, Path)}
        files = {name: f"{file_digest(file)[:16]}/{file.name}" for name, file in given.items()}
        for name, file in files.items():
            if not (copy := home / FILES / file).exists():
                known = (each / FILES / file for each in [self.folder, *self.folder.glob("results/*")])
                own = next(filter(Path.exists, known), None)
                with atomic(copy) as scratch:
                    (link_or_copy if own else shutil.copyfile)(own or given[name], scratch)
        controls = {name: value for name, value in values.items() if name not in files}
        write_json(home / SETTINGS, FORMAT.stamped({"controls": controls, "files": files}))
        kept = {(home / FILES / file).parent for file in files.values()}
        for old in set(home.glob(f"{FILES}/*")) - kept:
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
        namesakes: dict[str, list[Song]] = {}
        for song in sorted(found.values(), key=lambda each: (each.added, each.folder)):
            namesakes.setdefault(song.source.name, []).append(song)
        for songs in namesakes.values():
            for number, song in enumerate(songs if songs[1:] else (), 1):
                day = time.strftime("%Y-%m-%d %H:%M", time.localtime(song.added))
                song.title += f" ({number}, added {day})"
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


def link_or_copy(source: str | Path, copy: str | Path) -> None:
    try:
        os.link(source, copy)
    except OSError:  # as on a FAT disk
        shutil.copyfile(source, copy)


def read_record(kind: Any, file: Path) -> Any:
    with stored_settings(file, "song") as tree:
        return build(kind, FORMAT.upgrade(tree))
