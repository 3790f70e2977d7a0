"""A melody as a table: a tracker's frames in hertz, or notes by their MIDI numbers or names."""

import math
import re
from typing import NamedTuple

from melisma.io.tables import Row, cell_number, named_columns, seconds_per_unit, table_rows

LOWEST_HZ, HIGHEST_HZ = 20.0, 5000.0
LEAST_CONFIDENCE = 0.5
HIGHEST_NUMBER, HIGHEST_SUNG_NUMBER = 127, 96  # MIDI's, and C7
# The words by which a header says what a column holds. The first that fits counts.
COLUMNS = {
    "confidence": r"conf|prob|periodicity",
    "hz": r"hz|hertz|freq|f0",
    "end": r"\b(end|stop|offset|off)\b",
    "duration": r"\bdur|length",
    "time": r"sec|time|start|onset|\bms\b",
    "note": r"midi|note|semitone",
    "pitch": r"pitch",
}
OTHER_PITCH_UNITS = r"\b(cents?|mel|erb|bark|khz|log|lf0)\b"
NOTE_NAME, LETTERS = r"([A-G])([#♯b♭]?)(-?\d)", "C D EF G A B"


class PitchRow(NamedTuple):
    """One row."""

    seconds: float
    pitch: float  # 0 for no note, and NaN for no single one
    end: float | None = None


class PitchTable(NamedTuple):
    entries: list[PitchRow]
    is_hz: bool  # or else MIDI numbers


def read_table(lines: list[str]) -> PitchTable:
    """Raises ValueError with the cause."""
    last = next((line for line in reversed(lines) if re.match(r"\W*\d|.*\d\W*$", line)), "")
    table = table_rows(lines, next((each for each in ";\t," if each in last), " "))
    first = next((n for n, (_, cells) in enumerate(table) if _is_data(cells)), None)
    if first is None:
        raise ValueError("it has no row of two numbers")
    header, rows = table[first - 1][1] if first else [], table[first:]
    used = sorted({column for _, cells in rows for column, cell in enumerate(cells) if cell})
    if first > 1 and len(above := table[first - 2][1]) == len(header) and all(above) and not _is_damaged(header, used):
        header = [" ".join(words) for words in zip(above, header, strict=True)]  # the names, and a row of units
    columns = named_columns(header, COLUMNS) if used[-1] < len(header) else {}
    kind = next((kind for kind in ("hz", "note", "pitch") if kind in columns), None)
    if kind and "time" not in columns and len(used) == 2:
        columns["time"] = next(column for column in used if column != columns[kind])
    if not kind or "time" not in columns:
        rows = table[first - 1 :] if _is_damaged(header, used) else rows
        header, kind, columns = [], "pitch", _unnamed_columns(rows, used)
    if header and re.search(OTHER_PITCH_UNITS, header[columns[kind]].replace("_", " "), re.I):
        raise ValueError(f"its pitch, {header[columns[kind]]}, is neither in hertz nor in MIDI numbers")
    units = {
        name: seconds_per_unit(header[columns[name]]) if header else 1.0
        for name in columns.keys() & {"time", "end", "duration"}
    }
    entries = _entries(rows, columns | {"pitch": columns[kind]}, units, is_hz=kind != "note")
    sung = [entry.pitch for entry in entries if entry.pitch > 0]
    if kind == "pitch" and sung and all(each.is_integer() and each <= HIGHEST_SUNG_NUMBER for each in sung):
        raise ValueError("its pitches may be hertz or MIDI numbers. Head the columns time,hz or time,midi_note")
    return PitchTable(entries, kind != "note")


def _is_damaged(cells: list[str], used: list[int]) -> bool:
    """Whether what stands before the data is a row of it with a bad cell, and no header."""
    return any(cell and cell_number(cell) is not None for column, cell in enumerate(cells) if column in used)


def _unnamed_columns(rows: list[Row], used: list[int]) -> dict[str, int]:
    lasts = (cell_number(cells[used[-1]]) for _, cells in rows if used[-1] < len(cells))
    if len(used) > 2 + all(value is not None and not abs(value) > 1 for value in lasts):
        raise ValueError(f"it has {len(used)} columns. If its decimal mark is a comma, save it with semicolons")
    return dict(zip(["time", "pitch", "confidence"], used, strict=False))


def _entries(rows: list[Row], columns: dict[str, int], units: dict[str, float], is_hz: bool) -> list[PitchRow]:
    """Trackers mark a frame that has no pitch with 0, with a negative one, or with a low confidence."""
    entries: list[PitchRow] = []
    for number, cells in rows:
        cell = {name: cells[column] if column < len(cells) else "" for name, column in columns.items()}
        times = {name: _seconds(cell[name], unit) for name, unit in units.items()}
        pitch = cell_number(cell["pitch"]) if is_hz else _note_number(cell["pitch"])
        if pitch is None or any(map(math.isnan, times.values())):
            raise ValueError(f"line {number} is not a time and a pitch")
        end = times["time"] + times["duration"] if "duration" in times else times.get("end")
        if end is None and entries and times["time"] <= entries[-1].seconds:
            raise ValueError(f"the time in line {number} is not later than the one before it")
        if end is not None and end < times["time"]:
            raise ValueError(f"line {number} ends before it starts")
        if pitch < 0 or (cell_number(cell.get("confidence", "1")) or 0) < LEAST_CONFIDENCE:
            pitch = 0.0
        if is_hz:
            check_hz(pitch, f"line {number}")
        elif pitch > HIGHEST_NUMBER:
            raise ValueError(f"line {number} has the note {pitch:g}, and MIDI's end at {HIGHEST_NUMBER}")
        entries.append(PitchRow(times["time"], pitch, end))
    return entries


def check_hz(hz: float, place: str) -> None:
    if hz and (hz < LOWEST_HZ or hz > HIGHEST_HZ):
        raise ValueError(f"{place} has {hz:g} Hz, and a pitch is 0 or from {LOWEST_HZ:g} to {HIGHEST_HZ:g}")


def _seconds(cell: str, unit: float) -> float:
    """NaN if it is no time."""
    value = cell_number(cell)
    return value * unit if value is not None and 0 <= value < math.inf else math.nan


def _note_number(cell: str) -> float | None:
    """From 61, C#4 or Db4."""
    if not (name := re.fullmatch(NOTE_NAME, cell)):
        return 0.0 if cell.lower() == "rest" else cell_number(cell)
    accidental = {"": 0, "#": 1, "♯": 1}.get(name[2], -1)
    return 12.0 * (int(name[3]) + 1) + LETTERS.index(name[1]) + accidental


def _is_data(cells: list[str]) -> bool:
    filled = [_note_number(cell) for cell in cells if cell]
    return len(filled) - filled.count(None) >= 2
