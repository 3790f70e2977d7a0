"""Giving the output its source's loudness, moment by moment."""

import numpy as np
from scipy.ndimage import convolve1d, grey_closing, maximum_filter1d, minimum_filter1d

from melisma.audio.blocks import Blocks, Tape, high_passed, overlapped
from melisma.audio.survey import RUMBLE_HZ, Survey

STEP_SECONDS = 0.0025
# Lengths, in steps.
BLOCK, CONTEXT = 4000, 200
LONGEST_PERIOD = 11
GATE_FADE, GATE_HOLD = 25, 49
# Each pass's window, and the error in dB that it lets be: a gain that moves less roughens the voice less.
PASSES = ((121, 0.0), (41, 0.7), (41, 0.7))
MAX_BOOST_DB = 18.0  # in each pass; a rest is never turned up, since its level may be all rumble and hum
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

    def restfulness(rms: np.ndarray) -> np.ndarray:
        return np.interp(20 * np.log10(rms / (active + 1e-12) + 1e-12), REST_DB, (1, 0))

    for window, slack_db in PASSES:
        level = _level(source, window)
        resting = restfulness(np.minimum(level, _level(audible, window)))
        error_db = 20 * np.log10((level * REST_MARGIN**resting + 1e-15) / (_level(audio, window) + 1e-15))
        slack = slack_db * (1 - resting)
        audio = _scaled(
            audio, 10 ** (np.minimum(error_db - error_db.clip(-slack, slack), MAX_BOOST_DB * (1 - resting)) / 20)
        )
    # The mel's long window smears a sudden onset into the rest before it. This takes that out again.
    outline = _outline(source)
    ceiling = np.minimum(REST_MARGIN * outline / (_outline(audio) + 1e-15), 1)
    gain = minimum_filter1d(ceiling ** restfulness(outline), 3)
    if gate_db is not None:
        is_open = maximum_filter1d(_level(source, GATE_FADE) > 10 ** (gate_db / 20), GATE_HOLD)
        gain *= _smoothed(is_open.astype(float), GATE_FADE)
    return _scaled(audio, gain)


def _outline(steps: np.ndarray) -> np.ndarray:
    """Each step's RMS, with the gaps between pitch pulses filled and the edges of a note left where they are."""
    return grey_closing(steps.std(1, dtype=np.float64), LONGEST_PERIOD)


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
