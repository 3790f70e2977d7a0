"""Resolving, removing and hashing paths."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from melisma.io.runs import is_run


def real_path(path: Path) -> Path:
    """`Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def nearest_folder(path: Path) -> Path:
    """The closest folder above `path` that exists already."""
    return next(folder for folder in path.absolute().parents if folder.is_dir())


def short_name(name: str | Path) -> str:
    """A voice's or a model's name for others to read. A path that leads out of the current folder loses its folders."""
    if not (path := Path(name)).anchor and ".." not in path.parts:
        return str(name)
    path = Path(os.path.normpath(path.absolute()))
    top = next(filter(is_run, path.parents[:2]), path)  # a run's voice or checkpoint is known by its run
    return path.relative_to(top.parent).as_posix()


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name by its `short_name`, numbered where two would be alike."""
    found: dict[str, str] = {}
    for name in dict.fromkeys(names):
        found[f"{short} ({len(found) + 1})" if (short := short_name(name)) in found else short] = name
    return found


def without_folders(text: str) -> str:
    """With each absolute path in it cut down to its last part."""
    return re.sub(r"""(?<![^\s'"(])(?:[A-Za-z]:)?[/\\][^\s'"]*[/\\]""", "", text)
