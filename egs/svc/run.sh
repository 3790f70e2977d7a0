#!/usr/bin/env bash
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

usage() {
  cat <<'TEXT'
Set up .venv if needed, prepare, train and convert.

  egs/svc/run.sh [OPTIONS] [RECORDINGS [SONG]] [key=value ...]

With no RECORDINGS it trains two built-in singers. With no SONG it converts a synthesised phrase.

  --stage N        the first stage to run: 0 set up, 1 prepare, 2 train, 3 convert (default: 0)
  --stop-stage N   the last stage to run (default: 3)
  --minutes N      total time to train (default: 1 to 10, by the amount of audio)
  --out RUN        the run's folder (default: runs/<the folder's name>)
  --config FILE    settings (default: egs/svc/diffusion.json)
  --singer NAME    the singer to convert to (default: each in turn)
TEXT
}
fail() { echo "Error: $1" >&2; exit 2; }

stage=0 stop_stage=3 run="" singer="" config="$root/egs/svc/diffusion.json" paths=() settings=()
while (($#)); do
  case $1 in
    -h | --help) usage; exit ;;
    --stage | --stop-stage | --minutes | --out | --config | --singer)
      (($# > 1)) || fail "$1 needs a value."
      case $1 in
        --stage) stage=$2 ;;
        --stop-stage) stop_stage=$2 ;;
        --minutes) settings+=("train.max_minutes=$2") ;;
        --out) run=$2 ;;
        --config) config=$2 ;;
        --singer) singer=$2 ;;
      esac
      shift ;;
    -*) fail "There is no option $1. See: $0 --help" ;;
    *) if [[ $1 == *=* && ! -e $1 ]]; then settings+=("$1"); else paths+=("$1"); fi ;;
  esac
  shift
done
recordings=${paths[0]:-} song=${paths[1]:-}
((${#paths[@]} <= 2)) || fail "Expected RECORDINGS and SONG only. Put quotes around a path with spaces."
[[ $stage$stop_stage == [0-3][0-3] ]] || fail "Stages run from 0 to 3."
[[ -z $recordings || -d $recordings ]] || fail "There is no folder $recordings. Name the folder that holds the recordings."
[[ -z $song || -e $song ]] || fail "There is no song $song. Check the path."
settings+=("run.dir=${run:-null}")  # a run that is not named here refuses another folder of its recordings' name
[[ -n $run ]] || run=runs/$(if [[ -n $recordings ]]; then basename "$(cd "$recordings" && pwd)"; else echo built-in; fi)

wanted() { ((stage <= $1 && $1 <= stop_stage)); }
with_run() { melisma "$1" --config "$config" ${recordings:+"$recordings"} "${settings[@]}"; }
export PATH="$root/.venv/bin:$PATH"

if wanted 0 || ! command -v melisma >/dev/null; then "$root/bin/setup.sh"; fi
if wanted 1 && ! wanted 2; then with_run prepare; fi  # training prepares by itself
if wanted 2; then with_run train; fi
if wanted 3; then python "$root/egs/svc/convert.py" "$run" "$song" "$singer"; fi
