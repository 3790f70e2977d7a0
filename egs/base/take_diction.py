"""Write the diction that a run has learnt as a file of its own, which is how the package holds it."""

import argparse
from pathlib import Path

from melisma.formats.voice import load_bundle
from melisma.io.tensors import save_tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path, help="a new .safetensors file")
    args = parser.parse_args()
    if args.file.exists():
        parser.error(f"{args.file} exists already")
    if not (diction := load_bundle(args.run).model.diction):
        parser.error(f"{args.run} has no diction. Train it with diction.json")
    save_tensors(args.file, diction.state_dict())


if __name__ == "__main__":
    main()
