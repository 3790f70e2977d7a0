"""Running Melisma's commands as a user does, and measuring them from outside."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from melisma.io.devices import core_count

SCORING = Path(__file__).parent / "scoring.py"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float  # resident memory

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.2f} GB"


def melisma_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "melisma", *map(str, arguments)]


def melisma(*arguments: object) -> Cost:
    began = time.monotonic()
    process = subprocess.Popen(melisma_command(*arguments))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"melisma {arguments[0]} failed")
    return Cost(time.monotonic() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def now() -> float:
    """Once an accelerator has done all that it was given."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.monotonic()


def seconds(work: Callable[[], object], runs: int = 1) -> float:
    def once() -> float:
        began = now()
        work()
        return now() - began

    return statistics.median(once() for _ in range(runs))


def add_judge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--judge", type=Path, default=SCORING, help="another script with scoring.py's arguments")


def judge(script: Path, *arguments: object) -> dict[str, float]:
    """The scores are made in a process of their own, whose models then weigh on no measurement."""
    command = [sys.executable, str(script), *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        print(f"{script} failed, so nothing is scored.", file=sys.stderr)
    return {} if done.returncode else json.loads(done.stdout.splitlines()[-1])


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{core_count()} cores of {name}"
