"""Tables as spreadsheets and other programs save them, in any country."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence

NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "--undefined--"}
MOST_CELL_LINES = 20
OTHER_TIME_UNITS = r"\b(frames?|samples?|ticks?|beats?|bars?|measures?|minutes)\b"

Row = tuple[int, list[str]]  # its line's number, and its cells


def table_rows(lines: list[str], delimiter: str) -> list[Row]:
    """Without the empty ones. A quotation mark that does not enclose a cell is part of it."""
    rows, start = [], 0
    while start < len(lines):
        reader = csv.reader(
            _lines_of_row(lines, start, delimiter), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells, count = next(reader), reader.line_num
        except csv.Error:
            cells, count = _literal_cells(lines[start], delimiter), 1
        if any(cells := [cell.strip() for cell in cells]):
            rows.append((start + 1, cells))
        start += count
    return rows


def _lines_of_row(lines: list[str], start: int, delimiter: str) -> Iterator[str]:
    """A spreadsheet's cell may go on over several lines, but never over one that is a row of numbers itself."""
    yield lines[start].strip(" ")
    for line in lines[start + 1 : start + MOST_CELL_LINES]:
        if sum(bool(re.fullmatch(r"\s*\d[\d.,:]*\s*", cell)) for cell in line.partition('"')[0].split(delimiter)) >= 2:
            return
        yield f" {line}"


def _literal_cells(line: str, delimiter: str) -> list[str]:
    cells = line.split() if delimiter == " " else line.split(delimiter)
    return [whole[1] if (whole := re.fullmatch(r'\s*"([^"]*)"\s*', cell)) else cell for cell in cells]


def named_columns(header: Sequence[str], patterns: Mapping[str, str]) -> dict[str, int]:
    """Where each kind of column first stands. A heading is of the first kind whose pattern its words fit."""
    columns: dict[str, int] = {}
    for column, words in enumerate(map(_words, header)):
        if kind := next((kind for kind, pattern in patterns.items() if re.search(pattern, words)), None):
            columns.setdefault(kind, column)
    return columns


def seconds_per_unit(heading: str) -> float:
    """Of a column of times. It raises `ValueError` for a unit whose length is not known."""
    words = _words(heading)
    if re.search(r"\b(ms|msecs?|millis\w*)\b", words):
        return 0.001
    if re.search(OTHER_TIME_UNITS, words) and not re.search(r"\b(s|secs?|seconds?|time)\b", words):
        raise ValueError(f"its column {heading} is not in seconds")
    return 1.0


def _words(heading: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])|_", " ", heading).lower()


def cell_number(cell: str) -> float | None:
    """With a point or a comma as its decimal mark. If it has both, the first one groups the thousands."""
    if cell.lower() in NO_VALUE:
        return math.nan
    try:
        return float(re.sub(r"(?<=\d)[.,\s'](?=\d{3}[.,])", "", cell).replace(",", "."))
    except ValueError:
        return None
