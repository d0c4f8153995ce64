"""From a file to its rows of text cells, whatever holds them."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gridbench.core.errors import BadInput
from gridbench.ingest.files import numbers, times
from gridbench.ingest.files.options import ReadOptions, ask

MAX_BYTES = 256 * 2**20
MAX_COLUMNS, MAX_ROWS, MAX_CELL_CHARS = 5000, 10_000_000, 10_000
MAX_CELLS = 30_000_000  # of a typed file
# A small packed file must not stand for minutes of work. Real ones unpack to 5 or 20 times their size.
MAX_PACKING, ALWAYS_UNPACKED_BYTES = 100, 2**21
SAMPLE_LINES, SAMPLE_CHARS = 300, 500_000
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
# Spaces and commas also occur inside dates and numbers, so they win only where nothing else splits the lines.
_WEAK_EVIDENCE = {" ": 0.5, ",": 1}
STRONG_EVIDENCE = 2
_QUOTED_NAMES = re.compile(r"""(?m)^ *'[^'"\n]*'(?:[ ,;\t]+'[^'"\n]*')+[ ,;\t]*\r?$""")  # as PSS/E and PSLF write them
_RUNS_ON = re.compile(r'[,;|\t]["A-Za-z]')  # a date with further cells after it, which the wrong separator leaves whole

Row = tuple[int, list[str]]  # its line number, and its cells


class Cells(NamedTuple):
    rows: list[Row]  # without the empty ones
    separator: str
    how: str


def is_value(cell: str) -> bool:
    return numbers.is_number(cell) or times.is_date(cell) or times.is_clock(cell)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large(path)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(most_unpacked_bytes(path) + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadInput(f"{path}: not a gzip file, or one that is damaged or cut short") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    check_unpacked(path, len(data))
    return data


def most_unpacked_bytes(path: Path) -> int:
    return min(MAX_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_PACKING * path.stat().st_size))


def check_unpacked(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise too_large(path)
    if size_bytes > most_unpacked_bytes(path):
        raise BadInput(f"{path}: unpacks to more than the limit of {MAX_PACKING} times its size; save it as plain CSV")


def check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise BadInput(f"{path}: more than the limit of {MAX_ROWS:,} rows; split it")


def too_large(path: Path) -> BadInput:
    return BadInput(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB, unpacked; split it")


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise BadInput(f"{path}: more than the limit of {MAX_CELLS:,} cells; split it")


def read_lines(path: Path, encoding: str | None) -> bytes:
    """Read a text file's bytes. If it has an encoding of its own, they are turned into UTF-8."""
    data = read_bytes(path)
    if encoding:
        data = decoded(path, data, encoding=encoding).encode(errors="replace")
    check_rows(path, max(data.count(b"\n"), data.count(b"\r")))
    return data


def decoded(path: Path, data: bytes, first_line: int = 1, encoding: str | None = None) -> str:
    try:
        return data.decode(encoding or "utf-8").replace("\ufeff", "")  # some loggers begin every row with this mark
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + first_line
        advice = f"save it as UTF-8, or {ask('encoding', 'NAME')}, such as cp1252, cp1251, gbk or utf-16"
        raise BadInput(f"{path}, line {line}: not {encoding or 'UTF-8'} text; {advice}") from None


def cells_of(path: Path, data: bytes, options: ReadOptions) -> Cells:
    text = _QUOTED_NAMES.sub(lambda names: names[0].replace("'", '"'), decoded(path, data), count=1)
    separator = _separator(text, options)
    return Cells(rows_of(path, text, separator), separator, f"text, separated by {_SEPARATORS[separator]}")


def rows_of(path: Path, text: str, separator: str, first_line: int = 1) -> list[Row]:
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num + first_line - 1, [cell.strip() for cell in row]) for row in reader if row]
    except csv.Error:
        line = reader.line_num + first_line - 1
        raise BadInput(f"{path}, line {line}: a cell runs on and does not end; is a quote left open?") from None
    return filled(path, rows)


def filled(path: Path, rows: list[Row]) -> list[Row]:
    for line, row in rows:
        if len(row) > MAX_COLUMNS:
            raise BadInput(f"{path}, line {line}: more than the limit of {MAX_COLUMNS:,} columns")
    return [(line, row) for line, row in rows if any(row)]


def _separator(text: str, options: ReadOptions) -> str:
    """The one under which most lines hold nothing but values, in a steady number of cells."""
    lines = [line.strip() for line in text[:SAMPLE_CHARS].splitlines()[:SAMPLE_LINES] if line.strip()]
    has_quotes = '"' in text
    fits = {mark: _fit(lines, mark) for mark in _SEPARATORS if mark != options.decimal or has_quotes}
    best = max(fits, key=fits.__getitem__)
    splits_a_date = best == " " and ":" in text and all(map(_is_one_moment, lines[-5:]))
    if fits[best].evidence and not splits_a_date:
        return best
    return ";" if options.decimal == "," else ","  # there is one column, so take a separator that is not in it


def _is_one_moment(line: str) -> bool:
    """Tell a date and its time from a row. A number after the time, unless it is a zone, is another cell."""
    return is_value(line) and not re.match(r"\S+T\d\d:\S+ |.*:[\d.,]+ +(?![-+]\d\d:?\d\d\b)-?\d", line)


class _Fit(NamedTuple):
    evidence: float = 0
    share_of_values: float = 0


def _fit(lines: list[str], separator: str) -> _Fit:
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return _Fit()
    if not rows:
        return _Fit()
    ((usual_width, rows_of_that_width),) = Counter(map(len, rows)).most_common(1)
    if usual_width < 2:
        return _Fit()
    cells = [cell.strip() for row in rows[-20:] for cell in row]
    share_of_values = sum(is_value(cell) and not _RUNS_ON.search(cell) for cell in cells) / max(1, len(cells))
    if not share_of_values or rows_of_that_width <= len(rows) / 2:
        return _Fit(0, share_of_values)
    return _Fit(_WEAK_EVIDENCE.get(separator, STRONG_EVIDENCE), share_of_values)
