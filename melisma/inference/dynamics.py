"""Giving the output its source's loudness, moment by moment."""

import numpy as np
from scipy.ndimage import convolve1d, maximum_filter1d, minimum_filter1d

from melisma.audio.blocks import Blocks, Tape, high_passed, overlapped
from melisma.audio.survey import RUMBLE_HZ, Survey

STEP_SECONDS = 0.0025
# Lengths, in steps.
BLOCK, CONTEXT = 4000, 160
SMOOTH_WINDOW = 25  # several periods of the lowest note, and short enough to follow a consonant
FINE_WINDOW = 7
GATE_HOLD = 49
PASSES = 3
MAX_BOOST = 8.0  # in each pass; a rest is never turned up, since its level may be all rumble and hum
REST_DB = (-32.0, -22.0)  # below the singing: at the first it is a rest, and at the second not yet
REST_MARGIN = 0.9  # of the source's amplitude


def follow_loudness(output: Blocks, source: Survey, gate_db: float | None = None) -> Blocks:
    """`output`, at the source's sample rate, with the source's exact length and its loudness."""
    step = round(STEP_SECONDS * source.source.sample_rate)
    rate, active = source.source.sample_rate, source.active_rms
    tapes = [Tape(blocks) for blocks in (output, source.mono(), high_passed(source.mono(), rate, RUMBLE_HZ))]

    def block(start: int, stop: int) -> np.ndarray:
        audio, wanted, audible = (tape.read(start * step, stop * step).reshape(-1, step) for tape in tapes)
        audio[np.arange(start * step, stop * step).reshape(-1, step) >= source.samples] = 0
        return _matched(audio, wanted, audible, active, gate_db).ravel()

    left = source.samples
    for part in overlapped(block, -(-source.samples // step), BLOCK, CONTEXT, scale=step):
        yield part[:left]
        left -= len(part)


def _matched(
    audio: np.ndarray, source: np.ndarray, audible: np.ndarray, active: float, gate_db: float | None
) -> np.ndarray:
    """Each is [steps, samples in a step]; `audible` is the source without its rumble."""
    level, fine = _level(source, SMOOTH_WINDOW), _level(source, FINE_WINDOW)

    def restfulness(rms: np.ndarray) -> np.ndarray:
        return np.interp(20 * np.log10(rms / (active + 1e-12) + 1e-12), REST_DB, (1, 0))

    resting = restfulness(np.minimum(level, _level(audible, SMOOTH_WINDOW)))
    wanted, most = level * (1 - (1 - REST_MARGIN) * resting), MAX_BOOST ** (1 - resting)
    for _ in range(PASSES):
        audio = _scaled(audio, np.minimum(wanted / (_level(audio, SMOOTH_WINDOW) + 1e-12), most))
    # The mel's long window smears a sudden onset into the rest before it. A short one finds that and takes it out.
    ceiling = np.minimum(REST_MARGIN * maximum_filter1d(fine, FINE_WINDOW) / (_level(audio, FINE_WINDOW) + 1e-12), 1)
    gain = 1 - restfulness(maximum_filter1d(fine, 3)) * (1 - minimum_filter1d(ceiling, 3))
    if gate_db is not None:
        gain *= _smoothed(maximum_filter1d(level > 10 ** (gate_db / 20), GATE_HOLD).astype(float), SMOOTH_WINDOW)
    return _scaled(audio, gain)


def _level(steps: np.ndarray, window: int) -> np.ndarray:
    """RMS around each step, without DC."""
    mean, power = steps.mean(1, dtype=np.float64), np.square(steps, dtype=np.float64).mean(1)
    return np.sqrt(np.maximum(_smoothed(power, window) - _smoothed(mean, window) ** 2, 0))


def _smoothed(values: np.ndarray, window: int) -> np.ndarray:
    weights = np.hanning(window + 2)[1:-1]
    return convolve1d(values, weights / weights.sum(), mode="reflect")


def _scaled(steps: np.ndarray, gain: np.ndarray) -> np.ndarray:
    curve = np.interp((np.arange(steps.size) + 0.5) / steps.shape[1] - 0.5, np.arange(len(gain)), gain)
    return steps * curve.reshape(steps.shape).astype(np.float32)
