"""A character n-gram language model, with Witten-Bell smoothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

Counts = Mapping[str, Mapping[str, int]]  # for each context, how often each character followed it


def count_ngrams(texts: Iterable[str], order: int) -> Counts:
    """A text starts as a word does, after a space."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for text in (f" {text}" for text in texts):
        for place in range(1, len(text)):
            for length in range(min(order, place + 1)):
                counts[text[place - length : place]][text[place]] += 1
    return counts


class NGrams:
    def __init__(self, counts: Counts, alphabet_size: int) -> None:
        self.counts, self.alphabet_size = counts, alphabet_size
        self._totals = {context: sum(seen.values()) for context, seen in counts.items()}

    def log_probability(self, before: str, character: str) -> float:
        """Each longer context is trusted by how often it was seen, against how many characters followed it."""
        before, probability = f" {before}", 1 / self.alphabet_size
        for length in range(len(before) + 1):
            context = before[len(before) - length :]
            if not (seen := self.counts.get(context)):
                break
            probability = (seen.get(character, 0) + len(seen) * probability) / (self._totals[context] + len(seen))
        return math.log(probability)
