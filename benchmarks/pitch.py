"""The pitch tracker against a recording's true pitch: a CSV of seconds and hertz, with 0 where unvoiced."""

import argparse
from pathlib import Path

import mir_eval
import numpy as np

from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig, PitchConfig
from melisma.features.pitch import PitchTracker
from melisma.inference.analysis import analyse_song

FIGURES = ("Raw Pitch Accuracy", "Voicing Recall", "Voicing False Alarm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--tracker", choices=["swift", "praat"], default="swift")
    args = parser.parse_args()
    config = FeatureConfig(pitch=PitchConfig(args.tracker))
    melody = analyse_song(open_audio(args.recording), config, PitchTracker(config.pitch, config.mel)).melody
    times = (np.arange(len(melody)) + 0.5) / config.mel.frame_rate
    # An unvoiced frame gets no credit for its pitch, since it would not be sung.
    scores = mir_eval.melody.evaluate(
        *np.loadtxt(args.truth, delimiter=",").T, times, (melody.pitch * melody.voiced).numpy()
    )
    print(", ".join(f"{figure.lower()} {scores[figure]:.3f}" for figure in FIGURES))


if __name__ == "__main__":
    main()
