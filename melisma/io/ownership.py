"""The one rule on overwriting: unless told to, Melisma replaces only what it made and nobody has changed since.

It keeps a checksum of each output, outside the user's folders. A tag in the file would not do: editors keep tags, and
a CSV has none.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from melisma.errors import MelismaError, first_line
from melisma.io.atomic import atomic, recover, remove_partials
from melisma.io.console import log
from melisma.io.paths import file_digest, real_path
from melisma.io.runs import is_run


def check_replaceable(paths: Iterable[Path], overwrite: bool = False, kind: str = "") -> None:
    """Refuse, before any work, to go on if one of these outputs would replace anything of the user's."""
    if not overwrite and (taken := [path for path in paths if not _is_free(path, kind)]):
        more = f" (and {len(taken) - 1} more)" if taken[1:] else ""
        raise MelismaError(
            f"{taken[0]}{more} was not made by Melisma here, or has been changed since, and would be lost.\n"
            "Choose another name, or add --overwrite."
        )


def mark_written(file: Path) -> None:
    """Note an output as Melisma's, and clear away what a killed attempt at it left."""
    _remember(file, "")
    remove_partials(file.parent, file.name)


def check_new_folder(path: Path, kind: str, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """As `check_replaceable`, for a folder that is written as a whole. Only one of the same `kind` is replaced."""
    home = real_path(path)
    if real_path(Path()).is_relative_to(home):
        raise MelismaError(f"{path} is the current folder, or holds it, and cannot be replaced. Name a new folder.")
    if held := [each for each in inputs if real_path(each).is_relative_to(home)]:
        raise MelismaError(f"{path} holds the input {held[0]}, which would be lost. Name another folder.")
    if path.is_file() or is_run(path):
        raise MelismaError(f"{path} already exists, as a {'file' if path.is_file() else 'run'}. Name another folder.")
    check_replaceable([home], overwrite, kind)


@contextmanager
def new_folder(path: Path, kind: str, overwrite: bool = False, stale: Collection[str] = ()) -> Iterator[Path]:
    """As `atomic`. To `overwrite` a folder is to replace the entries that are written and those that are `stale`."""
    recover(home := real_path(path))
    check_new_folder(path, kind, overwrite)
    with atomic(home) as scratch:
        scratch.mkdir()
        yield scratch
        _remember(scratch, kind)  # before the user's own files join it
        if not _is_free(home, kind):
            check_replaceable([home], overwrite, kind)  # something may have been put there meanwhile
            replaced = {*stale, *(entry.name for entry in scratch.iterdir())}
            shutil.copytree(home, scratch, True, lambda at, _: replaced if at == str(home) else (), dirs_exist_ok=True)
    remove_partials(home.parent, home.name)


def _is_free(path: Path, kind: str) -> bool:
    if not os.path.lexists(path):
        return True
    if not (path.is_dir() if kind else path.is_file()):
        return False
    if not (any(path.iterdir()) if kind else path.stat().st_size):
        return True
    # The size comes first, so that a stranger of many gigabytes is refused without being read.
    return os.access(known := _checksums_of_size(path), os.R_OK) and _checksum(path, kind) in known.read_text().split()


def _remember(path: Path, kind: str) -> None:
    try:
        (known := _checksums_of_size(path)).parent.mkdir(parents=True, exist_ok=True)
        with known.open("a") as checksums:
            print(_checksum(path, kind), file=checksums)
    except OSError as error:
        log.warning(f"Cannot keep the output's checksum ({first_line(error)}), so replacing it will take --overwrite.")


def _checksums_of_size(path: Path) -> Path:
    size = sum(file.lstat().st_size for file in _entries(path) if not file.is_dir())
    return platformdirs.user_state_path("melisma", appauthor=False) / "outputs" / str(size)


def _checksum(path: Path, kind: str) -> str:
    if not kind:
        return file_digest(path)
    listing = [(each.relative_to(path).as_posix(), each.is_file() and file_digest(each)) for each in _entries(path)]
    return hashlib.sha256(ascii([kind, listing]).encode()).hexdigest()


def _entries(path: Path) -> list[Path]:
    """Running an exported script leaves its bytecode behind, which is no change of the user's."""
    if not path.is_dir():
        return [real_path(path)]
    return sorted(each for each in path.rglob("*") if "__pycache__" not in each.relative_to(path).parts)
