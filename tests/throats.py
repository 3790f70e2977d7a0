"""Sounds that real throats and rooms make beside clean notes, and the measures of their texture."""

import numpy as np
import parselmouth
import scipy.signal
from helpers import RATE, noise, phrase, silence

FORMANTS_HZ = ((700, 110), (1200, 120), (2600, 160), (3400, 250))  # of an open vowel, and their widths


def at_level(audio, rms=0.1):
    return (rms * audio / audio.std()).astype(np.float32)


def throat(excitation, formants=FORMANTS_HZ):
    for hz, width in formants:
        radius = np.exp(-np.pi * width / RATE)
        excitation = scipy.signal.lfilter([1], [1, -2 * radius * np.cos(2 * np.pi * hz / RATE), radius**2], excitation)
    return at_level(scipy.signal.sosfilt(scipy.signal.butter(2, 80, "high", fs=RATE, output="sos"), excitation))


def glottis(hz, seconds=2.0, alternation=0.0):
    """Band-limited pulses, with every other one weaker by `alternation`."""
    cycles = np.cumsum(np.broadcast_to(hz, round(seconds * RATE)) if np.ndim(hz) == 0 else hz) / RATE
    pulses = sum(np.cos(2 * np.pi * k * cycles) / k**0.7 for k in range(1, int(6000 / np.max(hz))))
    return pulses * (1 - alternation * (np.rint(cycles) % 2))


def vibrato(hz, seconds=2.0, semitones=0.3):
    return hz * 2 ** (semitones / 12 * np.sin(2 * np.pi * 5.5 * np.arange(round(seconds * RATE)) / RATE))


def breathy(hz=220, hnr_db=8.0):
    return at_level(throat(glottis(vibrato(hz))) + throat(noise(2, 1)) * 10 ** (-hnr_db / 20))


def hissing(hz=220, hnr_db=8.0):
    """A vowel whose noise does not share its formants."""
    return at_level(throat(glottis(vibrato(hz))) + noise(2, 0.1) * 10 ** (-hnr_db / 20))


def scream(hz=520):
    """Its pitch and level shake from one period to the next, and it is overdriven."""
    shake = [np.interp(np.arange(2 * RATE), np.arange(0, 2 * RATE, 100), noise(0.02, 1, seed)) for seed in (1, 2)]
    voice = throat(glottis(hz * (1 + 0.03 * shake[0])) * (1 + 0.25 * shake[1])) + 0.2 * throat(noise(2, 1))
    return at_level(np.tanh(10 * voice))


def rasp(hz=200):
    return throat(glottis(vibrato(hz), alternation=0.3))


def fry():
    """The sound, and the sample of each of its pulses."""
    pulses = np.cumsum(RATE / np.random.default_rng(0).uniform(30, 50, 70)).astype(int)
    return throat(np.bincount(pulses, minlength=2 * RATE).astype(float)), pulses


def whisper():
    syllables = np.sin(np.pi * 3 * np.arange(2 * RATE) / RATE) ** 2
    return at_level(throat(noise(2, 1)) * syllables, 0.03)


def mains(hz, seconds, level_db=-45.0, harmonics=1):
    cycles = hz * np.arange(round(seconds * RATE)) / RATE
    return at_level(sum(np.sin(2 * np.pi * k * cycles) / k for k in range(1, harmonics + 1)), 10 ** (level_db / 20))


def rumble(seconds, level_db=-40.0):
    low_pass = scipy.signal.butter(4, 90, fs=RATE, output="sos")
    return at_level(scipy.signal.sosfilt(low_pass, noise(seconds, 1, seed=3)), 10 ** (level_db / 20))


def with_long_rests(singer="alto"):
    """Ten seconds, which rest from 2 to 6 and from 8 on."""
    return np.concatenate([phrase(1, 2, singer), silence(4), phrase(2, 2, singer), silence(2)])


def hnr_db(audio):
    """The harmonics-to-noise ratio, by Praat."""
    values = parselmouth.Sound(audio.astype(float), RATE).to_harmonicity_cc(minimum_pitch=75).values
    return np.median(values[values > -200])


def band_levels_db(audio, edges=(20, 75, 150, 300, 600, 1200, 2400, 4800, 9600, 20_000), rate=RATE):
    hz, power = scipy.signal.welch(audio.astype(float), rate, nperseg=8192)
    return 10 * np.log10(np.histogram(hz, edges, weights=power * hz[1])[0] + 1e-30)


def subharmonic_db(audio, hz):
    """The power half way between the first six harmonics, against theirs."""
    bins, power = scipy.signal.welch(audio.astype(float), RATE, nperseg=4096)
    near = [np.abs(bins[:, None] - hz * (np.arange(1, 7) + half)).min(1) < hz / 6 for half in (0.5, 0)]
    return 10 * np.log10(power[near[0]].sum() / power[near[1]].sum())
