"""Compressed audio and the sound of videos, through FFmpeg's libraries."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from melisma.audio.limits import CUT_OFF, check_limits
from melisma.errors import AudioError

# Containers that hold their own audio. FFmpeg also reads playlists, which name other files and addresses.
DEMUXERS = "wav,w64,aiff,caf,au,flac,ogg,mp3,mov,aac,amr,asf,avi,matroska,wv,ape,ac3"
TIMED = ("mov", "matroska", "asf", "avi")  # the others' timestamps only count their packets
MAX_BAD_PACKETS = 8  # a tag in the middle or at the end of an MP3 reads as one or two
SILENT_PEAK = 1e-3
MP3_DECODER_DELAY = 529  # samples, beside the encoder's
MAX_PADDING = 8192  # samples that an encoder adds, at both ends together
LEAST_LEAD_SECONDS = 0.0015  # Matroska rounds its times to milliseconds
Timed = tuple[float | None, np.ndarray]  # the seconds at which a block [samples, channels] starts, if it says

GAP_SECONDS = 0.01  # half of one lost packet
LOOKAHEAD_BLOCKS = 16  # a recorder's timestamps jitter, so a gap counts only if what follows stays late
SILENCE_SAMPLES = 1 << 15  # in a block


class FfmpegSource:
    """The first track that has sound. It starts with the picture, if there is one that starts earlier."""

    def __init__(self, path: Path) -> None:
        self.name, self._path, self.note = str(path), path, ""
        with self._open() as container:
            tracks = [n for n, stream in enumerate(container.streams.audio) if stream.codec_context is not None]
        if not tracks:
            raise AudioError(self.name, "it holds no audio track that can be decoded")
        for track in tracks:
            self._choose(track)
            if len(tracks) == 1 or any(np.abs(block).max(initial=0) > SILENT_PEAK for _, block in self._decode()):
                self.note = f"audio track {track + 1} is used, as the first that has sound" if track else ""
                return
        self._choose(tracks[0])

    def _choose(self, track: int) -> None:
        with self._open() as container:
            stream, kind = container.streams.audio[track], container.format.name.partition(",")[0]
            self._track, self.sample_rate, self._layout = track, stream.rate, stream.layout
            seconds = _seconds(stream, stream.duration)
            check_limits(self.name, stream.rate, stream.channels, seconds)
            # Other headers give a guess from the bit rate, which proves nothing about a cut.
            is_exact = kind in {"mov", "flac"} or _has_frame_count(self._path)
            self._length = round(seconds * stream.rate) if is_exact else 0
            self._start, self._stop = 0, (self._length or None) if kind == "mov" else None  # AAC pads its last frame
            if kind in {"mov", "mp3"} and (gapless := _itunes_gapless(container, seconds * stream.rate)):
                delay, self._length = gapless
                # FFmpeg takes the delay off an MP4, and off an MP3 that also has LAME's header.
                self._start = delay + MP3_DECODER_DELAY if kind == "mp3" and not stream.start_time else 0
                self._stop = self._start + self._length
            self._is_timed = kind in TIMED
            pictures = (
                each for each in container.streams.video if not each.disposition & each.disposition.attached_pic
            )
            self._picture_starts = [_seconds(each, each.start_time) for each in pictures]
            # FFmpeg's WMA decoder drops two frames, and its encoder adds only one.
            is_wma = stream.name in {"wmav1", "wmav2"}
            self._lacks_a_frame = is_wma and container.metadata.get("encoder", "").startswith("Lavf")

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        try:
            with self._path.open("rb") as file:
                options = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
                with av.open(file, "r", options=options, metadata_errors="ignore") as container:
                    yield container
        except (av.FFmpegError, OSError):
            raise AudioError(self.name, "it is not audio, or it is damaged or cut off; export it again") from None

    def blocks(self) -> Iterator[np.ndarray]:
        timed, samples = self._decode(), 0
        first = list(itertools.islice(timed, 1))
        for seconds, block in first:
            yield from silence(self._lead(seconds or 0.0, len(block)), block.shape[1])
        for block in cut(with_gaps_filled(itertools.chain(first, timed), self.sample_rate), self._start, self._stop):
            samples += len(block)
            yield block
        if samples < self._length - self.sample_rate // 5:
            raise AudioError(self.name, CUT_OFF)

    def _lead(self, first_seconds: float, frame: int) -> int:
        """The samples of silence that belong before the first decoded frame."""
        late = max((first_seconds - start for start in self._picture_starts), default=0)
        return max(round(late * self.sample_rate) * (late > LEAST_LEAD_SECONDS), frame * self._lacks_a_frame)

    def _decode(self) -> Iterator[Timed]:
        resampler, shape, bad_packets = None, None, 0
        with self._open() as container:
            for packet in container.demux(container.streams.audio[self._track]):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    bad_packets += 1
                    if bad_packets > MAX_BAD_PACKETS:
                        raise
                    continue
                for frame in frames:
                    if resampler is None or shape != (frame.sample_rate, frame.layout.name, frame.format.name):
                        shape = (frame.sample_rate, frame.layout.name, frame.format.name)
                        resampler = av.AudioResampler("flt", self._layout, self.sample_rate)
                    seconds = frame.time if self._is_timed else None
                    for part in resampler.resample(frame):
                        yield seconds, part.to_ndarray().reshape(part.samples, -1)
                        seconds = None


def _seconds(stream: av.stream.Stream, ticks: int | None) -> float:
    return float(ticks * stream.time_base) if ticks and stream.time_base else 0.0


def _itunes_gapless(container: InputContainer, samples: float) -> tuple[int, int] | None:
    """The encoder's delay and the true length, in samples, from the tag that Apple's encoders write."""
    tag = re.match(r" ?\w{8} ([0-9A-F]{8}) \w{8} ([0-9A-F]{16})", container.metadata.get("iTunSMPB", ""))
    if not tag or not 0 <= round(samples) - int(tag[2], 16) <= MAX_PADDING:  # editors copy it to other audio
        return None
    return int(tag[1], 16), int(tag[2], 16)


def _has_frame_count(path: Path) -> bool:
    """Whether an MP3 starts with a Xing or Info frame, which states its length."""
    with path.open("rb") as file:
        head = file.read(10)
        tag_size = sum(byte << (7 * place) for place, byte in enumerate(reversed(head[6:]))) + 10
        file.seek(tag_size if head.startswith(b"ID3") else 0)
        return re.search(b"Xing|Info", file.read(48)) is not None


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
