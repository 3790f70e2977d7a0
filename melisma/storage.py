"""Writing files so that a crash leaves the old version or the new one, and reading text however it was saved."""

import codecs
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


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch name. The file or folder made there becomes `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        if scratch.is_dir() and path.is_dir():
            shutil.rmtree(path)
        scratch.replace(path)
    finally:
        remove(scratch)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """As `atomic`, for a folder that the user named: it must not hold anything that would be lost."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise MelismaError(f"{path} already exists. Name a new or empty folder.")
    with atomic(path.resolve()) as scratch:
        scratch.mkdir()
        yield scratch


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Clear away what a killed writer left in `folder`."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        remove(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        # A file name that is not valid UTF-8 holds lone surrogates; this writes them as JSON would.
        scratch.write_bytes(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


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
