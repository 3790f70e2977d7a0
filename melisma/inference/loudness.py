"""Giving the output its source's loudness: slowly where it sings, and never more of it in a rest."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from melisma.dsp.blocks import at_samples
from melisma.dsp.filters import running_max, running_min
from melisma.dsp.levels import REST_MARGIN
from melisma.features.profile import REST_DB
from melisma.inference.chain import Block, Map, Timing, WindowedStage

STEP_SECONDS = 0.0025
# Lengths in steps.
LONGEST_PERIOD = 11
LONGEST_CLICK = 9
NOTE_EDGES = 33
MATCHING = 201  # a gain that moves faster roughens the voice
GATE_FADE, GATE_HOLD = 25, 49
CONTEXT = MATCHING + 2 * NOTE_EDGES + GATE_FADE + GATE_HOLD  # the filters' reach
MAX_BOOST_DB = 40.0
SOFTEST_NOTE = 0.015  # of the active RMS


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
        rms = np.sqrt(np.maximum(self.power - self.mean**2, 0))
        return running_min(running_max(rms, LONGEST_PERIOD), LONGEST_PERIOD)


class LoudnessStage(WindowedStage):
    """The last stage. It works in steps of `step` samples, which keep their place in the song."""

    makes = "output"

    def __init__(self, timing: Timing, run: Map = map) -> None:
        self.step = round(STEP_SECONDS * timing.mel.sample_rate)
        super().__init__(timing, math.ceil(CONTEXT * self.step / timing.mel.hop), run)

    def process(self, window: Block) -> np.ndarray:
        window = window.dried("audio")
        size, before, active = window.audio.size, window.start * self.mel.hop % self.step, window.singing_rms + 1e-12
        audio, source = (
            np.pad(each.ravel(), (before, -(before + size) % self.step), "symmetric").reshape(-1, self.step) / active
            for each in (window.sung, window.audio)
        )
        frames = (np.arange(len(audio)) * self.step - before).clip(min=0) // self.mel.hop
        gate_db = None if window.gate_db is None else window.gate_db - 20 * math.log10(active)
        levelled = _with_loudness(audio, source, window.voiced[frames], window.rest[frames], gate_db)
        return (levelled.ravel()[before:][:size] * active).reshape(window.audio.shape)


def _with_loudness(
    audio: np.ndarray, source: np.ndarray, voiced: np.ndarray, rest: np.ndarray, gate_db: float | None
) -> np.ndarray:
    """`audio` with the loudness of `source`. Both are [steps, samples in a step], in units of the active RMS.

    For each step, `voiced` tells a very soft note from a rest, and `rest`, from 0 to 1, a noisy rest from singing.
    """
    made, wanted = Steps.of(audio), Steps.of(source)
    outline = wanted.outline()
    # The tracker's voicing runs a little past a note's edges.
    on_note = running_min(voiced, NOTE_EDGES) & (outline > SOFTEST_NOTE)
    quiet = np.interp(20 * np.log10(outline + 1e-12), REST_DB, (1, 0)) * ~on_note
    gain = _matching(made, wanted, np.maximum(quiet, rest))
    # A long window smears a note into the rest beside it, which this ceiling takes out again.
    ceiling = np.minimum(REST_MARGIN * outline / (running_max(made.scaled(gain).outline(), 3) + 1e-15), 1)
    if gate_db is not None:
        gain *= _gating(wanted, gate_db)
    capped = audio * at_samples(gain * running_min(ceiling**quiet, 3), audio.shape[1])
    # A click between two rests would be lost under their ceilings.
    is_click = (quiet < 1) & ~running_max(running_min(quiet < 1, LONGEST_CLICK), LONGEST_CLICK)
    capped[is_click] = (audio[is_click].T * np.minimum(gain, wanted.power**0.5 / (made.power**0.5 + 1e-15))[is_click]).T
    return capped


def _matching(audio: Steps, source: Steps, resting: np.ndarray) -> np.ndarray:
    """The gain, for each step, that gives `audio` the level of the source's singing. It never turns a rest up."""
    present, wanted = (steps.scaled(np.sqrt(1 - resting)).level(MATCHING) + 1e-6 for steps in (audio, source))
    error_db = 20 * np.log10(wanted / present)
    held_back = np.maximum(resting, _smoothed(resting, LONGEST_PERIOD))
    return 10 ** (np.minimum(error_db, error_db.clip(0, MAX_BOOST_DB) * (1 - held_back)) / 20)


def _gating(source: Steps, threshold_db: float) -> np.ndarray:
    is_open = running_max(source.level(GATE_FADE) > 10 ** (threshold_db / 20), GATE_HOLD)
    return _smoothed(1.0 * is_open, GATE_FADE)


def _smoothed(values: np.ndarray, window: int) -> np.ndarray:
    return np.convolve(np.pad(values, window // 2, "symmetric"), _hann(window), "valid")


@functools.cache
def _hann(window: int) -> np.ndarray:
    weights = np.hanning(window + 2)[1:-1]
    return weights / weights.sum()
