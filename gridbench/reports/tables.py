"""A report's tables as CSV files, with plain numbers."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from gridbench.core.printable import as_text
from gridbench.reports.words import Percent

_NUMBER = r"[-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?%?"
_WITH_INTERVAL = re.compile(rf"({_NUMBER}) \(({_NUMBER}) to ({_NUMBER})\)")


def as_csv(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A share is a fraction, what is unknown is empty, and an interval gets two columns of its own."""
    columns = []
    for place, heading in enumerate(headings):
        cells = [row[place] if place < len(row) else None for row in rows]
        intervals = [_WITH_INTERVAL.fullmatch(cell) if isinstance(cell, str) else None for cell in cells]
        columns.append([heading, *(found[1] if found else cell for cell, found in zip(cells, intervals, strict=True))])
        for group, end in ((2, "from"), (3, "to")) if any(intervals) else ():
            columns.append([f"{heading}, {end}", *(found and _end_of(found, group) for found in intervals)])
    text = io.StringIO()
    lines = zip(*([as_text(heading), *map(_plain, cells)] for heading, *cells in columns), strict=True)
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def _end_of(interval: re.Match[str], group: int) -> str:
    """Give one end of an interval, which may have been written without its percent sign."""
    return interval[group].rstrip("%") + ("%" if interval[1].endswith("%") else "")


def _plain(cell: Any) -> Any:
    if isinstance(cell, Percent):
        return cell.share
    if not isinstance(cell, str) or not re.fullmatch(_NUMBER, cell):
        return None if cell == "-" else as_text(cell)
    digits = cell.replace(",", "")
    return round(float(digits[:-1]) / 100, 12) if digits.endswith("%") else digits
