"""Reference words, and how far a transcript is from them."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jiwer

from melisma.console import log
from melisma.evaluation.signals import Scores
from melisma.storage import read_text

MAX_LYRICS_BYTES = 100_000
APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"


@dataclass(frozen=True)
class Reference:
    text: str
    model_labelled: bool  # a recogniser's transcript of the source, for want of a .txt

    @property
    def origin(self) -> str:
        return "model-labelled" if self.model_labelled else "text file"


def lyrics_beside(recording: Path) -> Reference | None:
    for path in (recording.with_suffix(".txt"), recording.with_suffix(".TXT")):
        if not path.is_file():
            continue
        if path.stat().st_size > MAX_LYRICS_BYTES:
            log.warning(f"{path} is over 100 kB, too long for lyrics, and is not used.")
        elif normalised(text := read_text(path)):
            return Reference(" ".join(text.split()), model_labelled=False)
    return None


def normalised(text: str) -> str:
    """Without case, punctuation or invisible characters, in any script."""
    text = unicodedata.normalize("NFKC", "".join(c for c in text if c not in APOSTROPHES)).casefold()
    kinds = ((character, unicodedata.category(character)) for character in text)
    return " ".join("".join(c if kind[0] in "LMN" else " " for c, kind in kinds if kind != "Cf").split())


def error_rates(pairs: Iterable[tuple[str, str]]) -> Scores:
    """WER and CER of (reference, transcript) pairs: all edits over all reference words or characters."""
    cleaned = [(normalised(reference), normalised(heard)) for reference, heard in pairs if normalised(reference)]
    if not cleaned:
        return {"wer": None, "cer": None}
    references, transcripts = (list(side) for side in zip(*cleaned, strict=True))
    return {"wer": float(jiwer.wer(references, transcripts)), "cer": float(jiwer.cer(references, transcripts))}
