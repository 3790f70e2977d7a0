"""The words that lie beside a recording."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from melisma.errors import MelismaError, NotUnicodeError
from melisma.io.console import log
from melisma.io.text import read_text

MAX_LYRICS_BYTES = 100_000
APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"


@dataclass(frozen=True)
class Reference:
    """The words that a transcript is scored against."""

    text: str
    model_labelled: bool  # a recogniser's transcript of the source, for want of a .txt

    @property
    def origin(self) -> str:
        return "model-labelled" if self.model_labelled else "text file"


def lyrics_beside(recording: Path, encoding: str | None = None) -> Reference | None:
    """The words in the recording's `.txt`. `encoding` is for one that is not Unicode."""
    for path in (recording.with_suffix(".txt"), recording.with_suffix(".TXT")):
        if not path.is_file():
            continue
        if path.stat().st_size > MAX_LYRICS_BYTES:
            log.warning(f"{path} is over 100 kB, too long for lyrics, and is not used.")
            continue
        if normalised(text := _read(path, encoding)):
            return Reference(" ".join(unicodedata.normalize("NFC", text).split()), model_labelled=False)
    return None


def _read(path: Path, encoding: str | None) -> str:
    try:
        return read_text(path)
    except NotUnicodeError as error:
        if encoding is None:
            raise MelismaError(
                f"{error} Or name its encoding: --encoding, or in training recognizer.encoding."
            ) from None
    try:
        return path.read_text(encoding)
    except UnicodeDecodeError:
        raise MelismaError(f"{path} is neither Unicode nor {encoding}. Save it as UTF-8.") from None


def normalised(text: str) -> str:
    """Without case, punctuation or invisible characters, in any script."""
    text = unicodedata.normalize("NFKC", "".join(c for c in text if c not in APOSTROPHES)).casefold()
    kinds = ((character, unicodedata.category(character)) for character in text)
    return " ".join("".join(c if kind[0] in "LMN" else " " for c, kind in kinds if kind != "Cf").split())
