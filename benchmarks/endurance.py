"""An hour of blocks through one stream: its time for a block, its memory and its latency, as they go."""

import argparse
from pathlib import Path

import numpy as np
import psutil
import torch
from harness import hardware
from live import RATE, click_ms, read, sung_live

from melisma import Voice
from melisma.io.allocator import keep_freed_memory

REPORTS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    parser.add_argument("song", type=Path, help="sung over and over")
    parser.add_argument("--minutes", type=float, default=60)
    args = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()  # as the commands do
    voice, audio, rate = Voice.load(args.voice, "cpu"), read(args.song), RATE
    stream, repeats = voice.stream(rate, voice.singers[0], "auto"), 60 * args.minutes * rate / len(audio) / REPORTS
    print(f"one of {hardware()}")
    for report in range(1, REPORTS + 1):
        loads = list[float]()
        for _ in range(max(round(repeats), 1)):
            sung_live(stream, audio, loads)
        stream.process(np.zeros(rate, np.float32))
        print(
            f"{args.minutes * report / REPORTS:.0f} minutes: median load {np.median(loads):.2f}, "
            f"{psutil.Process().memory_info().rss / 1e6:.0f} MB, a click comes {click_ms(stream):.1f} ms late",
            flush=True,
        )


if __name__ == "__main__":
    main()
