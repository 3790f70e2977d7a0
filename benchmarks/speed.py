"""Conversion and a cold start, each as a ratio to a yardstick measured in the same run.

The baseline is egs/svc/amphion.json at its published size. Its encoders are built with random weights, which take as
long as trained ones. Only two of its diffusion steps are run, and their time is scaled up.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import numpy as np
import soundfile
from harness import hardware, melisma_command, now, seconds
from torch import nn

from melisma import Voice
from melisma.config import ContentConfig
from melisma.config.loader import load_config
from melisma.formats.voice import Bundle, VoiceConfig
from melisma.io.openmp import WAITS
from melisma.io.tensors import save_tensors

ROOT = Path(__file__).parent.parent
AMPHION = ROOT / "egs/svc/amphion.json"
WARM_TURNS, COLD_TURNS = 31, 5
TIMED_STEPS, BASELINE_STEPS = 2, 20
COLD_SECONDS = 10
WARM_CONVERSION = """
import sys, time, melisma, melisma.io.allocator
melisma.io.allocator.keep_freed_memory()  # as the command does
voice = melisma.Voice.load(sys.argv[1])
for _ in sys.stdin:
    began = time.monotonic()
    voice.convert_file(*sys.argv[2:])
    print(time.monotonic() - began, flush=True)
"""


def baseline_voice(like: Voice, folder: Path) -> Voice:
    from transformers import HubertConfig, HubertModel, WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    medium = WhisperConfig(d_model=1024, encoder_layers=24, encoder_attention_heads=16, encoder_ffn_dim=4096)
    medium.save_pretrained(folder / "whisper")
    save_tensors(folder / "whisper/model.safetensors", WhisperEncoder(medium).state_dict(prefix="encoder."))
    contentvec = HubertModel(HubertConfig())
    contentvec.final_proj = nn.Linear(768, 256)
    contentvec.save_pretrained(folder / "contentvec")
    config = load_config(AMPHION, [])
    content: tuple[ContentConfig, ...] = tuple(
        replace(each, model=name) for each, name in zip(config.features.content, ("whisper", "contentvec"), strict=True)
    )
    features, sampling = replace(config.features, content=content), replace(config.sampling, sampler="ddim")
    settings = VoiceConfig(like.config.singers, features, (1024, 256), config.model, sampling, config.vocoder)
    return Voice(Bundle(folder, settings, settings.build_model().eval()))


def conversion(voice: Voice, song: Path, folder: Path) -> str:
    def convert(voice: Voice, steps: int | None = None) -> None:
        voice.convert_file(song, folder / "out.wav", voice.singers[0], steps=steps)

    convert(voice)
    own, baseline, calls = seconds(lambda: convert(voice), runs=3), baseline_voice(voice, folder), list[float]()
    baseline.model.diffusion.register_forward_pre_hook(lambda *_: calls.append(-now()))
    baseline.model.diffusion.register_forward_hook(lambda *_: calls.append(now()))
    whole = seconds(lambda: convert(baseline, TIMED_STEPS))
    scaled, length = whole + sum(calls) * (BASELINE_STEPS / TIMED_STEPS - 1), soundfile.info(song).duration
    return (
        f"conversion of {length:.1f} s: {own:.2f} s, {length / own:.1f}x real time; the baseline at {BASELINE_STEPS} "
        f"steps, scaled from {TIMED_STEPS}: {scaled:.1f} s, {scaled / own:.0f}x as long"
    )


def beside_release(voices: list[Path], singer: str, song: Path, folder: Path, release: Path) -> str:
    """This checkout and an earlier one take turns, each with its own of the `voices`."""
    audio, rate = soundfile.read(song)
    soundfile.write(folder / "clip.wav", audio[: COLD_SECONDS * rate], rate)

    def converted(process: Any) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with ExitStack() as stack:
        warm, cold = [], []
        for checkout, voice, output in zip((ROOT, release), voices, ("own.wav", "released.wav"), strict=True):
            environment = {name: value for name, value in os.environ.items() if name not in WAITS}  # each sets its own
            environment["PYTHONPATH"] = str(checkout.absolute())
            shared: Any = {"cwd": folder, "env": environment, "stdout": PIPE, "stderr": DEVNULL, "text": True}
            program = [sys.executable, "-c", WARM_CONVERSION, voice.absolute(), song.absolute(), output, singer]
            warm.append(stack.enter_context(subprocess.Popen(list(map(str, program)), stdin=PIPE, **shared)))
            command = melisma_command("convert", voice.absolute(), "clip.wav", "-o", output, f"--singer={singer}")
            cold.append(partial(subprocess.run, command, check=True, **shared))
        warm_times = np.array([[converted(each) for each in warm] for _ in range(1 + WARM_TURNS)][1:])
    cold_times = np.array([[seconds(each) for each in cold] for _ in range(COLD_TURNS)])
    quartiles = np.percentile(warm_times[:, 1] / warm_times[:, 0], [50, 25, 75])
    return (
        "conversion: {:.2f} s against {:.2f} s, ".format(*np.median(warm_times, 0))
        + "{:.2f} times as fast (quartiles {:.2f} and {:.2f})\n".format(*quartiles)
        + "cold convert: {:.1f} s against {:.1f} s, ".format(*np.median(cold_times, 0))
        + f"{np.median(cold_times[:, 0] / cold_times[:, 1]):.2f} of its time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", type=Path, help="one trained with the default config")
    parser.add_argument("song", type=Path, help="about 30 s long")
    parser.add_argument("--singer", help="beside the release; one who needs a shift takes longer (default: the first)")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier commit, to compare with")
    parser.add_argument("--release-voice", type=Path, help="one that it trained on the same singers (default: VOICE)")
    args = parser.parse_args()
    voice = Voice.load(args.voice)
    print(f"{hardware()}, on {voice.device}")
    with tempfile.TemporaryDirectory() as scratch:
        if args.release:
            voices = [args.voice, args.release_voice or args.voice]
            print(
                beside_release(voices, args.singer or voice.singers[0], args.song, Path(scratch), args.release),
                flush=True,
            )
        print(conversion(voice, args.song, Path(scratch)))


if __name__ == "__main__":
    main()
