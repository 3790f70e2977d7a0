"""Keeping decoded audio, so that it can be read again without being decoded again."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from melisma.audio.reading import BLOCK_VALUES

IN_MEMORY_BYTES = 1 << 23  # about 45 s


class SpooledSource:
    """A `Source` made from blocks. Any number of readers may go through it at their own pace, in any thread."""

    def __init__(self, blocks: Iterable[np.ndarray], name: str, sample_rate: int, folder: Path | None = None) -> None:
        self._channels = 1
        self.name, self.sample_rate, self._lock = name, sample_rate, threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=None if folder is None else str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self.append(block)

    def append(self, block: np.ndarray) -> None:
        """Mono, or [samples, channels]. All come before the first read."""
        self._channels = block.shape[1] if block.ndim == 2 else 1
        self._file.write(block.astype(np.float32, copy=False).tobytes())

    def blocks(self) -> Iterator[np.ndarray]:
        done = 0
        while True:
            with self._lock:
                self._file.seek(done)
                data = self._file.read(4 * (BLOCK_VALUES - BLOCK_VALUES % self._channels))
            if not data:
                return
            done += len(data)
            yield np.frombuffer(data, np.float32).reshape(-1, self._channels)
