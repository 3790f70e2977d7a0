"""Writing files so that a crash leaves the old version or the new one."""

import errno
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from melisma.io.paths import real_path, remove

PARTIAL_SUFFIX = ".partial"
PREVIOUS_SUFFIX = ".previous"  # of a folder that is stepping aside for its new version
RETRY_SECONDS = (0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch name. The file or folder made there becomes `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)
    try:
        yield scratch
        put_in_place(scratch, path)
    finally:
        remove(scratch)


def scratch_name(path: Path) -> Path:
    return path.with_name(f".{_name_code(path.name)}{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


def put_in_place(scratch: Path, path: Path) -> None:
    """Flush a file or a folder to the disk, and give it its name."""
    for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
        if file.is_file() and os.access(file, os.W_OK):
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
    if scratch.is_dir() and path.is_dir():
        _swap(scratch, path)
    else:
        rename(scratch, path)


def rename(source: Path, target: Path) -> None:
    """Windows refuses while either is open, as when the studio, a virus scanner or an indexer is reading it."""
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    raise PermissionError(errno.EACCES, "It is protected, or open in another program", str(target))


def _swap(new: Path, folder: Path) -> None:
    """No portable call replaces a folder, so the old one steps aside first. `last_whole` finds it there."""
    remove(_previous(folder))
    try:
        rename(folder, _previous(folder))
        rename(new, folder)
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
        rename(_previous(folder), folder)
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


def partials(folder: Path, name: str | None = None) -> list[Path]:
    """The scratch files and folders in `folder`, or only those for `name`."""
    start = "" if name is None else _name_code(name)
    return [path for path in folder.glob(f".{start}*{PARTIAL_SUFFIX}") if re.fullmatch(r"\.[0-9a-f]{12,16}", path.stem)]


def remove_partials(folder: Path) -> None:
    """For the folder's one writer: clear away what it left when it was killed."""
    for path in partials(folder):
        remove(path)


def _name_code(name: str) -> str:
    """The name itself may leave no room for more."""
    return f"{zlib.crc32(os.fsencode(name)):08x}"
