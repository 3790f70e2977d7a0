"""How long `melisma --help` takes. The target is half a second."""

import statistics
import subprocess
import time

from harness import hardware, melisma_command

RUNS = 11


def seconds() -> float:
    began = time.monotonic()
    subprocess.run(melisma_command("--help"), check=True, capture_output=True)
    return time.monotonic() - began


if __name__ == "__main__":
    print(f"{hardware()}: median of {RUNS}, {statistics.median(seconds() for _ in range(RUNS)):.3f} s")
