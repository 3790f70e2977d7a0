#!/usr/bin/env bash
# Export a voice as a Space, and start that folder on this machine.
#   egs/space/run.sh VOICE DIR
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
(($# == 2)) || { echo "Usage: $0 VOICE DIR" >&2; exit 2; }

"$root/bin/setup.sh" app
"$root/.venv/bin/melisma" export-space "$1" -o "$2"
exec "$root/.venv/bin/python" "$2/app.py"
