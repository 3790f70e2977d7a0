"""Fit the speaker model of `melisma evaluate`: LDA on the statistics of a few seconds of each voice.

python egs/timbre/train_timbre.py SPEAKERS... [-o melisma/evaluation/timbre_model]

Each of SPEAKERS has a folder for each person. Every voice is also heard at another pitch and through another
microphone, so that neither of those passes for who it is.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import fft, linalg
from tqdm import tqdm

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig, PitchConfig
from melisma.dsp.psola import PitchShifter
from melisma.evaluation.timbre import FOLDER, MEL, FrameStatistics, pooled
from melisma.features.pitch import PitchTracker
from melisma.io.tensors import WEIGHTS, save_tensors

PART_SECONDS, MOST_PARTS = 12, 3  # that are taken of each person
EXAMPLE_SECONDS = 2.5  # of active frames
SHIFTS = (-3, 9)  # semitones; people sing higher than they speak
EQUALISER_DB, EQUALISER_BANDS = 3.0, 6
SHRINKAGE, DIMENSIONS = 0.1, 128


def parts_of(folder: Path) -> Iterator[np.ndarray]:
    takes = (
        scan_audio(open_audio(file)).levelled(MEL.sample_rate, FeatureConfig.level) for file in audio_files(folder)
    )
    audio, size = np.concatenate([block for take in takes for block in take]), PART_SECONDS * MEL.sample_rate
    for part in np.array_split(audio[: MOST_PARTS * size], np.clip(len(audio) // size, 1, MOST_PARTS)):
        yield part[: len(part) // MEL.hop * MEL.hop]


def altered(audio: np.ndarray, tracker: PitchTracker, random: np.random.Generator) -> np.ndarray:
    melody, ratio = tracker(audio), 2 ** (random.uniform(*SHIFTS) / 12)
    shifted = PitchShifter(MEL, tracker.config.low_hz)(audio, melody.pitch.numpy(), melody.voiced.numpy(), ratio)
    hz, knots = fft.rfftfreq(len(audio), 1 / MEL.sample_rate), np.geomspace(100, 8000, EQUALISER_BANDS)
    gain = 10 ** (np.interp(hz, knots, random.normal(0, EQUALISER_DB, EQUALISER_BANDS)) / 20)
    return fft.irfft(fft.rfft(shifted) * gain, len(audio)).astype(np.float32)


def examples_of(folder: Path, statistics: FrameStatistics, tracker: PitchTracker, seed: int) -> np.ndarray:
    """[examples, D]"""
    random, examples = np.random.default_rng(seed), []
    for part in parts_of(folder):
        for audio in (part, altered(part, tracker, random)):
            frames = statistics.frames(audio, MEL.sample_rate)
            examples += map(
                pooled, np.array_split(frames, max(len(frames) // round(EXAMPLE_SECONDS * MEL.frame_rate), 1))
            )
    return np.array(examples, float)


def fit(people: list[np.ndarray]) -> dict[str, np.ndarray]:
    """The directions in which people differ most, against how much each one's own examples do."""
    means = np.array([each.mean(0) for each in people])
    within = np.cov(np.concatenate([each - each.mean(0) for each in people]).T)
    within = (1 - SHRINKAGE) * within + SHRINKAGE * np.diag(np.diag(within))
    return {"mean": means.mean(0), "projection": linalg.eigh(np.cov(means.T), within)[1][:, -DIMENSIONS:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speakers", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, default=FOLDER)
    args = parser.parse_args()
    folders = [folder for each in args.speakers for folder in sorted(each.iterdir()) if folder.is_dir()]
    statistics, tracker = FrameStatistics(torch.device("cpu")), PitchTracker(PitchConfig(), MEL)
    people = [examples_of(folder, statistics, tracker, seed) for seed, folder in enumerate(tqdm(folders))]
    weights = {name: torch.tensor(value).half().contiguous() for name, value in fit(people).items()}
    save_tensors(args.output / WEIGHTS, weights)


if __name__ == "__main__":
    main()
