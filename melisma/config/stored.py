"""Reading the versioned `config.json` of a stored model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from melisma.config.loader import MAX_FILE_BYTES
from melisma.config.trees import Tree
from melisma.errors import MelismaError, first_line
from melisma.io.text import read_json


@contextmanager
def stored_settings(path: Path, what: str) -> Iterator[Tree]:
    """The `config.json` of a voice or a vocoder. A fault found while it is used is put down to the file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        if not isinstance(tree := read_json(path), dict):
            raise ValueError("it holds no keys")
        yield tree
    except (ValueError, RecursionError) as error:
        raise MelismaError(f"{path} is not a Melisma {what}'s config ({first_line(error)}). Fetch it again.") from None
    except MelismaError as error:
        raise MelismaError(f"Cannot use {path}. {error}") from None
