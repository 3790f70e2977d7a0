"""Giving the output its source's loudness, moment by moment."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import convolve1d, grey_closing, maximum_filter1d, minimum_filter1d

from melisma.audio.blocks import Blocks, Tape, forked, high_passed, overlapped
from melisma.audio.survey import RUMBLE_HZ, Survey

STEP_SECONDS = 0.0025
# Lengths, in steps.
BLOCK = 4000
LONGEST_PERIOD = 11
NOTE_EDGES = 33
GATE_FADE, GATE_HOLD = 25, 49
# Each pass's window, and the error in dB that it lets be: a gain that moves less roughens the voice less.
PASSES = ((121, 0.0), (41, 0.5), (21, 0.9), (21, 0.9), (41, 0.5), (21, 0.9))
CONTEXT = sum(window for window, _ in PASSES) // 2 + 2 * NOTE_EDGES + GATE_FADE + GATE_HOLD  # the filters' reach
MAX_BOOST_DB = 18.0  # in each pass; a rest is never turned up, since its level may be all rumble and hum
REST_DB = (-32.0, -24.0)  # below the singing: at the first it is a rest, and at the second not yet
GAP_DB = (-22.0, -14.0)  # likewise, below the loudest moment nearby
SOFTEST_NOTE = 0.015  # of the active RMS
REST_MARGIN = 0.8  # of the source's amplitude


@dataclass(frozen=True)
class Steps:
    """Audio as two numbers a step, in units of the source's active RMS."""

    mean: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, audio: np.ndarray) -> "Steps":
        """From [steps, samples in a step]."""
        exact = audio.astype(np.float64)
        return cls(exact.mean(1), np.einsum("st,st->s", exact, exact) / audio.shape[1])

    def scaled(self, gain: np.ndarray | float) -> "Steps":
        return Steps(self.mean * gain, self.power * gain**2)

    def level(self, window: int) -> np.ndarray:
        """RMS around each step, without DC."""
        return np.sqrt(np.maximum(_smoothed(self.power, window) - _smoothed(self.mean, window) ** 2, 0))

    def outline(self) -> np.ndarray:
        """Each step's RMS, with the gaps between pitch pulses filled and the edges of a note left where they are."""
        return grey_closing(np.sqrt(np.maximum(self.power - self.mean**2, 0)), LONGEST_PERIOD)


def follow_loudness(
    output: Blocks, source: Survey, voiced: np.ndarray, frame_rate: float, gate_db: float | None
) -> Blocks:
    """`output`, at the source's sample rate, with the source's exact length and its loudness.

    `voiced` tells, at `frame_rate`, a very soft note from a rest.
    """
    rate, active = source.source.sample_rate, source.active_rms + 1e-12
    step = round(STEP_SECONDS * rate)
    plain, to_filter = forked(source.mono())
    tapes = [Tape(blocks) for blocks in (output, plain, high_passed(to_filter, rate, RUMBLE_HZ))]

    def block(start: int, stop: int) -> np.ndarray:
        audio, *sources = (tape.read(start * step, stop * step).reshape(-1, step) / active for tape in tapes)
        audio.ravel()[source.samples - start * step :] = 0
        wanted, audible = map(Steps.of, sources)
        frames = (np.arange(start, stop) * step / rate * frame_rate).astype(int).clip(max=len(voiced) - 1)
        # The tracker's voicing runs a little past a note's edges.
        on_note = minimum_filter1d(voiced[frames], NOTE_EDGES) & (audible.outline() > SOFTEST_NOTE)
        audio = _scaled(audio, _unsmearing(Steps.of(audio), wanted, on_note))
        audio = _scaled(audio, _matching(Steps.of(audio), wanted, audible, on_note))
        gain = _unsmearing(Steps.of(audio), wanted, on_note) * active
        return _scaled(audio, gain if gate_db is None else gain * _gating(wanted.scaled(active), gate_db)).ravel()

    left = source.samples
    for part in overlapped(block, -(-source.samples // step), BLOCK, CONTEXT, scale=step):
        yield part[:left]
        left -= len(part)


def _matching(audio: Steps, source: Steps, audible: Steps, on_note: np.ndarray) -> np.ndarray:
    """The gain, for each step, that gives `audio` the source's level. `audible` is the source without its rumble."""
    gain = np.ones(len(on_note))
    for window, slack_db in PASSES:
        level = source.level(window)
        resting = _quietness(np.minimum(level, audible.level(window))) * (1 - _smoothed(1.0 * on_note, window))
        error_db = 20 * np.log10((level * REST_MARGIN**resting + 1e-15) / (audio.scaled(gain).level(window) + 1e-15))
        slack, most = slack_db * (1 - resting), MAX_BOOST_DB * (1 - resting)
        gain *= 10 ** (np.minimum(error_db - error_db.clip(-slack, slack), most) / 20)
    return gain


def _unsmearing(audio: Steps, source: Steps, on_note: np.ndarray) -> np.ndarray:
    """The mel's long window smears a note into the rest or the gap beside it. This gain takes that out again."""
    outline = source.outline()
    in_gap = np.interp(20 * np.log10(outline / (maximum_filter1d(outline, NOTE_EDGES) + 1e-15) + 1e-12), GAP_DB, (1, 0))
    ceiling = np.minimum(REST_MARGIN * outline / (audio.outline() + 1e-15), 1)
    return minimum_filter1d(ceiling ** np.maximum(_quietness(outline) * ~on_note, in_gap), 3)


def _gating(source: Steps, threshold_db: float) -> np.ndarray:
    is_open = maximum_filter1d(source.level(GATE_FADE) > 10 ** (threshold_db / 20), GATE_HOLD)
    return _smoothed(1.0 * is_open, GATE_FADE)


def _quietness(rms: np.ndarray) -> np.ndarray:
    return np.interp(20 * np.log10(rms + 1e-12), REST_DB, (1, 0))


def _smoothed(values: np.ndarray, window: int) -> np.ndarray:
    weights = np.hanning(window + 2)[1:-1]
    return convolve1d(values, weights / weights.sum(), mode="reflect")


def _scaled(audio: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """[steps, samples in a step], with the gain gliding from the middle of one step to the middle of the next."""
    offset = (np.arange(audio.shape[1]) + 0.5) / audio.shape[1] - 0.5
    shares = np.stack([np.maximum(-offset, 0), 1 - np.abs(offset), np.maximum(offset, 0)])
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(gain, 1, "edge"), 3)
    return audio * np.einsum("sn,nt->st", neighbours.astype(np.float32), shares.astype(np.float32))
