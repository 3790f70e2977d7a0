"""Making a performance follow a pitch file: a curve frame by frame, or a MIDI line note by note."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from melisma.dsp.blocks import true_runs
from melisma.dsp.scales import to_hz
from melisma.errors import MelismaError
from melisma.features.check import spans_text
from melisma.formats.midi import MidiLine, MidiNote
from melisma.formats.pitch_curve import PitchCurve
from melisma.music.notes import Note, legato, spread
from melisma.music.transcription import Transcription

NO_NOTE = -1
SAME_SECONDS = 0.004  # within which a note that was exported, and saved again by a DAW, has kept its times
GAP_SECONDS = 0.15  # a player's finger is off the keys for so long within one line
# A line's note takes its own piece of a sung one if they overlap for this long, or for most of either.
PIECE_SECONDS, REST_SECONDS, LEAST_COVER = 0.2, 0.5, 0.25
GLIDE_SECONDS = 0.015  # the width of a Gaussian that rounds a step between two notes
REPORTED_SECONDS = 0.1
SEAM_SECONDS, SEAM_SEMITONES = (0.09, 0.13), 0.75  # before and after a change; and by which its interval differs


class Followed(NamedTuple):
    hz: np.ndarray  # [T] with the song's own pitch where the file has none
    is_used: np.ndarray  # [T] bool: voiced, and the file had its say
    is_missing: np.ndarray  # [T] bool: voiced, and the file should have had a note


def following(song: Transcription, file: PitchCurve | MidiLine, reference: float = 0.0) -> Followed:
    """The voicing stays the song's. A MIDI file's A lies `reference` semitones above 440 Hz."""
    times, voiced = (np.arange(len(song.hz)) + 0.5) / song.frame_rate, song.hz > 0
    if isinstance(file, MidiLine):
        followed = _following_line(song, file.notes, times, reference)
    else:
        is_used = ((wanted := file.at(times)) > 0) & voiced
        followed = Followed(np.where(is_used, wanted, song.hz), is_used, voiced & ~is_used)
    seconds = len(times) / song.frame_rate
    if isinstance(file, MidiLine) and voiced.any() and not followed.is_used.any():
        raise MelismaError(
            f"{file.name} does not fit the song: its notes, from {file.notes[0].start:.1f} to {file.end:.1f} s, meet "
            f"none of the singing in those {seconds:.1f} s.\nExport it from the song's start, at the song's tempo."
        )
    return followed


def seams(before: np.ndarray, after: Transcription) -> np.ndarray:
    """[T] bool: around each change of note whose interval is not the one that was sung `before`."""
    flags, whole = np.zeros(len(before), bool), legato(after.notes, after.hz)
    moves = [np.median(12 * np.log2(after.hz[start:stop] / before[start:stop])) for start, stop, _ in after.notes]
    early, late = (round(each * after.frame_rate) for each in SEAM_SECONDS)
    for (first, move), (second, next_move) in itertools.pairwise(zip(whole, moves, strict=True)):
        if first.stop == second.start and abs(next_move - move) > SEAM_SEMITONES:
            flags[max(second.start - early, 0) : second.start + late] = True
    return flags


def overhang_warning(file: PitchCurve | MidiLine, seconds: float) -> str | None:
    """For a song of that length."""
    if file.end <= seconds + REPORTED_SECONDS:
        return None
    return f"{file.name} goes on until {file.end:.1f} s, and the song ends at {seconds:.1f} s. The rest is not used."


def missing_warning(followed: Followed, name: str, frame_rate: float) -> str | None:
    runs = true_runs(followed.is_missing)
    if not (spans := [(a / frame_rate, b / frame_rate) for a, b in runs if b - a >= REPORTED_SECONDS * frame_rate]):
        return None
    return f"{name} has no note, or a chord, at {spans_text(spans)}. The song keeps its own pitch there."


def _following_line(song: Transcription, line: Sequence[MidiNote], times: np.ndarray, reference: float) -> Followed:
    """A note that still has the times it was exported with is moved by whole semitones, so it keeps its intonation."""
    exported, rate = _exported(song, line), song.frame_rate
    played = sorted(set(line) - set(exported.values()), key=lambda note: note.start)
    which, numbers = _on_frames(played, times, rate), np.array([*(note.number or np.nan for note in played), np.nan])
    lengths = [(note.stop - note.start) * rate for note in played]
    pieces, moves, is_missing = [], [], np.zeros(len(times), bool)
    for index, (note, span, own) in enumerate(zip(song.notes, legato(song.notes, song.hz), song.numbers, strict=True)):
        if kept := exported.get(index):
            pieces.append(note)
            moves.append(float((kept.number or own) - own))
            continue
        shares = _shares(which[note.start : note.stop], lengths, rate)
        edges = [span.start, *(note.start + start for start, _ in shares[1:]), span.stop]
        for (_, taken), start, stop in zip(shares, edges, edges[1:], strict=False):
            pieces.append(Note(max(start, note.start), min(stop, note.stop), note.centre))
            moves.append(float(np.nan_to_num(numbers[taken] + reference - note.centre)))
            is_missing[start:stop] = np.isnan(numbers[taken])
    curve, voiced = spread(pieces, moves, song.hz, rate), song.hz > 0
    hz, is_loose = song.hz * 2 ** (np.nan_to_num(curve) / 12), np.isnan(curve) & voiced  # as speech is
    is_played = is_loose & np.isfinite(wanted := numbers[which])
    for start, stop in true_runs(is_played):
        hz[start:stop] = to_hz(gaussian_filter1d(wanted[start:stop], GLIDE_SECONDS * rate, mode="nearest") + reference)
    is_used = (voiced & ~is_loose & ~is_missing) | is_played
    return Followed(hz, is_used, is_missing if exported else voiced & ~is_used)


def _exported(song: Transcription, line: Sequence[MidiNote]) -> dict[int, MidiNote]:
    """The line's notes that have the times of the song's, by the song's index. None count unless most do."""
    own, found = song.midi_notes(), {}
    starts = np.array([note.start for note in own])
    for note in line:
        index = int(np.searchsorted(starts, note.start - SAME_SECONDS))
        if index < len(own) and np.abs(np.subtract(note[:2], own[index][:2])).max() < SAME_SECONDS:
            found[index] = note
    return found if 2 * len(found) > len(line) else {}


def _on_frames(line: Sequence[MidiNote], times: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T]: the index of the note that is played, which holds through a short gap."""
    which = np.full(len(times), NO_NOTE)
    for index, note in enumerate(line):
        which[slice(*np.searchsorted(times, note[:2]))] = index
    for start, stop in true_runs(which == NO_NOTE):
        if start and stop - start <= GAP_SECONDS * frame_rate:
            which[start:stop] = which[start - 1]
    return which


def _shares(which: np.ndarray, lengths: Sequence[float], frame_rate: float) -> list[tuple[int, int]]:
    """From which frame of a sung note on each played one takes it. Players and singers never change quite together."""
    runs = [(index, len(list(frames))) for index, frames in itertools.groupby(which.tolist())]
    starts = itertools.accumulate((frames for _, frames in runs), initial=0)
    overlaps = [(frames, start, index) for (index, frames), start in zip(runs, starts, strict=False)]

    def needed(index: int) -> float:
        if index == NO_NOTE:
            return REST_SECONDS * frame_rate
        return min(PIECE_SECONDS * frame_rate, lengths[index] * 0.7, len(which) / 2)

    if shares := [(start, index) for frames, start, index in overlaps if frames >= needed(index)]:
        return shares
    frames, _, index = max((each for each in overlaps if each[2] != NO_NOTE), default=(0, 0, NO_NOTE))
    return [(0, index if frames >= LEAST_COVER * len(which) else NO_NOTE)]
