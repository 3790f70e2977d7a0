"""Decoding recordings block by block: libsndfile for the formats it reads exactly, FFmpeg's libraries for the rest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol, SupportsFloat

import numpy as np
import soundfile

from melisma.audio.broadcast import read_time_reference
from melisma.audio.limits import CUT_OFF
from melisma.audio.limits import MAX_CHANNELS as MAX_CHANNELS
from melisma.audio.limits import MAX_HOURS as MAX_HOURS
from melisma.audio.limits import MAX_RATE as MAX_RATE
from melisma.audio.limits import MIN_RATE as MIN_RATE
from melisma.audio.limits import check_limits as check_limits
from melisma.errors import AudioError
from melisma.io.console import counted

AUDIO_SUFFIXES = frozenset(
    ".wav .wave .bwf .rf64 .w64 .flac .aif .aiff .aifc .caf .au .ogg .oga .opus .mp3 .mp2 .m4a .m4b .mp4 .aac .mov "
    ".3gp .3ga .amr .wma .webm .weba .mka .mkv .wv .ape .ac3 .m4v .avi .wmv .3g2".split()
)
BLOCK_VALUES = 1 << 18
UNUSED_BITS = 16  # integer samples that leave this many empty were made for a narrower type

_SNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"fLaC", b"OggS", b"caff", b".snd")
_UNKNOWN_SIZE = 0x7FFF_0000  # recorders that stream write at least this, or zero, in place of a size


class Source(Protocol):
    """Audio that can be read from its start any number of times."""

    name: str
    sample_rate: int

    def blocks(self) -> Iterator[np.ndarray]:
        """Float32 [samples, channels], with full scale at 1."""


def note_on(source: Source) -> str:
    """What the user should know of how it was read, if anything."""
    return getattr(source, "note", "")


def start_seconds(source: Source) -> Fraction | None:
    """Where a broadcast WAV lies on its DAW's timeline."""
    return getattr(source, "start_seconds", None)


def refuse_longer(source: Source, minutes: float) -> None:
    """For a caller with a tighter limit. It decodes no further than the limit, whatever the header claims."""
    samples = 0
    for block in source.blocks():
        samples += len(block)
        if samples > minutes * 60 * source.sample_rate:
            raise AudioError(
                source.name, f"it is longer than the limit of {counted(minutes, 'minute')}; cut it shorter"
            )


class ArraySource:
    """Samples in memory: mono, or two-dimensional with the shorter side as channels; float or integer."""

    def __init__(self, samples: Any, sample_rate: int, name: str = "the audio") -> None:
        samples = _as_array(samples, name)
        if not isinstance(sample_rate, SupportsFloat):
            raise AudioError(name, f"its sample rate must be a number of Hz, not {sample_rate!r}")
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


def _as_array(samples: Any, name: str) -> np.ndarray:
    if hasattr(samples, "detach"):  # a torch tensor
        samples = (samples.float() if samples.is_floating_point() else samples).detach().cpu()
    try:
        samples = np.asarray(samples)
    except ValueError:
        raise AudioError(name, "its channels are not all of one length") from None
    if samples.ndim not in {1, 2} or samples.dtype.kind not in "fiu":
        raise AudioError(name, f"it is {samples.dtype} of shape {samples.shape}, not mono or multichannel samples")
    if samples.dtype.kind != "f" and (bits := 8 * samples.dtype.itemsize) > UNUSED_BITS:
        peak = max(int(samples.max(initial=0)), -int(samples.min(initial=0)))
        if 0 < peak <= 2 ** (bits - 1 - UNUSED_BITS):
            remedy = "pass floats from -1 to 1, or an array of their own type, such as np.int16"
            raise AudioError(name, f"its integers reach only {peak}, which as {samples.dtype} is silence; {remedy}")
    return samples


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
    from melisma.audio.ffmpeg import FfmpegSource  # only now, since its libraries are slow to load

    return FfmpegSource(path)


class _SndfileSource:
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        with self._open() as sound:
            self.sample_rate, self._frames = sound.samplerate, sound.frames
            self.start_seconds = read_time_reference(sound)
            self.has_length = 0 < sound.frames < 2**62 and not sound.subtype.startswith("MPEG")
            if self.has_length:
                check_limits(self.name, sound.samplerate, sound.channels, sound.frames / sound.samplerate)
            if _is_cut_off(sound.extra_info):
                raise AudioError(self.name, CUT_OFF)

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
            raise AudioError(self.name, CUT_OFF)


def _is_cut_off(header_log: str) -> bool:
    """libsndfile reads what there is of a short file, and mentions the shortfall only in its log."""
    sizes = re.findall(r"^ *(?:data|SSND|riff|Riff size|Data Size) *: (\d+) \(should be (\d+)\)", header_log, re.M)
    short = any(int(found) + 64 < int(stated) < _UNKNOWN_SIZE for stated, found in sizes)
    return short or ("lacks an end-of-stream bit" in header_log and "Junk after the last page" in header_log)
