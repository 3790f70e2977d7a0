#!/usr/bin/env bash
# Set up .venv if needed, and train a vocoder into runs/<the folder's name>-<the recipe>.
#   egs/vocoder/run.sh gan|wavernn RECORDINGS [OPTIONS OF melisma train]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
[[ ${1:-} =~ ^(gan|wavernn)$ && -d ${2:-} ]] || { echo "Usage: $0 gan|wavernn RECORDINGS [OPTIONS]" >&2; exit 2; }

"$root/bin/setup.sh"
run=runs/$(basename "$(cd "$2" && pwd)")-$1
exec "$root/.venv/bin/melisma" train "$2" --config "$root/egs/vocoder/$1.json" --out "$run" "${@:3}"
