"""SIGKILL one run at random moments, saves included, and compare its final weights with an unbroken run's.

The run saves at every step, so that a good share of the kills land inside a save. It needs os.fork.
"""

import argparse
import importlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

from melisma.cli import main as melisma

STEPS_PER_KILL = 6
EARLY_SHARE = 0.2  # of the kills, which come before training is under way


def train(run: Path, steps: int) -> None:
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    small = ["features.content.0.model=openai/whisper-tiny", "train.batch_size=4", "preview.clips=0"]
    sys.exit(
        melisma(
            [
                "train",
                "--out",
                str(run),
                *small,
                f"train.max_steps={steps}",
                "train.save_every=1",
                "train.valid_every=25",
            ]
        )
    )


def start(run: Path, steps: int) -> multiprocessing.process.BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=train, args=(run, steps))
    process.start()
    return process


def starts(run: Path) -> int:
    log = run / "logs" / "process-0.log"
    return log.read_text().count("Training up to") if log.exists() else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, steps = random.Random(args.seed), STEPS_PER_KILL * args.kills
    for module in (
        "melisma.training.svc.diffusion",
        "transformers.models.whisper.modeling_whisper",
        "matplotlib.figure",
    ):
        importlib.import_module(module)  # once, so that each restart is quick

    with tempfile.TemporaryDirectory() as scratch:
        unbroken, killed, in_saves = Path(scratch, "unbroken"), Path(scratch, "killed"), 0
        for _ in range(args.kills):
            before, left_over = starts(killed), set(killed.glob("*/.*.partial"))
            process = start(killed, steps)
            is_early = rng.random() < EARLY_SHARE
            while not is_early and process.is_alive() and starts(killed) == before:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 2 if is_early else 0.8))
            if not process.is_alive():
                sys.exit(f"The run ended by itself, with status {process.exitcode}, before it could be killed.")
            process.kill()
            process.join()
            in_saves += bool(set(killed.glob("*/.*.partial")) - left_over)
        for run in (killed, unbroken):
            (process := start(run, steps)).join()
        for file in (f"checkpoints/step-{steps:08d}/state.safetensors", "voice/model.safetensors"):
            expected, found = load_file(unbroken / file), load_file(killed / file)
            if expected.keys() != found.keys() or not all(torch.equal(expected[key], found[key]) for key in expected):
                sys.exit(f"{file} differs from the unbroken run's.")
    print(f"{args.kills} kills, {in_saves} inside a save. At step {steps} every tensor equals the unbroken run's.")


if __name__ == "__main__":
    main()
