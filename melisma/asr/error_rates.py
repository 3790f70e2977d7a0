"""How far a transcript is from the words that were sung."""

from collections.abc import Iterable

import jiwer

from melisma.asr.lyrics import normalised


def error_rates(pairs: Iterable[tuple[str, str]]) -> dict[str, float | None]:
    """WER and CER of (reference, transcript) pairs: all edits over all reference words or characters."""
    cleaned = [
        (normalised(reference), normalised(transcript)) for reference, transcript in pairs if normalised(reference)
    ]
    if not cleaned:
        return {"wer": None, "cer": None}
    references, transcripts = (list(side) for side in zip(*cleaned, strict=True))
    return {"wer": float(jiwer.wer(references, transcripts)), "cer": float(jiwer.cer(references, transcripts))}
