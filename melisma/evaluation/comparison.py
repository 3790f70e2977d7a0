"""Whether one system really scores better than another on the same songs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from melisma.evaluation.evaluator import Row
from melisma.evaluation.scorer import MEASURES

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float | None  # the confidence interval, which takes two songs or more
    high: float | None
    songs: int

    def __str__(self) -> str:
        return f"{self.mean:+.3f}" + (" (one song)" if self.low is None else f" ({self.low:+.3f} to {self.high:+.3f})")


def paired_difference(differences: Sequence[float]) -> Difference:
    """By Student's t."""
    from scipy import stats

    mean, count = fmean(differences), len(differences)
    if count < 2:
        return Difference(mean, None, None, count)
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * stats.sem(differences))
    return Difference(mean, mean - margin, mean + margin, count)


def compare(rows: Sequence[Row], baseline: Sequence[Row]) -> dict[str, Difference]:
    """By measure: `rows` less the `baseline`'s of the same song and singer.

    One song sung as several singers is not several independent trials, so each song counts once, with its mean.
    """
    paired, found = {(row.file, row.singer): row.scores for row in baseline}, {}
    for key in (measure.key for measure in MEASURES):
        by_song = defaultdict(list)
        for row in rows:
            own, other = row.scores[key], paired.get((row.file, row.singer), {}).get(key)
            if own is not None and other is not None:
                by_song[row.file].append(own - other)
        if by_song:
            found[key] = paired_difference([fmean(each) for each in by_song.values()])
    return found
