"""Editing a song's melody: following a pitch file, and pulling its notes to a key."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.audio.melody import Melody
from melisma.dsp.blocks import true_runs
from melisma.dsp.scales import to_hz, to_midi
from melisma.errors import MelismaError
from melisma.features.check import spans_text
from melisma.features.pitch import continuous
from melisma.formats.pitch_curve import PitchCurve
from melisma.io.console import log
from melisma.music.notes import Key, Note, find_key, find_notes

GLIDE_SECONDS = 0.015  # the width of a Gaussian that rounds each step of a correction
EXPRESSION_SEMITONES = 1.0  # the most of the singer's own vibrato and scoops that is laid over a MIDI note
REPORTED_SECONDS = 0.1


@dataclass(frozen=True)
class Tuning:
    key: Key | None  # None finds it
    strength: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Tuning":
        key, colon, amount = str(text).partition(":")
        try:
            strength = float(amount) if colon else 1.0
        except ValueError:
            strength = math.nan
        if not 0 <= strength <= 1:
            raise MelismaError(f"The strength of a tuning is from 0 to 1, as in A-minor:0.8, and not {amount}.")
        return cls(None if key.strip().lower() == "auto" else Key.parse(key), strength)

    def corrections(self, hz: np.ndarray, frame_rate: float) -> np.ndarray:
        """[T] in semitones, for a pitch track. Each note moves as a whole, so its vibrato stays."""
        assert self.key is not None
        notes = find_notes(hz, frame_rate)
        return self.strength * _spread(notes, [self.key.nearest(n.centre) - n.centre for n in notes], hz, frame_rate)


def edited_melody(
    melody: Melody, curve: PitchCurve | None, tuning: Tuning | None, frame_rate: float, name: str
) -> tuple[Melody, Key | None]:
    """The melody to sing, before any shift, and the key that it was tuned to. The voicing stays the song's."""
    if not (curve or tuning):
        return melody, None
    hz = (melody.pitch * melody.voiced).numpy().astype(float)
    hz = _following(hz, curve, frame_rate) if curve else hz
    if tuning and not tuning.key:
        tuning = Tuning(find_key(notes := find_notes(hz, frame_rate)), tuning.strength)
        log.info(f"The key of {name} is {tuning.key}." if notes else f"{name} has no notes to find a key by.")
    hz = hz * 2 ** (tuning.corrections(hz, frame_rate) / 12) if tuning else hz
    return continuous(hz), tuning.key if tuning else None


def _spread(notes: list[Note], values: list[float], hz: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T]: each note's value over its frames, and moving evenly through the slides between them."""
    curve = np.full(len(hz), np.nan)
    for note, value in zip(notes, values, strict=True):
        curve[note.start : note.stop] = value
    for start, stop in true_runs(hz > 0):
        if len(known := np.flatnonzero(np.isfinite(run := curve[start:stop]))):
            filled = np.interp(np.arange(len(run)), known, run[known])
            run[:] = gaussian_filter1d(filled, GLIDE_SECONDS * frame_rate, mode="nearest")
    return np.nan_to_num(curve)


def _following(hz: np.ndarray, curve: PitchCurve, frame_rate: float) -> np.ndarray:
    """The curve where it has one note and the song is voiced, and elsewhere the song's own pitch."""
    wanted = curve.at((np.arange(len(hz)) + 0.5) / frame_rate)
    is_used = (wanted > 0) & (hz > 0)
    if curve.is_notes:
        notes, pitch = find_notes(hz, frame_rate), to_midi(np.nan_to_num(wanted))
        centres = _spread(notes, [note.centre for note in notes], hz, frame_rate)
        expression = (to_midi(hz) - centres).clip(-EXPRESSION_SEMITONES, EXPRESSION_SEMITONES) * (centres > 0)
        for start, stop in true_runs(is_used):
            pitch[start:stop] = gaussian_filter1d(pitch[start:stop], GLIDE_SECONDS * frame_rate, mode="nearest")
        wanted = to_hz(pitch + expression)
    runs = true_runs((hz > 0) & ~is_used)
    if spans := [(a / frame_rate, b / frame_rate) for a, b in runs if b - a >= REPORTED_SECONDS * frame_rate]:
        log.warning(
            f"{curve.name} has no note, or a chord, at {spans_text(spans)}. The song keeps its own pitch there."
        )
    seconds, last = len(hz) / frame_rate, np.flatnonzero(curve.hz > 0).max(initial=-1) + curve.is_notes
    if last >= 0 and (end := curve.seconds[min(last, len(curve.hz) - 1)]) > seconds + REPORTED_SECONDS:
        log.warning(
            f"{curve.name} goes on until {end:.1f} s, and the song ends at {seconds:.1f} s. The rest is not used."
        )
    return np.where(is_used, wanted, hz)
