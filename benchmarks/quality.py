"""Train on real singing, convert other people's recordings to each singer, and have an outside judge score them.

DATA holds train/<singer>/, test/<singer>/ and sources/. The judge is a script that takes
`conversion OUT --singing DATA` and `copy ORIGINALS OUT`, and prints its means as JSON on its last line.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from harness import hardware, melisma


def judge(script: Path, *arguments: object) -> str:
    command = [sys.executable, str(script), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--judge", type=Path, help="without one, the audio is made but not scored")
    parser.add_argument("--set", nargs="*", default=[], metavar="key=value", help="settings to train with")
    args = parser.parse_args()
    run, converted, copied = (args.out / name for name in ("run", "converted", "resynthesized"))

    lines = [
        hardware(),
        f"prepare: {melisma('prepare', args.data / 'train', '--out', run, *args.set)}",
        f"train: {melisma('train', args.data / 'train', '--out', run, '--minutes', args.minutes, *args.set)}",
    ]
    for singer in sorted(path.name for path in (args.data / "train").iterdir() if path.is_dir()):
        melisma("convert", run, args.data / "sources", "-o", converted / singer, "--singer", singer)
    melisma("resynthesize", args.data / "test", "-o", copied)
    if args.judge:
        lines.append(f"conversion: {judge(args.judge, 'conversion', converted, '--singing', args.data)}")
        lines.append(f"resynthesis: {judge(args.judge, 'copy', args.data / 'test', copied)}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
