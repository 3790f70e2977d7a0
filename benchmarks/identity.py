"""Convert between singers of one range, with no shift, so that pitch cannot pass for identity.

DATA holds references/<singer>.flac, train/<singer>/, sources/<singer>.flac and enrol/<singer>/, each of other songs.
Singers whose names agree up to the first hyphen share a range. What follows `--` goes to `melisma convert`.
"""

import argparse
import shutil
import sys
from pathlib import Path

from harness import add_judge, hardware, judge, melisma


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/identity"))
    parser.add_argument("--train", action="store_true", help="train a voice for each singer, in place of a reference")
    parser.add_argument("--base", default="base", help="the base model that takes the references")
    parser.add_argument("--sources", type=Path, help="spoilt copies to convert; they are scored against DATA/sources")
    add_judge(parser)
    split = [*sys.argv, "--"].index("--")
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    songs, converted = sorted((args.sources or args.data / "sources").iterdir()), args.out / "converted"
    for reference in sorted((args.data / "references").iterdir()):
        target, voice = reference.stem, [args.base, "--reference", reference]
        if args.train:
            melisma("train", args.data / "train" / target, "--singer", target, "--out", args.out / "runs" / target)
            voice = [args.out / "runs" / target]
        shutil.rmtree(given := args.out / "given", ignore_errors=True)
        given.mkdir(parents=True)
        for song in songs:
            if song.stem != target and song.stem.partition("-")[0] == target.partition("-")[0]:
                shutil.copy(song, given)
        melisma("convert", voice[0], given, "-o", converted / target, "--shift", 0, *voice[1:], *options)
    print(hardware(), judge(args.judge, "identity", converted, "--voices", args.data), sep="\n")


if __name__ == "__main__":
    main()
