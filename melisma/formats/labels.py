"""Who sings when, from Audacity's label file or a spreadsheet's copy of one."""

import itertools
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from melisma.errors import MelismaError
from melisma.io.tables import cell_number, named_columns, seconds_per_unit, table_rows
from melisma.io.text import read_text

MAX_BYTES, MAX_LABELS = 2**20, 2000
OVERLAP_SECONDS = 0.25  # up to which two labels were meant to meet
OVERHANG_SECONDS = 1.0  # up to which the last was meant to end with the song
FREQUENCIES = "\\"  # starts the line that Audacity adds to a label with a spectral selection
# The words by which a header says what a column holds. The first that fits counts.
COLUMNS = {
    "duration": r"\b(dur\w*|length)\b",
    "end": r"\b(end|stop|to|until|out|offset|tmax)\b",
    "start": r"\b(start|begin\w*|from|in|onset|time|position|tmin)\b",
    "singer": r"\b(singers?|who|voice|vocalist|speaker|performer)\b",
    "name": r"\b(name|label|text|title)\b",
}


class Label(NamedTuple):
    start: float  # seconds
    stop: float
    singer: str
    line: int


def read_labels(path: Path) -> list[Label]:
    """In the order of their times. One that marks a point lasts until the next, or to the song's end."""
    if not path.is_file():
        raise MelismaError(f"There is no label file {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise MelismaError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for labels.")
    try:
        return _in_turn(sorted(_labels(read_text(path).replace("\N{NO-BREAK SPACE}", " ").split("\n"))))
    except ValueError as error:
        raise MelismaError(
            f"Cannot use {path}: {error}.\nEach line has a start and an end in seconds, and a singer."
        ) from None


def check_fit(labels: list[Label], name: str, seconds: float) -> None:
    for label in labels:
        if label.start >= seconds or seconds + OVERHANG_SECONDS < label.stop < math.inf:
            reaches = f"starts at {label.start:g}" if label.start >= seconds else f"goes on until {label.stop:g}"
            raise MelismaError(
                f"{name} does not fit the song: line {label.line} {reaches} s, and the song ends at {seconds:.1f} s.\n"
                "Check that the labels are this song's, and in seconds."
            )


def _labels(lines: list[str]) -> list[Label]:
    delimiter, labels, header = _delimiter(lines), list[Label](), list[str]()
    for number, row in table_rows(lines, delimiter):
        if row[0] == FREQUENCIES:
            continue
        if not labels and _is_heading(row, header):
            header = row if "start" in named_columns(row, COLUMNS) else header
            continue
        start, stop, names = _by_header(row, header, number) if header else _by_place(row, number)
        if stop < start:
            raise ValueError(f"line {number} ends before it starts")
        if delimiter == "," and len(rest := [cell for cell in names if cell]) > 1 and rest[0].isdecimal():
            raise ValueError(f"line {number} has more than two numbers. If its decimal mark is a comma, use semicolons")
        if not (singer := _singer(names, delimiter)):
            raise ValueError(f"line {number} names no singer")
        labels.append(Label(start, stop, singer, number))
    if not 0 < len(labels) <= MAX_LABELS:
        raise ValueError(f"it has over {MAX_LABELS} labels" if labels else "it has no labels")
    return labels


def _delimiter(lines: list[str]) -> str:
    """What follows a time. A comma may be a decimal mark, so it is the last resort."""
    time = r'"?-?\d(?:[\d.,:]*\d)?"?'
    patterns = (rf"[\s;]*{time} *([\t;])", rf".*([\t;]) *{time} *(?:\1|$)")  # at a line's start, or after a name
    for pattern in patterns:
        if marks := {found[1] for line in lines if (found := re.match(pattern, line))}:
            return min(marks)
    is_spaced = any(re.match(rf"\s*{time} +{time} ", line) for line in lines)
    return "," if not is_spaced and any(re.search(r'(^|,)\s*"?\d[^ ]*(,|$)', line) for line in lines) else " "


def _is_heading(row: list[str], header: list[str]) -> bool:
    """A title or a header. Under a header, a row with a time anywhere is a label."""
    cells = [cell for cell in row if cell]
    return all(_seconds(cell) is None for cell in (cells if header else cells[:2]))


def _by_place(row: list[str], number: int) -> tuple[float, float, list[str]]:
    first, second, *names = [*row[next(n for n, cell in enumerate(row) if cell) :], ""]
    start, stop = _seconds(first), _seconds(second or first)
    if start is None or stop is None:
        raise ValueError(f"line {number} does not start with two times")
    return start, stop, names


def _by_header(row: list[str], header: list[str], number: int) -> tuple[float, float, list[str]]:
    """A label with no end and no duration marks a point."""
    columns, row = named_columns(header, COLUMNS), row + [""] * (len(header) - len(row))
    times = {}
    for kind in ("start", "end", "duration"):
        if kind in columns and (row[columns[kind]] or kind == "start"):
            if (value := _seconds(row[columns[kind]])) is None:
                raise ValueError(f"line {number} has no time under {header[columns[kind]]}")
            times[kind] = value * seconds_per_unit(header[columns[kind]])
    others = [column for column in range(len(row)) if column not in columns.values() and row[column]]
    if "end" not in columns and "duration" not in columns and any(_seconds(row[each]) is not None for each in others):
        return _by_place(row, number)  # its header is in other words
    place = columns.get("singer", columns.get("name", next(iter(others), len(row))))
    names = row[place:] if place >= len(header) - 1 else [row[place]]
    return times["start"], times.get("end", times["start"] + times.get("duration", 0)), names


def _singer(cells: list[str], delimiter: str) -> str:
    """Later columns are remarks, unless a name with spaces or a blend was cut up."""
    is_cut = delimiter == " " or (delimiter == "," and all(":" in cell for cell in cells if cell))
    return delimiter.join(filter(None, cells)) if is_cut else next(iter(cells), "")


def _seconds(cell: str) -> float | None:
    """From 75.5, 1:15.5 or 0:01:15.5."""
    total = 0.0
    for part in unicodedata.normalize("NFKC", cell).split(":"):
        if (value := cell_number(part)) is None or not 0 <= value < math.inf:
            return None
        total = 60 * total + value
    return total


def _in_turn(labels: list[Label]) -> list[Label]:
    ends = [*(label.start for label in labels[1:]), math.inf]
    for label, after in itertools.pairwise(labels):
        if label.stop > after.start + OVERLAP_SECONDS:
            raise ValueError(f"lines {label.line} and {after.line} overlap. For two singers at once, add a harmony")
    return [
        label._replace(stop=end if label.stop == label.start else min(label.stop, end))
        for label, end in zip(labels, ends, strict=True)
    ]
