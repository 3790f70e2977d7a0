"""Train on real singing, convert other people's recordings to each singer, and score them.

DATA holds train/<singer>/ and sources/. A run that has had its minutes is not trained again, so one can be scored with
several options. What follows `--` goes to `melisma convert`.
"""

import argparse
import sys
from pathlib import Path

from harness import add_judge, hardware, judge, melisma


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--singer", help="train on this singer alone")
    parser.add_argument("--config", type=Path, help="to train with")
    parser.add_argument("--sources", type=Path, help="to convert in place of DATA/sources")
    parser.add_argument("--words", action="store_true", help="also score the words; for English speech")
    add_judge(parser)
    split = [*sys.argv, "--"].index("--")
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    recordings, sources = args.data / "train" / (args.singer or ""), args.sources or args.data / "sources"
    run, converted = args.out / "run", args.out / "converted"
    training = [recordings, "--out", run, *(["--config", args.config] if args.config else [])]

    lines = [
        hardware(),
        f"prepare: {melisma('prepare', *training)}",
        f"train: {melisma('train', *training, '--minutes', args.minutes)}",
    ]
    for singer in [args.singer] if args.singer else sorted(path.name for path in recordings.iterdir() if path.is_dir()):
        melisma("convert", run, sources, "-o", converted / singer, "--singer", singer, *options)
    scored = ["conversion", converted, "--singing", args.data, "--sources", sources, *["--words"] * args.words]
    lines.append(str(judge(args.judge, *scored)))
    print("\n".join(lines))


if __name__ == "__main__":
    main()
