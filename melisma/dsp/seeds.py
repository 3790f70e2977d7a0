"""Randomness as a function of a seed and a position, so that how work is cut up does not change its result."""

import enum
import functools

import numpy as np

CHUNK_VALUES = 16_384
CACHED_CHUNKS = 128  # every block's harmonic template takes the same noise
LOOP_FRAMES = 256  # after which the noise of a synthesised voice repeats; about 3 s


class SeedUse(enum.IntEnum):
    """Independent uses of one seed."""

    BATCH = 1
    DROPOUT = 2
    VALIDATION = 3
    TEMPLATE = 4
    SAMPLING = 5
    VOCODER = 6
    AUGMENT = 7
    DOUBLE = 8
    HARMONY = 9
    MANNER = 10
    MEMORY = 11


def derive(seed: int, stream: SeedUse, *position: int) -> int:
    return int(np.random.SeedSequence([seed, stream, *position]).generate_state(1, np.uint64)[0] >> np.uint64(1))


def noise_at(seed: int, stream: SeedUse, start: int, count: int) -> np.ndarray:
    """Values `start` to `start + count` of one endless standard normal sequence."""
    chunks = range(start // CHUNK_VALUES, (start + count) // CHUNK_VALUES + 1)
    return np.concatenate([_chunk(seed, stream, chunk) for chunk in chunks])[start % CHUNK_VALUES :][:count]


@functools.lru_cache(CACHED_CHUNKS)
def _chunk(seed: int, stream: SeedUse, index: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, index]).standard_normal(CHUNK_VALUES, np.float32)
