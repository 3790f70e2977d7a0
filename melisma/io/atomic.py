"""Writing files so that a crash leaves the old version or the new one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from melisma.errors import MelismaError
from melisma.io.paths import real_path, remove

PARTIAL_SUFFIX = ".partial"
PREVIOUS_SUFFIX = ".previous"  # of a folder that is stepping aside for its new version


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch name. The file or folder made there becomes `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if file.is_file() and os.access(file, os.W_OK):
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        if scratch.is_dir() and path.is_dir():
            _swap(scratch, path)
        else:
            scratch.replace(path)
    finally:
        remove(scratch)


def _swap(new: Path, folder: Path) -> None:
    """No portable call replaces a folder, so the old one steps aside first. `last_whole` finds it there."""
    remove(_previous(folder))
    try:
        folder.replace(_previous(folder))
        new.replace(folder)
    finally:
        recover(folder)


def _previous(folder: Path) -> Path:
    return folder.parent / f".{folder.name}{PREVIOUS_SUFFIX}"


def last_whole(folder: Path) -> Path:
    """Where to read `folder`: at its old version, if a writer was killed between the two renames of a swap."""
    return _previous(folder) if not folder.exists() and _previous(folder).is_dir() else folder


def recover(folder: Path) -> None:
    """For the folder's one writer: undo a swap that got half way, or clear up after one that got further."""
    if last_whole(folder) != folder:
        _previous(folder).replace(folder)
    remove(_previous(folder))


@contextmanager
def revised(folder: Path, *replaced: str) -> Iterator[Path]:
    """As `atomic`, starting from a copy of the folder without the files `replaced`. What its owner added stays."""
    recover(folder := real_path(folder))
    with atomic(folder) as scratch:
        if folder.is_dir():
            shutil.copytree(folder, scratch, True, lambda parent, _: replaced if parent == str(folder) else ())
        scratch.mkdir(exist_ok=True)
        yield scratch


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """As `atomic`, for a folder that the user named: it must not hold anything that would be lost."""
    if real_path(path) == real_path(Path()):
        raise MelismaError(f"{path} is the current folder, which cannot be replaced. Name a new folder inside it.")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise MelismaError(f"{path} already exists. Name a new or empty folder.")
    with atomic(real_path(path)) as scratch:
        scratch.mkdir()
        yield scratch
        if path.exists():
            real_path(path).rmdir()  # fails if anything was put there meanwhile


def remove_partials(folder: Path) -> None:
    """Clear away what a killed writer left in `folder`."""
    for path in folder.glob(f".{12 * '[0-9a-f]'}{PARTIAL_SUFFIX}"):
        remove(path)
