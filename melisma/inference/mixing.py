"""Laying a converted vocal over its backing track."""

import math
from pathlib import Path

import numpy as np

from melisma.audio.blocks import BlockReader, Blocks, resampled
from melisma.audio.meta import AudioMeta, scan_audio
from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import write_audio

BLOCK_SAMPLES = 1 << 18


def mix_path(vocal: Path) -> Path:
    return vocal.with_name(f"{vocal.stem}.mix{vocal.suffix}")


def changes_key(shift: float) -> bool:
    return abs(math.remainder(shift, 12)) > 0.01


def write_mix(vocal: Path, backing: AudioMeta, comment: str) -> Path:
    """The sum of the two, with the backing's channels, the higher sample rate and the longer length."""
    voice, channels = scan_audio(open_audio(vocal)), len(backing.weights)
    rate = max(voice.source.sample_rate, backing.source.sample_rate)
    length = max(voice.length_at(rate), backing.length_at(rate))
    sung = BlockReader(voice.mono(rate))
    played = BlockReader(resampled(backing.source.blocks(), backing.source.sample_rate, rate, channels))

    def blocks() -> Blocks:
        for start in range(0, length, BLOCK_SAMPLES):
            stop = min(start + BLOCK_SAMPLES, length)
            yield played.read(start, stop) + sung.read(start, stop)[:, np.newaxis]

    write_audio(mix_path(vocal), blocks(), rate, comment, start_seconds(voice.source))
    return mix_path(vocal)
