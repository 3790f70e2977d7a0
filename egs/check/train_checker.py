"""Train the classifier behind `melisma check`, on clean solo voices that it degrades as it goes."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import ambience
import degrade
import numpy as np
import soxr
import torch
import torch.nn.functional as F
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.data import synthetic
from melisma.data.rooms import NOISE_SECONDS, Rooms, read_response, read_sound, synthetic_noise
from melisma.features.pitch import PitchTracker
from melisma.io.tensors import load_tensors, save_tensors
from melisma.models.checker import KINDS, WINDOW_SAMPLES, Checker, checker_inputs
from melisma.models.checker import SAMPLE_RATE as RATE

MEL_RATE = degrade.FEATURES.mel.sample_rate
INTERVALS = (-9, -8, -7, -5, -4, -3, 3, 4, 5, 7, 8, 9)
BANDS, SURROUNDINGS, SECONDS, BATCH = 150, 800, 10, 24
LONGER = 3 * WINDOW_SAMPLES // 2  # a crop, with room for a reverb to build up and for a change of speed
VOICE_SHARES, HELD = (0.47, 0.25, 0.08, 0.11, 0.09), 4
Voice = list[np.ndarray]  # as sung, and then at other pitches


def voice_of(audio: np.ndarray, harmonies: int, tracker: PitchTracker, rng: Generator) -> Voice:
    others = [
        degrade.harmonised(audio, each + rng.normal(0, 0.1), tracker) for each in rng.choice(INTERVALS, harmonies)
    ]
    return [np.pad(soxr.resample(each, MEL_RATE, RATE), LONGER // 2) for each in [audio, *others]]


def read(path: Path) -> np.ndarray:
    return np.concatenate(list(scan_audio(open_audio(path)).levelled(MEL_RATE, 0.1)))


def plain_tone(notes: int, rng: Generator) -> np.ndarray:
    """One voice with little life, which must not pass for an instrument behind a singer."""
    hz = np.repeat(rng.uniform(70, 700) * 2 ** (rng.integers(-4, 5, notes) / 12), 12 * MEL_RATE // notes)
    vibrato = rng.choice([0, 0.01, 0.02, 0.04]) * np.sin(
        2 * np.pi * rng.uniform(4.5, 6.5) / MEL_RATE * np.arange(len(hz))
    )
    phase, tilt = (2 * np.pi * np.cumsum(hz * (1 + vibrato)) / MEL_RATE % (2 * np.pi)).astype("f"), rng.uniform(0.3, 2)
    harmonics = range(1, min(rng.choice([2, 5, 9, 20, 40]), int(10_000 / hz.max())))
    tone = ambience.coloured(np.sum([np.sin(k * phase) / k**tilt for k in harmonics], 0), MEL_RATE, rng)
    return (tone / tone.std() / 10).astype(np.float32)


def roughened(audio: np.ndarray, tracker: PitchTracker, rng: Generator) -> np.ndarray:
    """With rasp or breath, which come and go with the voice and are no fault."""
    melody, hop = tracker(audio), degrade.FEATURES.mel.hop
    audio, kind = audio[: len(melody) * hop], rng.integers(3)
    if kind == 0:
        cycles = np.cumsum(melody.pitch.numpy().repeat(hop), dtype=float) / MEL_RATE
        return (audio * (1 + rng.uniform(0.2, 0.9) * np.sin(np.pi * cycles))).astype(np.float32)
    level = gaussian_filter1d(audio.reshape(-1, hop).std(1), 1).repeat(hop)
    noise = rng.standard_normal(len(audio))
    breath = (
        audio * gaussian_filter1d(noise, rng.uniform(5, 60))
        if kind == 1
        else level * ambience.coloured(noise, MEL_RATE, rng)
    )
    return degrade.added(audio, breath, rng.uniform(5, 18), MEL_RATE)


def crop(voice: Voice, rng: Generator) -> Voice:
    while True:
        start = int(rng.integers(len(voice[0]) - LONGER + 1))
        if voice[0][start + LONGER - WINDOW_SAMPLES : start + LONGER].std() > 0.04 or rng.random() < 0.01:
            return [each[start : start + LONGER] for each in voice]


@dataclass(frozen=True)
class Material:
    """Made once, since that takes longer than mixing it."""

    voices: list[list[Voice]]  # singers, speakers, synthetic ones, rough ones, and held notes
    bands: list[np.ndarray]
    noises: list[np.ndarray]
    hisses: list[np.ndarray]  # what any microphone has
    halls: list[np.ndarray]  # responses, as are the rooms
    rooms: list[np.ndarray]


def example(material: Material, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A window, and which of `KINDS` it has. A fault that is too faint to matter counts as none."""

    def any_voice(kind: int) -> Voice:
        pool = material.voices[kind]
        return crop(pool[rng.integers(len(pool))], rng)

    def one_of(sounds: list[np.ndarray]) -> np.ndarray:
        return sounds[rng.integers(len(sounds))]

    def with_one_of(sounds: list[np.ndarray], low_db: float, high_db: float) -> np.ndarray:
        start = rng.integers(SECONDS * RATE - LONGER)
        return degrade.added(audio, one_of(sounds)[start : start + LONGER], rng.uniform(low_db, high_db), RATE)

    kind, other = rng.choice(len(VOICE_SHARES), 2, p=VOICE_SHARES)
    (audio, *harmonies), has = any_voice(kind), rng.random(len(KINDS)) < (0.18, 0.18, 0.35, 0.28)
    has[2:] &= kind != HELD  # nothing in one held note tells a room from the singer's own throat
    for _ in range(rng.choice([1, 1, 2]) if has[1] else 0):
        second = np.roll(one_of(harmonies), rng.integers(RATE // 20))
        audio = degrade.added(audio, second if rng.random() < 0.5 else any_voice(other)[0], rng.uniform(-1, 9), RATE)
    if has[2] and rng.random() < 0.15:
        audio = degrade.echoed(audio, rng.uniform(0.12, 0.5), rng.uniform(4, 11), RATE, int(rng.integers(1, 5)))
    elif has[2]:
        responses, faintest_db = (material.halls, 13) if rng.random() < 0.4 else (material.rooms, 7)
        audio = degrade.reverberated(audio, one_of(responses), rng.uniform(-7, faintest_db))
    elif rng.random() < 0.4:
        audio = degrade.reverberated(audio, one_of(material.rooms), rng.uniform(16, 30))
    if has[0] or rng.random() < 0.25:  # the second is what leaks from headphones
        audio = with_one_of(material.bands, *((-6, 18) if has[0] else (27, 45)))
    faint_db = (28, 42) if rng.random() < 0.55 else (42, 90)
    if has[3] and rng.random() < 0.25:  # a bright hiss is heard further down, and goes on above this rate's band
        audio = degrade.added(
            audio, ambience.coloured(rng.standard_normal(LONGER), RATE, rng), rng.uniform(12, 24), RATE
        )
    else:
        audio = with_one_of(material.noises, 3, 19) if has[3] else with_one_of(material.hisses, *faint_db)
    if rng.random() < 0.25:
        audio = degrade.added(audio, degrade.hum(LONGER, RATE, rng), rng.uniform(18, 45), RATE)
    if rng.random() < 0.1:
        audio = audio.clip(-(top := np.abs(audio).max() * rng.uniform(0.2, 0.8)), top)
    audio = np.convolve(audio, [1, rng.uniform(-0.8, 0.8)], "same").astype(np.float32)  # another microphone
    stored = RATE // 2 if rng.random() < 0.1 else RATE  # a telephone
    audio = soxr.resample(audio, RATE * 2 ** rng.uniform(-0.3, 0.4), stored, "LQ")  # another singer
    return (audio if stored == RATE else soxr.resample(audio, stored, RATE))[-WINDOW_SAMPLES:], has


def material_of(args: argparse.Namespace, rng: Generator) -> Material:
    tracker, samples = PitchTracker(degrade.FEATURES.pitch, degrade.FEATURES.mel), SECONDS * RATE
    songs = [read(file) for folder in args.singers for file in audio_files(folder)]
    singers = [voice_of(audio, 3, tracker, rng) for audio in songs]
    speakers = [voice_of(read(audio_files(folder)[0]), 1, tracker, rng) for folder in args.speakers]
    phrases = [synthetic.sing(singer, 5000 + n) for singer in synthetic.SINGERS.values() for n in range(15)]
    others = [voice_of(audio, 1, tracker, rng) for audio in [*phrases, *(plain_tone(n, rng) for n in [4, 12] * 12)]]
    rough = [voice_of(roughened(audio, tracker, rng), 1, tracker, rng) for audio in [*songs, *phrases]]
    tones = [plain_tone(1, rng) for _ in range(80)]
    held = [voice_of(roughened(t, tracker, rng) if n % 3 else t, 1, tracker, rng) for n, t in enumerate(tones)]
    bands = [degrade.sampled_band(SECONDS, RATE, args.soundfont, rng) for _ in range(BANDS)]
    bands += [degrade.synthetic_band(SECONDS, RATE, rng) for _ in range(BANDS // 2)]
    speech = [voice[0][LONGER // 2 : -LONGER // 2] for voice in speakers]
    noises = [ambience.ambience(samples, RATE, speech, rng) for _ in range(SURROUNDINGS)]
    hisses = [synthetic_noise(samples, RATE, rng) for _ in range(SURROUNDINGS // 8)] + noises[: SURROUNDINGS // 16]
    halls, rooms = (
        [ambience.room_response(low * (high / low) ** rng.random(), RATE, rng) for _ in range(SURROUNDINGS)]
        for low, high in ((0.7, 3.5), (0.13, 0.7))
    )
    recorded = Rooms.find(args.rooms) if args.rooms else Rooms()
    for _ in range(SURROUNDINGS // 10):
        rooms += [ambience.coloured(read_response(file, RATE), RATE, rng) for file in recorded.responses]
        for sound in (read_sound(file, RATE, NOISE_SECONDS) for file in recorded.noises):
            noises.append(ambience.coloured(np.resize(np.roll(sound, rng.integers(len(sound))), samples), RATE, rng))
    return Material([singers, speakers, others, rough, held], bands, noises, hisses, halls, rooms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--singers", type=Path, nargs="+", required=True, help="folders of dry solo singing")
    parser.add_argument("--speakers", type=Path, nargs="+", required=True, help="a folder for each, of clean speech")
    parser.add_argument("--soundfont", type=Path, required=True)
    parser.add_argument("--rooms", type=Path, help="recorded responses/ of small rooms, and noise/")
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--rate", type=float, default=4e-3, help="the highest learning rate")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=Path("runs/check/model.safetensors"))
    args, rng = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    material, model, losses = material_of(args, rng), Checker(), []
    if args.start:
        model.load_state_dict(load_tensors(args.start))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.rate, args.steps, pct_start=0.1)
    for step in range(1, args.steps + 1):
        batch = [example(material, rng) for _ in range(BATCH)]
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
