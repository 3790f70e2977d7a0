"""Reading and writing text and JSON."""

import io
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from melisma.errors import MelismaError, NotUnicodeError
from melisma.io.atomic import atomic

MAX_NAME_BYTES = 80


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        # A file name that is not valid UTF-8 holds lone surrogates; this writes them as JSON would.
        scratch.write_bytes(text.encode("utf-8", "backslashreplace"))


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def read_text(path: Path, errors: str = "strict") -> str:
    """Unicode, in the form that its first bytes show. Line ends become \\n.

    A code page cannot be told from its bytes, and a guess would garble names and words, so such a file is refused.
    """
    data = path.read_bytes()
    try:
        return io.StringIO(data.decode(json.detect_encoding(data), errors), newline=None).read()
    except UnicodeDecodeError:
        raise NotUnicodeError(f"{path} is not Unicode. Save it as UTF-8.") from None


def check_encoding(encoding: str | None) -> None:
    try:
        b" ".decode(encoding or "utf-8", "replace")  # some codecs are not for text
    except (LookupError, ValueError):
        raise MelismaError(f"There is no encoding {encoding}. Give one such as cp1254 or shift_jis.") from None


def read_json(path: Path) -> Any:
    return json.loads(read_text(path))


def composed(name: str) -> str:
    """One spelling of a name: macOS stores accents apart from their letters, and keyboards type them together.

    In an ASCII locale, Python hands over the other bytes of a name undecoded.
    """
    decoded = re.sub(
        "[\udc80-\udcff]+", lambda run: run[0].encode(errors="surrogateescape").decode(errors="surrogateescape"), name
    )
    return unicodedata.normalize("NFC", decoded)


def as_text(words: str) -> str:
    """Words that Markdown will show as they are."""
    return re.sub(
        r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", lambda sign: f"&#{ord(sign[0])};", " ".join(words.split())
    )


def plain_file_name(words: str) -> str:
    """Anyone's words as part of a file name that is harmless on every system."""
    kept = (
        each if each.isalnum() or each in "+-,()_" or unicodedata.combining(each) else " " for each in composed(words)
    )
    return " ".join("".join(kept).split()).lstrip("- ").encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "untitled"
