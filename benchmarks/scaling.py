"""Time and peak memory of converting and of preparing, at one length and at ten times that.

The audio is SONG repeated. Each figure is a whole command, start-up included.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import Cost, hardware, melisma

from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.audio.writing import write_audio

RATE = 44_100
MAX_TIME_RATIO, MAX_MEMORY_RATIO, MAX_GB = 11, 1.5, 2


def verdict(job: str, minutes: float, short: Cost, long: Cost) -> str:
    time, memory = long.seconds / short.seconds, long.peak_gb / short.peak_gb
    met = time <= MAX_TIME_RATIO and memory <= MAX_MEMORY_RATIO and long.peak_gb < MAX_GB
    figures = f"{minutes:g} min in {short}; {10 * minutes:g} min in {long}; ratios {time:.1f} and {memory:.2f}"
    return f"{job}: {figures}: {'met' if met else 'MISSED'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    parser.add_argument("song", type=Path)
    parser.add_argument("--singer", help="needed if the voice has several")
    parser.add_argument("--minutes", type=float, default=4)
    args = parser.parse_args()
    song = np.concatenate(list(scan_audio(open_audio(args.song)).mono(RATE)))
    singer = ["--singer", args.singer] if args.singer else []

    converting, preparing = [], []
    for minutes in (args.minutes, 10 * args.minutes):
        with tempfile.TemporaryDirectory() as scratch:
            long, samples = Path(scratch, "recordings", "long.wav"), round(minutes * 60 * RATE)
            write_audio(long, (song[: samples - start] for start in range(0, samples, len(song))), RATE)
            converting.append(melisma("convert", args.voice, long, "-o", Path(scratch, "out.wav"), *singer))
            preparing.append(melisma("prepare", long.parent, "--out", Path(scratch, "run")))
    print(
        hardware(),
        verdict("convert", args.minutes, *converting),
        verdict("prepare", args.minutes, *preparing),
        sep="\n",
    )


if __name__ == "__main__":
    main()
