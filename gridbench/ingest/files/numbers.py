"""Numbers as they are typed and exported: decimal commas, grouped thousands, units, and many words for "missing"."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from gridbench.streams import Floats

MISSING = frozenset({"", "-", "--", "?", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "#na", "\u2013", "\u2014"})

_PLAIN = str.maketrans({"\u2212": "-", " ": "", "'": "", "\u2019": ""})
_NUMBER = re.compile(
    r"([-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:inf|infinity))(m?Hz|k?V|[kM]?W|rad|deg|°C?|%|s)?"
)
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class Typed(str):
    """A number that its file holds as a number. No decimal mark applies to it."""


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def _split(cell: str) -> re.Match[str] | None:
    plain = unicodedata.normalize("NFKC", cell).translate(_PLAIN)
    negative = plain[:1] + plain[-1:] == "()" or plain.endswith("-")  # as accountants write it
    return _NUMBER.fullmatch(f"-{plain.strip('()-')}" if negative else plain)


def is_number(cell: str) -> bool:
    match = _split(cell)
    return match is not None and any(_parse(match[1], decimal) is not None for decimal in ".,")


def unit_of(cell: str) -> str:
    match = _split(cell)
    return (match[2] or "") if match else ""


def _parse(digits: str, decimal: str) -> float | None:
    grouping = "," if decimal == "." else "."
    if grouping in digits:
        if not _GROUPED[decimal].fullmatch(digits):
            return None
        digits = digits.replace(grouping, "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        return None


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark that a file's numbers show, or None if, like 1,234, they could be read either way."""
    marks = set()
    for match in filter(None, (_split(cell) for cell in cells if not isinstance(cell, Typed))):
        dot, comma = (_parse(match[1], decimal) for decimal in ".,")
        if (dot is None) != (comma is None):
            return "." if comma is None else ","
        marks |= set(match[1]) & {".", ","}
    if "," not in marks:
        return "."
    # Semicolons exist to leave the comma free for decimals.
    return "," if separator == ";" and "." not in marks else None


def parse_column(cells: Sequence[str], decimal: str) -> tuple[Floats, list[int]]:
    """The values, NaN where missing, and the rows that hold something else than a number."""
    if decimal == "." and not any("_" in cell for cell in cells):
        try:
            return np.array(cells, dtype=np.float64), []
        except ValueError:
            pass
    parsed: dict[str, float | None] = {}
    for cell in set(cells):
        match = _split(cell)
        parsed[cell] = np.nan if is_missing(cell) else _parse(match[1], decimal) if match else None
    values = [float(cell) if isinstance(cell, Typed) else parsed[cell] for cell in cells]
    return np.array(values, dtype=np.float64), [row for row, value in enumerate(values) if value is None]
