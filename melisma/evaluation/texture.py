"""How deep the peaks and valleys of a voice's spectrum are, and how much they move.

Speaker and naturalness models both reward a spectrum that is exaggerated. Against the singer's real recordings, these
measures show that, and a spectrum that is too smooth as well.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_erosion, gaussian_filter1d
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.dsp.bandwidth import bandwidth_hz
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import MelTransform, band_edges_hz, power_of
from melisma.evaluation.signals import Scores
from melisma.features.extractor import loudness

NOTES, MOVEMENT, NOISES = range(3)  # the rows of a `Texture`
# Each measure's row, and the frequencies over which it is taken.
MEASURED = {
    "formant_depth": (NOTES, 500, 3000),
    "upper_contrast": (NOTES, 3000, 11_000),
    "upper_flutter": (MOVEMENT, 3000, 11_000),
    "breath_contrast": (NOISES, 500, 11_000),
}
BROAD_BANDS = 5.0  # the width of the Gaussian that leaves only the spectrum's broad shape
NOISE_SECONDS, STEADY_SECONDS = 0.01, 0.08  # the widths of two Gaussians, between which lies the movement
NOTE_NATS, NOISE_NATS = 3.0, 4.5  # below the loud frames, down to which a frame counts
EDGE_FRAMES = 1  # at either end of a note or a noise, whose window holds some of both
CLEAR_OF_CUT_OFF = 0.85  # of the bandwidth
LEAST_FRAMES = 5


class Texture(NamedTuple):
    squares: np.ndarray  # [3, M] summed over frames
    frames: np.ndarray  # [3, M] how many, which is 0 in the bands that the recording lacks
    hz: np.ndarray  # [M]


def texture_of(audio: np.ndarray, stored_rate: int, melody: Melody, transform: MelTransform) -> Texture:
    """`audio` is at the mel's rate."""
    config, spectrum = transform.config, transform.stft(torch.from_numpy(audio))
    top = bandwidth_hz(power_of(spectrum).sum(0).numpy(), config.sample_rate, stored_rate)
    mel, hz = transform.of_spectrum(spectrum), band_edges_hz(config)[1:-1].numpy()
    envelope = Envelope(config)(mel, melody.pitch, melody.voiced).numpy()[:, : np.searchsorted(hz, top) or 1]
    ripple = envelope - gaussian_filter1d(envelope, BROAD_BANDS, axis=1)
    ripple, steady = (gaussian_filter1d(ripple, s * config.frame_rate, axis=0) for s in (NOISE_SECONDS, STEADY_SECONDS))
    notes, noises = _frames_of(melody.voiced, mel, NOTE_NATS), _frames_of(~melody.voiced, mel, NOISE_NATS)
    squares, frames = np.zeros((2, 3, len(hz)))
    for row, values in {NOTES: ripple[notes], MOVEMENT: (ripple - steady)[notes], NOISES: ripple[noises]}.items():
        squares[row, : values.shape[1]], frames[row] = np.square(values).sum(0), len(values)
    return Texture(squares, frames * (hz < CLEAR_OF_CUT_OFF * top), hz)


def texture_scores(sung: Texture, real: Sequence[Texture]) -> Scores:
    """Each RMS over that of the `real` recordings, in the bands that both have. 1 is right."""
    frames = sum((each.frames for each in real), np.zeros_like(sung.frames))
    squares = sum((each.squares * (each.frames > 0) for each in real), np.zeros_like(sung.squares))
    scores: Scores = {}
    for key, (row, low, high) in MEASURED.items():
        bands = (sung.hz > low) & (sung.hz <= high) & (np.minimum(sung.frames, frames)[row] >= LEAST_FRAMES)
        ours, theirs = ((s[row, bands] / n[row, bands]).sum() for s, n in (sung[:2], (squares, frames)))
        scores[key] = float(np.sqrt(ours / theirs)) if theirs > 0 else None
    return scores


def _frames_of(is_kind: Tensor, mel: Tensor, range_nats: float) -> np.ndarray:
    level = loudness(mel).numpy()
    return binary_erosion(is_kind.numpy(), iterations=EDGE_FRAMES) & (level > np.percentile(level, 95) - range_nats)
