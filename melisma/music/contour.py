"""A pitch curve as its notes, and what the singer does around them. Pitches are MIDI note numbers, with fractions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.data.singers import Manner
from melisma.dsp.blocks import true_runs
from melisma.dsp.scales import to_midi
from melisma.models.manner import SCORE_COLUMNS
from melisma.music.notes import Note, find_notes, legato

STEP_SECONDS = 0.025  # the width of the Gaussian that rounds the step between two notes
OTHER_STEP_SECONDS = (0.008, 0.06, 0.15)  # of which any glide or overshoot can be mixed
NEAR_SECONDS = (0.04, 0.2)  # over which a note's start and end are felt
REACH_SECONDS, MOST_SEMITONES, MOST_ABOVE_SEMITONES = 0.2, 4.0, 1.5  # of a way into a note or out of it
FOOT_SECONDS = 0.11
LEVEL_SECONDS, LEVEL_SPREAD_DB = 0.08, 10.0  # a Gaussian this wide hides the vibrato of whoever sang that level
# Of a manner's measures.
LONG_SECONDS, SETTLING_SECONDS, ONSET_SECONDS = 0.35, 0.06, 0.06
VIBRATO_HZ, JITTER_HZ, PEAK_HZ, MEASURED_FRAMES = (3.5, 8.5), 11.0, 0.3, 1024
TYPICAL_SECONDS, TYPICAL_ONSETS = 0.3, 1.0  # for which a typical singer counts, so that a clip of few notes is one


@dataclass(frozen=True)
class Contour:
    hz: np.ndarray  # [T] with 0 where unvoiced
    notes: Sequence[Note]
    frame_rate: float

    @classmethod
    def of(cls, hz: np.ndarray, frame_rate: float) -> "Contour":
        """A moment's hold at the foot of a scoop is no note of its own."""
        notes, starts = find_notes(hz, frame_rate), {start for start, _ in true_runs(hz > 0)}
        whole = legato(notes, hz)

        def is_foot(note: Note, span: Note, after: Note) -> bool:
            is_brief = note.frames < min(FOOT_SECONDS * frame_rate, after.frames / 3)
            is_first = span.start in starts and bool(hz[note.stop : after.start + 1].all())
            return is_brief and is_first and 0 < after.centre - note.centre < MOST_SEMITONES

        feet = {each[0] for each in zip(notes, whole, notes[1:], strict=False) if is_foot(*each)}
        return cls(hz, [note for note in notes if note not in feet], frame_rate)

    @cached_property
    def is_sung(self) -> np.ndarray:
        """[T]: in a note, or on a way into it or out of it. What takes long or goes far is melody, and not manner."""
        flags, pitch = np.zeros(len(self.hz), bool), to_midi(self.hz.clip(1))
        for note in self.notes:
            flags[note.start : note.stop] = True
        is_note = flags.copy()
        for start, stop in true_runs((self._steps != 0) & ~is_note):
            around = slice(max(start - 1, 0), stop + 1)
            ends, way = self._steps[around][is_note[around]], pitch[start:stop]
            is_near = ends.min() - MOST_SEMITONES < way.min() and way.max() < ends.max() + MOST_ABOVE_SEMITONES
            flags[start:stop] = is_near and stop - start <= len(ends) * REACH_SECONDS * self.frame_rate
        return flags

    @cached_property
    def line(self) -> np.ndarray:
        """[T]: the notes, each held flat."""
        return self._rounded(STEP_SECONDS)

    @cached_property
    def deviation(self) -> np.ndarray:
        """[T] semitones from the line, and 0 where nothing is sung."""
        return (to_midi(np.where(self.is_sung, self.hz, 440)) - self.line) * self.is_sung

    @cached_property
    def signal(self) -> np.ndarray:
        """The deviation as the model of manner takes it."""
        return self.deviation.clip(-MOST_SEMITONES, MOST_SEMITONES).astype(np.float32)

    def score(self, level_db: np.ndarray) -> np.ndarray:
        """[T, SCORE_COLUMNS]: all that the model is told of the song. None of it shows how a note was sung."""
        steps = [(self._rounded(each) - self.line).clip(-MOST_SEMITONES, MOST_SEMITONES) for each in OTHER_STEP_SECONDS]
        in_notes, in_runs = self._places([note[:2] for note in self._legato]), self._places(self._runs)
        near = [np.exp(-seconds / width) for seconds in (*in_notes, *in_runs) for width in NEAR_SECONDS]
        level = gaussian_filter1d(level_db.clip(-4 * LEVEL_SPREAD_DB), LEVEL_SECONDS * self.frame_rate, mode="nearest")
        swell = np.diff(level, prepend=level[:1]) * LEVEL_SECONDS * self.frame_rate
        columns = [np.ones(len(self.hz)), *steps, self._leaps() * near[4], *near, np.log(in_notes.sum(0) + 0.1)]
        columns += [level / LEVEL_SPREAD_DB, swell / LEVEL_SPREAD_DB]
        assert len(columns) == SCORE_COLUMNS
        return (np.stack(columns, 1) * self.is_sung[:, None]).astype(np.float32)

    def manner(self) -> Manner:
        typical, settling = Manner(), round(SETTLING_SECONDS * self.frame_rate)
        long = [note for note in self.notes if note.frames >= LONG_SECONDS * self.frame_rate]
        held = [self.signal[note.start + settling : note.stop - settling][:MEASURED_FRAMES] for note in long]
        hz, power, frames = np.fft.rfftfreq(MEASURED_FRAMES, 1 / self.frame_rate), 0.0, 0.0
        for part in held:
            window = np.sin(np.linspace(0, math.pi, len(part) + 2)[1:-1])
            power = power + np.abs(np.fft.rfft(100 * (part - part.mean()) * window, MEASURED_FRAMES)) ** 2
            frames += window @ window
        extra = TYPICAL_SECONDS * self.frame_rate / 2

        def rms(is_within: np.ndarray, usual: float) -> float:
            return math.sqrt((2 * np.sum(power * is_within) / MEASURED_FRAMES + extra * usual**2) / (frames + extra))

        is_vibrato = (hz >= VIBRATO_HZ[0]) & (hz <= VIBRATO_HZ[1])
        peaks = gaussian_filter1d(power * hz**2, PEAK_HZ / hz[1]) * is_vibrato  # against the drift's slope
        onsets = [self.signal[start:][: round(ONSET_SECONDS * self.frame_rate)] for start, _ in self._runs]
        scoops = [100 * each.mean() for each in onsets if each.all()]
        measures = (
            np.average(hz, weights=power * (np.abs(hz - hz[peaks.argmax()]) < 1))
            if peaks.any()
            else typical.vibrato_hz,
            math.sqrt(2) * rms(is_vibrato, typical.vibrato_cents / math.sqrt(2)),
            (sum(scoops) + TYPICAL_ONSETS * typical.scoop_cents) / (len(scoops) + TYPICAL_ONSETS),
            rms(hz < VIBRATO_HZ[0], typical.drift_cents),
            rms(hz > JITTER_HZ, typical.jitter_cents),
        )
        return Manner(*(round(float(each), 2) for each in measures))

    @cached_property
    def _legato(self) -> list[Note]:
        return legato(self.notes, self.hz)

    @cached_property
    def _steps(self) -> np.ndarray:
        """[T] the note of each frame, and 0 in a voiced stretch that has none."""
        steps = np.zeros(len(self.hz))
        for note in self._legato:
            steps[note.start : note.stop] = note.centre
        return steps

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        return true_runs(self._steps != 0)

    def _rounded(self, seconds: float) -> np.ndarray:
        line = self._steps.copy()
        for start, stop in self._runs:
            if np.ptp(line[start:stop]):
                line[start:stop] = gaussian_filter1d(line[start:stop], seconds * self.frame_rate, mode="nearest")
        return line

    def _places(self, spans: Sequence[tuple[int, int]]) -> np.ndarray:
        """[2, T]: the seconds since each frame's span began, and until it ends."""
        frames = np.zeros((2, len(self.hz)))
        for start, stop in spans:
            frames[:, start:stop] = np.arange(stop - start), np.arange(stop - start)[::-1]
        return frames / self.frame_rate

    def _leaps(self) -> np.ndarray:
        """[T]: where the voice last was, from the note on which it sets in again. It fades with the gap."""
        leaps = np.zeros(len(self.hz))
        for (_, end), (start, stop) in zip(self._runs, self._runs[1:], strict=False):
            leap = np.clip(self._steps[end - 1] - self._steps[start], -MOST_SEMITONES, MOST_SEMITONES)
            leaps[start:stop] = leap * math.exp((end - start) / self.frame_rate / NEAR_SECONDS[1])
        return leaps
