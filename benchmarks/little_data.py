"""A voice from the first 30 s of each singer, and one from the first 20 s as a reference, with no training.

DATA holds train/<singer>/ and sources/. What follows `--` goes to `melisma train`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import soundfile
from harness import add_judge, hardware, judge, melisma

from melisma import Voice
from melisma.audio.folders import audio_files

TRAINING_SECONDS, REFERENCE_SECONDS = 30, 20


def write_start(singer: Path, seconds: int, path: Path) -> Path:
    files = audio_files(singer)
    rate = soundfile.info(files[0]).samplerate
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate([soundfile.read(file)[0] for file in files])[: seconds * rate], rate, "PCM_24")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/little-data"))
    parser.add_argument("--speech", type=Path, help="English sentences to convert as well")
    add_judge(parser)
    split = [*sys.argv, "--"].index("--")
    args, settings = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    cases = {"songs": args.data / "sources", "reference": args.data / "sources", "speech": args.speech}
    cases, base, lines = {name: folder for name, folder in cases.items() if folder}, Voice.load("base"), [hardware()]
    for singer in sorted(path for path in (args.data / "train").iterdir() if path.is_dir()):
        recordings = write_start(singer, TRAINING_SECONDS, args.out / "recordings" / singer.name / "take.wav").parent
        clip = write_start(singer, REFERENCE_SECONDS, args.out / "clips" / f"{singer.name}.wav")
        run = args.out / "runs" / singer.name
        lines.append(f"{singer.name}: {melisma('train', recordings, '--out', run, *settings)}")
        tuned = Voice.load(run)
        for name, folder in cases.items():
            voice, reference = (base, clip) if name == "reference" else (tuned, None)
            for song in audio_files(folder):
                voice.convert_file(song, args.out / name / singer.name / f"{song.stem}.wav", reference=reference)
    for name, folder in cases.items():
        scored = [args.out / name, "--singing", args.data, "--sources", folder, *["--words"] * (name == "speech")]
        lines.append(f"{name}: {judge(args.judge, 'conversion', *scored)}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
