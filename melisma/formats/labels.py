"""Who sings when and how, from Audacity's label file or a spreadsheet's copy of one."""

import bisect
import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from melisma.config.conversion import RETAKE_KEYS, Settings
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
SETTING = re.compile(r"(?<![^\s,;])-*([a-z_]+) *= *((?:[^\s,;=]|,(?=\d))*)(?:[\s,;]+|$)", re.IGNORECASE)
MOST_IN_A_NAME = 4  # words that look like settings

NameTest = Callable[[str], object]


class Label(NamedTuple):
    """One with settings is a retake, which lies over whatever the others say of its stretch."""

    start: float  # seconds
    stop: float
    singer: str  # a retake may leave it empty
    line: int
    settings: Mapping[str, Any] = MappingProxyType({})


def read_labels(path: Path, is_name: NameTest = lambda text: False) -> list[Label]:
    """In the order of their times. One that marks a point lasts until the next, or to the song's end.

    A text that `is_name` has no settings, whatever it looks like.
    """
    if not path.is_file():
        raise MelismaError(f"There is no label file {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise MelismaError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for labels.")
    try:
        labels = _labels(read_text(path).replace("\N{NO-BREAK SPACE}", " ").split("\n"), is_name)
        return _in_turn(sorted(labels, key=lambda label: label[:4]))
    except ValueError as error:
        raise MelismaError(
            f"Cannot use {path}: {error}.\n"
            "Each line has a start and an end in seconds, and a singer or settings such as seed=5."
        ) from None


def labels_text(labels: Iterable[Label]) -> str:
    """As Audacity writes them."""
    rows = io.StringIO()
    for label in labels:
        words = [label.singer, *(f"{name}={value}" for name, value in label.settings.items())]
        times = [f"{label.start:.6f}", f"{label.stop if label.stop < math.inf else label.start:.6f}"]
        csv.writer(rows, delimiter="\t", lineterminator="\n").writerow([*times, " ".join(filter(None, words))])
    return rows.getvalue()


def check_fit(labels: list[Label], name: str, seconds: float) -> None:
    for label in labels:
        if label.start >= seconds or seconds + OVERHANG_SECONDS < label.stop < math.inf:
            reaches = f"starts at {label.start:g}" if label.start >= seconds else f"goes on until {label.stop:g}"
            raise MelismaError(
                f"{name} does not fit the song: line {label.line} {reaches} s, and the song ends at {seconds:.1f} s.\n"
                "Check that the labels are this song's, and in seconds."
            )


def _labels(lines: list[str], is_name: NameTest) -> list[Label]:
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
        singer, settings = _singer(names, delimiter), dict[str, Any]()
        if not is_name(singer):
            singer, settings = _split_settings(singer, [] if delimiter == " " else row, number, is_name)
        if not singer and not settings:
            raise ValueError(f"line {number} names no singer")
        if (
            settings
            and delimiter == ","
            and any(re.search(r"=-?\d+$", a) and b.isdecimal() for a, b in itertools.pairwise(row))
        ):
            raise ValueError(
                f"line {number} has a number after a setting. If its decimal mark is a comma, use semicolons"
            )
        labels.append(Label(start, stop, singer, number, settings))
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


def _split_settings(text: str, row: list[str], number: int, is_name: NameTest) -> tuple[str, dict[str, Any]]:
    """A singer, and the settings that follow the name or fill other cells of its row."""
    splits = [(text[: found.start()].rstrip(" \t,;"), text[found.start() :]) for found in SETTING.finditer(text)]
    singer, stated = next((each for each in splits[1:MOST_IN_A_NAME] if is_name(each[0])), [*splits, (text, "")][0])
    cells = [cell for cell in row if (found := SETTING.match(cell)) and found[1].lower() in RETAKE_KEYS]
    if rest := SETTING.sub("", stated := " ".join([stated, *cells]).strip()):
        raise ValueError(f"line {number} has {rest.strip()} among its settings. The singer comes first")
    settings = {name.lower(): _value(value) for name, value in SETTING.findall(stated)}
    if unknown := [name for name in settings if name not in RETAKE_KEYS]:
        raise ValueError(f"line {number} sets {unknown[0]}, and a label may set only {', '.join(RETAKE_KEYS)}")
    try:
        Settings.of(settings)
    except MelismaError as error:
        raise ValueError(f"in line {number}, {error}".rstrip(".")) from None
    return singer, settings


def _value(text: str) -> Any:
    text = text.replace("\N{MINUS SIGN}", "-")
    number = int(text) if re.fullmatch(r"[+-]?\d{1,20}", text) else cell_number(text)
    return text.lower() if number is None or math.isnan(number) else number


def _seconds(cell: str) -> float | None:
    """From 75.5, 1:15.5 or 0:01:15.5."""
    total = 0.0
    for part in unicodedata.normalize("NFKC", cell).split(":"):
        if (value := cell_number(part)) is None or not 0 <= value < math.inf:
            return None
        total = 60 * total + value
    return total


def _in_turn(labels: list[Label]) -> list[Label]:
    """Labels of one kind may not overlap. A retake that marks a point ends at the next label of either."""
    starts, ended = [*(label.start for label in labels), math.inf], []
    for is_retake in (False, True):
        own = [label for label in labels if bool(label.settings) == is_retake]
        for label, after in itertools.zip_longest(own, own[1:]):
            end = after.start if after else math.inf
            if label.stop > end + OVERLAP_SECONDS:
                remedy = "Give each stretch one retake" if is_retake else "For two singers at once, add a harmony"
                raise ValueError(f"lines {label.line} and {after.line} overlap. {remedy}")
            if label.stop > label.start:
                end = min(label.stop, end)
            elif is_retake:
                end = min(starts[bisect.bisect(starts, label.start)], end)
            ended.append(label._replace(stop=end))
    return sorted(ended, key=lambda label: label.start)
