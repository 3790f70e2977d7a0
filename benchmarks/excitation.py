"""Where the source's waveform beats pulses as the excitation: at each shift, and when polluted.

DATA holds train/<singer>/ and sources/. The first seconds of each source are polluted and converted to every singer,
and the results are judged against the clean source. A CASE is shift:SEMITONES, noise:DB, bleed:DB or reverb:DB, where
DB is how far the pollution lies below the singing.
"""

import argparse
import tempfile
from pathlib import Path

import librosa
import numpy as np
import soundfile
from harness import add_judge, judge
from scipy.signal import fftconvolve, lfilter

from melisma import Voice
from melisma.dsp.levels import active_rms

RATE = 44_100
SECONDS = 10
RT60_SECONDS = 1.2
BEAT_SECONDS = 0.5
CHORDS = ((45, 57, 60, 64), (41, 57, 60, 65), (48, 55, 60, 64), (43, 55, 59, 62))  # MIDI
CASES = [
    *(f"shift:{semitones}" for semitones in (-24, -12, -5, 3, 12, 24)),
    *(f"{kind}:{db}" for kind in ("noise", "bleed") for db in (30, 20, 10)),
    *(f"reverb:{db}" for db in (12, 6, 0)),
]


def noise(song: np.ndarray) -> np.ndarray:
    """Falling above 350 Hz, like a room's."""
    white = np.random.default_rng(0).standard_normal(len(song))
    return lfilter([1], [1, -0.95], white) + white


def bleed(song: np.ndarray) -> np.ndarray:
    """Plucked chords over a drum, as from headphones or a separator."""
    time = np.arange(round(BEAT_SECONDS * RATE)) / RATE
    drum = np.random.default_rng(0).standard_normal(len(time)) * np.exp(-40 * time)
    beats = [
        2 * drum + sum(np.sin(2 * np.pi * k * hz * time) * np.exp(-k * time) / k for hz in notes for k in range(1, 12))
        for notes in librosa.midi_to_hz(np.repeat(CHORDS, 2, 0))
    ]
    return np.resize(np.concatenate(beats), len(song))


def reverb(song: np.ndarray) -> np.ndarray:
    time = np.arange(round(RT60_SECONDS * RATE)) / RATE
    tail = np.random.default_rng(0).standard_normal(len(time)) * 1000 ** (-time / RT60_SECONDS) * (time > 0.01)
    return fftconvolve(song, tail)[: len(song)]


def polluted(song: np.ndarray, kind: str, db: float) -> np.ndarray:
    extra = {"noise": noise, "bleed": bleed, "reverb": reverb}[kind](song)
    singing, added = (active_rms(librosa.feature.rms(y=each)[0]) for each in (song, extra))
    return song + extra * singing / added * 10 ** (-db / 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    add_judge(parser)
    args = parser.parse_args()
    voice = Voice.load(args.voice)
    paths = sorted((args.data / "sources").iterdir())
    songs = {f"{path.stem}.wav": librosa.load(path, sr=RATE, duration=SECONDS)[0] for path in paths}
    with tempfile.TemporaryDirectory() as name:
        clean, given, out = (Path(name, part) for part in ("clean", "given.wav", "out"))
        clean.mkdir()
        for file, song in songs.items():
            soundfile.write(clean / file, song, RATE, "FLOAT")
        for case in args.cases:
            kind, amount = case.split(":")
            shift, chosen = amount if kind == "shift" else "auto", []
            for excitation in ("auto", "source", "pulses"):
                for file, song in songs.items():
                    soundfile.write(given, song if kind == "shift" else polluted(song, kind, float(amount)), RATE)
                    for singer in voice.singers[:1] if excitation == "auto" else voice.singers:
                        done = voice.convert_file(given, out / singer / file, singer, shift, excitation=excitation)
                        chosen += [done.excitation] * (excitation == "auto")
                if excitation == "auto":
                    print(f"{case}: auto takes the source for {chosen.count('source')} of {len(chosen)}", flush=True)
                else:
                    scores = judge(args.judge, "conversion", out, "--singing", args.data, "--sources", clean)
                    print(f"  {excitation}: {scores}", flush=True)


if __name__ == "__main__":
    main()
