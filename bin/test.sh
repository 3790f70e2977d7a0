#!/usr/bin/env bash
# Set up .venv if needed, lint, type-check and test.
#   bin/test.sh [--all] [PYTEST ARGUMENTS]      --all adds the slow tests
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

selection=(-m "not slow")
if [[ ${1:-} == --all ]]; then
  selection=(-m "")
  shift
fi
bin/setup.sh app,dev,live,onnx,praat,separate,wandb
export PATH="$PWD/.venv/bin:$PATH"
if ! command -v chromium >/dev/null; then  # the studio's tests fail without a browser
  playwright install --only-shell chromium
fi
ruff check .
ruff format --check .
mypy
# A file stays with one worker, which makes its fixtures once. Each worker has a core.
export OMP_NUM_THREADS=1 PYTHONPATH="$PWD/tests/startup"
pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "${selection[@]}" "$@"
