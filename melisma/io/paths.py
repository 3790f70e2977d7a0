"""Resolving, removing and hashing paths."""

import hashlib
import os
import shutil
from pathlib import Path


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
