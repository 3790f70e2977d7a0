"""A melody as a CSV of seconds and hertz."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melisma.errors import MelismaError
from melisma.formats.midi import MidiLine, is_midi, read_line, split_track
from melisma.io.tables import Row, cell_number, table_rows
from melisma.io.text import read_text, write_text

HEADER = "seconds,hertz"
MAX_BYTES = 2**27
LOWEST_HZ, HIGHEST_HZ = 20.0, 5000.0
EXACT_SECONDS = 1e-4  # a row this near to a frame is that frame's
LONGEST_GAP_SECONDS = 0.1  # that a row stands for, if the rows are mostly closer
COLUMN_NAMES = ("sec|time", "hz|hertz|pitch|freq|f0", "conf|prob|periodicity")  # by which a header says where they are
LEAST_CONFIDENCE = 0.5


@dataclass(frozen=True)
class PitchCurve:
    """Rows in the order of their times, with 0 Hz for no note and NaN for no single one."""

    name: str
    seconds: np.ndarray
    hz: np.ndarray

    @property
    def end(self) -> float:
        return float(self.seconds[self.hz > 0].max(initial=0))

    def at(self, times: np.ndarray) -> np.ndarray:
        """Hz. It is NaN where the curve says nothing."""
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
    """Of either kind, by what it holds. A MIDI file's track may be named after a `#`."""
    if not (path := split_track(named)[0]).is_file():
        raise MelismaError(f"There is no pitch file {path}. Check the path.")
    return read_line(named) if is_midi(path) else read_curve(path)


def read_curve(path: Path) -> PitchCurve:
    if path.stat().st_size > MAX_BYTES:
        raise MelismaError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a melody.")
    lines = unicodedata.normalize("NFKC", read_text(path, "replace")).split("\n")  # only its numbers count
    last = next((line for line in reversed(lines) if re.match(r"\W*\d|.*\d\W*$", line)), "")
    try:
        rows = _pitches(*_data(table_rows(lines, next((each for each in ";\t," if each in last), " "))))
    except ValueError as error:
        raise MelismaError(
            f"Cannot use {path}: {error}.\nGive a MIDI file, or a CSV with seconds and hertz in two columns."
        ) from None
    return PitchCurve(str(path), *np.array(rows).T)


def _data(table: list[Row]) -> tuple[list[Row], list[int]]:
    """The rows after any title and header, and the columns of the time, the pitch and any confidence."""
    first = next((n for n, (_, cells) in enumerate(table) if _is_data(cells)), None)
    if first is None:
        raise ValueError("it has no row of two numbers")
    columns = sorted({column for _, cells in table[first:] for column, cell in enumerate(cells) if cell})
    header = table[first - 1][1] if first else []
    kinds = [max((n for n, words in enumerate(COLUMN_NAMES) if re.search(words, c, re.I)), default=-1) for c in header]
    if kinds.count(0) == kinds.count(1) == 1 and columns[-1] < len(header):
        return table[first:], [kinds.index(kind) for kind in range(len(COLUMN_NAMES)) if kind in kinds]
    if any(cell and cell_number(cell) is not None for column, cell in enumerate(header) if column in columns):
        first -= 1  # it is no header, but a damaged row
    lasts = (cell_number(cells[columns[-1]]) for _, cells in table[first:] if columns[-1] < len(cells))
    if len(columns) > 2 + all(value is not None and not abs(value) > 1 for value in lasts):
        raise ValueError(f"it has {len(columns)} columns. If its decimal mark is a comma, save it with semicolons")
    return table[first:], columns


def _pitches(table: list[Row], columns: list[int]) -> list[tuple[float, float]]:
    """Trackers mark a frame that has no pitch with 0, with negative hertz, or with a low confidence."""
    rows: list[tuple[float, float]] = []
    for number, cells in table:
        time, hz, *confidence = (cell_number(cells[column] if column < len(cells) else "") for column in columns)
        if time is None or hz is None or not 0 <= time < math.inf:
            raise ValueError(f"line {number} is not a time and a pitch")
        if rows and time <= rows[-1][0]:
            raise ValueError(f"the time in line {number} is not later than the one before it")
        hz = 0.0 if hz < 0 or any((each or 0) < LEAST_CONFIDENCE for each in confidence) else hz
        if hz and (hz < LOWEST_HZ or hz > HIGHEST_HZ):
            raise ValueError(f"line {number} has {hz:g} Hz, and a pitch is 0 or from {LOWEST_HZ:g} to {HIGHEST_HZ:g}")
        rows.append((time, hz))
    return rows


def _is_data(cells: list[str]) -> bool:
    filled = [cell_number(cell) for cell in cells if cell]
    return len(filled) - filled.count(None) >= 2
