"""Samples to the bytes of an audio file, so that no failed write goes unnoticed."""

import itertools
import os
import struct
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO

import numpy as np
import soundfile

from melisma.audio.broadcast import write_time_reference

SOFTWARE = "Melisma"
LOSSY_COMPRESSION = 0.1  # from 0, the best, to 1


@dataclass(frozen=True)
class Encoding:
    container: str  # libsndfile's name for it, or M4A
    subtype: str
    sample_rate: int
    channels: int
    comment: str = ""
    start: Fraction | None = None  # a wav's time reference, in seconds


def encode(file: BinaryIO, blocks: Iterable[np.ndarray], encoding: Encoding) -> None:
    """Raises OSError if any of it could not be written."""
    # Ctrl-C is raised in the main thread, and would be swallowed if that were inside one of the encoder's callbacks.
    stopped = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            wanted = itertools.takewhile(lambda _: not stopped.is_set(), blocks)
            thread.submit(
                _by_ffmpeg if encoding.container == "M4A" else _by_libsndfile, file, wanted, encoding
            ).result()
        finally:
            stopped.set()


class _Sink:
    """A file from where it now stands, which keeps its first error. libsndfile drops those of its last writes."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.origin = file, file.tell()
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        self._attempt(lambda: self.file.write(data))
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._attempt(lambda: self.file.seek(offset + self.origin * (whence == os.SEEK_SET), whence))

    def tell(self) -> int:
        return self.file.tell() - self.origin

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self.error = self.error or error


def _by_libsndfile(file: BinaryIO, blocks: Iterable[np.ndarray], encoding: Encoding) -> None:
    if is_mp3 := encoding.container == "MP3":
        file.write(_id3_tag(encoding.comment))
    sink, level = _Sink(file), LOSSY_COMPRESSION if encoding.container in {"MP3", "OGG"} else None
    settings = (encoding.sample_rate, encoding.channels, encoding.subtype, None, encoding.container)
    with soundfile.SoundFile(sink, "w", *settings, compression_level=level) as sound:
        if not is_mp3:
            sound.software = SOFTWARE
            if encoding.comment:
                sound.comment = encoding.comment
        if encoding.start is not None:
            write_time_reference(sound, encoding.start)
        for block in itertools.takewhile(lambda _: not sink.error, blocks):
            sound.write(block)
    if sink.error:
        raise sink.error


def _id3_tag(comment: str) -> bytes:
    """ID3v2.3, with the comment in UTF-16. libsndfile's own tag holds UTF-8, and declares it as Latin-1."""
    body = b"\x01eng" + "\0".encode("utf-16") + comment.encode("utf-16")
    frame = struct.pack(">4sIH", b"COMM", len(body), 0) + body
    return b"ID3\x03\0\0" + bytes(len(frame) >> shift & 0x7F for shift in (21, 14, 7, 0)) + frame


def _by_ffmpeg(file: BinaryIO, blocks: Iterable[np.ndarray], encoding: Encoding) -> None:
    import av

    rate, channels = encoding.sample_rate, encoding.channels
    sink, layout, done = _Sink(file), "mono" if channels == 1 else "stereo", 0
    with av.open(sink, "w", "ipod") as container:
        container.metadata["comment"] = encoding.comment
        stream = container.add_stream("aac", rate, layout=layout, bit_rate=min(128_000, 3 * rate) * channels)
        for block in itertools.takewhile(lambda _: not sink.error, filter(len, blocks)):
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block.T, np.float32), "fltp", layout)
            frame.sample_rate, frame.pts, done = rate, done, done + len(block)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    if sink.error:
        raise sink.error
