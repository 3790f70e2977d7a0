"""Train the classifier behind `melisma check`, on clean solo voices that it degrades as it goes."""

import argparse
from pathlib import Path

import degrade
import numpy as np
import soxr
import torch
import torch.nn.functional as F
from numpy.random import Generator

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.data import synthetic
from melisma.features.pitch import PitchTracker
from melisma.io.tensors import save_tensors
from melisma.models.checker import KINDS, WINDOW_SAMPLES, Checker, checker_inputs
from melisma.models.checker import SAMPLE_RATE as RATE

MEL_RATE = degrade.FEATURES.mel.sample_rate
INTERVALS = (-9, -8, -7, -5, -4, -3, 3, 4, 5, 7, 8, 9)
BANDS, BAND_SECONDS, BATCH = 150, 10, 24
LONGER = 2 * WINDOW_SAMPLES  # a crop, with room for a reverb to build up and for a change of speed
Voice = list[np.ndarray]  # as sung, and then at other pitches


def voice_of(audio: np.ndarray, harmonies: int, tracker: PitchTracker, rng: Generator) -> Voice:
    others = [
        degrade.harmonised(audio, each + rng.normal(0, 0.1), tracker) for each in rng.choice(INTERVALS, harmonies)
    ]
    return [np.pad(soxr.resample(each, MEL_RATE, RATE), LONGER // 2) for each in [audio, *others]]


def read(path: Path) -> np.ndarray:
    return np.concatenate(list(scan_audio(open_audio(path)).levelled(MEL_RATE, 0.1)))


def plain_tone(rng: Generator) -> np.ndarray:
    """One voice without any life, which must not pass for an instrument behind a singer."""
    hz = np.repeat(rng.uniform(70, 700) * 2 ** (rng.integers(-4, 5, rng.choice([1, 2, 6])) / 12), 6 * MEL_RATE)
    hz = hz[:: len(hz) // (6 * MEL_RATE)]
    phase, tilt = 2 * np.pi * np.cumsum(hz) / MEL_RATE, rng.uniform(0.5, 2)
    return np.sum([np.sin(k * phase) / k**tilt for k in range(1, rng.choice([2, 5, 9, 20]))], 0).astype(np.float32) / 10


def crop(voice: Voice, rng: Generator) -> Voice:
    while True:
        start = int(rng.integers(len(voice[0]) - LONGER + 1))
        if voice[0][start + LONGER - WINDOW_SAMPLES : start + LONGER].std() > 0.04 or rng.random() < 0.01:
            return [each[start : start + LONGER] for each in voice]


def example(pools: list[list[Voice]], bands: list[np.ndarray], rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A window, and which of `KINDS` it has. A fault that is too faint to matter counts as none."""

    def any_voice() -> Voice:
        pool = pools[rng.choice(len(pools), p=(0.45, 0.45, 0.1))]
        return crop(pool[rng.integers(len(pool))], rng)

    (audio, *harmonies), has = any_voice(), rng.random(len(KINDS)) < (0.22, 0.27, 0.25, 0.12)
    for _ in range(rng.choice([1, 1, 2]) if has[1] else 0):
        second = np.roll(harmonies[rng.integers(len(harmonies))], rng.integers(RATE // 20))
        audio = degrade.added(audio, second if rng.random() < 0.5 else any_voice()[0], rng.uniform(-1, 10), RATE)
    if has[2] and rng.random() < 0.2:
        audio = degrade.echoed(audio, rng.uniform(0.12, 0.5), rng.uniform(4, 11), RATE, int(rng.integers(1, 5)))
    elif has[2]:
        audio = degrade.reverberated(audio, 0.65 * 5 ** rng.random(), rng.uniform(-8, 13), RATE, rng)
    elif rng.random() < 0.4:
        audio = degrade.reverberated(audio, rng.uniform(0.08, 0.35), rng.uniform(6, 25), RATE, rng)
    if has[0]:
        band = np.roll(bands[rng.integers(len(bands))], rng.integers(BAND_SECONDS * RATE))
        audio = degrade.added(audio, band, rng.uniform(-6, 20), RATE)
    audio = degrade.added(audio, degrade.noise(LONGER, rng), rng.uniform(*((5, 23) if has[3] else (32, 90))), RATE)
    if rng.random() < 0.15:
        audio = degrade.added(audio, degrade.hum(LONGER, RATE, rng), rng.uniform(18, 45), RATE)
    if rng.random() < 0.1:
        audio = audio.clip(-(top := np.abs(audio).max() * rng.uniform(0.2, 0.8)), top)
    audio = np.convolve(audio, [1, rng.uniform(-0.8, 0.8)], "same").astype(np.float32)  # another microphone
    audio = soxr.resample(audio, RATE * 2 ** rng.uniform(-0.3, 0.4), RATE, "LQ")  # another singer
    return audio[-WINDOW_SAMPLES:], has


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--singers", type=Path, nargs="+", required=True, help="folders of dry solo singing")
    parser.add_argument(
        "--speakers", type=Path, required=True, help="the train folder that egs/base/make_data.py wrote"
    )
    parser.add_argument("--soundfont", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--out", type=Path, default=Path("runs/check/model.safetensors"))
    args, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    tracker = PitchTracker(degrade.FEATURES.pitch, degrade.FEATURES.mel)
    singers = [voice_of(read(file), 3, tracker, rng) for folder in args.singers for file in audio_files(folder)]
    firsts = [files[0] for folder in sorted(args.speakers.iterdir()) if (files := audio_files(folder))]
    speakers = [voice_of(read(file), 1, tracker, rng) for file in firsts]
    phrases = [synthetic.sing(singer, 5000 + n) for singer in synthetic.SINGERS.values() for n in range(15)]
    others = [voice_of(audio, 1, tracker, rng) for audio in [*phrases, *(plain_tone(rng) for _ in range(30))]]
    bands = [degrade.sampled_band(BAND_SECONDS, RATE, args.soundfont, rng) for _ in range(BANDS)]
    bands += [degrade.synthetic_band(BAND_SECONDS, RATE, rng) for _ in range(BANDS // 2)]

    model, losses = Checker(), []
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, args.steps, pct_start=0.1)
    for step in range(1, args.steps + 1):
        batch = [example([singers, speakers, others], bands, rng) for _ in range(BATCH)]
        audio, labels = (torch.tensor(np.stack(each), dtype=torch.float32) for each in zip(*batch, strict=True))
        loss = F.binary_cross_entropy_with_logits(model(checker_inputs(audio)), labels, reduction="none").mean(0)
        optimizer.zero_grad()
        loss.sum().backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.tolist())
        if step % 100 == 0 or step == args.steps:
            print(step, dict(zip(KINDS, np.mean(losses[-100:], 0).round(3).tolist(), strict=True)), flush=True)
            save_tensors(args.out, model.state_dict())


if __name__ == "__main__":
    main()
