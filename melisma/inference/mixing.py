"""Laying a converted vocal over its backing track."""

import math
from pathlib import Path

import numpy as np

from melisma.audio.blocks import Blocks, Tape, resampled
from melisma.audio.meta import Survey, survey
from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import write_audio

BLOCK_SAMPLES = 1 << 18


def mix_path(vocal: Path) -> Path:
    return vocal.with_name(f"{vocal.stem}.mix{vocal.suffix}")


def changes_key(shift: float) -> bool:
    return abs(math.remainder(shift, 12)) > 0.01


def write_mix(vocal: Path, backing: Survey, comment: str) -> Path:
    """The sum of the two, with the backing's channels, the higher sample rate and the longer length."""
    voice, channels = survey(open_audio(vocal)), len(backing.weights)
    rate = max(voice.source.sample_rate, backing.source.sample_rate)
    length = max(voice.length_at(rate), backing.length_at(rate))
    sung = Tape(voice.mono(rate))
    played = Tape(resampled(backing.source.blocks(), backing.source.sample_rate, rate, channels))

    def blocks() -> Blocks:
        for start in range(0, length, BLOCK_SAMPLES):
            stop = min(start + BLOCK_SAMPLES, length)
            yield played.read(start, stop) + sung.read(start, stop)[:, np.newaxis]

    write_audio(mix_path(vocal), blocks(), rate, comment, start_seconds(voice.source))
    return mix_path(vocal)
