"""Who sings when, from Audacity's label file or a spreadsheet's copy of one."""

import itertools
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from melisma.errors import MelismaError
from melisma.io.tables import cell_number, table_rows
from melisma.io.text import read_text

MAX_BYTES, MAX_LABELS = 2**20, 2000
OVERLAP_SECONDS = 0.25  # up to which two labels were meant to meet
OVERHANG_SECONDS = 1.0  # up to which the last was meant to end with the song
FREQUENCIES = "\\"  # starts the line that Audacity adds to a label with a spectral selection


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
        return _in_turn(sorted(_labels(read_text(path).split("\n"))))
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
    # What follows the first time on a line. A comma may be a decimal mark, so it is the last resort.
    marks = {found[1] for line in lines if (found := re.match(r'[\s;]*"?-?\d[\d.,:]*"? *([\t;])', line))}
    delimiter = min(marks, default="," if any(re.match(r'[\s,]*"?\d[^ ]*,', line) for line in lines) else " ")
    labels = list[Label]()
    for number, row in table_rows(lines, delimiter):
        first, second, *names = [*row[next(n for n, cell in enumerate(row) if cell) :], ""]
        start, stop = _seconds(first), _seconds(second or first)
        is_heading = not labels and start is None and _seconds(second) is None
        if first == FREQUENCIES or is_heading:
            continue
        if start is None or stop is None:
            raise ValueError(f"line {number} does not start with two times")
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
