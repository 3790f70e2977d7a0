"""A recording as if someone else had sung it, for the content encoder to hear in training.

A model whose content is in the singer's own voice learns to copy the timbre from there, and a conversion then keeps
its source's. The disguise changes what tells voices apart and keeps what tells sounds apart: the pitch, where each
formant lies, the fine formants above the vowel's own, and how the spectrum changes from one sound to the next.
"""

import functools

import numpy as np
import soxr
import torch
from scipy.ndimage import gaussian_filter1d

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.dsp.mel import MelTransform, power_of
from melisma.dsp.psola import shift_pitch

SPEECH = MelConfig(16_000, fft_size=512, hop=128, bands=8)  # a content encoder hears nothing higher
HZ = np.linspace(0, SPEECH.sample_rate / 2, SPEECH.fft_size // 2 + 1)
SHIFT_SEMITONES, SHIFTED_HZ = 7.0, (80.0, 700.0)  # either way, as far as the melody's median stays within these
FINEST_HZ = 200.0  # of the envelope
# Each of these is (Hz, value) at a few frequencies.
WARP = ((0, 0.04), (500, 0.05), (1200, 0.04), (2200, 0.04), (3300, 0.07), (5000, 0.07), (8000, 0))  # spread, in log Hz
PERSONAL = ((1800, 0), (3200, 1))  # how far a formant belongs to the throat, and no longer to the vowel
COLOUR = (
    (0, 0.4),
    (300, 0.35),
    (700, 0.25),
    (1500, 0.25),
    (2500, 0.35),
    (4000, 0.45),
    (6000, 0.5),
    (8000, 0.5),
)  # nats
RIPPLE_HZ, RIPPLE_NATS = 150.0, 0.4  # the fine formants that take the place of the singer's own
BROAD_HZ = 500.0  # the width of a Gaussian that leaves no fine formants
SOUND_EDGES_HZ = (0, 400, 800, 1400, 2400, 4000)  # of the bands whose levels tell one sound from another
SOUND_KINDS = 4
MOST_NATS = 3.0


def disguised(audio: np.ndarray, melody: Melody, mel: MelConfig, rng: np.random.Generator) -> np.ndarray:
    """As many samples at the mel's rate, with the same words, timing and loudness."""
    speech = soxr.resample(audio, mel.sample_rate, SPEECH.sample_rate)
    speech = np.pad(speech, (0, -len(speech) % SPEECH.hop + 4 * SPEECH.hop))  # so that resampling it back loses nothing
    frames = (np.arange(len(speech) // SPEECH.hop) + 0.5) / SPEECH.frame_rate * mel.frame_rate
    pitch, voiced = (
        each.numpy()[frames.astype(int).clip(max=len(melody) - 1)] for each in (melody.pitch, melody.voiced)
    )
    middle = float(np.median(pitch))
    ratio = np.clip(middle * 2 ** (rng.uniform(-1, 1) * SHIFT_SEMITONES / 12), *SHIFTED_HZ) / middle
    shifted, transform = shift_pitch(speech, pitch, voiced, ratio, SPEECH), _transform()

    before, spectrum = (transform.stft(torch.from_numpy(each)) for each in (speech, shifted))
    power = power_of(spectrum).numpy()
    gain = np.exp(_other_throat(_log_envelope(power, (pitch * ratio * voiced).clip(min=FINEST_HZ)), rng))
    wanted, reached = (gaussian_filter1d(each.sum(1), 2) for each in (power_of(before).numpy(), power * gain**2))
    gain *= np.sqrt(wanted / (reached + 1e-20))[:, None]
    changed = transform.istft(spectrum * torch.from_numpy(gain).float()).numpy()
    return soxr.resample(changed, SPEECH.sample_rate, mel.sample_rate)[: len(audio)]


@functools.cache
def _transform() -> MelTransform:
    return MelTransform(SPEECH)


def _log_envelope(power: np.ndarray, width_hz: np.ndarray) -> np.ndarray:
    """[T, bins] in nats: the mean over `width_hz` [T] around each bin."""
    total, half = np.cumsum(power, 1, dtype=float), np.rint(width_hz / HZ[1] / 2).astype(int)[:, None]
    low, high = ((np.arange(len(HZ)) + side * half).clip(0, len(HZ) - 1) for side in (-1, 1))
    mean = (np.take_along_axis(total, high, 1) - np.take_along_axis(total, low, 1)) / (high - low)
    return gaussian_filter1d(np.log(mean + 1e-9).astype(np.float32) / 2, 2)


def _other_throat(envelope: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The gain in nats, [T, bins], that turns this envelope into someone else's."""
    personal = np.interp(HZ, *np.transpose(PERSONAL))

    def drawn(spreads: tuple[tuple[float, float], ...]) -> np.ndarray:
        hz, spread = np.transpose(spreads)
        return np.interp(HZ, hz, spread * rng.standard_normal(len(hz)))

    def colour() -> np.ndarray:
        ripple = gaussian_filter1d(rng.standard_normal(len(HZ)), RIPPLE_HZ / HZ[1])
        return drawn(COLOUR) + RIPPLE_NATS * personal * ripple / ripple.std()

    warped = envelope.take(np.rint(np.arange(len(HZ)) * np.exp(drawn(WARP))).astype(int), 1, mode="clip")
    fine = warped - warped @ gaussian_filter1d(np.eye(len(HZ), dtype=np.float32), BROAD_HZ / HZ[1])
    starts = np.searchsorted(HZ, SOUND_EDGES_HZ)
    levels = np.add.reduceat(envelope, starts, 1) / np.diff(starts, append=len(HZ))
    levels -= levels.mean(1, keepdims=True)
    kinds = np.tanh((levels - levels.mean(0)) @ rng.standard_normal((len(starts), SOUND_KINDS)) / 2)
    colours = colour() + gaussian_filter1d(kinds, 1, 0) @ np.stack([colour() for _ in range(SOUND_KINDS)]) * 0.6
    return (warped - envelope - rng.uniform(0.3, 1) * personal * fine + colours).clip(-MOST_NATS, MOST_NATS)
