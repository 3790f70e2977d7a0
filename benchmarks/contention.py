"""Training and conversion beside one busy process, against an idle machine.

Two workers take turns, so that a drift in the machine's speed hits both alike. One has Melisma's setting for waiting
threads, and the other GNU OpenMP's default. Run it on two cores, as in `taskset -c 0,1 python ...`.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

from harness import hardware

from melisma import Voice
from melisma.config.loader import load_config
from melisma.io.allocator import keep_freed_memory
from melisma.training.svc.diffusion import DiffusionTrainer

WORKERS = {"Melisma": {}, "OpenMP's default": {"GOMP_SPINCOUNT": "300000"}}
STEPS_PER_TURN = 5
MAX_BUSY_RATIO, MAX_IDLE_RATIO = 2.2, 1.05


def convert(turns: Connection, args: argparse.Namespace, folder: Path) -> None:
    keep_freed_memory()  # as the commands do
    voice = Voice.load(args.voice, "cpu")
    while True:
        voice.convert_file(args.song, folder / "out.wav", voice.singers[0])
        turns.send("done")
        turns.recv()


def train(turns: Connection, args: argparse.Namespace, folder: Path) -> None:
    class TakingTurns(DiffusionTrainer):
        def load_batch(self, step: int, positions: range) -> Any:
            if step and step % STEPS_PER_TURN == 0:
                turns.send("done")
                turns.recv()
            return super().load_batch(step, positions)

    endless = [f"train.{key}=1000000" for key in ("max_steps", "valid_every", "save_every", "save_minutes")]
    TakingTurns(load_config(None, [f"run.dir={folder}", "train.device=cpu", *endless])).run()


def measure(job: Any, args: argparse.Namespace, scratch: Path) -> dict[tuple[str, bool], list[float]]:
    """The seconds of each turn, by worker and by whether the machine was busy."""
    context, turns, times = multiprocessing.get_context("spawn"), {}, defaultdict(list)
    for number, (name, environment) in enumerate(WORKERS.items()):
        turns[name], theirs = context.Pipe()
        with patch.dict(os.environ, environment):
            context.Process(target=job, args=(theirs, args, scratch / f"{job.__name__}-{number}"), daemon=True).start()
        turns[name].recv()
    for round_ in range(2 * args.rounds):
        rival = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if round_ % 2 else None
        for name in list(turns)[:: 1 if round_ % 4 < 2 else -1]:
            began = time.monotonic()
            turns[name].send("go")
            turns[name].recv()
            times[name, bool(rival)].append(time.monotonic() - began)
        if rival:
            rival.kill()
            rival.wait()
    for worker in multiprocessing.active_children():
        worker.kill()
    return times


def ratio(these: list[float], those: list[float]) -> float:
    return statistics.median(this / that for this, that in zip(these, those, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="one trained with the default config")
    parser.add_argument("song", type=Path, help="about 30 s long")
    parser.add_argument("--rounds", type=int, default=12)
    args = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for job in (train, convert):
            times = measure(job, args, Path(scratch))
            for name in WORKERS:
                busy = ratio(times[name, True], times[name, False])
                idle = ratio(times[name, False], times["OpenMP's default", False])
                verdict = "met" if busy <= MAX_BUSY_RATIO and idle <= MAX_IDLE_RATIO else "MISSED"
                print(
                    f"{job.__name__}, {name}: {statistics.median(times[name, False]):.2f} s a turn when idle, "
                    f"{idle:.2f}x the default's; {busy:.2f}x as long when busy: {verdict}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
