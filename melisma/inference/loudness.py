"""Giving the output its source's loudness: slowly where it sings, and never more of it in a rest."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import binary_opening, correlate1d, maximum_filter1d, minimum_filter1d
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp.levels import REST_MARGIN
from melisma.dsp.mel import LOG_FLOOR, band_edges_hz
from melisma.dsp.smoothing import smoothed
from melisma.features.profile import REST_DB

FRAME_GAIN_SECONDS = 0.012  # the width of a Gaussian
STEP_SECONDS = 0.0025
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
        return minimum_filter1d(maximum_filter1d(rms, LONGEST_PERIOD), LONGEST_PERIOD)


def level_frames(mel: Tensor, source: Tensor, rest: np.ndarray | Tensor, config: MelConfig) -> Tensor:
    """`mel` [T, M] with the power of the `source` mel where that sings, and no band above it in a rest.

    Left alone, a voice makes consonants too soft, and sings a rest's hum or rumble.
    """
    edges, resting = band_edges_hz(config).to(mel), torch.as_tensor(rest).to(mel)[:, None]
    wanted, present = ((2 * each + (edges[2:] - edges[:-2]).log()).logsumexp(1, True) / 2 for each in (source, mel))
    gain = smoothed((wanted - present) * (1 - resting), FRAME_GAIN_SECONDS * config.frame_rate)
    mel = torch.where(mel > LOG_FLOOR + 1e-3, mel + gain, mel)
    return mel.lerp(mel.minimum(source + math.log(REST_MARGIN)), resting)


class LoudnessStage:
    """The last stage. It works at the source's own sample rate, in steps of `step` samples."""

    context = CONTEXT  # steps

    def __init__(self, sample_rate: int, active_rms: float, gate_db: float | None = None) -> None:
        self.step, self.active, self.gate_db = round(STEP_SECONDS * sample_rate), active_rms + 1e-12, gate_db

    def __call__(self, audio: np.ndarray, source: np.ndarray, voiced: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """`audio` with the loudness of `source`, both [steps * step].

        For each step, `voiced` tells a very soft note from a rest, and `rest`, from 0 to 1, a noisy rest from singing.
        """
        audio, source = (each.reshape(-1, self.step) / self.active for each in (audio, source))
        made, wanted = Steps.of(audio), Steps.of(source)
        outline = wanted.outline()
        # The tracker's voicing runs a little past a note's edges.
        on_note = minimum_filter1d(voiced, NOTE_EDGES) & (outline > SOFTEST_NOTE)
        quiet = np.interp(20 * np.log10(outline + 1e-12), REST_DB, (1, 0)) * ~on_note
        gain = _matching(made, wanted, np.maximum(quiet, rest))
        # A long window smears a note into the rest beside it, which this ceiling takes out again.
        ceiling = np.minimum(REST_MARGIN * outline / (maximum_filter1d(made.scaled(gain).outline(), 3) + 1e-15), 1)
        if self.gate_db is not None:
            gain *= _gating(wanted.scaled(self.active), self.gate_db)
        capped = _scaled(audio, gain * minimum_filter1d(ceiling**quiet, 3) * self.active)
        # A click between two rests would be lost under their ceilings.
        is_click = (quiet < 1) & ~binary_opening(quiet < 1, np.ones(LONGEST_CLICK), border_value=1)
        capped[is_click] = (
            audio[is_click].T * np.minimum(gain, wanted.power**0.5 / (made.power**0.5 + 1e-15))[is_click]
        ).T * self.active
        return capped.ravel()


def _matching(audio: Steps, source: Steps, resting: np.ndarray) -> np.ndarray:
    """The gain, for each step, that gives `audio` the level of the source's singing. It never turns a rest up."""
    present, wanted = (steps.scaled(np.sqrt(1 - resting)).level(MATCHING) + 1e-6 for steps in (audio, source))
    error_db = 20 * np.log10(wanted / present)
    held_back = np.maximum(resting, _smoothed(resting, LONGEST_PERIOD))
    return 10 ** (np.minimum(error_db, error_db.clip(0, MAX_BOOST_DB) * (1 - held_back)) / 20)


def _gating(source: Steps, threshold_db: float) -> np.ndarray:
    is_open = maximum_filter1d(source.level(GATE_FADE) > 10 ** (threshold_db / 20), GATE_HOLD)
    return _smoothed(1.0 * is_open, GATE_FADE)


def _smoothed(values: np.ndarray, window: int) -> np.ndarray:
    return correlate1d(values, _hann(window), mode="reflect")


@functools.cache
def _hann(window: int) -> np.ndarray:
    weights = np.hanning(window + 2)[1:-1]
    return weights / weights.sum()


def _scaled(audio: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """[steps, samples in a step], with the gain gliding from the middle of one step to the middle of the next."""
    offset = (np.arange(audio.shape[1]) + 0.5) / audio.shape[1] - 0.5
    shares = np.stack([np.maximum(-offset, 0), 1 - np.abs(offset), np.maximum(offset, 0)])
    neighbours = gain[(np.arange(len(gain))[:, None] + np.arange(-1, 2)).clip(0, len(gain) - 1)]
    return audio * np.einsum("sn,nt->st", neighbours.astype(np.float32), shares.astype(np.float32))
