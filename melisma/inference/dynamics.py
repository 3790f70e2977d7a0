"""Giving the output its source's loudness, moment by moment."""

import numpy as np
from scipy.ndimage import convolve1d, grey_closing, maximum_filter1d, minimum_filter1d

from melisma.audio.blocks import Blocks, Tape, high_passed, overlapped
from melisma.audio.survey import RUMBLE_HZ, Survey

STEP_SECONDS = 0.0025
# Lengths, in steps.
BLOCK, CONTEXT = 4000, 200
LONGEST_PERIOD = 11
NOTE_EDGES = 33
GATE_FADE, GATE_HOLD = 25, 49
# Each pass's window, and the error in dB that it lets be: a gain that moves less roughens the voice less.
PASSES = ((121, 0.0), (41, 0.5), (21, 0.9), (21, 0.9), (41, 0.5), (21, 0.9))
MAX_BOOST_DB = 18.0  # in each pass; a rest is never turned up, since its level may be all rumble and hum
REST_DB = (-32.0, -24.0)  # below the singing: at the first it is a rest, and at the second not yet
GAP_DB = (-22.0, -14.0)  # likewise, below the loudest moment nearby
SOFTEST_NOTE = 0.015  # of the active RMS
REST_MARGIN = 0.8  # of the source's amplitude


def follow_loudness(
    output: Blocks, source: Survey, voiced: np.ndarray, frame_rate: float, gate_db: float | None
) -> Blocks:
    """`output`, at the source's sample rate, with the source's exact length and its loudness.

    `voiced` tells, at `frame_rate`, a very soft note from a rest.
    """
    rate, active = source.source.sample_rate, source.active_rms + 1e-12
    step = round(STEP_SECONDS * rate)
    tapes = [Tape(blocks) for blocks in (output, source.mono(), high_passed(source.mono(), rate, RUMBLE_HZ))]

    def block(start: int, stop: int) -> np.ndarray:
        audio, wanted, audible = (tape.read(start * step, stop * step).reshape(-1, step) / active for tape in tapes)
        audio[np.arange(start * step, stop * step).reshape(-1, step) >= source.samples] = 0
        frames = (np.arange(start, stop) * step / rate * frame_rate).astype(int).clip(max=len(voiced) - 1)
        # The tracker's voicing runs a little past a note's edges.
        on_note = minimum_filter1d(voiced[frames], NOTE_EDGES) & (_outline(audible) > SOFTEST_NOTE)
        audio = _matched(_without_smears(audio, wanted, on_note), wanted, audible, on_note)
        audio = _without_smears(audio, wanted, on_note) * active
        return (audio if gate_db is None else _gated(audio, wanted, gate_db - 20 * np.log10(active))).ravel()

    left = source.samples
    for part in overlapped(block, -(-source.samples // step), BLOCK, CONTEXT, scale=step):
        yield part[:left]
        left -= len(part)


# From here on, audio is [steps, samples in a step], in units of the source's active RMS.


def _matched(audio: np.ndarray, source: np.ndarray, audible: np.ndarray, on_note: np.ndarray) -> np.ndarray:
    """`audible` is the source without its rumble."""
    for window, slack_db in PASSES:
        level = _level(source, window)
        resting = _quietness(np.minimum(level, _level(audible, window))) * (1 - _smoothed(1.0 * on_note, window))
        error_db = 20 * np.log10((level * REST_MARGIN**resting + 1e-15) / (_level(audio, window) + 1e-15))
        slack, most = slack_db * (1 - resting), MAX_BOOST_DB * (1 - resting)
        audio = _scaled(audio, 10 ** (np.minimum(error_db - error_db.clip(-slack, slack), most) / 20))
    return audio


def _without_smears(audio: np.ndarray, source: np.ndarray, on_note: np.ndarray) -> np.ndarray:
    """The mel's long window smears a note into the rest or the gap beside it. This takes that out again."""
    outline = _outline(source)
    in_gap = np.interp(20 * np.log10(outline / (maximum_filter1d(outline, NOTE_EDGES) + 1e-15) + 1e-12), GAP_DB, (1, 0))
    ceiling = np.minimum(REST_MARGIN * outline / (_outline(audio) + 1e-15), 1)
    return _scaled(audio, minimum_filter1d(ceiling ** np.maximum(_quietness(outline) * ~on_note, in_gap), 3))


def _gated(audio: np.ndarray, source: np.ndarray, threshold_db: float) -> np.ndarray:
    is_open = maximum_filter1d(_level(source, GATE_FADE) > 10 ** (threshold_db / 20), GATE_HOLD)
    return _scaled(audio, _smoothed(1.0 * is_open, GATE_FADE))


def _quietness(rms: np.ndarray) -> np.ndarray:
    return np.interp(20 * np.log10(rms + 1e-12), REST_DB, (1, 0))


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
