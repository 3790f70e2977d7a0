"""Keeping decoded audio, so that it can be read again without being decoded again."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from melisma.audio.reading import BLOCK_VALUES, Source

IN_MEMORY_BYTES = 1 << 23  # about 45 s
REMEMBERED_VALUES = 1 << 22  # about 95 s of one channel


class SpooledSource:
    """A `Source` made from blocks. Any number of readers may go through it at their own pace, in any thread."""

    def __init__(
        self, blocks: Iterable[np.ndarray], name: str, sample_rate: int, folder: Path | None = None, channels: int = 1
    ) -> None:
        self._channels = channels
        self.name, self.sample_rate, self._lock = name, sample_rate, threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=None if folder is None else str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self._file.write(block.astype(np.float32, copy=False).tobytes())

    def blocks(self) -> Iterator[np.ndarray]:
        done = 0
        while True:
            with self._lock:
                self._file.seek(done)
                data = self._file.read(4 * BLOCK_VALUES)
            if not data:
                return
            done += len(data)
            yield np.frombuffer(data, np.float32).reshape(-1, self._channels)


class RememberedSource:
    """A `Source` that is decoded only once, if it is short enough to keep in memory."""

    def __init__(self, source: Source) -> None:
        self.name, self.sample_rate, self._source = source.name, source.sample_rate, source
        self._whole: list[np.ndarray] | None = None

    def blocks(self) -> Iterator[np.ndarray]:
        return self._decoded() if self._whole is None else iter(self._whole)

    def _decoded(self) -> Iterator[np.ndarray]:
        kept, values = list[np.ndarray](), 0
        for block in self._source.blocks():
            values += block.size
            kept.append(block) if values <= REMEMBERED_VALUES else kept.clear()
            yield block
        self._whole = kept if values <= REMEMBERED_VALUES else None
