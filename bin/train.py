#!/usr/bin/env python3
"""`melisma train` for `accelerate launch` and `torchrun`. It also runs from a checkout that is not installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from melisma.cli import main

    sys.exit(main(["train", *sys.argv[1:]]))
