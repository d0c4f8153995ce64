"""From a file to its rows of text cells, whatever holds them."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gridbench.errors import BadInput
from gridbench.ingest.files import numbers, times
from gridbench.ingest.files.options import ReadOptions

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 5000
SAMPLE_LINES = 300
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

Row = tuple[int, list[str]]  # its line number, and its cells


class Cells(NamedTuple):
    rows: list[Row]  # without the empty ones
    separator: str
    how: str


def is_value(cell: str) -> bool:
    return numbers.is_number(cell) or times.is_date(cell) or times.is_clock(cell)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size <= MAX_BYTES:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                if len(data := file.read(MAX_BYTES + 1)) <= MAX_BYTES:
                    return data
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    raise BadInput(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB, unpacked; split it")


def read_cells(path: Path, options: ReadOptions) -> Cells:
    data = read_bytes(path)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: not UTF-8 text; save the file as CSV UTF-8") from None
    separator = _separator(text, options)
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}; is a quote left open?") from None
    return Cells(filled(path, rows), separator, f"text, separated by {_SEPARATORS[separator]}")


def filled(path: Path, rows: list[Row]) -> list[Row]:
    for line, row in rows:
        if len(row) > MAX_COLUMNS:
            raise BadInput(f"{path}, line {line}: more than the limit of {MAX_COLUMNS:,} columns")
    return [(line, row) for line, row in rows if any(row)]


def _separator(text: str, options: ReadOptions) -> str:
    """The one under which most lines hold nothing but values, in a steady number of cells."""
    lines = [line for line in text[:500_000].splitlines()[:SAMPLE_LINES] if line.strip()]

    def fit(separator: str) -> tuple[float, float]:
        try:
            rows = list(csv.reader(map(str.strip, lines), delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, 0
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if width < 2:
            return 0, 0
        cells = [cell.strip() for row in rows[-20:] for cell in row]
        values = sum(map(is_value, cells)) / max(1, len(cells))
        # Spaces and commas also occur inside dates and numbers, so they win only where nothing else splits the lines.
        return (0.5 if separator == " " else 1 if separator == "," else 2) * (values > 0) * (
            count > len(rows) / 2
        ), values

    candidates = [mark for mark in _SEPARATORS if mark != options.decimal or '"' in text]
    best = max(candidates, key=fit)
    one_column = not fit(best)[0] or (
        best == " " and all(is_value(line.strip()) for line in lines[-5:]) and ":" in text
    )
    return ";" if one_column and options.decimal == "," else "," if one_column else best
