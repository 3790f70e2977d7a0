"""The files that a conversion's settings name, be it by an option, in a harmony or in a label."""

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from melisma.config.conversion import Settings, split_harmony
from melisma.formats.labels import Label, read_labels
from melisma.formats.midi import split_track
from melisma.formats.voice import is_voice
from melisma.io.text import composed


class SingerFile(NamedTuple):
    path: Path  # a clip, or a voice's folder
    singer: str | None = None  # of that voice


@dataclass(frozen=True)
class NamedFiles:
    paths: list[Path]  # which no output may replace
    labels: list[Label]  # of the sections; where one names a file, it is by its path from the current folder

    @classmethod
    def of(cls, settings: Settings, singers: Collection[str]) -> "NamedFiles":
        """A name that is one of the voice's `singers` is never taken for a file."""
        paths = [Path(clip) for clip in settings.references if isinstance(clip, str | os.PathLike)]

        def note_file(name: str) -> str:
            paths.append(split_track(name)[0])
            return name

        def note_singer(name: str) -> str:
            if found := singer_file(name, singers):
                paths.append(found.path)
            return name

        rename_files(settings, note_file, note_singer)
        labels = _read_sections(Path(settings.sections), singers) if settings.sections else []
        for name in {label.singer for label in labels if label.singer}:
            note_singer(name)
        return cls(paths, labels)


def rename_files(settings: Settings, file: Callable[[str], str], singer: Callable[[str], str]) -> Settings:
    """With `file` applied to each name that is a file's, and `singer` to each that may be a singer's or a file's."""

    def harmony(text: str) -> str:
        part, is_file, name = split_harmony(text)
        return (file(part) if is_file else part) + (f":{singer(name)}" if name else "")

    sections, pitch = (file(str(name)) if name else None for name in (settings.sections, settings.pitch))
    return replace(settings, sections=sections, pitch=pitch, harmony=tuple(map(harmony, settings.harmony)))


def singer_file(name: str, singers: Collection[str] = ()) -> SingerFile | None:
    """What the singer of a part or a section names on the disk: CLIP, VOICE or VOICE#SINGER."""
    if composed(name) in map(composed, singers):
        return None
    if os.path.isfile(name) or _is_voice(name):  # noqa: PTH113  (which takes a name that is too long for a file)
        return SingerFile(Path(name))
    folder, _, singer = name.rpartition("#")
    return SingerFile(Path(folder), singer or None) if _is_voice(folder) else None


def _is_voice(name: str) -> bool:
    return os.path.isdir(name) and is_voice(Path(name))  # noqa: PTH112


def _read_sections(path: Path, singers: Collection[str]) -> list[Label]:
    """A path in the file leads from the file's own folder, even if the current one has something of that name."""

    def is_own(name: str) -> bool:
        return composed(name) in map(composed, singers)

    @functools.cache
    def file(name: str) -> str | None:
        beside = os.path.join(path.parent, name)  # noqa: PTH118  (which keeps a "./" that tells it from a singer)
        return beside if name and not is_own(name) and (singer_file(beside) or singer_file(name)) else None

    def is_name(text: str) -> bool:
        """VOICE#SINGER is known to be a file whatever follows the #, which may be settings."""
        found = singer_file(named) if (named := file(text)) else None
        return is_own(text) or bool(found and "=" not in (found.singer or ""))

    return [label._replace(singer=file(label.singer) or label.singer) for label in read_labels(path, is_name)]
