"""Draw the pitch of a cover's stems, as it is measured from their audio."""

import argparse
import glob
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig
from melisma.dsp.scales import note_name, to_hz, to_midi
from melisma.features.pitch import PitchTracker
from melisma.inference.analysis import melody_of

FEATURES = FeatureConfig()
COLOURS = ("#5b3fd6", "#e0a030", "#2a9d6f", "#d6503f", "#3f8fd6")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("lead", type=Path, help="its parts are found beside it")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--shift", type=float, default=0, help="semitones by which the source is drawn higher")
    args, tracker = parser.parse_args(), PitchTracker(FEATURES.pitch, FEATURES.mel)
    parts = sorted(args.lead.parent.glob(f"{glob.escape(args.lead.stem)}.*-[0-9]{args.lead.suffix}"))
    figure = Figure(figsize=(11, 5), layout="constrained")
    axis, curves = figure.subplots(), list[float]()

    def draw(path: Path, name: str, colour: str, width: float, shift: float = 0) -> None:
        melody = melody_of(scan_audio(open_audio(path)), FEATURES, tracker)
        pitch = np.where(melody.voiced, to_midi(melody.pitch.numpy()) + shift, np.nan)
        curves.extend(pitch)
        axis.plot((np.arange(len(pitch)) + 0.5) / FEATURES.mel.frame_rate, pitch, colour, linewidth=width, label=name)

    draw(args.source, f"source {args.shift:+g}" if args.shift else "source", "#c4c4c4", 3, args.shift)
    for number, path in enumerate([args.lead, *parts]):
        name = path.suffixes[-2][1:] if number else "lead"
        draw(path, name, COLOURS[number % len(COLOURS)], 0.7 if name.startswith("double") else 1.3)
    low, high = np.nanpercentile(curves, [0.5, 99.5])
    notes = np.arange(round(low) - 1, round(high) + 2)
    axis.set_yticks(notes, [note_name(hz) for hz in to_hz(notes)], fontsize=8)
    axis.set(xlabel="seconds", ylim=(notes[0], notes[-1]))
    axis.grid(axis="y", color="#eeeeee")
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
