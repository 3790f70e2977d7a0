"""Writing audio whole or not at all, and never clipping it."""

import math
import tempfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
import soundfile

from melisma.audio.encoding import Encoding, encode
from melisma.dsp.blocks import resampled
from melisma.errors import MelismaError
from melisma.io.atomic import atomic
from melisma.io.console import Notice, warn
from melisma.io.ownership import write_error, writing
from melisma.io.paths import real_path

LOSSY = {".mp3": ("MP3", "MPEG_LAYER_III"), ".ogg": ("OGG", "VORBIS"), ".m4a": ("M4A", "AAC")}
OUTPUT_SUFFIXES = (".wav", ".flac", *LOSSY)
LOSSY_RATES = (8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
CHUNK_FRAMES = 1 << 18
WAV_MAX_BYTES = 2**32 - 2**20
FLAC_CEILING = 0.999
LOSSY_CEILING = 0.8  # leaves room for a codec's overshoot


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if any(is_same_file(path, given) for given in inputs):
        raise MelismaError(f"The output {path} is also an input, which would be lost. Choose another name.")
    if path.is_dir() or path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise MelismaError(f"The output {path} must be a file name that ends in .wav, .flac, .mp3, .m4a or .ogg.")


def is_lossy(path: Path) -> bool:
    return path.suffix.lower() in LOSSY


def is_same_file(first: Path, second: Path) -> bool:
    return real_path(first) == real_path(second) or (first.exists() and second.exists() and first.samefile(second))


def write_audio(
    path: Path,
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    comment: str = "",
    start: Fraction | None = None,
    staged: Path | None = None,
) -> list[Notice]:
    """By the name's extension. Peaks above full scale make a wav floating-point and turn others down, with a warning.

    The blocks are spooled to disk first, since the peak is known only at the end. `start` is a time reference.
    A file that is one of a set goes to its `staged` name.
    """
    check_output(path)
    with writing(path), atomic(staged or path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as spool:
        peak, channels = 0.0, 1
        for block in blocks:
            if not np.isfinite(block).all():
                raise MelismaError(f"The audio for {path} came out as NaN, so the voice is damaged. Train it again.")
            peak, channels = max(peak, float(np.abs(block).max(initial=0))), math.prod(block.shape[1:])
            spool.write(block.astype(np.float32).tobytes())
        wave = "RF64" if spool.tell() > WAV_MAX_BYTES else "WAV"
        container, subtype = ({".wav": (wave, "PCM_24"), ".flac": ("FLAC", "PCM_24")} | LOSSY)[path.suffix.lower()]
        gain, warnings = 1.0, []
        if peak > 1:
            over = f"{path} peaks {20 * math.log10(peak):.1f} dB above full scale"
            if container == wave:
                subtype = "FLOAT"
                warnings.append(
                    warn(
                        "peak", f"{over}. It is stored as floating point, so nothing is lost; turn it down to play it."
                    )
                )
            else:
                gain = FLAC_CEILING / peak
                warnings.append(
                    warn("peak", f"{over}, so all of it is turned down by that much. A .wav would keep the level.")
                )
        if start and container != wave:
            warnings.append(
                warn(
                    "time reference",
                    f"{path} cannot hold the source's time reference, which places it in a DAW. A .wav can.",
                )
            )
        spool.seek(0)
        chunks = iter(lambda: spool.read(4 * channels * CHUNK_FRAMES), b"")
        audio: Iterable[np.ndarray] = (np.frombuffer(data, np.float32).reshape(-1, channels) * gain for data in chunks)
        comment = comment.encode("utf-8", "replace").decode()
        if is_lossy(path):
            rate = next((each for each in LOSSY_RATES if each >= sample_rate), LOSSY_RATES[-1])
            audio, sample_rate, comment = (
                resampled(audio, sample_rate, rate, channels),
                rate,
                comment or "Made with Melisma.",
            )
        encoding = Encoding(container, subtype, sample_rate, channels, comment, start if container == wave else None)
        try:
            with scratch.open("wb") as file:
                encode(file, audio, encoding)
        except soundfile.LibsndfileError as error:
            raise write_error(path, error) from None
    return warnings
