"""The words that lie beside a recording, however they were saved."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from melisma.io.atomic import as_unicode
from melisma.io.console import log

MAX_LYRICS_BYTES = 100_000
APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"
WESTERN = "cp1252"
LEGACY_ENCODINGS = (
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("euc_jis_2004", "gb18030", "big5hkscs", "koi8-r", "iso8859-2"),
)
JAPANESE = ("cp932", "euc_jp")
NEIGHBOURS = 100
SURE = 0.1  # chardet's confidence; a line of Latin letters with one accent gets less, whatever its language


@dataclass(frozen=True)
class Reference:
    text: str
    model_labelled: bool  # a recogniser's transcript of the source, for want of a .txt
    guessed_encoding: str | None = None

    @property
    def origin(self) -> str:
        if self.guessed_encoding:
            return f"text file, read as {self.guessed_encoding}"
        return "model-labelled" if self.model_labelled else "text file"


def lyrics_beside(recording: Path, encoding: str | None = None) -> Reference | None:
    """`encoding` is for a file that is not Unicode. Without it, the likeliest of the usual ones is taken."""
    for path in (recording.with_suffix(".txt"), recording.with_suffix(".TXT")):
        if not path.is_file():
            continue
        if path.stat().st_size > MAX_LYRICS_BYTES:
            log.warning(f"{path} is over 100 kB, too long for lyrics, and is not used.")
            continue
        data, guess = path.read_bytes(), None
        if (text := as_unicode(data)) is None:
            guess = None if encoding else _guess_encoding(data, path.parent)
            text = data.decode(encoding or str(guess), "replace")
        if normalised(text):
            return Reference(" ".join(unicodedata.normalize("NFC", text).split()), False, guess)
    return None


def normalised(text: str) -> str:
    """Without case, punctuation or invisible characters, in any script."""
    text = unicodedata.normalize("NFKC", "".join(c for c in text if c not in APOSTROPHES)).casefold()
    kinds = ((character, unicodedata.category(character)) for character in text)
    return " ".join("".join(c if kind[0] in "LMN" else " " for c, kind in kinds if kind != "Cf").split())


def _guess_encoding(data: bytes, folder: Path) -> str:
    import chardet

    is_latin = _is_latin(data)
    # A line has too few accents to tell Turkish from Icelandic by, but its folder may have enough.
    evidence = data + _latin_texts(folder, folder.stat().st_mtime_ns) if is_latin else data
    guesses = chardet.detect_all(evidence, ignore_threshold=True, include_encodings=LEGACY_ENCODINGS)
    # The Turkish code page often ties with the Western one, where its own three letters are Icelandic ones.
    guess = max(guesses, key=lambda each: (round(each["confidence"], 3), each["encoding"] == "Windows-1254"))
    if guess["encoding"] and guess["confidence"] >= SURE:
        return guess["encoding"]
    for encoding in JAPANESE:  # chardet's Japanese is prose, and it does not know lyrics that are mostly kana
        text = data.decode(encoding, "replace")
        if "\ufffd" not in text and len(re.findall("[\u3041-\u30ff]", text)) > len(text) / 3:
            return encoding
    return WESTERN if is_latin else guess["encoding"] or WESTERN


@lru_cache(8)
def _latin_texts(folder: Path, changed: int) -> bytes:
    """A sample of a folder's other texts of that kind. `changed` keeps the cache fresh."""
    files = [path for path in sorted(folder.glob("*.[tT][xX][tT]"))[:NEIGHBOURS] if path.is_file()]
    texts = (path.read_bytes() for path in files if path.stat().st_size <= MAX_LYRICS_BYTES)
    return b"".join(b" " + data[:1000] for data in texts if as_unicode(data) is None and _is_latin(data))


def _is_latin(data: bytes) -> bool:
    return sum(byte > 127 for byte in data) < 0.4 * len(data)
