"""The time and peak memory of a whole `melisma convert` with three parts, beside that of the lead alone.

The audio is SONG repeated. What follows `--` goes to `melisma convert`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import hardware, melisma

from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.audio.writing import write_audio

RATE = 44_100
PARTS = ("--tune", "auto", "--harmony", "third-above", "--harmony", "fourth-below", "--double", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    parser.add_argument("song", type=Path)
    parser.add_argument("--minutes", type=float, default=3)
    split = [*sys.argv, "--"].index("--")
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    song = np.concatenate(list(scan_audio(open_audio(args.song)).mono(RATE)))
    with tempfile.TemporaryDirectory() as scratch:
        write_audio(long := Path(scratch, "song.wav"), [np.resize(song, round(args.minutes * 60 * RATE))], RATE)
        command = ["convert", args.voice, long, "-o", Path(scratch, "out.wav"), *options]
        alone, arranged = melisma(*command), melisma(*command, *PARTS)
    print(hardware(), f"the lead alone: {alone}", f"with two harmonies, a double and their mix: {arranged}", sep="\n")


if __name__ == "__main__":
    main()
