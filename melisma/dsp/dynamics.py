"""Loudness and limiting, by FFmpeg's filters. Blocks are mono, or [samples, 2]."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np

from melisma.dsp.blocks import Blocks, resampled

OVERSAMPLING = 4  # at which a true peak is measured


def _through(blocks: Iterable[np.ndarray], rate: int, layout: str, name: str, options: str) -> Iterator[Any]:
    graph, done = av.filter.Graph(), 0
    source = graph.add_abuffer(sample_rate=rate, format="dbl", layout=layout)
    graph.link_nodes(source, graph.add(name, options), graph.add("abuffersink")).configure()
    for block in itertools.chain((each for each in blocks if len(each)), [None]):
        frame = None
        if block is not None:
            frame = av.AudioFrame.from_ndarray(block.astype(np.float64, order="C").reshape(1, -1), "dbl", layout)
            frame.sample_rate, frame.pts, done = rate, done, done + len(block)
        graph.push(frame)
        while True:
            try:
                yield graph.pull()
            except (av.BlockingIOError, av.EOFError):
                break


def limited(blocks: Iterable[np.ndarray], rate: int, ceiling: float, channels: int = 1) -> Blocks:
    """With no sample above `ceiling`, and no delay. What stays below it passes untouched."""
    blocks, held = iter(blocks), list[np.ndarray]()
    for block in blocks:  # most songs never need the filter, which starts one block before the first peak
        held.append(block)
        if not np.abs(block).max(initial=0) <= ceiling:
            break
        if len(held) > 1:
            yield held.pop(0)
    else:
        yield from held
        return
    blocks = itertools.chain(held, blocks)
    options = f"limit={ceiling}:attack=5:release=60:level=false:latency=true"
    for frame in _through(blocks, rate, "mono" if channels == 1 else "stereo", "alimiter", options):
        audio = frame.to_ndarray()[0].astype(np.float32)
        yield audio if channels == 1 else audio.reshape(-1, channels)


def true_peak_limited(blocks: Iterable[np.ndarray], rate: int, ceiling: float) -> Blocks:
    """Stereo. Coming back to its own rate may lift a peak a little, so measure the result."""
    fast = OVERSAMPLING * rate
    return resampled(limited(resampled(blocks, rate, fast, 2), fast, ceiling, 2), fast, rate, 2)


def true_peak(blocks: Iterable[np.ndarray], rate: int) -> float:
    """Of stereo."""
    return max(float(np.abs(block).max(initial=0)) for block in resampled(blocks, rate, OVERSAMPLING * rate, 2))


def loudness_lufs(blocks: Iterable[np.ndarray], rate: int) -> float:
    """Of mono, integrated as in EBU R 128. Silence has -70."""
    lufs = -math.inf
    for frame in _through(
        itertools.chain(blocks, [np.zeros(rate)]), rate, "mono", "ebur128", "metadata=1:framelog=quiet"
    ):
        lufs = float(frame.metadata.get("lavfi.r128.I", lufs))
    return lufs
