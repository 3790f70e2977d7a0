"""A melody from a file of any kind, and one to a CSV of seconds and hertz."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melisma.dsp.scales import to_hz, to_midi
from melisma.errors import MelismaError
from melisma.formats.midi import MidiLine, MidiNote, is_midi, line_of, read_line, split_track
from melisma.formats.pitch_table import PitchRow, PitchTable, check_hz, read_table
from melisma.io.text import read_text, write_text

HEADER = "seconds,hertz"
MAX_BYTES = 2**27
EXACT_SECONDS = 1e-4  # a row this near to a frame is that frame's
LONGEST_GAP_SECONDS = 0.1  # that a row stands for, if the rows are mostly closer
PRAAT_TEXT, PRAAT_BINARY_TIER = '"ooTextFile', b"ooBinaryFile\x09PitchTier"  # how Praat's files begin


@dataclass(frozen=True)
class PitchCurve:
    """Rows in the order of their times, with 0 Hz for no note and NaN for no single one."""

    name: str
    seconds: np.ndarray
    hz: np.ndarray
    is_joined: bool = False  # by straight lines, however far apart the rows are

    @property
    def end(self) -> float:
        return float(self.seconds[self.hz > 0].max(initial=0))

    def at(self, times: np.ndarray) -> np.ndarray:
        """Hz. It is NaN where the curve says nothing."""
        if self.is_joined:
            return np.interp(times, self.seconds, self.hz, np.nan, np.nan)
        after = np.searchsorted(self.seconds, times, "right")
        rows = np.stack([after - 1, after]).clip(0, len(self.hz) - 1)
        distances, values = np.abs(self.seconds[rows] - times), self.hz[rows]
        nearest, distance = np.choose(distances.argmin(0), values), distances.min(0)
        between = (values * distances[::-1]).sum(0) / np.maximum(distances.sum(0), 1e-12)
        is_glide = (values.min(0) > values.max(0) / 2 ** (2 / 12)) & (distance > EXACT_SECONDS)
        step = np.median(np.diff(self.seconds)) if len(self.hz) > 1 else 0
        reach = np.where(rows[0] == rows[1], step, max(step, LONGEST_GAP_SECONDS))
        return np.where(distance <= reach, np.where(is_glide, between, nearest), np.nan)


def write_curve(path: Path, hz: np.ndarray, frame_rate: float) -> None:
    """A row for the middle of each frame, with every digit of its float32."""
    rows = (f"{(frame + 0.5) / frame_rate:.5f},{value:.9g}\n" for frame, value in enumerate(hz.tolist()))
    write_text(path, f"{HEADER}\n{''.join(rows)}")


def read_pitch_file(named: str | Path) -> PitchCurve | MidiLine:
    """Of any kind, by what it holds. A MIDI file's track may be named after a `#`."""
    if not (path := split_track(named)[0]).is_file():
        raise MelismaError(f"There is no pitch file {path}. Check the path.")
    if is_midi(path):
        return read_line(named)
    if path.stat().st_size > MAX_BYTES:
        raise MelismaError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a melody.")
    try:
        if (data := path.read_bytes()).startswith(PRAAT_BINARY_TIER):
            return _pitch_tier(str(path), _binary_numbers(data.removeprefix(PRAAT_BINARY_TIER)))
        text = unicodedata.normalize("NFKC", read_text(path, "replace"))  # only its numbers count
        if PRAAT_TEXT in text.partition("\n")[0]:
            return _pitch_tier(str(path), _text_numbers(text))
        return _from_table(str(path), read_table(text.split("\n")))
    except ValueError as error:
        raise MelismaError(
            f"Cannot use {path}: {error}.\nGive a MIDI file, a PitchTier, or a CSV with seconds and hertz."
        ) from None


def _from_table(name: str, table: PitchTable) -> PitchCurve | MidiLine:
    """Rows with ends, and whole MIDI numbers, are notes, which keep the song's vibrato. Others are a curve."""
    seconds, pitch = np.array([entry[:2] for entry in table.entries]).T
    if table.entries[0].end is not None or not (table.is_hz or np.nan_to_num(pitch % 1).any()):
        return line_of(name, _notes(table.entries, table.is_hz))
    return PitchCurve(name, seconds, pitch if table.is_hz else to_hz(pitch) * (pitch != 0))


def _notes(entries: list[PitchRow], is_hz: bool) -> list[MidiNote]:
    """A row without an end lasts until one with another note, and the last as long as most."""
    starts = [entry.seconds for entry in entries]
    last = starts[-1] + (float(np.median(np.diff(starts))) if starts[1:] else LONGEST_GAP_SECONDS)
    notes: list[MidiNote] = []
    for (start, pitch, end), following in zip(entries, [*starts[1:], last], strict=True):
        if pitch > 0:
            number = round(float(to_midi(np.array(pitch))) if is_hz else pitch)
            goes_on = end is None and notes and notes[-1][1:] == (start, number)
            notes.append(MidiNote(notes.pop().start if goes_on else start, following if end is None else end, number))
    return notes


def _text_numbers(text: str) -> np.ndarray:
    """Praat reads the numbers that stand by themselves, and takes all else for remarks."""
    if '"PitchTier"' not in text:
        raise ValueError("it is Praat's, but no PitchTier. In Praat, choose Down to PitchTier")
    return np.array(re.findall(r"(?<!\S)-?[\d.]+(?:[eE][-+]?\d+)?(?!\S)", re.sub("!.*", "", text)), float)


def _binary_numbers(data: bytes) -> np.ndarray:
    """Two times, a count, and the points."""
    if len(data) < 20 or (len(data) - 20) % 16:
        raise ValueError("it is cut off")
    return np.concatenate(
        [np.frombuffer(data, ">f8", 2), [int.from_bytes(data[16:20])], np.frombuffer(data[20:], ">f8")]
    )


def _pitch_tier(name: str, numbers: np.ndarray) -> PitchCurve:
    """Its first and last pitch hold to the ends of its stretch of time, as in Praat."""
    if len(numbers) < 5 or len(numbers) != 3 + 2 * numbers[2] or not np.isfinite(numbers).all():
        raise ValueError("it has no points, or not as many as it states")
    seconds, hz = numbers[3:].reshape(-1, 2).T
    if (np.diff(seconds) < 0).any() or hz.min() <= 0:
        raise ValueError("its points are out of order, or have no pitch")
    for point in (hz.argmin(), hz.argmax()):
        check_hz(hz[point], f"point {point + 1}")
    ends = min(numbers[0], seconds[0]), max(numbers[1], seconds[-1])
    return PitchCurve(name, np.insert(np.array(ends), 1, seconds), np.pad(hz, 1, "edge"), is_joined=True)
