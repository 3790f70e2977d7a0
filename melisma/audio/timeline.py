"""Keeping decoded audio where its container's timestamps put it."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

Timed = tuple[float | None, np.ndarray]  # the seconds at which a block [samples, channels] starts, if it says

GAP_SECONDS = 0.01  # half of one lost packet
LOOKAHEAD_BLOCKS = 16  # a recorder's timestamps jitter, so a gap counts only if what follows stays late
SILENCE_SAMPLES = 1 << 15  # in a block


def with_gaps_filled(timed: Iterable[Timed], rate: int) -> Iterator[np.ndarray]:
    """The blocks, with silence wherever the timestamps leap ahead."""
    lags, filled = _lags(timed, rate), 0
    ahead = deque(itertools.islice(lags, LOOKAHEAD_BLOCKS))
    while ahead:
        lag, block = ahead[0]
        if lag is not None:
            gap = min(each for each, _ in ahead if each is not None) - filled
            if gap > GAP_SECONDS * rate:
                yield from silence(gap, block.shape[1])
                filled += gap
        yield block
        ahead.popleft()
        ahead.extend(itertools.islice(lags, 1))


def silence(samples: int, channels: int) -> Iterator[np.ndarray]:
    for start in range(0, samples, SILENCE_SAMPLES):
        yield np.zeros((min(samples - start, SILENCE_SAMPLES), channels), np.float32)


def cut(blocks: Iterable[np.ndarray], start: int, stop: int | None) -> Iterator[np.ndarray]:
    """Samples `start` to `stop` of a stream."""
    done = 0
    for block in blocks:
        yield block[max(start - done, 0) : None if stop is None else max(stop - done, 0)]
        done += len(block)


def _lags(timed: Iterable[Timed], rate: int) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each block, with the samples by which its timestamp is later than the audio before it accounts for."""
    origin, done = None, 0
    for seconds, block in timed:
        if seconds is None:
            yield None, block
        else:
            origin = seconds * rate - done if origin is None else origin
            yield round(seconds * rate - done - origin), block
        done += len(block)
