"""The words that lie beside a recording."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from melisma.errors import MelismaError, NotUnicodeError
from melisma.io.console import log
from melisma.io.text import read_text

MAX_LYRICS_BYTES = 100_000
APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"
SUFFIXES = (".txt", ".TXT", ".lrc", ".LRC")
TIME = re.compile(r"\[(\d+):(\d+)(?:[.:,](\d+))?\]")  # of a line, in LRC
# Written and not sung: anything in square brackets, a word's time, and a heading such as "(Chorus)" or "Verse 2:".
PARTS = r"(?:intro|verse|(?:pre|post)?-?chorus|refrain|hook|bridge|interlude|instrumental|solo|outro) *\d*(?: *x *\d)?"
UNSUNG = re.compile(rf"\[[^\[\]\n]*\]|<\d+:[\d.:]+>|^ *(?:\({PARTS}\)|{PARTS}:) *$", re.I | re.M)


@dataclass(frozen=True)
class Reference:
    """The words that a transcript is scored against."""

    text: str
    model_labelled: bool  # a recogniser's transcript of the source, for want of a .txt

    @property
    def origin(self) -> str:
        return "model-labelled" if self.model_labelled else "text file"


def lyrics_beside(recording: Path, encoding: str | None = None) -> Reference | None:
    """The words in the recording's `.txt` or `.lrc`. `encoding` is for one that is not Unicode."""
    for path in map(recording.with_suffix, SUFFIXES):
        if not path.is_file():
            continue
        if path.stat().st_size > MAX_LYRICS_BYTES:
            log.warning(f"{path} is over 100 kB, too long for lyrics, and is not used.")
            continue
        if normalised(text := _sung(_read(path, encoding))):
            return Reference(" ".join(unicodedata.normalize("NFC", text).split()), model_labelled=False)
    return None


def _sung(text: str) -> str:
    """The words alone, in their order. An LRC line with several times is sung at each."""
    timed, now = [], 0.0
    for line in text.split("\n"):
        times = [60 * int(minutes) + float(f"{seconds}.{part}") for minutes, seconds, part in TIME.findall(line)]
        timed += [(time, line) for time in times or [now]]
        now = times[0] if times else now
    return UNSUNG.sub("", "\n".join(line for _, line in sorted(timed, key=lambda pair: pair[0])))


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
