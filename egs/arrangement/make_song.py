"""A demo to arrange: the built-in baritone, a little out of tune, and a band. The second verse is a tone higher."""

import argparse
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.audio.writing import write_audio
from melisma.data.synthetic import CONTROL_HOP, SAMPLE_RATE, SINGERS, VOWEL_FORMANTS_HZ, perform
from melisma.dsp.scales import to_hz

BEAT_SECONDS = 0.5
REST = 0
# MIDI notes, with their beats. Each list is a bar.
VERSE: list[list[tuple[int, float]]] = [
    [(REST, 1), (48, 1), (50, 1), (52, 1)],
    [(53, 1.5), (52, 0.5), (50, 1), (53, 1)],
    [(55, 1), (53, 0.25), (52, 0.25), (50, 0.25), (52, 0.25), (50, 1), (47, 1)],
    [(48, 3), (REST, 1)],
]
CHORDS = [(48, 64, 67, 72), (38, 62, 65, 69), (43, 62, 67, 71), (36, 64, 67, 72)]
VERSE_SEMITONES = (0, 2)
WRONG_SEMITONES, VIBRATO_SEMITONES, VIBRATO_HZ = 0.28, 0.3, 5.5


def vocal(rng: np.random.Generator) -> np.ndarray:
    score = [(note and note + up, beats) for up in VERSE_SEMITONES for bar in VERSE for note, beats in bar]
    notes, beats = np.transpose(score)
    rate, sung = SAMPLE_RATE / CONTROL_HOP, np.flatnonzero(notes)
    ends = np.cumsum(beats) * BEAT_SECONDS
    time = np.arange(round(ends[-1] * rate)) / rate
    now = np.searchsorted(ends, time, "right")
    nearest = sung[np.abs(np.arange(len(notes))[:, None] - sung).argmin(1)]  # a rest has the pitch of its neighbour
    wrong = (notes + rng.uniform(-1, 1, len(notes)) * WRONG_SEMITONES)[nearest]
    held = (time - (ends - beats * BEAT_SECONDS)[now] - 0.2).clip(0, 0.3) / 0.3  # vibrato comes in as a note is held
    midi = gaussian_filter1d(wrong[now], 0.012 * rate) + VIBRATO_SEMITONES * held * np.sin(
        2 * np.pi * VIBRATO_HZ * time
    )
    vowels = rng.integers(len(VOWEL_FORMANTS_HZ), size=len(notes))[now]
    return perform(SINGERS["baritone"], midi, vowels, 0.8 * (notes[now] > 0), rng)


def band(rng: np.random.Generator) -> np.ndarray:
    """[samples, 2]: a bass, chords on every beat, and a hi-hat."""
    time = np.arange(round(BEAT_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE

    def struck(note: int) -> np.ndarray:
        waves = [np.sin(2 * np.pi * k * to_hz(np.array(note)) * time) * np.exp(-3 * k * time) / k**2 for k in (1, 2, 3)]
        return np.sum(waves, 0) * np.minimum(200 * np.minimum(time, BEAT_SECONDS - time), 1)

    beats = []
    for bass, low, middle, high in (np.add(chord, up) for up in VERSE_SEMITONES for chord in CHORDS for _ in range(4)):
        hat = np.diff(rng.standard_normal(len(time) + 1)) * np.exp(-70 * time) / 4
        beats.append(np.stack([struck(low), struck(high) + hat], 1) + (2 * struck(bass) + struck(middle) / 2)[:, None])
    return 0.03 * np.concatenate(beats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it gets vocal.wav and band.wav, unless they are there")
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    for name, audio in (("vocal.wav", vocal(rng)), ("band.wav", band(rng))):
        if not (folder / name).exists():
            write_audio(folder / name, [audio], SAMPLE_RATE)


if __name__ == "__main__":
    main()
