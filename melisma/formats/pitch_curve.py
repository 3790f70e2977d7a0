"""A melody as a file: a CSV of seconds and hertz, or MIDI."""

import csv
import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melisma.dsp.scales import to_hz
from melisma.errors import MelismaError, first_line
from melisma.io.text import read_text, write_text

HEADER = "seconds,hertz"
MAX_BYTES, MAX_MIDI_BYTES = 2**27, 2**21
LOWEST_HZ, HIGHEST_HZ = 20.0, 5000.0
EXACT_SECONDS = 1e-4  # a row this near to a frame is that frame's
LONGEST_GAP_SECONDS = 0.1  # that a row stands for, if the rows are mostly closer
DRUM_CHANNEL = 9
COLUMN_NAMES = ("sec|time", "hz|hertz|pitch|freq|f0")  # a header that has both says where they are
NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "--undefined--"}


@dataclass(frozen=True)
class PitchCurve:
    """Rows in the order of their times, with 0 Hz for no note and NaN for no single one."""

    name: str
    seconds: np.ndarray
    hz: np.ndarray
    is_notes: bool = False  # each row holds until the next, and is a note's centre without its vibrato

    def at(self, times: np.ndarray) -> np.ndarray:
        """Hz. It is NaN where the curve says nothing."""
        after = np.searchsorted(self.seconds, times, "right")
        if self.is_notes:
            return np.append(np.nan, self.hz)[after]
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


def read_curve(path: Path) -> PitchCurve:
    if not path.is_file():
        raise MelismaError(f"There is no pitch file {path}. Check the path.")
    with path.open("rb") as file:
        is_midi = file.read(4) == b"MThd"
    if path.stat().st_size > (limit := MAX_MIDI_BYTES if is_midi else MAX_BYTES):
        raise MelismaError(f"{path} is over {limit >> 20} MB, which is too large for a melody.")
    return _read_midi(path) if is_midi else _read_csv(path)


def _read_csv(path: Path) -> PitchCurve:
    def refusal(cause: str) -> MelismaError:
        return MelismaError(
            f"Cannot use {path}: {cause}.\nGive a MIDI file, or a CSV with seconds and hertz in two columns."
        )

    lines = unicodedata.normalize("NFKC", read_text(path, "replace")).split("\n")  # only its numbers count
    last = next((line for line in reversed(lines) if re.match(r"\W*\d|.*\d\W*$", line)), "")
    delimiter = next((each for each in ";\t," if each in last), " ")
    try:
        table = [
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise refusal(f"it is not a table ({first_line(error)})") from None
    numbered = [(number, cells) for number, cells in enumerate(table, 1) if any(cells)]
    first = next((n for n, (_, cells) in enumerate(numbered) if _is_data(cells)), None)
    if first is None:
        raise refusal("it has no row of two numbers")
    columns = sorted({column for _, cells in numbered[first:] for column, cell in enumerate(cells) if cell})
    header = numbered[first - 1][1] if first else []
    named = [[n for n, cell in enumerate(header) if re.search(words, cell, re.I)] for words in COLUMN_NAMES]
    if list(map(len, named)) == [1, 1] and named[0] != named[1] and columns[-1] < len(header):
        columns = [*named[0], *named[1]]
    elif any(cell and _number(cell) is not None for column, cell in enumerate(header) if column in columns):
        first -= 1  # it is no header, but a damaged row
    if len(columns) > 2:
        raise refusal(f"it has {len(columns)} columns. If its decimal mark is a comma, save it with semicolons")
    rows: list[tuple[float, float]] = []
    for number, cells in numbered[first:]:
        time, hz = (_number(cells[column] if column < len(cells) else "") for column in columns)
        if time is None or hz is None or not 0 <= time < math.inf:
            raise refusal(f"line {number} is not a time and a pitch")
        if rows and time <= rows[-1][0]:
            raise refusal(f"the time in line {number} is not later than the one before it")
        if hz and (hz < LOWEST_HZ or hz > HIGHEST_HZ):
            raise refusal(f"line {number} has {hz:g} Hz, and a pitch is 0 or from {LOWEST_HZ:g} to {HIGHEST_HZ:g}")
        rows.append((time, hz))
    return PitchCurve(str(path), *np.array(rows).T)


def _is_data(cells: list[str]) -> bool:
    filled = [_number(cell) for cell in cells if cell]
    return len(filled) - filled.count(None) >= 2


def _number(cell: str) -> float | None:
    """With a point or a comma as its decimal mark. If it has both, the first one groups the thousands."""
    if cell.lower() in NO_VALUE:
        return math.nan
    try:
        return float(re.sub(r"(?<=\d)[.,\s'](?=\d{3}[.,])", "", cell).replace(",", "."))
    except ValueError:
        return None


def _read_midi(path: Path) -> PitchCurve:
    import mido

    held: set[tuple[int, int]] = set()
    rows, now = {0.0: 0.0}, 0.0
    try:
        for message in mido.MidiFile(path):
            now += message.time
            if message.type in {"note_on", "note_off"} and message.channel != DRUM_CHANNEL:
                is_on = message.type == "note_on" and message.velocity > 0
                (held.add if is_on else held.discard)((message.channel, message.note))
                notes = {note for _, note in held}
                rows[now] = float(to_hz(np.array(min(notes)))) if len(notes) == 1 else math.nan if notes else 0.0
    except Exception as error:  # mido raises whatever a damaged byte leads to
        raise MelismaError(f"Cannot read the MIDI file {path} ({first_line(error)}). Export it again.") from None
    hz = np.array(list(rows.values()))
    hz[(hz > HIGHEST_HZ) | ((hz > 0) & (hz < LOWEST_HZ))] = math.nan
    if not (hz > 0).any():
        raise MelismaError(f"{path} never plays one note alone. Export only the melody's track.")
    return PitchCurve(str(path), np.array(list(rows)), hz, is_notes=True)
