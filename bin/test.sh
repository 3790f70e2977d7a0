#!/usr/bin/env bash
# Install what the tests need, lint, type-check and test.
#   bin/test.sh [--all] [PYTEST ARGUMENTS]      --all adds the slow tests
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

selection=(-m "not slow")
if [[ ${1:-} == --all ]]; then
  selection=(-m "")
  shift
fi
bin/setup.sh app,dev,live,praat,separate,wandb
export PATH="$PWD/.venv/bin:$PATH"

# From Debian's or Ubuntu's packages, if that needs no password.
install_packages() {
  local as_root=(env)
  [[ $(id -u) == 0 ]] || as_root=(sudo -n env)
  command -v apt-get >/dev/null || return 1
  echo "Installing $* for the tests."
  {
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  } >>.venv/install.log 2>&1
}

missing=()
browser=(chromium fonts-dejavu-core)
sound=(pulseaudio pulseaudio-utils libasound2-plugins libportaudio2)
command -v chromium >/dev/null || install_packages "${browser[@]}" || true
if ! command -v chromium >/dev/null && ! playwright install --only-shell chromium >>.venv/install.log 2>&1; then
  export MELISMA_NO_BROWSER=1
  missing+=("The studio's browser tests need Chromium: sudo apt-get install ${browser[*]}"
    "  or, on any system: .venv/bin/playwright install --with-deps --only-shell chromium")
fi
if ! command -v pulseaudio >/dev/null && ! install_packages "${sound[@]}"; then
  missing+=("The tests of live devices need PulseAudio, on Linux: sudo apt-get install ${sound[*]}")
fi

name_what_is_missing() {
  ((${#missing[@]})) || return 0
  printf '%s\n' "" "Some tests were not run, since this could not be installed (.venv/install.log has why):" \
    "${missing[@]}" >&2
  [[ -z ${CI:-} ]] || exit 1 # there, nobody reads a warning
}
trap name_what_is_missing EXIT

ruff check .
ruff format --check .
mypy
# A file stays with one worker, which makes its fixtures once. Each worker has a core.
export OMP_NUM_THREADS=1 PYTHONPATH="$PWD/tests/startup"
pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "${selection[@]}" "$@"
