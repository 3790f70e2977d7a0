"""Synthetic surroundings for the checker to learn: crowds, birds, fires, engines, weather, and small rooms."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from melisma.data.rooms import synthetic_noise, synthetic_response


def ambience(samples: int, rate: int, speech: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """A bed of noise, with up to two things happening in it. It has unit power."""
    events: list[Callable[[], np.ndarray]] = [
        lambda: crowd(samples, rate, speech, rng),
        lambda: birds(samples, rate, rng),
        lambda: clatter(samples, rate, rng),
        lambda: engine(samples, rate, rng),
        lambda: gusts(samples, rate, rng),
    ]
    sound = _unit(synthetic_noise(samples, rate, rng))
    for index in rng.choice(len(events), rng.choice([0, 1, 1, 1, 2]), False, (0.36, 0.18, 0.2, 0.12, 0.14)):
        sound = sound + _unit(events[index]()) * 10 ** (rng.uniform(-4, 20) / 20)
    return _unit(sound)


def crowd(samples: int, rate: int, speech: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """People talking in a room, some near and most far."""
    talkers = (speech[index] for index in rng.integers(len(speech), size=rng.integers(3, 20)))
    talk = sum(np.resize(np.roll(each, rng.integers(len(each))), samples) * rng.lognormal(0, 0.6) for each in talkers)
    room = signal.fftconvolve(talk, synthetic_response(rate, rng))[:samples]
    return coloured(rng.random() * _unit(np.asarray(talk)) + _unit(room), rate, rng)


def birds(samples: int, rate: int, rng: Generator) -> np.ndarray:
    """Whistles, trills and sirens."""
    sound = np.zeros(samples)
    for _ in range(rng.integers(1, 5)):
        time = np.arange(round(rate * 0.04 * 12 ** rng.random())) / rate
        octaves = rng.normal(0, 0.4) * time / time[-1] + rng.uniform(0, 0.15) * np.sin(rng.uniform(30, 400) * time)
        hz = (rng.uniform(1500, 6000) * 2**octaves).clip(max=0.48 * rate)
        call = np.sin(2 * np.pi * np.cumsum(hz) / rate) * np.hanning(len(time)) * rng.lognormal(0, 0.6)
        sound += signal.fftconvolve(_strikes(samples, rng.uniform(0.5, 4) / rate, rng), call)[:samples]
    return _unit(sound) + rng.random() * _unit(signal.fftconvolve(sound, synthetic_response(rate, rng))[:samples])


def clatter(samples: int, rate: int, rng: Generator) -> np.ndarray:
    """Crackles, drops, keys and cups, at no beat."""
    sound = np.zeros(samples)
    for _ in range(rng.integers(1, 5)):
        time = np.linspace(0, 1, round(rate * 0.003 * 50 ** rng.random()))
        ring = np.sin(2 * np.pi * rng.uniform(800, 6000) / rate * np.arange(len(time))) * rng.choice([0, 0, 3])
        strike = (coloured(rng.standard_normal(len(time)), rate, rng) + ring) * np.exp(-7 * time)
        sound += signal.fftconvolve(_strikes(samples, 100 ** rng.random() / rate, rng), strike)[:samples]
    return sound


def engine(samples: int, rate: int, rng: Generator) -> np.ndarray:
    """A rough drone below any singer's notes."""
    hz = rng.uniform(8, 60) * (1 + 0.02 * _swell(samples, 12, rng))
    firing = np.diff(np.floor(np.cumsum(hz) / rate), prepend=0) * rng.lognormal(0, 0.3, samples)
    return coloured(signal.sosfilt(signal.butter(1, rng.uniform(60, 900), fs=rate, output="sos"), firing), rate, rng)


def gusts(samples: int, rate: int, rng: Generator) -> np.ndarray:
    """Wind, waves or traffic: a band of noise that comes and goes."""
    low = 20 * 50 ** rng.random()
    band = signal.butter(2, (low, low * rng.uniform(1.3, 6)), "bandpass", fs=rate, output="sos")
    return signal.sosfilt(band, rng.standard_normal(samples)) * np.exp(
        0.7 * _swell(samples, int(rng.integers(3, 30)), rng)
    )


def room_response(rt60: float, rate: int, rng: Generator) -> np.ndarray:
    """Without its direct sound: reflections that grow denser as they die away, the highs first."""
    time = np.arange(round(1.1 * rt60 * rate)) / rate
    density = (0.02 + (time / rng.uniform(0.005, 0.08)) ** 2).clip(max=1)
    echoes = rng.standard_normal(len(time)) * (rng.random(len(time)) < density) / np.sqrt(density)
    lows = signal.sosfilt(signal.butter(2, rng.uniform(500, 3000), fs=rate, output="sos"), echoes)
    tail = (lows + (echoes - lows) * 1000 ** (-time / rt60 * rng.random())) * 1000 ** (-time / rt60)
    tail = tail * (1 + rng.choice([0, 0, 4]) * np.exp(-time / 0.012))  # a wall or a table that is near
    return coloured(tail * (time > 0.003 + min(0.04, rt60 / 10) * rng.random() ** 3), rate, rng).astype(np.float32)


def coloured(sound: np.ndarray, rate: int, rng: Generator) -> np.ndarray:
    size = fft.next_fast_len(len(sound), real=True)
    octaves = np.log2(fft.rfftfreq(size, 1 / rate).clip(min=50))
    gain = np.exp(np.interp(octaves, np.linspace(octaves[0], octaves[-1], 9), 0.5 * rng.standard_normal(9)))
    return fft.irfft(fft.rfft(sound, size) * gain, size)[: len(sound)]


def _strikes(samples: int, chance: float, rng: Generator) -> np.ndarray:
    return (rng.random(samples) < chance) * rng.lognormal(0, 0.7, samples)


def _swell(samples: int, turns: int, rng: Generator) -> np.ndarray:
    return np.interp(np.linspace(0, turns - 1, samples), np.arange(turns), rng.standard_normal(turns))


def _unit(sound: np.ndarray) -> np.ndarray:
    return ((sound - sound.mean()) / (sound.std() + 1e-12)).astype(np.float32)
