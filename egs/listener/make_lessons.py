"""Clips of the base's data as a microphone might hear them, with what the file's tracker and Whisper make of each.

DATA is what egs/base/make_data.py wrote. OUT gets content/ and pitch/, with a file for each clip, and how
much the base's mel depends on each direction of its content.
"""

import argparse
import itertools
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import soxr
import torch
from scipy import fft
from torch import Tensor

from melisma import Voice
from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_and_keep
from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig
from melisma.data import synthetic
from melisma.data.rooms import Rooms, synthetic_noise
from melisma.dsp.blocks import regrouped
from melisma.dsp.mel import live_bands
from melisma.dsp.scales import to_hz
from melisma.errors import AudioError
from melisma.features.extractor import FeatureExtractor, loudness
from melisma.features.pitch_track import MAINS_HZ
from melisma.io.devices import core_count
from melisma.io.tensors import save_tensors
from melisma.models.causal_content import SpeechSpectrum
from melisma.models.causal_pitch import PitchSpectrum
from melisma.models.svc.generator import MelGenerator
from melisma.modules.inputs import ModelInputs

FEATURES = FeatureConfig()
MEL, LEVEL = FEATURES.mel, FEATURES.level or 1
SAMPLES = 512 * MEL.hop  # of a clip
SINGERS = ("choir", "vocalset", "synthetic")  # their folders are taken twice, since most of the data is speech
ROOM_SHARE, HUM_SHARE, DULL_SHARE = 0.25, 0.12, 0.06
SPEED_SEMITONES, FAR_SEMITONES, FAR_SHARE = 2.0, (-12, 20), 0.3  # the far ones teach only the pitch
SYNTHETIC_CLIPS, SYNTHETIC_NOTES = 400, (28, 84)
PAIRS, PROJECTIONS = 24, 2  # on which the base's sensitivity is measured


@cache
def teachers() -> tuple[FeatureExtractor, SpeechSpectrum, PitchSpectrum]:
    torch.set_num_threads(1)
    extractor, framing = FeatureExtractor(FEATURES, torch.device("cpu")).quantised(), (MEL.sample_rate, MEL.hop)
    return extractor, SpeechSpectrum(*framing), PitchSpectrum(*framing)


def coloured(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Through another microphone, and now and then a telephone."""
    hz = fft.rfftfreq(len(audio), 1 / MEL.sample_rate).clip(min=1)
    gain = np.exp(np.interp(np.log(hz), np.linspace(4, 9, 8), rng.uniform(0, 0.5) * rng.standard_normal(8)))
    gain *= hz < (rng.uniform(3400, 7000) if rng.random() < DULL_SHARE else np.inf)
    changed = fft.irfft(fft.rfft(audio) * gain.astype(np.float32), len(audio))
    return changed * audio.std() / (changed.std() + 1e-9)


def spoilt(dry: np.ndarray, rooms: Rooms, rng: np.random.Generator) -> np.ndarray:
    heard = rooms.draw(len(dry), MEL.sample_rate, rng).spoil(dry) if rng.random() < ROOM_SHARE else dry
    noise = synthetic_noise(len(dry), MEL.sample_rate, rng)
    heard = heard + noise / noise.std() * LEVEL * 10 ** (rng.uniform(-110, -35) / 20)
    return heard.astype(np.float32)


def hum(rng: np.random.Generator) -> np.ndarray:
    turns = 2 * np.pi * rng.choice(MAINS_HZ) * rng.integers(1, 3) * np.arange(SAMPLES) / MEL.sample_rate
    harmonics = np.sum([np.sin(k * turns) * rng.random() / k for k in range(1, rng.integers(2, 10))], 0)
    return (harmonics * LEVEL * 10 ** (rng.uniform(-45, -18) / 20)).astype(np.float32)


@torch.no_grad()
def write_lessons(out: Path, name: str, clip: np.ndarray, rooms: Rooms, teaches_content: bool) -> None:
    rng, (extractor, speech, pitch) = np.random.default_rng(zlib.crc32(name.encode())), teachers()
    dry = coloured(np.pad(clip, (0, SAMPLES - len(clip))), rng)
    heard, hums = spoilt(dry, rooms, rng), rng.random() < HUM_SHARE
    heard = heard + hum(rng) if hums else heard
    ahead = torch.from_numpy(np.roll(heard, -extractor.mel.padding))  # each hop then ends a mel frame's window

    def save(kind: str, **tensors: Tensor) -> None:
        save_tensors(out / kind / f"{name}.safetensors", {key: value.half() for key, value in tensors.items()})

    if not hums:  # the tracker hears no level, so it would take a straight tone for hum too
        save("pitch", spectrum=pitch(pitch.power(ahead)), hz=torch.from_numpy(extractor.pitch.track(dry, LEVEL)))
    if teaches_content:
        wet, own = (loudness(extractor.mel(torch.from_numpy(each))) for each in (heard, dry))
        decades = speech.power(ahead).clamp(min=1e-12).log10()
        save("content", decades=decades, content=extractor.content(heard), wetness=wet - own)


def clips_of(audio: np.ndarray, semitones: float) -> Iterator[np.ndarray]:
    played = soxr.resample(audio, MEL.sample_rate * 2 ** (semitones / 12), MEL.sample_rate)
    return (clip for clip in regrouped([played], SAMPLES) if len(clip) > SAMPLES / 2)


def audio_of(folder: Path) -> np.ndarray:
    blocks = [np.zeros(1, np.float32)]
    for path in audio_files(folder):
        with suppress(AudioError):
            blocks += scan_and_keep(open_audio(path)).levelled(MEL.sample_rate, LEVEL)
    return np.concatenate(blocks)


def write_voice(out: Path, rooms: Rooms, folder: Path) -> None:
    rng, audio = np.random.default_rng(zlib.crc32(folder.name.encode())), audio_of(folder)
    speeds = list(rng.uniform(-1, 1, 1 + folder.name.startswith(SINGERS)) * SPEED_SEMITONES)
    for version, semitones in enumerate(speeds + [rng.uniform(*FAR_SEMITONES)] * (rng.random() < FAR_SHARE)):
        for index, clip in enumerate(clips_of(audio, semitones)):
            name = f"{folder.parent.name}-{folder.name}-{version}-{index}"
            write_lessons(out, name, clip, rooms, version < len(speeds))


def write_synthetic(out: Path, rooms: Rooms, number: int) -> None:
    """Notes over the tracker's whole range, from nearly pure tones to bright ones, with rests of digital silence."""
    rng, singer = np.random.default_rng(number), list(synthetic.SINGERS.values())[number % 2]
    singer = replace(singer, lowest_note=int(rng.integers(*SYNTHETIC_NOTES)), tilt=rng.uniform(0, 2) ** 2)
    clip = synthetic.sing(replace(singer, breath=10 ** rng.uniform(-4, -1.5)), 10_000 + number)
    write_lessons(out, f"train-notes-{number}", clip, rooms, number % 4 == 0)


def write_tones(out: Path, rooms: Rooms, number: int) -> None:
    """Notes with no vibrato at all, of one harmonic or many, between leaps and rests."""
    rng, time = np.random.default_rng([1, number]), np.arange(SAMPLES) / MEL.sample_rate
    note = np.searchsorted(np.cumsum(rng.uniform(0.2, 1.5, 30)), time)
    hz, tilt = to_hz(rng.uniform(*SYNTHETIC_NOTES) + rng.uniform(3, 12, 30))[note], rng.uniform(0, 2)
    turns, count = 2 * np.pi * np.cumsum(hz) / MEL.sample_rate, int(min(2 ** rng.uniform(0, 5), 10_000 / hz.max()))
    tone = np.sum([np.sin(k * turns) * rng.uniform(0.3, 1) / k**tilt for k in range(1, count + 1)], 0)
    clip = tone * (LEVEL / tone.std()) * (rng.random(30) > 0.2)[note]
    write_lessons(out, f"train-tones-{number}", clip.astype(np.float32), rooms, False)


def write_sensitivity(out: Path, folders: list[Path]) -> None:
    """[C, C]: the mean of JᵀJ, where J is the slope of the base's mel against its content, by random projections."""
    base, bands = Voice.load("base", "cpu"), live_bands(MEL, 8000)
    generator, total = MelGenerator(base.model, replace(base.config.sampling, steps=0)), torch.zeros(1)
    for source, singer in itertools.pairwise(folders):
        clip = base.extractor(audio_of(source)[:SAMPLES])
        record = base.singer_record(reference=(audio_of(singer), MEL.sample_rate))
        clip.content.requires_grad_()
        mel = generator(ModelInputs.of_clip(clip, bands, record), torch.zeros_like(clip.mel)[None])
        for _ in range(PROJECTIONS):
            (slopes,) = torch.autograd.grad(mel, clip.content, torch.randn_like(mel), retain_graph=True)
            total = total + slopes.T @ slopes / slopes.square().sum()
    save_tensors(out / "sensitivity.safetensors", {"content": total})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rooms", type=Path, help="a folder with responses/ and noise/")
    args = parser.parse_args()
    rooms = Rooms.find(args.rooms) if args.rooms else Rooms()
    for kind in ("content", "pitch"):
        (args.out / kind).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(core_count()) as pool:
        list(pool.map(partial(write_voice, args.out, rooms), sorted(args.data.glob("*/*/"))))
        for write in (write_synthetic, write_tones):
            list(pool.map(partial(write, args.out, rooms), range(SYNTHETIC_CLIPS)))
    folders = sorted(args.data.glob("train/*/"))
    write_sensitivity(
        args.out, [folders[index] for index in np.random.default_rng(0).permutation(len(folders))[:PAIRS]]
    )


if __name__ == "__main__":
    main()
