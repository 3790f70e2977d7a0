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
from subprocess import PIPE
from typing import Any

import numpy as np
import soundfile
from harness import hardware, melisma_command, now, seconds
from torch import nn

from melisma import Voice
from melisma.config import ContentConfig
from melisma.config.loader import load_config
from melisma.formats.voice import Bundle, VoiceConfig
from melisma.io.tensors import save_tensors

ROOT = Path(__file__).parent.parent
AMPHION = ROOT / "egs/svc/amphion.json"
WARM_TURNS, COLD_TURNS = 21, 5
TIMED_STEPS, BASELINE_STEPS = 2, 20
COLD_SECONDS = 10
WARM_CONVERSION = """
import sys, time, melisma
voice = melisma.Voice.load(sys.argv[1])
for _ in sys.stdin:
    began = time.monotonic()
    voice.convert_file(*sys.argv[2:4], voice.singers[0])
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


def beside_release(voice: Voice, song: Path, folder: Path, release: Path) -> str:
    """This checkout and an earlier one take turns, with a voice that both can load."""
    audio, rate = soundfile.read(song)
    soundfile.write(folder / "clip.wav", audio[: COLD_SECONDS * rate], rate)
    cold = melisma_command(
        "convert", voice.folder.absolute(), "clip.wav", "-o", "out.wav", f"--singer={voice.singers[0]}"
    )
    warm = [sys.executable, "-c", WARM_CONVERSION, str(voice.folder.absolute()), str(song.absolute()), "out.wav"]

    places: list[Any] = [
        {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(checkout.absolute())}, "stderr": subprocess.DEVNULL}
        for checkout in (ROOT, release)
    ]

    def converted(process: Any) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with ExitStack() as stack:
        both = [stack.enter_context(subprocess.Popen(warm, stdin=PIPE, stdout=PIPE, text=True, **at)) for at in places]
        warm_times = np.array([[converted(each) for each in both] for _ in range(1 + WARM_TURNS)][1:])
    started = [partial(subprocess.run, cold, check=True, stdout=subprocess.DEVNULL, **at) for at in places]
    cold_times = np.array([[seconds(each) for each in started] for _ in range(COLD_TURNS)])
    quartiles = np.percentile(warm_times[:, 1] / warm_times[:, 0], [50, 25, 75])
    return (
        "conversion: {:.2f} s against {:.2f} s, ".format(*np.median(warm_times, 0))
        + "{:.2f} times as fast (quartiles {:.2f} and {:.2f})\n".format(*quartiles)
        + "cold convert: {:.1f} s against {:.1f} s, ".format(*np.median(cold_times, 0))
        + f"{np.median(cold_times[:, 0] / cold_times[:, 1]):.2f} of its time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="one trained with --from scratch and the default config")
    parser.add_argument("song", type=Path, help="about 30 s long")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier commit, to compare with")
    args = parser.parse_args()
    voice = Voice.load(args.voice)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lines = [
            *([beside_release(voice, args.song, folder, args.release)] if args.release else []),
            conversion(voice, args.song, folder),
        ]
    print("\n".join([f"{hardware()}, on {voice.device}", *lines]))


if __name__ == "__main__":
    main()
