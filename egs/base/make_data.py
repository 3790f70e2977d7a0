"""From a folder of speakers to a base model's data: each speaker as recorded, each made to sing, and synthetic singers.

Real singers are taken as recorded, and with a longer and a shorter throat.

OUT gets train/ and valid/, with a folder for each voice. A held-out speaker is in valid/ alone, spoken and sung. What
is there already is kept, so an interrupted run goes on.
"""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import soxr
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.signal import butter, sosfilt

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.audio.writing import write_audio
from melisma.config import FeatureConfig
from melisma.data import synthetic
from melisma.data.splits import choose_held_out
from melisma.dsp.psola import shift_pitch
from melisma.dsp.stretch import stretched
from melisma.errors import AudioError
from melisma.features.pitch import PitchTracker
from melisma.io.atomic import atomic
from melisma.io.devices import core_count

FEATURES = FeatureConfig()
MEL = FEATURES.mel
SUNG_SECONDS = 11.0  # of each speaker's speech that is made to sing
VOWEL_STRETCH = (1.8, 4.0)
RISE_SEMITONES = (0.0, 12.0)  # of the whole melody, above the speaking pitch
NOTE_SECONDS, NOTE_SEMITONES = (0.2, 0.9), 5
VIBRATO_HZ, VIBRATO_SEMITONES = (4.5, 6.5), 0.5
THROAT_SEMITONES = 2.0  # by which the formants move, either way, which makes it another voice
HUMMING_SHARE, HUM_SECONDS = 0.6, 2.5  # of the sung copies and the synthetic singers
HUM_HZ, HUM_ORDER, HUM_LEAK_DB = (280.0, 420.0), 4, (-45.0, -28.0)  # a low-pass filter, and what gets past it
SINGER_COPIES = {"lower": -1.5, "higher": 1.5}  # semitones by which a real singer is played slower or faster
SYNTHETIC_VOICES, SYNTHETIC_PHRASES = 48, 3
HELD_SECONDS, HELD_TOPS_HZ = 4.0, ((2500.0, 4500.0), (4000.0, 12_000.0))  # a dull note and a brighter one
PLAIN_VOICES = 12  # of those, which sing only the five vowels
OTHER_VOWELS_HZ = np.array(
    [
        [290, 1720, 2250, 3300, 4400],  # ü
        [400, 1500, 2250, 3300, 4400],  # ö
        [290, 2300, 3050, 3600, 4400],  # a close i
        [390, 2100, 2700, 3500, 4400],  # a close e
        [680, 1650, 2500, 3400, 4400],  # æ
        [500, 1350, 2500, 3400, 4400],  # ə
        [340, 1300, 2400, 3300, 4400],  # an unrounded u
        [250, 250, 250, 250, 250],  # a hum
    ]
)
LEVEL = 0.03  # leaves room for any peak


@cache
def tracker() -> PitchTracker:
    return PitchTracker(FEATURES.pitch, MEL, threads=1)


def rng_for(voice: Path) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(bytes(Path(voice.name))))


def sung(audio: np.ndarray, rise: float, rng: np.random.Generator) -> np.ndarray:
    """Speech with its vowels drawn out, on random notes with vibrato. It keeps its own jitter."""
    melody = tracker()(audio)
    pitch, voiced = melody.pitch.numpy(), melody.voiced.numpy()
    lengths = 1 + (rng.uniform(*VOWEL_STRETCH) - 1) * gaussian_filter1d(1.0 * voiced, 1.5) ** 4
    frames = np.interp(np.arange(int(lengths.sum())), np.cumsum(lengths) - lengths, np.arange(len(pitch)))
    audio, own = stretched(audio, pitch, frames, MEL), 12 * np.log2(np.interp(frames, np.arange(len(pitch)), pitch))
    voiced, time = voiced[np.rint(frames).astype(int)], np.arange(len(frames)) / MEL.frame_rate

    note = np.searchsorted(np.cumsum(rng.uniform(*NOTE_SECONDS, len(frames))), time)
    notes = gaussian_filter1d(1.0 * rng.integers(-NOTE_SEMITONES, NOTE_SEMITONES + 1, len(frames))[note], 2)
    vibrato = rng.uniform(0, VIBRATO_SEMITONES) * np.sin(2 * np.pi * rng.uniform(*VIBRATO_HZ) * time)
    shift = np.median(own[voiced] if voiced.any() else own) + rise + notes + vibrato - median_filter(own, 5)
    return shift_pitch(audio, 2 ** (own / 12), voiced, 2 ** (shift.clip(-3, 19) / 12), MEL)


def write_speaker(out: Path, held_out: set[str], speaker: Path) -> None:
    folder, files = out / ("valid" if speaker.name in held_out else "train"), audio_files(speaker)
    if not (link := folder / speaker.name).exists():
        link.symlink_to(speaker.resolve(), target_is_directory=True)
    if (singer := folder / f"{speaker.name}-sung").exists():
        return
    rng, left = rng_for(speaker), SUNG_SECONDS
    rise, throat = rng.uniform(*RISE_SEMITONES), 2 ** (rng.uniform(-1, 1) * THROAT_SEMITONES / 12)
    with atomic(singer) as scratch:
        scratch.mkdir()
        for index, path in enumerate(files):
            try:
                found = scan_audio(open_audio(path)) if left > 2 else None
            except AudioError:  # the data report names it
                continue
            if found and found.seconds > 1:
                audio = np.concatenate(list(found.levelled(MEL.sample_rate, LEVEL)))[: round(left * MEL.sample_rate)]
                left -= found.seconds
                # At its own rate, the shifter leaves nothing in its empty bands. Playing it faster shortens the throat.
                rate = min(found.source.sample_rate, MEL.sample_rate)
                audio = soxr.resample(sung(audio, rise, rng), MEL.sample_rate, rate)
                write_audio(scratch / f"{index}.wav", [audio], round(rate * throat))


def write_hum(singer: Path) -> None:
    """The start of a voice's singing, as if through a closed mouth. It is short, so references seldom have it."""
    if singer.is_symlink():  # a user's own folder
        return
    rng, files = rng_for(singer), audio_files(singer)
    if (path := singer / "hum.wav").exists() or not files or rng.random() > HUMMING_SHARE:
        return
    rate = (found := scan_audio(open_audio(files[0]))).source.sample_rate
    audio = np.concatenate(list(found.levelled(rate, LEVEL)))[: round(HUM_SECONDS * rate)]
    hum = sosfilt(butter(HUM_ORDER, rng.uniform(*HUM_HZ), fs=rate, output="sos"), audio)
    hum += audio * 10 ** (rng.uniform(*HUM_LEAK_DB) / 20)
    write_audio(path, [(hum * (LEVEL / hum.std())).astype(np.float32)], rate)


def write_singer(out: Path, singer: Path) -> None:
    if not (link := out / "train" / singer.name).exists():
        link.symlink_to(singer.resolve(), target_is_directory=True)
    for name, semitones in SINGER_COPIES.items():
        if (copy := out / "train" / f"{singer.name}-{name}").exists():
            continue
        with atomic(copy) as scratch:
            scratch.mkdir()
            for index, path in enumerate(audio_files(singer)):
                with suppress(AudioError):
                    rate = (found := scan_audio(open_audio(path))).source.sample_rate
                    write_audio(
                        scratch / f"{index}.wav", found.levelled(rate, LEVEL), round(rate * 2 ** (semitones / 12))
                    )


def write_synthetic(out: Path, number: int) -> None:
    """The built-in singers, and others like them. They hold long notes, and reach above any speaker."""
    rng, singer = np.random.default_rng(number), list(synthetic.SINGERS.values())[number % 2]
    if number >= len(synthetic.SINGERS):
        throat, highest = singer.formant_scale * rng.uniform(0.9, 1.1), 14 if number < PLAIN_VOICES else 4
        lowest = singer.lowest_note + int(rng.integers(-5, highest))
        singer = replace(singer, lowest_note=lowest, formant_scale=throat, tilt=rng.uniform(0.2, 1.5))
    if number >= PLAIN_VOICES:
        singer = replace(singer, vowels=np.concatenate([singer.vowels, OTHER_VOWELS_HZ]), breath=singer.breath / 4)
    for index in range(SYNTHETIC_PHRASES):
        if not (path := out / f"train/synthetic-{number}/{index}.flac").exists():
            write_audio(path, [synthetic.sing(singer, int(rng.integers(10_000, 2**31)))], synthetic.SAMPLE_RATE)
    for index, top_hz in enumerate(HELD_TOPS_HZ):
        if not (path := out / f"train/synthetic-{number}/held-{index}.flac").exists():
            note = held_note(singer, top_hz, np.random.default_rng([number, index]))
            write_audio(path, [note], synthetic.SAMPLE_RATE)


def held_note(singer: synthetic.SyntheticSinger, top_hz: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """One vowel with no vibrato and no breath. Without such notes, a model may take a dull, steady one for a hum."""
    steady = np.ones(round(HELD_SECONDS * synthetic.SAMPLE_RATE / synthetic.CONTROL_HOP), int)
    midi, vowel = singer.lowest_note + rng.uniform(0, 14), rng.integers(len(synthetic.VOWEL_FORMANTS_HZ))
    audio = synthetic.perform(replace(singer, breath=0), midi * steady, vowel * steady, 1.0 * steady, rng)
    low_pass = butter(8, rng.uniform(*top_hz), fs=synthetic.SAMPLE_RATE, output="sos")
    return sosfilt(low_pass, audio).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speakers", type=Path, help="a folder with a folder for each speaker")
    parser.add_argument("out", type=Path)
    parser.add_argument("--singers", type=Path, help="a folder with a folder for each real singer")
    parser.add_argument("--held-out", type=int, default=12, metavar="N", help="speakers to validate on (default: 12)")
    args = parser.parse_args()
    speakers = sorted(path for path in args.speakers.glob("[!.]*") if path.is_dir())
    if len(speakers) < 2:
        parser.error(f"{args.speakers} needs a folder for each of two or more speakers")
    singers = sorted(path for path in args.singers.glob("[!.]*") if path.is_dir()) if args.singers else []
    if args.singers and not singers:
        parser.error(f"{args.singers} needs a folder for each singer")
    if both := {path.name for path in singers} & {path.name for path in speakers}:
        parser.error(f"{min(both)} is among both the speakers and the singers. Rename one of the two folders")
    held_out = choose_held_out({path.name: 1 for path in speakers}, args.held_out)
    for name in ("train", "valid"):
        (args.out / name).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(core_count()) as pool:
        list(pool.map(partial(write_speaker, args.out, held_out), speakers))
        list(pool.map(partial(write_singer, args.out), singers))
        list(pool.map(partial(write_synthetic, args.out), range(SYNTHETIC_VOICES)))
        list(pool.map(write_hum, [*args.out.glob("*/*-sung"), *args.out.glob("train/synthetic-*")]))
    print(f"{len(speakers) - len(held_out)} speakers are in {args.out / 'train'}, and {len(held_out)} held out.")


if __name__ == "__main__":
    main()
