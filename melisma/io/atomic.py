"""Writing files so that a crash leaves the old version or the new one, and reading text however it was saved."""

import codecs
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from melisma.errors import MelismaError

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


def real_path(path: Path) -> Path:
    """`Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Clear away what a killed writer left in `folder`."""
    for path in folder.glob(f".{12 * '[0-9a-f]'}{PARTIAL_SUFFIX}"):
        remove(path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        # A file name that is not valid UTF-8 holds lone surrogates; this writes them as JSON would.
        scratch.write_bytes(text.encode("utf-8", "backslashreplace"))


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def as_unicode(data: bytes) -> str | None:
    """None if the bytes are not UTF-8, UTF-16 or UTF-32."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return None


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else Windows-1252. Line ends become \\n."""
    data = path.read_bytes()
    if (text := as_unicode(data)) is None:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    return json.loads(read_text(path))
