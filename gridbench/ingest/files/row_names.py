"""Headers that are one name short. R leaves out the name of its row names, and some loggers that of the last column."""

import re
from itertools import pairwise
from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.ingest.files import numbers, times
from gridbench.ingest.files.cells import Row, is_value
from gridbench.ingest.files.options import ask
from gridbench.ingest.files.table import bare

_COUNTER = re.compile(r"#?|id|index|n|no\.?|nr\.?|row|sample|record|count(er)?")


def with_clock_apart(header: list[str], row: list[str]) -> list[str]:
    """Give the time of day a cell of its own in a header, if spaces have parted it from a date under one name."""
    missing = len(row) - len(header)
    dates = [place for place, pair in enumerate(pairwise(row)) if times.is_date(pair[0]) and times.is_clock(pair[1])]
    names_both = any(all(map(times.is_name_of_time, pair)) for pair in pairwise(header))
    if missing not in (1, 2) or len(dates) != 1 or names_both or any(map(is_value, header)):
        return header
    after_date = dates[0] + 2 - missing  # a second missing name is that of the row names
    return [*header[:after_date], "time of day", *header[after_date:]] if after_date else header


def unnamed_column(path: Path, header: list[str], body: list[Row]) -> str | None:
    """Say whether the first or the last column has no name, or None if each row only ends in a separator."""
    rows = [row for _, row in body]
    first, second = [row[0] for row in rows], [row[1] for row in rows]
    if not _are_times(first) and _are_times(second) and times.is_name_of_time(header[0]):
        return "first"
    if not any(row[-1] for row in rows):
        return None
    if len(set(first)) < len(first) or _COUNTER.fullmatch(bare(header[0])):
        return "last"
    could_be_row_names = all(map(str.isdecimal, first)) or not any(map(is_value, first))
    if not times.is_name_of_time(header[0]):
        if could_be_row_names:
            return "first"
    elif not could_be_row_names or not _rise(second):
        return "last"
    elif first[0] == "1" or not _rise(first):
        return "first"
    cause = f"{len(header) + 1} cells, where the header has {len(header)}; if the first is the row's name"
    raise BadInput(f"{path}, line {body[0][0]}: {cause}, {ask('unnamed_column', 'first')}, and otherwise last")


def _are_times(cells: list[str]) -> bool:
    return 2 * sum(times.is_date(cell) or times.is_clock(cell) for cell in cells) > len(cells)


def _rise(cells: list[str]) -> bool:
    """Tell whether the cells are numbers that run on, as times do."""
    values = numbers.parse_column(cells, "," if any("," in cell for cell in cells) else ".").values
    return all(earlier <= later for earlier, later in pairwise(values)) and values[0] < values[-1]
