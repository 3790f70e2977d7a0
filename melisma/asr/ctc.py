"""Decoding CTC log-probabilities [frames, symbols] into symbols."""

import itertools
from collections import defaultdict
from collections.abc import Callable

import numpy as np

Prefix = tuple[int, ...]
NEVER = -np.inf


def greedy_search(log_probs: np.ndarray, blank: int) -> list[int]:
    """The best single path, collapsed."""
    return [int(symbol) for symbol, _ in itertools.groupby(log_probs.argmax(1)) if symbol != blank]


def beam_search(
    log_probs: np.ndarray, blank: int, width: int, bonus: Callable[[Prefix, int], float] | None = None
) -> list[int]:
    """The likeliest labelling, summing over its paths. Each frame keeps `width` prefixes and tries `width` symbols.

    `bonus` gives the nats to add for a symbol after a prefix, as a language model sees it.
    """
    beams: dict[Prefix, list[float]] = {(): [0.0, NEVER]}  # the paths that end in a blank, and those that do not
    for frame in log_probs:
        symbols = [int(symbol) for symbol in np.argsort(-frame)[:width] if symbol != blank]
        grown: dict[Prefix, list[float]] = defaultdict(lambda: [NEVER, NEVER])
        for prefix, (after_blank, after_symbol) in beams.items():
            either = np.logaddexp(after_blank, after_symbol)
            grown[prefix][0] = either + frame[blank]
            if prefix:
                grown[prefix][1] = np.logaddexp(grown[prefix][1], after_symbol + frame[prefix[-1]])
            for symbol in symbols:
                before = after_blank if prefix[-1:] == (symbol,) else either  # a repeat needs a blank in between
                longer = grown[(*prefix, symbol)]
                longer[1] = np.logaddexp(longer[1], before + frame[symbol] + (bonus(prefix, symbol) if bonus else 0))
        beams = dict(sorted(grown.items(), key=lambda beam: -np.logaddexp.reduce(beam[1]))[:width])
    return list(next(iter(beams)))
