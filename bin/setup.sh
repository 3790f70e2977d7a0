#!/usr/bin/env bash
# Make .venv with the tested versions, unless it is already up to date.
#   bin/setup.sh [EXTRAS]      such as app, or app,praat
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

extras=${1:-}
stamp=".venv/.installed-${extras:-base}"
wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit 0

fail() { printf '%s\n' "$@" >&2; exit 1; }
# torch and onnxruntime have no wheels outside these Pythons and Macs.
pythons="3.11 to 3.14"
has_wheels() { "$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' 2>/dev/null; }

if [[ $(uname -s) == Darwin ]]; then
  [[ $(uname -m) == arm64 ]] || fail "PyTorch has no wheels for an Intel Mac, nor for a terminal that runs under Rosetta." \
    "Use a native terminal on Apple silicon, or Linux in a virtual machine."
  macos=$(sw_vers -productVersion)
  ((${macos%%.*} >= 14)) || fail "PyTorch's wheels need macOS 14 or later, and this is $macos. Update it."
fi

unfinished=.venv/.unfinished  # only a .venv that this script began, and never finished, is its to delete
clear_unfinished() { [[ ! -e $unfinished ]] || rm -rf .venv; }
clear_unfinished
trap clear_unfinished EXIT

if [[ -e .venv ]]; then
  [[ -x .venv/bin/pip ]] && has_wheels .venv/bin/python ||
    fail "$PWD/.venv has no pip, or no working Python from $pythons. Delete it, and run this again."
else
  candidates=(python3 python3.14 python3.13 python3.12 python3.11)
  [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
  for python in "${candidates[@]}" ""; do
    [[ -n $python ]] || fail "Melisma needs a Python from $pythons: PyTorch has wheels for no later one." \
      "Found: $("${candidates[0]}" --version 2>&1 || true). Install one, or set PYTHON to its path."
    has_wheels "$python" && break
  done
  mkdir .venv && touch "$unfinished"
  "$python" -m venv .venv || fail "$python cannot make a virtual environment. On Debian or Ubuntu, install python3-venv."
fi
echo "Installing Melisma into .venv. The first time, this takes a few minutes."
.venv/bin/pip install --quiet --constraint constraints.txt --editable ".${extras:+[$extras]}" ||
  fail "Installing failed; pip's reason is above. Check the connection and the space on the disk, and run this again." \
    "If it found no version of a package, this system has no wheels for it: see the README."
rm -f "$unfinished"
echo "$wanted" >"$stamp"
