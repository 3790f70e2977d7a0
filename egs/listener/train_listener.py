"""Train one of the two networks with which a stream listens, on what make_lessons.py wrote."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from melisma.config import MelConfig
from melisma.features.listener import FOLDER
from melisma.io.tensors import load_tensors, save_tensors
from melisma.models.causal_content import CONTENT_WIDTH, CausalContent, SpeechSpectrum
from melisma.models.causal_pitch import BINS_PER_OCTAVE, CausalPitch, candidates_hz
from melisma.modules.dryer import MOST_WETNESS

Clip = dict[str, Tensor]

STEPS, BATCHES = {"content": 6000, "pitch": 3000}, {"content": (8, 224), "pitch": (24, 48)}  # crops, and their frames
LEARNING_RATE, WARMUP_STEPS, DECAY_SHARE, WEIGHT_DECAY, MOMENTUM = 3e-3, 100, 0.7, 0.05, 0.95
GAIN_DB = 4.0  # the spread of a stream's error in the singing's level
PLAIN_SHARE = 0.3  # of the content's loss, in which all directions count alike, for voices that read others
WETNESS_WEIGHT, VALID_CLIPS, REPORTS = 0.3, 64, 10
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's coefficients


class ContentLesson(nn.Module):
    """Most of Whisper's output changes no sound, so an error counts mainly as far as it moves the base's mel."""

    def __init__(self, clips: list[Clip], sensitivity: Tensor) -> None:
        super().__init__()
        self.network, self.spectrum = CausalContent(), SpeechSpectrum(MelConfig.sample_rate, MelConfig.hop)
        content = torch.cat([each["content"] for each in clips]).float()
        felt, plain = (each / (each * content.T.cov()).sum() for each in (sensitivity, torch.eye(CONTENT_WIDTH)))
        self.metric = torch.linalg.cholesky(felt.lerp(plain, PLAIN_SHARE))
        self.network.output.bias.data[:-1] = content.mean(0)

    def forward(self, batch: Clip) -> dict[str, Tensor]:
        gain = GAIN_DB / 10 * torch.randn(len(batch["decades"]), 1, 1) * self.training
        content, wetness = self.network(self.spectrum(10 ** (batch["decades"] + gain)))
        return {
            "unexplained": ((content - batch["content"]) @ self.metric).square().sum(-1).mean(),
            "wetness": WETNESS_WEIGHT * F.l1_loss(wetness, batch["wetness"].clamp(0, MOST_WETNESS)),
        }


class PitchLesson(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = CausalPitch()

    def forward(self, batch: Clip) -> dict[str, Tensor]:
        (logits, voicing), voiced = self.network(batch["spectrum"]), batch["hz"] > 0
        bins = BINS_PER_OCTAVE * (batch["hz"][voiced, None] / candidates_hz()).log2()
        return {
            "pitch": F.cross_entropy(logits[voiced], (-bins.square()).clamp(min=-30).softmax(-1)),
            "voicing": 2 * F.binary_cross_entropy_with_logits(voicing, voiced.float()),
        }


class Muon(torch.optim.Optimizer):
    """torch's own works in bfloat16, which most processors are very slow at."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), (a, b, c) = self.param_groups, NEWTON_SCHULZ
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            wide = (update.T if (is_tall := len(update) > update.shape[1]) else update) / (update.norm() + 1e-12)
            for _ in range(5):
                gram = wide @ wide.T
                wide = a * wide + (b * gram + c * gram @ gram) @ wide
            weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
            weight.sub_(wide.T if is_tall else wide, alpha=0.2 * group["lr"] * max(weight.shape) ** 0.5)


def batch_of(clips: list[Clip], crops: int, frames: int, rng: np.random.Generator) -> Clip:
    chosen = [clips[index] for index in rng.integers(len(clips), size=crops)]
    starts = rng.integers(min(map(len, chosen[0].values())) - frames + 1, size=crops)
    return {
        key: torch.stack([clip[key][start:][:frames] for clip, start in zip(chosen, starts, strict=True)]).float()
        for key in chosen[0]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=list(STEPS))
    parser.add_argument("lessons", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=FOLDER)
    parser.add_argument("--steps", type=int)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    steps, folder = args.steps or STEPS[args.network], args.lessons / args.network
    train, valid = ([*map(load_tensors, sorted(folder.glob(f"{split}-*")))] for split in ("train", "valid"))
    held_out = batch_of(valid, VALID_CLIPS, BATCHES["content"][1], rng)
    sensitivity = load_tensors(args.lessons / "sensitivity.safetensors")["content"]
    lesson = ContentLesson(valid, sensitivity) if args.network == "content" else PitchLesson()
    matrices = [each.weight for each in lesson.modules() if isinstance(each, nn.Linear) and min(each.weight.shape) > 1]
    others = [each for each in lesson.parameters() if not any(each is matrix for matrix in matrices)]
    optimizers = [Muon(matrices, {}), torch.optim.Adam(others, betas=(0.9, 0.98))]
    for step in (bar := trange(1, steps + 1, mininterval=60)):
        lesson.zero_grad()
        torch.stack([*lesson(batch_of(train, *BATCHES[args.network], rng)).values()]).sum().backward()
        nn.utils.clip_grad_norm_(lesson.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(
                step / WARMUP_STEPS, 1, (1 - step / (steps + 1)) / DECAY_SHARE
            )
            optimizer.step()
        if (steps - step) % max(steps // REPORTS, 1) == 0:
            with torch.no_grad():
                bar.write(f"{step}: " + ", ".join(f"{k} {v:.4f}" for k, v in lesson.eval()(held_out).items()))
            weights = {name: value.half() for name, value in lesson.train().network.state_dict().items()}
            save_tensors(args.output / f"{args.network}.safetensors", weights)


if __name__ == "__main__":
    main()
