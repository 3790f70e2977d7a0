"""`python -m melisma`, which is also what `torchrun -m melisma` runs."""

import sys

from melisma.cli import main

if __name__ == "__main__":
    sys.exit(main())
