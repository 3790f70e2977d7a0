"""Writing audio whole or not at all, and never clipping it."""

import math
import tempfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
import soundfile

from melisma.audio.broadcast import write_time_reference
from melisma.errors import MelismaError, first_line
from melisma.io.atomic import atomic
from melisma.io.console import log
from melisma.io.paths import real_path

OUTPUT_SUFFIXES = (".wav", ".flac")
CHUNK_FRAMES = 1 << 18
WAV_MAX_BYTES = 2**32 - 2**20
FLAC_CEILING = 0.999


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if any(is_same_file(path, given) for given in inputs):
        raise MelismaError(f"The output {path} is also an input, which would be lost. Choose another name.")
    if path.is_dir() or path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise MelismaError(f"The output {path} must be a file name that ends in .wav or .flac.")


def is_same_file(first: Path, second: Path) -> bool:
    return real_path(first) == real_path(second) or (first.exists() and second.exists() and first.samefile(second))


def write_audio(
    path: Path, blocks: Iterable[np.ndarray], sample_rate: int, comment: str = "", start: Fraction | None = None
) -> None:
    """Write 24-bit wav or flac. Peaks above full scale make a wav floating-point and turn a flac down, with a warning.

    The blocks are spooled to disk first, since the peak is known only at the end. `start` is a time reference.
    """
    check_output(path)
    with atomic(path) as scratch, tempfile.TemporaryFile(dir=path.parent) as spool:
        peak, channels = 0.0, 1
        for block in blocks:
            if not np.isfinite(block).all():
                raise MelismaError(f"The audio for {path} came out as NaN, so the voice is damaged. Train it again.")
            peak, channels = max(peak, float(np.abs(block).max(initial=0))), math.prod(block.shape[1:])
            spool.write(block.astype(np.float32).tobytes())
        container = "FLAC" if path.suffix.lower() == ".flac" else "RF64" if spool.tell() > WAV_MAX_BYTES else "WAV"
        subtype, gain = "PCM_24", 1.0
        if peak > 1:
            over = f"{path} peaks {20 * math.log10(peak):.1f} dB above full scale"
            if container == "FLAC":
                gain = FLAC_CEILING / peak
                log.warning(f"{over}, so all of it is turned down by that much. A .wav would keep the level.")
            else:
                subtype = "FLOAT"
                log.warning(f"{over}. It is stored as floating point, so nothing is lost; turn it down to play it.")
        spool.seek(0)
        try:
            with (
                scratch.open("wb+") as file,
                soundfile.SoundFile(
                    file.fileno(), "w", sample_rate, channels, subtype, None, container, False
                ) as sound,
            ):
                sound.software = "Melisma"
                if comment:
                    sound.comment = comment.encode("utf-8", "replace").decode()
                if start is not None and container != "FLAC":
                    write_time_reference(sound, start)
                elif start:
                    log.warning(
                        f"{path} cannot hold the source's time reference, which places it in a DAW. A .wav can."
                    )
                while data := spool.read(4 * channels * CHUNK_FRAMES):
                    sound.write(np.frombuffer(data, np.float32).reshape(-1, channels) * gain)
        except soundfile.LibsndfileError as error:
            raise MelismaError(f"Cannot write {path} ({first_line(error)}). Check the disk, or try .wav.") from None
