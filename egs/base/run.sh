#!/usr/bin/env bash
# Make the data, and train a base model on it. The same command resumes.
#   egs/base/run.sh SPEAKERS [OUT] [options and key=value settings of melisma train]
# SINGERS=FOLDER in the environment adds real singers, and data.rooms=FOLDER real rooms.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
[[ -d ${1:-} ]] || { echo "Error: Name a folder that has a folder for each speaker: $0 SPEAKERS [OUT]" >&2; exit 2; }
speakers=$1 out=runs/base
shift
if (($#)) && [[ $1 != -* && $1 != *=* ]]; then out=$1; shift; fi

"$here/../../bin/setup.sh"
export PATH="$here/../../.venv/bin:$PATH"
OMP_NUM_THREADS=1 python "$here/make_data.py" "$speakers" "$out/data" ${SINGERS:+--singers "$SINGERS"}
melisma train "$out/data/train" --config "$here/base.json" --out "$out/run" "data.valid_sets.unseen=$out/data/valid" "$@"
