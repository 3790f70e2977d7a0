"""How the channels of a recording become one, if two singers are panned apart in them."""

import numpy as np
from scipy import fft
from scipy.ndimage import convolve1d

HIGHEST_HZ = 4000.0
IN_PHASE = 0.98  # a panned voice differs between the channels in level alone; a room or a delay changes its phase too
TOLERANCE_DEGREES = 3
APART_DEGREES = 15
LESSER_SHARE, JOINT_SHARE = 0.03, 0.6  # of the power, that the softer singer must have, and the two together


def pan_histogram(stereo: np.ndarray, frame: int, sample_rate: int) -> np.ndarray:
    """[92] from [samples, 2]: the power at each degree from left (0) to right (90), and then all the rest."""
    frames = stereo[: len(stereo) // frame * frame].T.reshape(2, -1, frame) * np.hanning(frame).astype(np.float32)
    left, right = fft.rfft(frames)[..., 2 : int(HIGHEST_HZ * frame / sample_rate)].astype(complex).reshape(2, -1)
    power, lean = np.abs(left) ** 2 + np.abs(right) ** 2, np.abs(left) ** 2 - np.abs(right) ** 2
    shared = 2 * (left * right.conj()).real
    degrees = np.rint(np.degrees(np.arctan2(np.abs(shared), lean)) / 2).astype(int)
    is_panned = (np.hypot(lean, shared) > IN_PHASE * power) & (shared > (IN_PHASE - 1) * power)
    return np.bincount(np.where(is_panned, degrees, 91), power, 92)


def duet_weights(histogram: np.ndarray) -> np.ndarray | None:
    """[2]: the downmix that leaves each singer as loud as on their nearer side. None unless there are two."""
    power = histogram[:-1] / (histogram.sum() + 1e-30)
    near = convolve1d(power, np.ones(2 * TOLERANCE_DEGREES + 1), mode="constant")
    first = int(power.argmax())
    is_apart = np.abs(np.arange(len(power)) - first) >= APART_DEGREES
    second = int((power * is_apart).argmax())
    if not is_apart[second] or near[second] < LESSER_SHARE or near[first] + near[second] < JOINT_SHARE:
        return None
    angles = np.radians([first, second])
    pans = np.stack([np.cos(angles), np.sin(angles)], 1)
    return np.linalg.solve(pans, pans.max(1)).astype(np.float32)
