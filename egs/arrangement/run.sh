#!/usr/bin/env bash
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<'TEXT'
A cover by the built-in singers: a tuned lead, two harmonies, a double and a backing.

  egs/arrangement/run.sh [key=value settings of melisma train]

The voice is trained once, in runs/built-in. The song, the stems, the mix and a plot go into runs/arrangement.
TEXT
  exit
fi

"$here/../../bin/setup.sh"
export PATH="$here/../../.venv/bin:$PATH"
out=runs/arrangement
python "$here/make_song.py" $out
melisma train "$@"
melisma convert runs/built-in $out/vocal.wav -o $out/cover.wav --singer alto --shift 12 --tune auto \
  --harmony third-above --harmony sixth-below:baritone --double 1 \
  --backing $out/band.wav --reverb 0.2 --pitch-out $out/notes.mid
python "$here/plot.py" $out/vocal.wav $out/cover.wav $out/pitch.png --shift 12
echo "The cover is $out/cover.mix.wav, and its pitch is drawn in $out/pitch.png"
