#!/usr/bin/env bash
# Make .venv with the tested versions, unless it is already up to date.
#   bin/setup.sh [EXTRAS]      such as app, or app,praat
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

extras=${1:-}
stamp=".venv/.installed-${extras:-base}"
wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit 0

if [[ ! -x .venv/bin/pip ]]; then
  for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ""; do
    [[ -n $python ]] || { echo "Melisma needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2; exit 1; }
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv .venv
fi
echo "Installing Melisma into .venv. The first time, this takes a few minutes."
.venv/bin/pip install --quiet --constraint constraints.txt --editable ".${extras:+[$extras]}"
echo "$wanted" >"$stamp"
