"""The faults that the checker learns and is measured on: bands, second voices, reverb, echoes and hum."""

import subprocess
import tempfile
from pathlib import Path

import mido
import numpy as np
import soundfile
from numpy.random import Generator
from scipy.signal import fftconvolve

from melisma.config import FeatureConfig
from melisma.dsp.levels import active_rms
from melisma.dsp.psola import shift_pitch
from melisma.features.pitch import PitchTracker

FEATURES = FeatureConfig()
CHORDS = ([0, 4, 7], [5, 9, 12], [7, 11, 14], [9, 12, 16], [2, 5, 9], [0, 4, 7, 11], [0, 7])
# General MIDI's keys, guitars, strings, brass and pads. Its choirs are left out.
INSTRUMENTS = [*range(32), 46, 48, 49, 50, 61, 62, 80, 81, 88, 89, 90]
DRUMS, DRUM_CHANNEL = [36, 36, 38, 42, 42, 42, 46, 39, 45, 51], 9


def level(audio: np.ndarray, rate: int) -> float:
    frame = rate // 50
    return active_rms(audio[: len(audio) // frame * frame].reshape(-1, frame).std(1)) + 1e-9


def added(voice: np.ndarray, other: np.ndarray, below_db: float, rate: int) -> np.ndarray:
    other = np.resize(other, len(voice))
    return (voice + other * (level(voice, rate) / level(other, rate) * 10 ** (-below_db / 20))).astype(np.float32)


def score(seconds: float, rng: Generator) -> list[tuple[float, float, int, int]]:
    """The start, length, MIDI note and channel of each note: chords held or broken, and often a bass and drums."""
    beat, key, notes = 60 / rng.uniform(60, 150), int(rng.integers(45, 64)), []
    step = beat * rng.choice([0.5, 1, 2, 4])
    is_broken, has_bass, has_drums, has_chords = rng.random(4) < (0.3 * (step <= beat) * 2, 0.6, 0.55, 0.95)
    for bar in np.arange(0, seconds, 4 * beat):
        chord = [key + note for note in CHORDS[rng.integers(len(CHORDS))]]
        for index, start in enumerate(np.arange(bar, bar + 3.99 * beat, step) if has_chords or not has_drums else []):
            played = [chord[index % len(chord)]] if is_broken else chord
            notes += [(start, step * (2 if is_broken else 0.98), note, 0) for note in played]
        notes += [(bar + n * beat, 0.9 * beat, chord[0] - 12 - 12 * (key > 52), 1) for n in range(4 * has_bass)]
        notes += [(bar + n * beat / 2, 0.1, rng.choice(DRUMS), DRUM_CHANNEL) for n in range(8 * has_drums)]
    return notes


def sampled_band(seconds: float, rate: int, soundfont: Path, rng: Generator) -> np.ndarray:
    """Played by FluidSynth."""
    events = [(0.0, mido.Message("program_change", channel=0, program=int(rng.choice(INSTRUMENTS))))]
    events.append((0.0, mido.Message("program_change", channel=1, program=int(rng.integers(32, 40)))))
    for start, length, note, channel in score(seconds, rng):
        for time, velocity in ((start, int(rng.integers(70, 110))), (start + length, 0)):
            events.append((time, mido.Message("note_on", channel=channel, note=int(note), velocity=velocity)))
    events.sort(key=lambda event: event[0])
    ticks = np.diff([round(time * 960) for time, _ in events], prepend=0)  # at the default tempo and resolution
    track = mido.MidiTrack(message.copy(time=int(n)) for (_, message), n in zip(events, ticks, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        mido.MidiFile(tracks=[track]).save(f"{scratch}/band.mid")
        options = ["-niq", "-o", "synth.dynamic-sample-loading=1", "-R", str(rng.integers(2)), "-r", str(rate)]
        files = ["-F", f"{scratch}/band.wav", "-O", "float", str(soundfont), f"{scratch}/band.mid"]
        subprocess.run(["fluidsynth", *options, *files], check=True, capture_output=True)
        return soundfile.read(f"{scratch}/band.wav", dtype="float32")[0].mean(1)[: round(seconds * rate)]


def synthetic_band(seconds: float, rate: int, rng: Generator) -> np.ndarray:
    """Played by oscillators and bursts of noise."""
    audio, partials = np.zeros(round((seconds + 20) * rate), np.float32), int(rng.choice([1, 3, 6, 12]))
    decay, tilt = rng.choice([0, 1, 3, 6]), rng.uniform(0.7, 2)
    for start, length, note, channel in score(seconds, rng):
        time, hz = np.arange(round(length * rate), dtype=np.float32) / rate, 440 * 2 ** ((note - 69) / 12)
        if channel == DRUM_CHANNEL:
            sound = (np.sin(2 * np.pi * 60 * time) * 3 if note == 36 else rng.normal(size=len(time))) * np.exp(
                -30 * time
            )
        else:
            waves = (np.sin(2 * np.pi * k * hz * time) / k**tilt for k in range(1, partials + 1) if k * hz < rate / 2)
            sound = sum(waves) * np.exp(-decay * time) * np.minimum(200 * np.minimum(time, length - time), 1)
        audio[round(start * rate) :][: len(time)] += sound
    return audio[: round(seconds * rate)]


def harmonised(audio: np.ndarray, semitones: float, tracker: PitchTracker) -> np.ndarray:
    """The same singing at another pitch, at the mel's rate."""
    melody = tracker(audio)
    whole = audio[: len(melody) * FEATURES.mel.hop]
    shifted = shift_pitch(whole, melody.pitch.numpy(), melody.voiced.numpy(), 2 ** (semitones / 12), FEATURES.mel)
    return np.pad(shifted, (0, len(audio) - len(shifted)))


def reverberated(audio: np.ndarray, response: np.ndarray, below_db: float) -> np.ndarray:
    """The `response` has no direct sound."""
    wet = fftconvolve(audio, response)[: len(audio)]
    return (audio + wet * (audio.std() / (wet.std() + 1e-9) * 10 ** (-below_db / 20))).astype(np.float32)


def echoed(audio: np.ndarray, seconds: float, below_db: float, rate: int, repeats: int) -> np.ndarray:
    delay = round(seconds * rate)
    echoes = (np.pad(audio, (n * delay, 0))[: len(audio)] * 10 ** (-n * below_db / 20) for n in range(1, repeats + 1))
    return audio + sum(echoes)


def hum(samples: int, rate: int, rng: Generator) -> np.ndarray:
    cycles = rng.choice([50, 60, 100, 120]) * np.arange(samples) / rate
    return sum((np.sin(2 * np.pi * k * cycles) / k for k in range(1, rng.choice([2, 4, 9]))), np.zeros(samples))
