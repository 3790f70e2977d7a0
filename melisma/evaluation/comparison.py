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


def paired_difference(differences: Sequence[float], weights: Sequence[float] | None = None) -> Difference:
    """Their weighted mean, with its interval by Student's t."""
    from scipy import stats

    weights = weights or [1.0] * len(differences)
    mean, count = fmean(differences, weights), len(differences)
    if count < 2:
        return Difference(mean, None, None, count)
    residuals = [(each - mean) * weight / fmean(weights) for each, weight in zip(differences, weights, strict=True)]
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * stats.sem(residuals))
    return Difference(mean, mean - margin, mean + margin, count)


def compare(rows: Sequence[Row], baseline: Sequence[Row]) -> dict[str, Difference]:
    """By measure: `rows` less the `baseline`'s of the same song and singer, weighted as in each system's own mean.

    One song sung as several singers is not several independent trials, so for the interval each song counts once.
    """
    paired, found = {(row.file, row.singer): row.scores for row in baseline}, {}
    for key in (measure.key for measure in MEASURES):
        differences, weights = defaultdict(list), defaultdict(list)  # by song
        for row in rows:
            own, other = row.scores[key], paired.get((row.file, row.singer), {}).get(key)
            if own is not None and other is not None:
                differences[row.file].append(own - other)
                weights[row.file].append(row.weight(key))
        if differences:
            means = [fmean(each) for each in differences.values()]
            found[key] = paired_difference(means, [sum(each) for each in weights.values()])
    return found
