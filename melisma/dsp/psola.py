"""A streaming pitch shifter: pitch-synchronous overlap-add (PSOLA), which keeps timing, formants and breath.

The source's phase is the integral of its pitch, and a pitch mark lies at each whole cycle. The output's phase runs
`ratio` times as fast, and each of its whole cycles gets a grain: the windowed source around the nearest mark.
"""

import cmath
import copy
import math
from typing import NamedTuple

import numpy as np

from melisma.config import MelConfig
from melisma.dsp.delay import cubic_weights

PRE_EMPHASIS = 0.97  # the energy of the highs shows where in a cycle the glottis closes
MARK_DELAY = 0.15  # cycles from that energy's centre to the mark, so that a grain holds more of the ringing after it
LOCK_SECONDS = 0.025  # the memory of that estimate
MAX_PULL = 0.01  # how much faster or slower the marks may run to reach the pulses within a note: 17 cents
FREE_PULL = 0.4  # the same between notes, where it is not heard


class Curves(NamedTuple):
    """Sample by sample."""

    phase: np.ndarray  # of the source, in cycles
    shifted_phase: np.ndarray
    voiced: np.ndarray  # from 0 to 1


class PitchShifter:
    """Takes any number of mel frames at a time, and gives the same audio however they are cut.

    Unvoiced frames pass untouched. The output is `latency` samples late: a period of `lowest_hz` and half a hop.
    """

    def __init__(self, mel: MelConfig, lowest_hz: float) -> None:
        self.rate, self.hop, self.lowest_hz = mel.sample_rate, mel.hop, lowest_hz
        self._reach = math.ceil(mel.sample_rate / lowest_hz) + 4  # of a grain, with the taps that interpolate it
        self._lag = mel.hop // 2  # the curves are known only as far as the middle of the newest frame
        self.latency = self._reach + self._lag
        self._audio = np.zeros(2 * self._reach + self._lag, np.float32)
        past = np.arange(1 - 2 * self._reach, 1) * lowest_hz / self.rate
        self._curves = Curves(past, past, np.zeros(len(past), np.float32))
        self._last: np.ndarray | None = None  # the newest frame's pitch, voicing and ratio
        self._offset, self._pulse, self._energy = 0.0, 0j, 1e-30
        rise = (np.arange(self.hop) + 0.5) / self.hop
        self._rise = rise.astype(np.float32)
        self._sums = np.stack([np.ones(self.hop), *(np.cumsum(rise**power) for power in range(3))])

    def __call__(
        self, audio: np.ndarray, pitch: np.ndarray, voiced: np.ndarray, ratio: np.ndarray | float
    ) -> np.ndarray:
        """[T * hop] samples to as many. `pitch` [T] is theirs in Hz, and `ratio` the wanted pitch over that."""
        if not len(pitch):
            return np.zeros(0, np.float32)
        frames = np.stack(np.broadcast_arrays(np.maximum(pitch, self.lowest_hz), voiced, ratio)).astype(float)
        audio = np.concatenate([self._audio, audio], dtype=np.float32)
        curves = Curves(*map(np.concatenate, zip(self._curves, self._advance(audio, frames), strict=True)))
        self._audio = audio[-len(self._audio) :]
        self._curves = Curves(*(curve[-2 * self._reach :] for curve in curves))
        due = slice(self._reach, len(curves.phase) - self._reach)
        return audio[due] + curves.voiced[due] * (_overlap_add(audio, curves, due) - audio[due])

    def preview(self, audio: np.ndarray, pitch: np.ndarray, voiced: np.ndarray, ratio: np.ndarray) -> np.ndarray:
        """What would come of these frames and the `latency` after them, if the last note went on. No state changes."""
        more = -(-self.latency // self.hop)
        period = min(round(self.rate / max(pitch[-1], self.lowest_hz)), len(audio))
        longer = np.concatenate([audio, np.resize(audio[-period:], more * self.hop)])
        curves = (np.concatenate([each, each[-1:].repeat(more)]) for each in (pitch, voiced, ratio))
        return copy.copy(self)(longer, *curves)[: len(audio) + self.latency]

    def _advance(self, audio: np.ndarray, frames: np.ndarray) -> Curves:
        """The curves from the middle of the last known frame to the middle of the newest."""
        before = np.concatenate([frames[:, :1] if self._last is None else self._last, frames[:, :-1]], 1)
        self._last = frames[:, -1:]
        (speed, voiced, ratio), (faster, louder, higher) = before, frames - before
        speed, faster = speed / self.rate, faster / self.rate
        unlocked = self._integral(self._curves.phase[-1] - self._offset, [speed, faster])
        recent = audio[2 * self._reach - 1 : len(audio) - self._lag]
        energy = np.square(recent[1:] - PRE_EMPHASIS * recent[:-1]).reshape(unlocked.shape)
        pulled = 1 + self._pulls(energy, unlocked, (speed + faster / 2) * self.hop, voiced > 0)
        speed, faster = speed * pulled, faster * pulled
        shifted_speed = [speed * ratio, speed * higher + faster * ratio, faster * higher]
        return Curves(
            self._integral(self._curves.phase[-1], [speed, faster]).ravel(),
            self._integral(self._curves.shifted_phase[-1], shifted_speed).ravel(),
            (np.outer(louder.astype(np.float32), self._rise) + voiced[:, None].astype(np.float32)).ravel(),
        )

    def _integral(self, start: float, speed: list[np.ndarray]) -> np.ndarray:
        """[T, hop]: the running sum of a speed, given in each frame as a polynomial in the share of it that is past."""
        terms, sums = np.stack(speed, 1), self._sums[: len(speed) + 1]
        gained = np.einsum("tp,p->t", terms, sums[1:, -1])
        return np.einsum("tp,pn->tn", np.column_stack([start + np.cumsum(gained) - gained, terms]), sums)

    def _pulls(self, energy: np.ndarray, phase: np.ndarray, cycles: np.ndarray, in_note: np.ndarray) -> np.ndarray:
        """A phase-locked loop: by what share the marks run faster in each frame, to drift onto the glottal pulses."""
        angle = (phase - np.floor(phase[:, :1])).astype(np.float32) * np.float32(math.tau)
        pulses = np.einsum("tn,tn->t", energy, np.cos(angle)) - 1j * np.einsum("tn,tn->t", energy, np.sin(angle))
        kept, pulls = math.exp(-self.hop / self.rate / LOCK_SECONDS), np.zeros(len(cycles))
        for frame, (pulse, total) in enumerate(zip(pulses.tolist(), energy.sum(1).tolist(), strict=True)):
            self._pulse, self._energy = kept * self._pulse + pulse, kept * self._energy + total + 1e-30
            error = math.remainder(cmath.phase(self._pulse) / math.tau - MARK_DELAY - self._offset, 1)
            if in_note[frame]:  # a sine has no pulse, and must not be pulled about
                most, error = MAX_PULL, error * (abs(self._pulse) / self._energy) ** 2
            else:
                most = FREE_PULL
            pulls[frame] = max(-most, min(error / cycles[frame], most))
            self._offset += pulls[frame] * cycles[frame]
        return pulls


def _overlap_add(audio: np.ndarray, curves: Curves, due: slice) -> np.ndarray:
    """Each sample lies between two grains' centres. A grain reaches one period either way, of the higher pitch."""
    phase, shifted = curves.phase, curves.shifted_phase
    whole = np.arange(math.ceil(shifted[0]), math.floor(shifted[-1]) + 1)
    after = np.searchsorted(shifted, whole).clip(1, len(shifted) - 1)
    speed, shifted_speed = phase[after] - phase[after - 1], shifted[after] - shifted[after - 1]
    centres = after - (shifted[after] - whole) / shifted_speed
    there = phase[after] - (after - centres) * speed
    leads = (np.floor(there + 0.5 + 1e-6) - there) / speed  # samples from a grain's centre to its mark
    turns = (np.pi * np.maximum(speed, shifted_speed)).astype(np.float32)  # of a grain's window, in each sample
    edges, times = np.ceil(centres).clip(due.start, due.stop).astype(int), np.arange(due.start, due.stop)
    weights, output = cubic_weights(leads % 1), np.zeros(len(times), np.float32)
    lengths = np.diff(np.concatenate([[due.start], edges, [due.stop]]))
    if not len(centres):
        return output
    for reach, part in (
        (lengths[:-1], slice(0, edges[-1] - due.start)),
        (lengths[1:], slice(edges[0] - due.start, None)),
    ):
        angle = (times[part] - centres.repeat(reach)).astype(np.float32) * turns.repeat(reach)
        first = times[part] + (np.floor(leads).astype(int) - 1).repeat(reach)
        taps = (weight.repeat(reach) * audio[tap:].take(first, mode="clip") for tap, weight in enumerate(weights))
        output[part] += (0.5 + 0.5 * np.cos(angle.clip(-np.pi, np.pi))) * sum(taps, np.float32(0))
    return output
