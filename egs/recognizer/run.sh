#!/usr/bin/env bash
# Set up .venv if needed, and train a recogniser into runs/<the folder's name>-recognizer.
#   egs/recognizer/run.sh RECORDINGS [OPTIONS OF melisma train]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
[[ -d ${1:-} ]] || { echo "Usage: $0 RECORDINGS [OPTIONS]" >&2; exit 2; }

"$root/bin/setup.sh"
run=runs/$(basename "$(cd "$1" && pwd)")-recognizer
exec "$root/.venv/bin/melisma" train "$1" --config "$root/egs/recognizer/whisper_ctc.json" --out "$run" "${@:2}"
