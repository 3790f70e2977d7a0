"""What the two examples share: their arguments, loading a step, and reading and writing a song safely."""

import argparse
import hashlib
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from safetensors.numpy import load_file

from melisma.inference.live.runner import Runner

MAX_SHIFT = 48  # semitones


def parser_for(description: str, names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=wav_name, help="a .wav")
    parser.add_argument("--singer", choices=names, default=names[0], required=len(names) > 1)
    parser.add_argument("--shift", type=semitones, default=0, help="semitones")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that this script did not make")
    return parser


def wav_name(text: str) -> Path:
    if Path(text).suffix.lower() != ".wav":
        raise argparse.ArgumentTypeError(f"this script writes only WAV, so {text} must end in .wav")
    return Path(text)


def semitones(text: str) -> float:
    if not abs(float(text)) <= MAX_SHIFT:
        raise argparse.ArgumentTypeError(f"it must be from -{MAX_SHIFT} to {MAX_SHIFT} semitones, not {text}")
    return float(text)


def load_step(folder: Path, singer: int) -> Runner:
    step = Runner(folder / "step.onnx")
    step.sing_as(load_file(folder / "singers" / f"{singer}.safetensors"))
    return step


def convert_file(args: argparse.Namespace, convert: Callable[[np.ndarray, int], np.ndarray]) -> None:
    """`convert` is given [samples, channels] and their rate."""
    try:
        samples, rate = soundfile.read(args.input, dtype="float32", always_2d=True)
        if not np.isfinite(samples).all():
            sys.exit(f"Error: {args.input} holds NaN or infinite samples. Export it again.")
        check_output(args)
        sung = convert(samples, rate)
        with soundfile.SoundFile(data := io.BytesIO(), "w", rate, 1, "FLOAT", format="WAV") as sound:
            sound.comment = comment_for(sung)
            sound.write(sung.astype(np.float32))
        with tempfile.TemporaryDirectory(dir=args.output.parent) as folder:
            (whole := Path(folder, "whole")).write_bytes(data.getbuffer())
            check_output(args)  # something may have been put there meanwhile
            whole.replace(args.output)
    except (soundfile.LibsndfileError, OSError) as error:
        sys.exit(f"Error: {error}")


def check_output(args: argparse.Namespace) -> None:
    if args.output.exists() and args.output.samefile(args.input):
        sys.exit("Error: The output is also the input, which would be lost.")
    if args.output.exists() and not (args.overwrite or is_unchanged_output(args.output)):
        sys.exit(f"Error: {args.output} would be lost. Choose another name, or add --overwrite.")


def comment_for(samples: np.ndarray) -> str:
    """With a checksum, by which an output that nobody has changed is known again."""
    checksum = hashlib.sha256(samples.astype("<f4").tobytes()).hexdigest()[:16]
    return f"A converted voice, made with Melisma. Not a real performance. {checksum}"


def is_unchanged_output(path: Path) -> bool:
    try:
        with soundfile.SoundFile(path) as sound:
            return "Melisma" in sound.comment and sound.comment == comment_for(sound.read(dtype="float32"))
    except soundfile.LibsndfileError:
        return False
