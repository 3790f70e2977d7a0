"""An evaluation's scores in plain words."""

from melisma.evaluation.signals import Scores

IN_TUNE, CLEAR_CER = 0.9, 0.3  # rules of thumb; a recogniser errs often on any singing


def verdict(scores: Scores) -> str:
    """What the conversions kept and lost, and the next thing to do."""
    pitch, cer = scores.get("pitch_accuracy"), scores.get("cer")
    target, source = scores.get("target_similarity"), scores.get("source_similarity")
    said, remedy = [], ""
    if pitch is not None:
        said.append("keeps the melody" if pitch >= IN_TUNE else "loses some of the melody")
        remedy = "Run melisma check on the songs, and try a smaller shift." * (pitch < IN_TUNE)
    if cer is not None:
        said.append("keeps the words" if cer <= CLEAR_CER else "may blur the words")
        remedy = remedy or "Listen to the first cases, and add recordings with more words." * (cer > CLEAR_CER)
    if target is not None and source is not None and target > source:  # on a singer's own songs it need not be
        said.append("is nearer to its singer than to the source")
    if not said:
        return "Nothing could be judged. Evaluate it on recordings of singing."
    summary = " and ".join(filter(None, [", ".join(said[:-1]), said[-1]]))
    return (
        f"This voice {summary}. {remedy or 'Listen to the first cases, which are the worst, and then convert a song.'}"
    )
