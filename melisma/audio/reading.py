"""Decoding recordings block by block: libsndfile for the formats it reads exactly, FFmpeg's libraries for the rest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import soundfile

from melisma.errors import AudioError

if TYPE_CHECKING:
    from av.container import InputContainer

AUDIO_SUFFIXES = frozenset(
    ".wav .wave .bwf .rf64 .w64 .flac .aif .aiff .aifc .caf .au .ogg .oga .opus .mp3 .mp2 .m4a .m4b .mp4 .aac .mov "
    ".3gp .3ga .amr .wma .webm .weba .mka .mkv .wv .ape .ac3".split()
)
MAX_HOURS = 12
MAX_CHANNELS = 32
MIN_RATE, MAX_RATE = 4_000, 768_000
BLOCK_VALUES = 1 << 18

# Containers that hold their own audio. FFmpeg also reads playlists, which name other files and addresses.
_DEMUXERS = "wav,w64,aiff,caf,au,flac,ogg,mp3,mov,aac,amr,asf,matroska,wv,ape,ac3"
_SNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"fLaC", b"OggS", b"caff", b".snd")
_UNKNOWN_SIZE = 0x7FFF_0000  # recorders that stream write at least this, or zero, in place of a size
_CUT_OFF = "it is cut off before its stated end; export or copy it again"


class Source(Protocol):
    """Audio that can be read from its start any number of times."""

    name: str
    sample_rate: int

    def blocks(self) -> Iterator[np.ndarray]:
        """Float32 [samples, channels], with full scale at 1."""


def check_limits(name: str, sample_rate: float, channels: int, seconds: float) -> None:
    if not MIN_RATE <= sample_rate <= MAX_RATE or sample_rate != int(sample_rate):
        raise AudioError(
            name, f"its sample rate, {sample_rate}, is not a whole number from {MIN_RATE} to {MAX_RATE} Hz"
        )
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(name, f"it has {channels} channels, and the limit is {MAX_CHANNELS}; export the vocal alone")
    if seconds > MAX_HOURS * 3600:
        raise AudioError(name, f"it lasts {seconds / 3600:.1f} hours, and the limit is {MAX_HOURS}; split it")


def refuse_longer(source: Source, minutes: float) -> None:
    """For a caller with a tighter limit. It decodes no further than the limit, whatever the header claims."""
    samples = 0
    for block in source.blocks():
        samples += len(block)
        if samples > minutes * 60 * source.sample_rate:
            raise AudioError(source.name, f"it is longer than the limit of {minutes:g} minutes; cut it shorter")


class ArraySource:
    """Samples in memory: mono, or two-dimensional with the shorter side as channels; float or integer."""

    def __init__(self, samples: np.ndarray, sample_rate: int, name: str = "the audio") -> None:
        samples = np.asarray(samples)
        if samples.ndim not in {1, 2} or samples.dtype.kind not in "fiu":
            raise AudioError(name, f"it is {samples.dtype} of shape {samples.shape}, not mono or multichannel samples")
        if samples.ndim == 1:
            samples = samples[:, None]
        elif 0 < samples.shape[0] < samples.shape[1]:
            samples = samples.T
        check_limits(name, sample_rate, samples.shape[1], len(samples) / max(sample_rate, 1))
        self.name, self.sample_rate, self._samples = name, int(sample_rate), samples

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self._samples), BLOCK_VALUES):
            block = self._samples[start : start + BLOCK_VALUES]
            if block.dtype.kind != "f":
                full_scale = 2.0 ** (8 * block.dtype.itemsize - 1)
                block = block / full_scale - (block.dtype.kind == "u")
            yield block.astype(np.float32, copy=False)


def open_audio(path: Path) -> Source:
    """Read a file's header. The format is told from the bytes, whatever the file is called."""
    try:
        if not path.is_file():
            raise AudioError(
                str(path), "it is not a file" if path.exists() else "there is no such file; check the path"
            )
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise AudioError(str(path), f"it cannot be opened ({error.strerror})") from None
    if not magic:
        raise AudioError(str(path), "it is empty (0 bytes)")
    if magic in _SNDFILE_MAGIC:
        try:
            if (source := _SndfileSource(path)).has_length:
                return source
        except soundfile.LibsndfileError:
            pass  # a codec that only FFmpeg has, or damage that it will report
    return _FfmpegSource(path)


class _SndfileSource:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with self._open() as sound:
            self.sample_rate, self._frames = sound.samplerate, sound.frames
            self.has_length = 0 < sound.frames < 2**62 and not sound.subtype.startswith("MPEG")
            if self.has_length:
                check_limits(self.name, sound.samplerate, sound.channels, sound.frames / sound.samplerate)
            if _is_cut_off(sound.extra_info):
                raise AudioError(self.name, _CUT_OFF)

    @contextmanager
    def _open(self) -> Iterator[soundfile.SoundFile]:
        # Python opens the file, since libsndfile cannot open every name in every locale.
        with self._path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            yield sound

    def blocks(self) -> Iterator[np.ndarray]:
        frames = 0
        try:
            with self._open() as sound:
                while len(block := sound.read(BLOCK_VALUES // sound.channels, "float32", always_2d=True)):
                    frames += len(block)
                    yield block
        except soundfile.LibsndfileError:
            raise AudioError(self.name, "it is damaged or cut off; export or copy it again") from None
        if frames < self._frames - self.sample_rate // 10:
            raise AudioError(self.name, _CUT_OFF)


def _is_cut_off(header_log: str) -> bool:
    """libsndfile reads what there is of a short file, and mentions the shortfall only in its log."""
    sizes = re.findall(r"^ *(?:data|SSND|riff|Riff size|Data Size) *: (\d+) \(should be (\d+)\)", header_log, re.M)
    short = any(int(found) + 64 < int(stated) < _UNKNOWN_SIZE for stated, found in sizes)
    return short or ("lacks an end-of-stream bit" in header_log and "Junk after the last page" in header_log)


class _FfmpegSource:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with self._open() as container:
            stream = container.streams.audio[0]
            self.sample_rate, self._layout = stream.rate, stream.layout
            seconds = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0.0
            check_limits(self.name, stream.rate, stream.channels, seconds)
            self._is_mp4 = "mp4" in container.format.name
            # Other headers give a guess from the bit rate, which proves nothing about a cut.
            exact = self._is_mp4 or container.format.name == "flac" or _has_frame_count(path)
            self._frames = round(seconds * stream.rate) if exact else 0

    @contextmanager
    def _open(self) -> Iterator["InputContainer"]:
        import av

        try:
            with self._path.open("rb") as file:
                options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
                with av.open(file, "r", options=options, metadata_errors="ignore") as container:
                    if not container.streams.audio or container.streams.audio[0].codec_context is None:
                        raise AudioError(self.name, "it holds no audio track that can be decoded")
                    yield container
        except (av.FFmpegError, OSError):
            raise AudioError(self.name, "it is not audio, or it is damaged or cut off; export it again") from None

    def blocks(self) -> Iterator[np.ndarray]:
        frames = 0
        for block in self._decode():
            if self._is_mp4 and self._frames:
                block = block[: max(self._frames - frames, 0)]  # AAC pads its last frame
            frames += len(block)
            yield block
        if frames < self._frames - self.sample_rate // 5:
            raise AudioError(self.name, _CUT_OFF)

    def _decode(self) -> Iterator[np.ndarray]:
        import av

        resampler, shape, bad_packets = None, None, 0
        with self._open() as container:
            for packet in container.demux(container.streams.audio[0]):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    bad_packets += 1  # a tag in the middle or at the end of an MP3 reads as a bad packet or two
                    if bad_packets > 8:
                        raise
                    continue
                for frame in frames:
                    if resampler is None or shape != (frame.sample_rate, frame.layout.name, frame.format.name):
                        shape = (frame.sample_rate, frame.layout.name, frame.format.name)
                        resampler = av.AudioResampler("flt", self._layout, self.sample_rate)
                    for part in resampler.resample(frame):
                        yield part.to_ndarray().reshape(part.samples, -1)


def _has_frame_count(path: Path) -> bool:
    """Whether an MP3 starts with a Xing or Info frame, which states its length."""
    with path.open("rb") as file:
        head = file.read(10)
        tag_size = sum(byte << (7 * place) for place, byte in enumerate(reversed(head[6:]))) + 10
        file.seek(tag_size if head.startswith(b"ID3") else 0)
        return re.search(b"Xing|Info", file.read(48)) is not None
