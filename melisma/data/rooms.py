"""Reverb and background noise, real or synthetic, with which a dry recording is spoilt for training."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import fft

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.dsp.blocks import BlockReader
from melisma.errors import MelismaError

REVERB_DB, NOISE_DB = (-18.0, 1.0), (-32.0, -8.0)  # against the dry sound
ONLY_REVERB, ONLY_NOISE = 0.25, 0.15  # of the rooms; the others have both
REAL_SHARE = 0.4  # of the responses and the noises, if there are any
RESPONSE_SECONDS, NOISE_SECONDS = 3.0, 30.0  # that are read of a file
DIRECT_SECONDS = 0.003  # of a response, which are the dry sound itself
DECAY_SECONDS, GAP_SECONDS = (0.2, 3.0), 0.03  # to fall by 60 dB; and at most, before the first reflection
REFLECTIONS, REFLECTION_SECONDS = 8, 0.06
BAND_EDGES_HZ = (500.0, 2000.0, 6000.0)  # each band dies away more quickly than the one below
SLOPES = (-1.1, 0.0)  # of a noise's amplitude over its frequency, from below brown to white
SWELL_SECONDS = (0.05, 2.0)  # between two levels of a noise
CACHED_FILES = 32


@dataclass(frozen=True)
class Room:
    """One draw. Its `response` has no direct sound, and its `noise` has unit power."""

    response: np.ndarray
    noise: np.ndarray
    reverb_gain: float
    noise_gain: float

    def spoil(self, dry: np.ndarray) -> np.ndarray:
        """With the dry sound at its own level and time."""
        size = fft.next_fast_len(len(dry) + len(response := self.response[: len(dry)]), real=True)
        reverb = fft.irfft(fft.rfft(dry, size) * fft.rfft(response, size), size)[: len(dry)]
        added = self.reverb_gain * _unit(reverb) + self.noise_gain * self.noise
        return (dry + dry.std() * added).astype(np.float32)


@dataclass(frozen=True)
class Rooms:
    """Recorded impulse responses and noises. Synthetic ones are drawn beside them."""

    responses: tuple[Path, ...] = ()
    noises: tuple[Path, ...] = ()

    @classmethod
    def find(cls, folder: Path) -> "Rooms":
        kinds = (folder / "responses", folder / "noise")
        responses, noises = (tuple(audio_files(kind)) if kind.is_dir() else () for kind in kinds)
        if not (responses or noises):
            raise MelismaError(f"data.rooms must have audio files in {kinds[0]} or {kinds[1]}, and there are none.")
        return cls(responses, noises)

    def draw(self, samples: int, rate: int, rng: np.random.Generator) -> Room:
        kind = rng.random()
        reverb_gain, noise_gain = (10 ** (rng.uniform(*limits) / 20) for limits in (REVERB_DB, NOISE_DB))
        reverb_gain, noise_gain = reverb_gain * (kind >= ONLY_NOISE), noise_gain * (kind < 1 - ONLY_REVERB)
        return Room(self._response(rate, rng), _unit(self._noise(samples, rate, rng)), reverb_gain, noise_gain)

    def _response(self, rate: int, rng: np.random.Generator) -> np.ndarray:
        if not self.responses or rng.random() > REAL_SHARE:
            return synthetic_response(rate, rng)
        return read_response(self.responses[rng.integers(len(self.responses))], rate)

    def _noise(self, samples: int, rate: int, rng: np.random.Generator) -> np.ndarray:
        if not self.noises or rng.random() > REAL_SHARE:
            return synthetic_noise(samples, rate, rng)
        noise = read_sound(self.noises[rng.integers(len(self.noises))], rate, NOISE_SECONDS)
        return np.resize(np.roll(noise, rng.integers(len(noise))), samples)


def synthetic_response(rate: int, rng: np.random.Generator) -> np.ndarray:
    """A few early reflections, and noise that dies away."""
    decay = np.exp(rng.uniform(*np.log(DECAY_SECONDS)))
    seconds = np.arange(fft.next_fast_len(round(decay * rate), real=True), dtype=np.float32) / rate
    spectrum = fft.rfft(rng.standard_normal(len(seconds), np.float32))
    band = np.searchsorted(BAND_EDGES_HZ, fft.rfftfreq(len(seconds), 1 / rate))
    response = np.zeros_like(seconds)
    for index in range(len(BAND_EDGES_HZ) + 1):
        response += fft.irfft(spectrum * (band == index), len(seconds)) * 1e-3 ** (seconds / np.float32(decay))
        decay *= rng.uniform(0.55, 1)
    places = rng.integers(round(REFLECTION_SECONDS * rate), size=REFLECTIONS)
    response[places] += rng.uniform(0, 0.3) * np.linalg.norm(response) * rng.standard_normal(REFLECTIONS)
    return np.pad(response, (round(rng.uniform(DIRECT_SECONDS, GAP_SECONDS) * rate), 0))


def synthetic_noise(samples: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Of any colour, and steady or swelling."""
    size = fft.next_fast_len(samples, real=True)
    hz = fft.rfftfreq(size, 1 / rate).clip(min=50)
    bumps = np.interp(np.log(hz), np.linspace(np.log(50), np.log(rate / 2), 10), 0.6 * rng.standard_normal(10))
    colour = np.exp(rng.uniform(*SLOPES) * np.log(hz / 1000) + bumps).astype(np.float32)
    noise = fft.irfft(fft.rfft(rng.standard_normal(size, np.float32)) * colour, size)[:samples]
    levels = rng.standard_normal(2 + round(samples / rate / np.exp(rng.uniform(*np.log(SWELL_SECONDS)))))
    swell = np.interp(np.linspace(0, len(levels) - 1, samples), np.arange(len(levels)), levels)
    return noise * np.exp(max(rng.uniform(-0.4, 0.7), 0) * swell).astype(np.float32)


def read_response(path: Path, rate: int) -> np.ndarray:
    """From its direct sound on, and without that."""
    response = read_sound(path, rate, RESPONSE_SECONDS)
    response = response[np.abs(response).argmax() :]
    return response * (np.arange(len(response)) > DIRECT_SECONDS * rate)


@functools.lru_cache(CACHED_FILES)
def read_sound(path: Path, rate: int, seconds: float) -> np.ndarray:
    found = scan_audio(open_audio(path))
    return BlockReader(found.mono(rate)).read(0, max(min(round(seconds * rate), found.length_at(rate)), 1)).copy()


def _unit(audio: np.ndarray) -> np.ndarray:
    return audio / (audio.std() + 1e-12)
