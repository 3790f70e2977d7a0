"""The words that lie beside a recording, however they were saved."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import chardetng_py

from melisma.io.console import log
from melisma.io.text import decode

MAX_LYRICS_BYTES = 100_000
APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"


@dataclass(frozen=True)
class Reference:
    """The words that a transcript is scored against."""

    text: str
    model_labelled: bool  # a recogniser's transcript of the source, for want of a .txt
    guessed_encoding: str | None = None

    @property
    def origin(self) -> str:
        if self.guessed_encoding:
            return f"text file, read as {self.guessed_encoding}"
        return "model-labelled" if self.model_labelled else "text file"


def lyrics_beside(recording: Path, encoding: str | None = None) -> Reference | None:
    """The words in the recording's `.txt`. `encoding` is for one that is not Unicode; without it, that is detected."""
    for path in (recording.with_suffix(".txt"), recording.with_suffix(".TXT")):
        if not path.is_file():
            continue
        if path.stat().st_size > MAX_LYRICS_BYTES:
            log.warning(f"{path} is over 100 kB, too long for lyrics, and is not used.")
            continue
        data = path.read_bytes()
        decoded = decode(data, encoding or chardetng_py.detect(data))
        if normalised(text := decoded.unicode_markup or ""):
            is_certain = encoding or str(decoded.original_encoding).startswith("utf")
            words = " ".join(unicodedata.normalize("NFC", text).split())
            return Reference(words, False, None if is_certain else decoded.original_encoding)
    return None


def normalised(text: str) -> str:
    """Without case, punctuation or invisible characters, in any script."""
    text = unicodedata.normalize("NFKC", "".join(c for c in text if c not in APOSTROPHES)).casefold()
    kinds = ((character, unicodedata.category(character)) for character in text)
    return " ".join("".join(c if kind[0] in "LMN" else " " for c, kind in kinds if kind != "Cf").split())
