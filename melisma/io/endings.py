"""How a command ended, for a program that started it and does not wait for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from melisma.errors import MelismaError
from melisma.io.text import read_json, write_json

ENDING_FILE = "MELISMA_ENDING_FILE"  # names where to write it


@dataclass(frozen=True)
class Ending:
    kind: Literal["returned", "interrupted", "failed"]
    error: str = ""

    @classmethod
    def read(cls, file: Path) -> "Ending | None":
        """None while the command runs, or if it was killed."""
        return cls(**read_json(file)) if file.is_file() else None


@contextmanager
def recording_ending() -> Iterator[None]:
    ending = Ending("interrupted")
    try:
        yield
        ending = Ending("returned")
    except Exception as error:
        ending = Ending("failed", str(error) if isinstance(error, MelismaError) else f"{type(error).__name__}: {error}")
        raise
    finally:
        if file := os.environ.get(ENDING_FILE):
            with suppress(OSError):  # a full disk may be what ended it
                write_json(Path(file), asdict(ending))
