"""Whether a voice learns a manner that is known: two made-up singers are trained, and each sings a straight tune.

The pitch of what they sing is measured from the audio, with Praat's tracker. This needs the `praat` extra.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import melisma
from scipy.ndimage import gaussian_filter1d

from melisma import Voice
from melisma.audio.writing import write_audio
from melisma.config import MelConfig, PitchConfig
from melisma.data.synthetic import CONTROL_HOP, MAJOR_SCALE, SAMPLE_RATE, SINGERS, perform
from melisma.dsp.scales import to_midi
from melisma.features.pitch import PitchTracker


class Style(NamedTuple):
    vibrato_hz: float = 0.0
    vibrato_cents: float = 0.0
    scoop_cents: float = 0.0


STYLES = {"alto": Style(6.6, 30, 0), "baritone": Style(4.8, 70, -200)}
NOTE_SECONDS, REST_SECONDS, SCOOP_SECONDS = 1.2, 0.3, 0.06
PHRASES, NOTES = 8, 5


def sing(name: str, style: Style, seed: int, notes: int) -> np.ndarray:
    """Notes of one length, each after a rest."""
    rng, rate = np.random.default_rng(seed), SAMPLE_RATE / CONTROL_HOP
    note, time = np.divmod(
        np.arange(round(notes * (NOTE_SECONDS + REST_SECONDS) * rate)) / rate, NOTE_SECONDS + REST_SECONDS
    )
    note, time = note.astype(int), time - REST_SECONDS
    cents = style.vibrato_cents * np.sin(2 * np.pi * (style.vibrato_hz * time + rng.random(notes)[note]))
    cents = cents * (time / 0.2).clip(0, 1) + style.scoop_cents * np.exp(-time.clip(0) / SCOOP_SECONDS)
    midi = gaussian_filter1d(1.0 * (SINGERS[name].lowest_note + rng.choice(MAJOR_SCALE, notes)[note]), 2)
    midi = np.roll(midi, round(REST_SECONDS * rate / 2)) + cents / 100
    return perform(SINGERS[name], midi, rng.integers(5, size=notes)[note], 1.0 * (time > 0), rng)


def measure(audio: np.ndarray) -> Style:
    """The median rate and depth of the notes' second halves, and the mean pitch of their first 50 ms."""
    mel = MelConfig()
    hz, rows = PitchTracker(PitchConfig("praat", 55, 1800), mel).track(audio), []
    for start in np.arange(REST_SECONDS, len(audio) / SAMPLE_RATE - 1, NOTE_SECONDS + REST_SECONDS):
        note = hz[round(start * mel.frame_rate) : round((start + NOTE_SECONDS - 0.1) * mel.frame_rate)]
        cents = 100 * to_midi(note[note > 0])
        held = cents[len(cents) // 4 :]
        window, rates = np.hanning(len(held)), np.fft.rfftfreq(4096, 1 / mel.frame_rate)
        depths = 2 * np.abs(np.fft.rfft((held - held.mean()) * window, 4096)) / window.sum() * (rates > 3)
        rows.append([rates[depths.argmax()], depths.max(), cents[: round(0.05 * mel.frame_rate)].mean() - held.mean()])
    return Style(*np.median(rows, 0).round(1).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/known-manner"))
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    for name, style in STYLES.items():
        for index in range(PHRASES):
            write_audio(args.out / f"takes/{name}/{index}.wav", [sing(name, style, index, NOTES)], SAMPLE_RATE)
    melisma("train", args.out / "takes", "--out", args.out / "run", "--minutes", args.minutes)
    voice = Voice.load(args.out / "run")
    for name, style in STYLES.items():
        sung = voice.convert(sing(name, Style(), 99, 16), SAMPLE_RATE, name, 0, manner=1)
        print(f"{name}: as recorded {measure(sing(name, style, 99, 16))}\n  as drawn {measure(sung)}")


if __name__ == "__main__":
    main()
