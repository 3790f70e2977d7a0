"""Working through a signal of any length in bounded memory. Time is always the first axis."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import DTypeLike

Blocks = Iterator[np.ndarray]

READ_ROWS = 1 << 17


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

    def until(self, stop: int, start: int = 0, rows: int = READ_ROWS) -> Blocks:
        """Exactly those rows, in blocks of so many."""
        return (self.read(first, min(first + rows, stop)) for first in range(start, stop, rows))


def summed(signals: Iterable[Iterable[np.ndarray]], length: int) -> Blocks:
    return (np.sum(each, 0) for each in zip(*(BlockReader(signal).until(length) for signal in signals), strict=True))


def with_additions(blocks: Iterable[np.ndarray], additions: Sequence[tuple[int, Blocks]]) -> Blocks:
    """Each is added from its own start on. They are in the order of those, and only the ones under way are read."""
    waiting, done = deque(additions), 0
    under_way: list[tuple[int, Blocks]] = []  # with the row at which their next block goes
    for block in blocks:
        block, stop = block.copy(), done + len(block)
        while waiting and waiting[0][0] < stop:
            under_way.append(waiting.popleft())
        going_on: list[tuple[int, Blocks]] = []
        for start, parts in under_way:
            for part in parts:
                block[start - done : start - done + len(part)] += part[: stop - start]
                if (start := start + len(part)) >= stop:
                    going_on.append((stop, itertools.chain([part[len(part) - start + stop :]], parts)))
                    break
        under_way, done = going_on, stop
        yield block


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


def crossfade(spans: Iterable[Span], parts: Iterable[np.ndarray], fade: int = 0, hops: bool = False) -> Blocks:
    """What was made for each span, as one signal.

    The context is thrown away, except for `fade` rows after each join, over which one part gives way to the next.
    """
    tail = np.zeros(0)
    for (first, start, stop, _), made in zip(spans, parts, strict=True):
        fade_in(block := made[start - first : stop - first].copy(), tail, hops)
        tail = made[stop - first :][:fade]
        yield block


def fade_in(signal: np.ndarray, other: np.ndarray, hops: bool = False) -> None:
    """Make `signal` start as `other`, which gives way evenly. If the rows are `hops` of audio, it goes by samples."""
    if length := min(len(signal), len(other)):
        shape = (length, *(signal.shape[1:] if hops else [1] * (signal.ndim - 1)))
        rise = ((np.arange(steps := math.prod(shape), dtype=np.float32) + 0.5) / steps).reshape(shape)
        signal[:length] = rise * signal[:length] + (1 - rise) * other[:length]


def at_samples(curve: np.ndarray, hop: int) -> np.ndarray:
    """[T] to float32 [T, hop], gliding from the middle of one frame to the middle of the next."""
    offset = (np.arange(hop) + 0.5) / hop - 0.5
    shares, curve = np.stack([np.maximum(-offset, 0), np.maximum(offset, 0)]), curve.astype(np.float32)[:, None]
    neighbours = curve[(np.arange(len(curve))[:, None] + [-1, 1]).clip(0, len(curve) - 1), 0]
    return curve + np.einsum("sn,nt->st", neighbours - curve, shares.astype(np.float32))  # a steady one stays exact


def with_gain(blocks: Iterable[np.ndarray], curve: np.ndarray, hop: int, start: int = 0) -> Blocks:
    """Mono blocks, from that sample of a song on, times a `curve` [T] whose last value holds."""
    for block in filter(len, blocks):
        first = start // hop - 1
        gains = curve[np.arange(first, (start + len(block)) // hop + 2).clip(0, len(curve) - 1)]
        if np.ptp(gains):
            yield block * at_samples(gains, hop).ravel()[start - first * hop :][: len(block)]
        else:
            yield block * np.float32(gains[0])
        start += len(block)


def overlapped(make: Callable[[int, int], np.ndarray], total: int, size: int, context: int, fade: int = 0) -> Blocks:
    """`spans_over` and `crossfade`, around `make(first, last)`."""
    spans = spans_over(total, size, context)
    return crossfade(spans, (make(span.first, span.last) for span in spans), fade)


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

    def add(self, values: np.ndarray) -> None:
        self.values = np.concatenate([self.values, values], dtype=self.values.dtype)[-len(self.values) :]
        self.count += len(values)


def true_runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    padded = np.concatenate([[False], flags, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1]).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
