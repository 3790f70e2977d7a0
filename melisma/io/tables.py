"""Tables as spreadsheets and other programs save them, in any country."""

import csv
import math
import re

from melisma.errors import first_line

NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "--undefined--"}

Row = tuple[int, list[str]]  # its line's number, and its cells


def table_rows(lines: list[str], delimiter: str) -> list[Row]:
    """Without the empty ones. It raises `ValueError` with the cause."""
    try:
        table = [[c.strip() for c in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error as error:
        raise ValueError(f"it is not a table ({first_line(error)})") from None
    return [(number, cells) for number, cells in enumerate(table, 1) if any(cells)]


def cell_number(cell: str) -> float | None:
    """With a point or a comma as its decimal mark. If it has both, the first one groups the thousands."""
    if cell.lower() in NO_VALUE:
        return math.nan
    try:
        return float(re.sub(r"(?<=\d)[.,\s'](?=\d{3}[.,])", "", cell).replace(",", "."))
    except ValueError:
        return None
