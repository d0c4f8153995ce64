"""Numbers as they are typed and exported: decimal commas, grouped thousands, units, and many words for "missing"."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.ingest.files import units

MISSING = frozenset(
    {"", "-", "--", "?", "na", "n/a", "n/e", "n.a.", "nan", "null", "none", "#n/a", "#na", "\u2013", "\u2014"}
)
CODE = r"\d+[A-UX-Za-rt-z]"  # such as 1A, which names a feeder more often than it gives a current

_PLAIN = str.maketrans({"\u2212": "-", " ": "", "'": "", "\u2019": ""})
_NUMBER = re.compile(r"([-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:infinity|inf))([^\d.,].*)?")
_TWO_NUMBERS = re.compile(r"\d +(?!\d{3}(?!\d))\d")  # a space within one number is followed by three digits
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class Typed(str):
    """A number that its file holds as a number. No decimal mark applies to it."""


class Parsed(NamedTuple):
    values: Floats  # NaN where missing
    unread: list[int]  # the rows that hold something else than a number
    units: list[str]  # of each row, or empty if no cell has one


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def _split(cell: str) -> re.Match[str] | None:
    """Split a cell into its digits and its unit."""
    plain = unicodedata.normalize("NFKC", cell)
    if " " in plain and _TWO_NUMBERS.search(plain):
        return None
    plain = plain.translate(_PLAIN)
    negative = plain[:1] + plain[-1:] == "()" or plain.endswith("-")  # as accountants write it
    match = _NUMBER.fullmatch(f"-{plain.strip('()-')}" if negative else plain)
    return None if match and match[2] and not units.known(match[2]) else match


def is_number(cell: str) -> bool:
    match = _split(cell)
    if match is None or (match[2] and re.fullmatch(CODE, cell)):
        return False
    return any(_parse(match[1], decimal) is not None for decimal in ".,")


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


def proven_decimal_mark(cells: Iterable[str]) -> str | None:
    """Find the decimal mark of the first number that, unlike 1,234, can be read in only one way."""
    for match in filter(None, (_split(cell) for cell in cells if not isinstance(cell, Typed))):
        dot, comma = (_parse(match[1], decimal) for decimal in ".,")
        if (dot is None) != (comma is None):
            return "." if comma is None else ","
    return None


def parse_column(cells: Sequence[str], decimal: str) -> Parsed:
    if decimal == "." and not any("_" in cell for cell in cells):
        try:
            return Parsed(np.array(cells, dtype=np.float64), [], [])
        except ValueError:
            pass
    parsed: dict[str, float | None] = {}
    unit_of: dict[str, str] = {}
    for cell in set(cells):
        if match := _split(cell):
            parsed[cell] = _parse(match[1], decimal)
            if match[2]:
                unit_of[cell] = units.symbol(match[2])
        else:
            parsed[cell] = np.nan if is_missing(cell) else None
    values = [float(cell) if isinstance(cell, Typed) else parsed[cell] for cell in cells]
    unread = [row for row, value in enumerate(values) if value is None]
    return Parsed(np.array(values, np.float64), unread, [unit_of.get(cell, "") for cell in cells] if unit_of else [])
