"""How long everything in `melisma train` takes but its steps: the start, preparation, validation, preview and saving.

It times runs of one step, each with an empty cache. With --release, an earlier checkout takes turns with this one.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import hardware, melisma_command, seconds

from melisma.io.openmp import WAITS

TURNS = 3


def one_step(checkout: Path, recordings: Path) -> float:
    environment = {name: value for name, value in os.environ.items() if name not in WAITS}  # each sets its own
    environment["PYTHONPATH"] = str(checkout.absolute())
    command = melisma_command("train", recordings.absolute(), "train.max_steps=1")
    with tempfile.TemporaryDirectory() as folder:
        return seconds(lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="about two minutes of singing")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier commit")
    args = parser.parse_args()
    checkouts = [Path(__file__).absolute().parent.parent, *filter(None, [args.release])]
    times = np.median([[one_step(checkout, args.recordings) for checkout in checkouts] for _ in range(TURNS)], 0)
    print(f"{hardware()}, median of {TURNS}")
    for checkout, time in zip(checkouts, times, strict=True):
        print(f"{checkout.name}: {time:.1f} s")


if __name__ == "__main__":
    main()
