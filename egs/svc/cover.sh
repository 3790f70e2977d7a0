#!/usr/bin/env bash
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

usage() {
  cat <<'TEXT'
From a singer's recordings and a song to a finished cover.

  egs/svc/cover.sh RECORDINGS SONG [options of melisma convert] [key=value settings of melisma train]

SONG is a dry vocal, with --backing TRACK; or a full song, with --separate.
The voice is trained once, in runs/<the folder's name>. The cover goes into covers/ there.
TEXT
}
fail() { echo "Error: $1" >&2; exit 2; }

[[ ${1:-} != -h && ${1:-} != --help ]] || { usage; exit; }
(($# >= 2)) || fail "Name the recordings and the song. See: $0 --help"
recordings=$1 song=$2 options=() settings=() extras=""
shift 2
[[ -d $recordings ]] || fail "There is no folder $recordings. Name the folder that holds the recordings."
[[ -f $song ]] || fail "There is no song $song. Check the path."
for word in "$@"; do
  if [[ $word =~ ^[a-z_]+(\.[a-z_0-9]+)*= && ! -e $word ]]; then settings+=("$word"); else options+=("$word"); fi
  [[ $word != --separate ]] || extras=separate
done

"$root/bin/setup.sh" "$extras"
export PATH="$root/.venv/bin:$PATH"
run=runs/$(basename "$(cd "$recordings" && pwd)") name=$(basename "$song")
[[ $extras == separate ]] || melisma check "$song"
melisma train "$recordings" ${settings[@]+"${settings[@]}"}
melisma convert "$run" "$song" -o "$run/covers/${name%.*}.wav" --gate auto ${options[@]+"${options[@]}"}
