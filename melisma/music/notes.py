"""The notes in a pitch curve, and moving them as wholes. Pitches are MIDI note numbers, with fractions."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.dsp.blocks import true_runs
from melisma.dsp.scales import to_midi

# Vibrato is told from quick notes by its shape: it swings evenly about one pitch, and never rests at a turn.
LEAST_SWING, MOST_SWING = 0.2, 3.2  # semitones from one turn to the next
SWING_SECONDS = (0.045, 0.15)
SQUAREST = 0.74  # the mean distance from its middle over the largest, which is 0.64 for a sine and 1 for two notes
NARROW_SWING = 0.9  # semitones; one cycle that is wider may be a visit to the next note
# A frame costs its distance from its note, between the first two limits, or the third if it is on the way to one.
STEADY_SEMITONES, OFF_SEMITONES, SLIDE_COST = 0.12, 0.7, 0.25
NOTE_COST_SECONDS, GRID_SEMITONES = 0.008, 0.1  # what a new note costs, in seconds at a semitone's distance
SAME_NOTE_SEMITONES, GLIDE_SEMITONES = 0.6, 0.4  # between two neighbours; and between one's first and last thirds
SHORTEST_SECONDS, STEADY_SECONDS = 0.04, 0.25  # the second is a note even if it drifts
HELD_SECONDS = 0.2  # a speaker seldom stays on one pitch for so long
EDGE_SECONDS = 0.025  # at each end of a note, which belong to the way into it or out of it


class Note(NamedTuple):
    start: int  # frames
    stop: int
    centre: float

    @property
    def frames(self) -> int:
        return self.stop - self.start


def find_notes(hz: np.ndarray, frame_rate: float) -> list[Note]:
    """In a curve with 0 where unvoiced. Scoops, and a slide between two notes, belong to neither."""
    notes = []
    for first, last in true_runs(hz > 0):
        steady = _without_vibrato(to_midi(hz[first:last]), frame_rate)
        for start, stop in _joined(steady, _plateaus(steady, frame_rate), frame_rate):
            early, _, late = np.array_split(steady[start:stop], 3)
            seconds = (stop - start) / frame_rate
            if seconds >= STEADY_SECONDS or (
                seconds >= SHORTEST_SECONDS and len(late) and abs(early.mean() - late.mean()) < GLIDE_SEMITONES
            ):
                notes.append(Note(first + start, first + stop, float(np.median(steady[start:stop]))))
    return notes


def vibrato_of(hz: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T] semitones: what the vibrato adds to a curve. It fades in and out, and is 0 in scoops, slides and trills."""
    swing = np.zeros(len(hz))
    for first, last in true_runs(hz > 0):
        pitch = to_midi(hz[first:last])
        if (own := pitch - _without_vibrato(pitch, frame_rate)).any():
            is_near = gaussian_filter1d(1.0 * (own != 0), EDGE_SECONDS * frame_rate, mode="nearest")
            swing[first:last] = own * (2 * is_near - 1).clip(0, 1)
    return swing


def _without_vibrato(pitch: np.ndarray, frame_rate: float) -> np.ndarray:
    steady = pitch.copy()
    for turns in _vibratos(pitch, frame_rate):
        middles, reach = (pitch[turns[1:]] + pitch[turns[:-1]]) / 2, round(np.diff(turns).max() * 1.2)
        frames = np.arange(max(turns[0] - reach, 0), min(turns[-1] + reach + 1, len(pitch)))
        line = np.interp(frames, (turns[1:] + turns[:-1]) / 2, middles)
        is_within = np.abs(pitch[frames] - line) < np.abs(np.diff(pitch[turns])).max() / 2 + STEADY_SEMITONES
        steady[frames[is_within]] = line[is_within]
    return steady


def _vibratos(pitch: np.ndarray, frame_rate: float) -> Iterator[np.ndarray]:
    """The turning frames of each."""
    turns = _turns(gaussian_filter1d(pitch, 0.7, mode="nearest"))
    swings, middles = np.abs(np.diff(pitch[turns])), (pitch[turns[1:]] + pitch[turns[:-1]]) / 2
    seconds = np.diff(turns) / frame_rate
    is_swing = (swings < MOST_SWING) & (seconds >= SWING_SECONDS[0]) & (seconds <= SWING_SECONDS[1])
    is_even = np.abs(np.diff(middles)) < np.maximum(0.22 * np.maximum(swings[1:], swings[:-1]), LEAST_SWING)
    for first, last in true_runs(is_swing[1:] & is_swing[:-1] & is_even):
        own = range(first, last + 1)
        shape = np.mean([np.abs(pitch[turns[n] : turns[n + 1]] - middles[n]).mean() for n in own])
        swing = swings[own].mean()
        if shape < SQUAREST * swing / 2 and (len(own) > 2 or swing < NARROW_SWING):
            yield turns[first : last + 2]


def _turns(pitch: np.ndarray) -> np.ndarray:
    """The frames of its peaks and troughs, in turn, that it leaves by a swing or more."""
    values, turns, high, low, direction = pitch.tolist(), [], 0, 0, 0
    for frame, value in enumerate(values):
        high, low = frame if value > values[high] else high, frame if value < values[low] else low
        if direction >= 0 and value < values[high] - LEAST_SWING:
            turns.append(high)
            direction, low = -1, frame
        elif direction <= 0 and value > values[low] + LEAST_SWING:
            turns.append(low)
            direction, high = 1, frame
    return np.array([turn for turn in turns if turn], int)


def _plateaus(pitch: np.ndarray, frame_rate: float) -> list[tuple[int, int]]:
    """The cheapest way to cover the curve with level stretches and slides, by Viterbi."""
    levels = np.unique(np.rint(pitch / GRID_SEMITONES)) * GRID_SEMITONES
    costs, starts, fee = np.full(len(levels), np.inf), np.zeros(len(levels), int), NOTE_COST_SECONDS * frame_rate
    best, began = 0.0, []  # for each frame, where the stretch that ends there began; -1 for a slide
    for frame, value in enumerate(pitch):
        starts[best + fee < costs] = frame
        costs = np.minimum(costs, best + fee) + (np.abs(levels - value) - STEADY_SEMITONES).clip(0, OFF_SEMITONES)
        level = costs.argmin()
        began.append(int(starts[level]) if costs[level] < best + SLIDE_COST else -1)
        best = min(costs[level], best + SLIDE_COST)
    plateaus, stop = [], len(pitch)
    while stop:
        plateaus += [(began[stop - 1], stop)] * (began[stop - 1] >= 0)
        stop = began[stop - 1] if began[stop - 1] >= 0 else stop - 1
    return plateaus[::-1]


def _joined(pitch: np.ndarray, plateaus: Sequence[tuple[int, int]], frame_rate: float) -> list[tuple[int, int]]:
    """Neighbours at nearly one pitch are one note that wavers."""
    joined, centre, frames = list[tuple[int, int]](), 0.0, 0
    for start, stop in plateaus:
        own = float(np.median(pitch[start:stop]))
        is_near = joined and start - joined[-1][1] < SHORTEST_SECONDS * frame_rate
        frames = frames if is_near and abs(own - centre) < SAME_NOTE_SEMITONES else 0
        joined.append((joined.pop()[0] if frames else start, stop))
        frames += stop - start
        centre += (own - centre) * (stop - start) / frames
    return joined


def legato(notes: Sequence[Note], hz: np.ndarray) -> list[Note]:
    """The notes with their scoops, and each with its half of a slide."""
    runs, longer = np.array(true_runs(hz > 0)).reshape(-1, 2), []
    for run, group in itertools.groupby(notes, lambda note: np.searchsorted(runs[:, 1], note.start, "right")):
        own = list(group)
        edges = [runs[run, 0], *((a.stop + b.start) // 2 for a, b in itertools.pairwise(own)), runs[run, 1]]
        longer += [Note(int(a), int(b), note.centre) for note, a, b in zip(own, edges, edges[1:], strict=False)]
    return longer


def spread(notes: Sequence[Note], semitones: Sequence[float], hz: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T]: a move for each note, as one for each frame. It is NaN in a voiced stretch that has no note.

    Between two notes it changes as the pitch itself does, so a step stays a step and a glide a glide.
    """
    curve = np.full(len(hz), np.nan)
    for note, value in zip(notes, semitones, strict=True):
        edge = min(round(EDGE_SECONDS * frame_rate), (note.frames - 1) // 3)
        curve[note.start + edge : note.stop - edge] = value
    for start, stop in true_runs(hz > 0):
        if len(known := np.flatnonzero(np.isfinite(run := curve[start:stop]))):
            pitch = to_midi(hz[start:stop])
            travelled = np.cumsum(np.abs(np.diff(pitch, prepend=pitch[0])) + GRID_SEMITONES / 2)
            run[:] = np.interp(travelled, travelled[known], run[known])
    return curve


def held_share(hz: np.ndarray, frame_rate: float) -> float:
    """Of the voiced frames, those in long notes. It tells singing from speech."""
    lengths = [note.frames for note in find_notes(hz, frame_rate)]
    return sum(n for n in lengths if n >= HELD_SECONDS * frame_rate) / max(int((hz > 0).sum()), 1)
