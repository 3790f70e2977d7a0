"""Sing a dry solo vocal in this voice, with ONNX Runtime and no PyTorch.

pip install -r requirements.txt
python convert.py song.wav converted.wav --singer NAME --shift 12
"""

import argparse
import hashlib
import io
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import soundfile
import soxr
from bandwidth import bandwidth_hz
from blocks import overlapped
from psola import PitchShifter
from swift_f0 import SwiftF0

HERE = Path(__file__).parent
VOICE = json.loads((HERE / "voice.json").read_bytes())
MEL: Any = SimpleNamespace(**VOICE["mel"])
GRAPHS = {path.stem: onnxruntime.InferenceSession(path) for path in HERE.glob("*.onnx")}
SPEECH_RATE, SPEECH_HOP, SPEECH_FRAMES = 16_000, 320, 1500  # Whisper's
WINDOW, CONTEXT, FADE = 1000, 64, 8  # in mel frames


def run(graph: str, **inputs: np.ndarray) -> np.ndarray:
    return GRAPHS[graph].run(None, {k: v if v.dtype == bool else v.astype(np.float32) for k, v in inputs.items()})[0]


def in_windows(make: Callable[[slice], np.ndarray], total: int, size: int, context: int, fade: int) -> np.ndarray:
    return np.concatenate(list(overlapped(lambda start, stop: make(slice(start, stop)), total, size, context, fade)))


def framed(audio: np.ndarray, hop: int, least: int = 8) -> np.ndarray:
    return np.pad(audio, (0, max(-len(audio) % hop, least * hop - len(audio)))).reshape(-1, hop)


def content_of(audio: np.ndarray) -> np.ndarray:
    """[T, hop] to [T, C]: Whisper's frames, interpolated onto the mel's."""
    speech = framed(soxr.resample(audio.ravel(), MEL.sample_rate, SPEECH_RATE), SPEECH_HOP, 2)
    size = SPEECH_FRAMES if len(speech) <= SPEECH_FRAMES else SPEECH_FRAMES - 200
    states = in_windows(lambda span: run("content", speech=speech[span]), len(speech), size, 100, 10)
    place = ((np.arange(len(audio)) + 0.5) * MEL.hop / MEL.sample_rate * SPEECH_RATE / SPEECH_HOP).clip(
        0, len(states) - 1
    )
    before, after = states[np.floor(place).astype(int)], states[np.ceil(place).astype(int)]
    return before + (place % 1)[:, None] * (after - before)


def melody_of(audio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[T, hop] to the pitch in Hz, which goes on through the rests, and the voicing."""
    found = SwiftF0().detect(audio.ravel(), MEL.sample_rate, VOICE["pitch"]["low_hz"], VOICE["pitch"]["high_hz"])
    times, sure = (np.arange(len(audio)) + 0.5) * MEL.hop / MEL.sample_rate, found.confidence >= 0.5
    pitch = np.interp(times, found.timestamps[sure], found.pitch_hz[sure]) if sure.any() else np.full(len(audio), 200.0)
    return pitch, np.interp(times, found.timestamps, found.confidence) >= 0.5


def convert(samples: np.ndarray, rate: int, singer: np.ndarray, shift: float) -> np.ndarray:
    """Mono samples to as many. `singer` has a share for each of the voice's singers."""
    audio = framed(soxr.resample(samples, rate, MEL.sample_rate), MEL.hop)
    levels = np.sqrt(np.convolve(audio.var(1), np.ones(3) / 3, "same")) + 1e-9
    singing = np.sqrt(np.mean(levels[levels >= levels.max() / 10] ** 2))
    gain = (VOICE["level"] or singing) / singing
    audio, (pitch, voiced) = audio * gain, melody_of(audio * gain)
    ratio, rest = np.full(len(audio), 2 ** (shift / 12)), np.interp(20 * np.log10(levels / singing), (-32, -24), (1, 0))
    random = np.random.default_rng(0)
    shared = {
        "pitch": pitch * ratio,
        "voiced": voiced,
        "rest": rest * ~voiced,
        "breath": random.normal(size=audio.shape),
    }

    def mel_of(span: slice) -> np.ndarray:
        part, curves = audio[span], {name: each[span] for name, each in shared.items()}
        noise = random.normal(size=(len(part), MEL.bands))
        return run("acoustic", audio=part, content=content_of(part), singer=singer, noise=noise, **curves)

    shifter = PitchShifter(MEL, VOICE["pitch"]["low_hz"])
    more = shifter.latency // MEL.hop + 1
    curves = (np.pad(each, (0, more), "edge") for each in (pitch, voiced, ratio))
    shifted = shifter(np.pad(audio.ravel(), (0, more * MEL.hop)), *curves)[shifter.latency :][: audio.size]
    power = np.square(np.abs(np.fft.rfft(framed(audio.ravel(), MEL.fft_size) * np.hanning(MEL.fft_size)))).sum(0)
    top = np.array(bandwidth_hz(power, MEL.sample_rate, rate))
    mel = in_windows(mel_of, len(audio), WINDOW, CONTEXT, FADE)
    inputs = shared | {"mel": mel, "shifted": shifted.reshape(audio.shape), "ratio": ratio}

    def audio_of(span: slice) -> np.ndarray:
        return run("synthesis", bandwidth=top, **{name: each[span] for name, each in inputs.items()})

    sung = soxr.resample(in_windows(audio_of, len(audio), WINDOW, CONTEXT, FADE).ravel() / gain, MEL.sample_rate, rate)
    return np.pad(sung, (0, 1))[: len(samples)]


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


def main() -> None:
    names = [singer["name"] for singer in VOICE["singers"]]
    parser = argparse.ArgumentParser(description="Sing a dry solo vocal in this voice.")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path, help="a .wav")
    parser.add_argument("--singer", choices=names, default=names[0], required=len(names) > 1)
    parser.add_argument("--shift", type=float, default=0, help="semitones")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that this script did not make")
    args = parser.parse_args()
    try:
        samples, rate = soundfile.read(args.input, dtype="float32", always_2d=True)
        if args.output.exists() and args.output.samefile(args.input):
            sys.exit("Error: The output is also the input, which would be lost.")
        if args.output.exists() and not (args.overwrite or is_unchanged_output(args.output)):
            sys.exit(f"Error: {args.output} would be lost. Choose another name, or add --overwrite.")
        sung = convert(samples.mean(1), rate, np.eye(len(names))[names.index(args.singer)], args.shift)
        with soundfile.SoundFile(data := io.BytesIO(), "w", rate, 1, "FLOAT", format="WAV") as sound:
            sound.comment = comment_for(sung)
            sound.write(sung.astype(np.float32))
        with tempfile.TemporaryDirectory(dir=args.output.parent) as folder:
            (whole := Path(folder, "whole")).write_bytes(data.getbuffer())
            whole.replace(args.output)
    except (soundfile.LibsndfileError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
