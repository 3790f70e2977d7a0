"""What an evaluation's mean scores come to, in a sentence."""

from collections.abc import Iterator, Sequence

from melisma.evaluation.signals import Scores
from melisma.evaluation.texture import MEASURED

# Rules of thumb.
IN_TUNE = 0.9
CLEAR_NATS = 0.3  # of words lost
TEXTURE_MARGIN = 0.25


def verdict(scores: Scores, warnings: Sequence[str] = ()) -> str:
    """What the conversions kept and lost, and the next thing to do. The `warnings` of its training come first."""
    if not (findings := list(_findings(scores))):
        return "Nothing could be judged. Evaluate it on recordings of singing."
    said, remedies = zip(*findings, strict=True)
    summary = " and ".join(filter(None, [", ".join(said[:-1]), said[-1]]))
    remedy = " ".join(warnings) or next(filter(None, remedies), "")
    return (
        f"This voice {summary}. {remedy or 'Listen to the first cases, which are the worst, and then convert a song.'}"
    )


def _findings(scores: Scores) -> Iterator[tuple[str, str]]:
    """Each with its remedy, if it is a fault."""
    if (pitch := scores.get("pitch_accuracy")) is not None:
        off_key = "loses some of the melody", "Run melisma check on the songs, and try a smaller shift."
        yield ("keeps the melody", "") if pitch >= IN_TUNE else off_key
    if (lost := scores.get("words_lost")) is not None:
        blurred = "may blur the words", "Try less --guidance, and add recordings with more words."
        yield ("keeps the words", "") if lost <= CLEAR_NATS else blurred
    if textures := [value for key in MEASURED if (value := scores.get(key))]:
        worst = max(textures, key=lambda value: abs(value - 1))
        if worst > 1 + TEXTURE_MARGIN:
            yield "exaggerates the spectrum", "Try less --guidance, --sharpen or --temperature."
        elif worst < 1 - TEXTURE_MARGIN:
            yield "is smoother than real singing", "Try a higher --temperature, or train on."
        else:
            yield "has the texture of real singing", ""
    target, source = scores.get("target_similarity"), scores.get("source_similarity")
    if target is not None and source is not None:  # on a singer's own songs it need not be nearer to the singer
        nearer = "is nearer to its singer than to the source, with" if target > source else "has"
        yield f"{nearer} a cosine of {target:.2f} to its singer and {source:.2f} to the source", ""
