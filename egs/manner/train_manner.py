"""Train the model of manner that comes with Melisma.

python egs/manner/train_manner.py SINGERS [-o melisma/formats/manner_model]

SINGERS has a folder for each singer. Each recording is also taken at other speeds, and with more or less of its
vibrato, scoops, drift and jitter, so that the model meets many more manners than there are singers.
"""

import argparse
from dataclasses import astuple
from pathlib import Path

import numpy as np
import torch
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from tqdm import tqdm, trange

from melisma.audio.folders import audio_files
from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig, MannerConfig
from melisma.dsp.blocks import true_runs
from melisma.features.pitch import PitchTracker, continuous
from melisma.formats.manner import FILE
from melisma.inference.analysis import analyse_song
from melisma.io.tensors import WEIGHTS, save_tensors
from melisma.models.manner import MannerModel
from melisma.music.contour import Contour
from melisma.music.notes import Note, vibrato_of

FEATURES = FeatureConfig()
RATE = FEATURES.mel.frame_rate
COPIES, SPEEDS = 20, (0.75, 1.35)
VIBRATOS, DEVIATIONS, JITTERS = (0.0, 1.6), (0.5, 1.5), (-0.6, 0.8)  # factors; the last is of what is added
SCOOP_SEMITONES, SCOOP_SECONDS = (-2.5, 0.7), (0.03, 0.09)  # that some copies gain
SCOOP_HELD_SECONDS = (-0.02, 0.06)
MEASURED_SECONDS = (2.0, 12.0)
BATCH, FRAMES, LEARNING_RATE = 24, 128, 4e-3


def varied(hz: np.ndarray, level_db: np.ndarray, random: np.random.Generator) -> tuple[Contour, np.ndarray]:
    frames = np.arange(len(hz))
    places = np.arange(0, frames[-1], np.exp(random.uniform(*np.log(SPEEDS))))
    hz = PchipInterpolator(frames, continuous(hz).pitch.numpy())(places) * (hz[places.round().astype(int)] > 0)
    contour, vibrato = Contour.of(hz, RATE), vibrato_of(hz, RATE)
    jitter = (contour.signal - gaussian_filter1d(contour.signal, 1)) * contour.is_sung
    bend = (random.uniform(*VIBRATOS) - 1) * vibrato + random.uniform(*JITTERS) * jitter
    bend += (random.uniform(*DEVIATIONS) - 1) * (contour.signal - vibrato)
    scoop, seconds = random.uniform(*SCOOP_SEMITONES) * (random.random() < 0.4), random.uniform(*SCOOP_SECONDS)
    held = random.uniform(*SCOOP_HELD_SECONDS)
    for start, stop in true_runs(hz > 0):
        bend[start:stop] += scoop * np.exp(-(np.arange(stop - start) / RATE - held).clip(0) / seconds)
    return Contour.of(hz * 2 ** (bend / 12), RATE), np.interp(places, frames, level_db)


def local_manners(contour: Contour, random: np.random.Generator) -> np.ndarray:
    """[T, 5], measured stretch by stretch. A whole take's tell so little of one note that they would be ignored."""
    manners, size = np.zeros((len(contour.hz), 5)), round(np.exp(random.uniform(*np.log(MEASURED_SECONDS))) * RATE)
    for start in range(0, len(manners), size):
        stop = start + size
        cut = (Note(max(a, start) - start, min(b, stop) - start, centre) for a, b, centre in contour.notes)
        part = Contour(contour.hz[start:stop], [note for note in cut if note.frames > 0], RATE)
        manners[start:stop] = astuple(part.manner())
    return manners


def lessons(singers: Path, random: np.random.Generator) -> Tensor:
    """[N, 1 + SCORE_COLUMNS + 5]: all copies end to end, with each frame's curve, score and manner."""
    tracker, rows = PitchTracker(FEATURES.pitch, FEATURES.mel), []
    for folder in tqdm(sorted(each for each in singers.iterdir() if each.is_dir()), mininterval=10):
        songs = [analyse_song(open_audio(file), FEATURES, tracker) for file in audio_files(folder)]
        takes = [np.stack([song.melody.pitch * song.melody.voiced, song.profile.level_db]) for song in songs]
        for copy in range(COPIES):  # of a few takes each, since one singer has many techniques
            chosen = random.permutation(len(takes))[: random.integers(1, len(takes) + 1)] if copy else range(len(takes))
            hz, level_db = np.concatenate([np.pad(takes[each], ((0, 0), (0, 16))) for each in chosen], 1).astype(float)
            contour, level_db = varied(hz, level_db, random) if copy % 4 else (Contour.of(hz, RATE), level_db)
            columns = [contour.signal, contour.score(level_db), local_manners(contour, random)]
            rows.append(np.column_stack(columns).astype(np.float32))
    return torch.from_numpy(np.concatenate(rows))


def train(rows: Tensor, steps: int) -> MannerModel:
    model, middles = MannerModel(MannerConfig(), RATE), rows[FRAMES:-FRAMES, 1].nonzero() + FRAMES
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps, pct_start=0.05)
    for _ in (bar := trange(steps, mininterval=20)):
        crops = rows[middles[torch.randint(len(middles), (BATCH,))] + torch.arange(FRAMES) - FRAMES // 2]
        curve, manner = crops[..., :1], crops[:, FRAMES // 2, -5:]
        score = crops[..., 1:-5] * (crops[..., -5:] == manner[:, None]).all(-1, keepdim=True)  # of that stretch alone
        timesteps = torch.randint(model.objective.timesteps, (BATCH,))
        loss = model.error(curve, score, manner, timesteps, torch.randn_like(curve)).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=loss.item(), refresh=False)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("singers", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=FILE.parent)
    parser.add_argument("--steps", type=int, default=9000)
    args = parser.parse_args()
    torch.manual_seed(0)
    model = train(lessons(args.singers, np.random.default_rng(0)), args.steps)
    save_tensors(args.output / WEIGHTS, model.state_dict())


if __name__ == "__main__":
    main()
