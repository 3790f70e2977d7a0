"""Conversion, a cold start and a training step, each as a ratio to a yardstick measured in the same run.

The baseline is egs/svc/amphion.json at its published size. Its encoders are built with random weights, which take as
long as trained ones. Only two of its diffusion steps are run, and their time is scaled up.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from harness import hardware, melisma, melisma_command, now, seconds
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from melisma import Voice
from melisma.config import Config, ContentConfig
from melisma.config.loader import load_config
from melisma.formats.voice import Bundle, VoiceConfig
from melisma.io.devices import pick_device
from melisma.io.tensors import save_tensors
from melisma.modules.inputs import Features
from melisma.training.svc.batches import Batch
from melisma.training.svc.diffusion import DiffusionObjective

ROOT = Path(__file__).parent.parent
AMPHION = ROOT / "egs/svc/amphion.json"
TURNS = 3
TIMED_STEPS, BASELINE_STEPS = 2, 20
COLD_SECONDS = 10
MATMUL_SIZE = 2048
TRAINING_STEPS = 200
WARM_CONVERSION = """
import sys, time, melisma
voice, times = melisma.Voice.load(sys.argv[1]), []
for _ in range(4):
    began = time.monotonic()
    voice.convert_file(*sys.argv[2:4], voice.singers[0])
    times.append(time.monotonic() - began)
print(sorted(times[1:])[1])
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

    def times(checkout: Path) -> tuple[float, float]:
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
        run = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True)
        return float(run(warm).stdout.split()[-1]), seconds(lambda: run(cold))

    turns = [[times(checkout) for checkout in (ROOT, release)] for _ in range(TURNS)]
    (own_warm, own_cold), (old_warm, old_cold) = np.median(turns, 0)
    return (
        f"conversion: {own_warm:.2f} s against {old_warm:.2f} s, {old_warm / own_warm:.2f} times as fast\n"
        f"cold convert: {own_cold:.1f} s against {old_cold:.1f} s, {own_cold / old_cold:.2f} of its time"
    )


def step_operations(voice: Voice) -> int:
    """In the products of one training step's forward and backward passes, at the default size."""
    config, singers = Config(), len(voice.singers)
    items, frames, bands = config.train.batch_size, config.data.crop_frames, config.features.mel.bands
    mel, curve = torch.zeros(frames, bands), torch.ones(frames)
    clip = Features(mel, torch.zeros(frames, sum(voice.config.content_widths)), curve, curve > 0, curve, mel)
    batch = Batch.of([clip] * items, torch.ones(items, bands) > 0, torch.ones(items, singers), range(items), [])
    with FlopCounterMode(display=False) as counter:
        losses = DiffusionObjective(voice.config.build_model())(batch)
        torch.stack([loss.total for loss in losses.values()]).sum().backward()
    counts = counter.get_flop_counts()["Global"]
    return sum(count for operation, count in counts.items() if "mm" in str(operation))


def training(voice: Voice, recordings: Path, folder: Path) -> str:
    melisma(
        "train",
        recordings,
        "--out",
        folder / "run",
        f"train.max_steps={TRAINING_STEPS}",
        "preview.clips=0",
        "--from=scratch",
    )
    lines = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    warm = [line for line in lines if "data_seconds" in line][1:]
    data, compute = (statistics.fmean(line[key] for line in warm) for key in ("data_seconds", "compute_seconds"))
    square = torch.randn(MATMUL_SIZE, MATMUL_SIZE, device=pick_device())
    peak, rate = 2 * MATMUL_SIZE**3 / seconds(lambda: square @ square, 11), step_operations(voice) / (data + compute)
    return (
        f"training step: {1000 * (data + compute):.0f} ms, {data / (data + compute):.1%} of it waiting for data; "
        f"{rate / 1e9:.0f} GFLOPS, {rate / peak:.0%} of the {peak / 1e9:.0f} of a large matmul"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="one trained with --from scratch and the default config")
    parser.add_argument("song", type=Path, help="about 30 s long")
    parser.add_argument("recordings", type=Path, help="to time training on")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier commit, to compare with")
    args = parser.parse_args()
    voice = Voice.load(args.voice)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lines = [
            training(voice, args.recordings, folder),
            *([beside_release(voice, args.song, folder, args.release)] if args.release else []),
            conversion(voice, args.song, folder),
        ]
    print("\n".join([f"{hardware()}, on {voice.device}", *lines]))


if __name__ == "__main__":
    main()
