"""Working through a signal of any length in bounded memory. Time is always the first axis."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import DTypeLike

Blocks = Iterator[np.ndarray]

DENORMAL_GUARD = 1e-20  # a filter that rings down to true zero does slow arithmetic on the way


class BlockReader:
    """Reads ranges from a stream of blocks. Starts may not go backwards, and what lies past the end is zero."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._blocks = iter(blocks)
        self._held: list[np.ndarray] = []
        self._start = self._stop = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        if start < self._start:
            raise ValueError(f"the reader is at {self._start} and cannot go back to {start}")
        while self._stop < stop and (block := next(self._blocks, None)) is not None:
            self._stop += len(block)
            if self._stop <= start:
                self._held, self._start = [block[:0]], self._stop
            else:
                self._held.append(block)
        held = self._held[0] if len(self._held) == 1 else np.concatenate(self._held or [np.zeros(0, np.float32)])
        held = held[start - self._start :]
        self._held, self._start = [held], min(start, self._stop)
        part = held[: stop - start]
        return np.pad(part, [(0, stop - start - len(part))] + [(0, 0)] * (part.ndim - 1))


class Span(NamedTuple):
    """Units `start` to `stop` are kept, and `first` to `last` are those with their context."""

    first: int
    start: int
    stop: int
    last: int


def spans_over(total: int, size: int, context: int) -> list[Span]:
    """Even spans of at most `size` that cover `total` units, each with `context` more on both sides."""
    count = -(-total // size)
    edges = [total * index // count for index in range(count)] + [total]
    return [Span(max(a - context, 0), a, b, min(b + context, total)) for a, b in itertools.pairwise(edges)]


def crossfade(spans: Iterable[Span], parts: Iterable[np.ndarray], fade: int = 0, scale: int = 1) -> Blocks:
    """What was made for each span, with `scale` rows for each unit, as one signal.

    The context is thrown away, except for `fade` units after each join, over which one part gives way to the next.
    """
    tail = None
    for (first, start, stop, _), made in zip(spans, parts, strict=True):
        block = made[(start - first) * scale : (stop - first) * scale].copy()
        if tail is not None and (length := min(len(tail), len(block))):
            rise = ((np.arange(length, dtype=np.float32) + 0.5) / length).reshape(-1, *[1] * (block.ndim - 1))
            block[:length] = rise * block[:length] + (1 - rise) * tail[:length]
        tail = made[(stop - first) * scale :][: fade * scale]
        yield block


def overlapped(
    make: Callable[[int, int], np.ndarray], total: int, size: int, context: int, fade: int = 0, scale: int = 1
) -> Blocks:
    """`spans_over` and `crossfade`, around `make(first, last)`."""
    spans = spans_over(total, size, context)
    return crossfade(spans, (make(span.first, span.last) for span in spans), fade, scale)


def prefetched(blocks: Iterable[np.ndarray], ahead: int = 1) -> Blocks:
    """The same blocks. Another thread starts on them at once, and stays up to `ahead` of the one that is being used."""
    source, pool = iter(blocks), ThreadPoolExecutor(1)
    coming = deque(pool.submit(next, source, None) for _ in range(ahead))

    def results() -> Blocks:
        with pool:
            while (block := coming.popleft().result()) is not None:
                coming.append(pool.submit(next, source, None))
                yield block

    return results()


def forked(blocks: Iterable[np.ndarray]) -> tuple[Blocks, Blocks]:
    """Two readers of one stream. `itertools.tee` would keep dozens of blocks after both have read them."""
    source, first, second = iter(blocks), deque[np.ndarray](), deque[np.ndarray]()

    def reader(own: deque[np.ndarray], other: deque[np.ndarray]) -> Blocks:
        while True:
            if own:
                yield own.popleft()
            elif (block := next(source, None)) is None:
                return
            else:
                other.append(block)
                yield block

    return reader(first, second), reader(second, first)


def regrouped(blocks: Iterable[np.ndarray], size: int) -> Blocks:
    """The same samples in blocks of exactly `size`, the last one aside."""
    held: list[np.ndarray] = []
    length = 0
    for block in blocks:
        held.append(block)
        length += len(block)
        if length >= size:
            joined = np.concatenate(held)
            length %= size
            yield from np.split(joined[: len(joined) - length], len(joined) // size)
            held = [joined[len(joined) - length :]]
    if length:
        yield np.concatenate(held)


class HighPass:
    """A fourth-order Butterworth filter for mono blocks, which keeps its state from one to the next."""

    def __init__(self, rate: int, hz: float) -> None:
        from scipy.signal import butter, sosfilt

        self._filter = partial(sosfilt, butter(4, hz, "high", fs=rate, output="sos"))
        self._state = np.zeros((2, 2))

    def __call__(self, block: np.ndarray) -> np.ndarray:
        filtered, self._state = self._filter(block + DENORMAL_GUARD, zi=self._state)
        return filtered.astype(np.float32)


def high_passed(blocks: Iterable[np.ndarray], rate: int, hz: float) -> Blocks:
    return map(HighPass(rate, hz), filter(len, blocks))


def resampled(blocks: Iterable[np.ndarray], source_rate: int, rate: int, channels: int = 1) -> Blocks:
    """Without delay, and untouched if the rates are equal."""
    if source_rate == rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(source_rate, rate, channels, dtype="float32")
    block = None
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block, np.float32))
    if block is not None:
        yield stream.resample_chunk(np.zeros_like(block[:0], np.float32), last=True)


def stereo(block: np.ndarray) -> np.ndarray:
    """[samples, channels] to [samples, 2]. Channels after the first two go to both sides, at half their power."""
    if block.shape[1] == 1:
        return block.repeat(2, 1)
    return block[:, :2] + block[:, 2:].sum(1, keepdims=True) * np.float32(0.5**0.5)


class History:
    """The newest `size` values, which start as `fill`. Index it from the end: `history[-n:]`."""

    def __init__(self, size: int, fill: float | np.ndarray = 0.0, dtype: DTypeLike = np.float32) -> None:
        self.values = np.full((size, *np.shape(fill)), fill, dtype)
        self.count = 0  # of all that were ever added

    def __getitem__(self, index: slice | int) -> np.ndarray:
        return self.values[index]

    def add(self, values: np.ndarray, replacing: int = 0) -> None:
        """The first `replacing` of the `values` take the place of the newest ones."""
        size = len(self.values)
        self.values = np.concatenate([self.values[: size - replacing], values], dtype=self.values.dtype)[-size:]
        self.count += len(values) - replacing


def true_runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    padded = np.concatenate([[False], flags, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1]).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
