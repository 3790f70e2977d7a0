"""How long torch's threads wait awake for more work. OpenMP reads this once, when torch is first imported."""

import os

# By default they spin for milliseconds. Beside another busy process, a spinning thread holds the core that the thread
# it waits for needs. Sleeping at once costs time on an idle machine, so they spin across only the shortest gaps.
WAITS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "1"}  # GNU's, in spins; LLVM's and Intel's, in milliseconds


def limit_spinning() -> None:
    """Unless the user has chosen for themselves."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in WAITS.items():
            os.environ.setdefault(name, value)
