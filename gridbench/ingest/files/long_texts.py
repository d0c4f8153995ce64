"""Long text files. The two ends are read like any short file and show the layout; Arrow reads what lies between."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gridbench.core.arrays import Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.ingest.files import numbers
from gridbench.ingest.files.cells import Cells, Row, cells_of, decoded, rows_of
from gridbench.ingest.files.layout import Layout, body_of, find_layout
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.written_times import Texts

END_BYTES, PIECE_BYTES = 2**18, 2**20


class LongText(NamedTuple):
    ends: Cells
    layout: Layout  # its body holds only the ends
    lines: Ints
    columns: list[Texts]


class _Piece(NamedTuple):
    data: bytes
    first_line: int
    lines: int


def read_long_text(path: Path, data: bytes, options: ReadOptions) -> LongText | None:
    """None if the file is short, or if its ends do not both hold data."""
    head_end = data.find(b"\n", END_BYTES) + 1
    tail_start = data.rfind(b"\n", 0, max(len(data) - END_BYTES, 0)) + 1
    if not 0 < head_end < tail_start or any(end.count(b'"') % 2 for end in (data[:head_end], data[tail_start:])):
        return None
    ends = cells_of(path, data[:head_end], options)
    first_line, tail_line = _lines_in(data, head_end) + 1, _lines_in(data, tail_start) + 1
    ends.rows.extend(rows_of(path, decoded(path, data[tail_start:], tail_line), ends.separator, tail_line))
    try:
        layout = find_layout(path, ends, options)
    except BadInput:
        return None
    head = [(line, row) for line, row in layout.body if line < first_line]
    tail = layout.body[len(head) :]
    if not head or not tail:
        return None
    pieces = track(_pieces(data, head_end, tail_start, first_line), "Reading", len(data) // PIECE_BYTES + 1)
    middle = (_plain(piece, ends.separator, layout) or _irregular(path, piece, ends, layout) for piece in pieces)
    lines, *columns = zip(_as_arrays(head, layout), *middle, _as_arrays(tail, layout), strict=True)
    return LongText(ends, layout, np.concatenate(lines), [pa.chunked_array(column) for column in columns])


def _lines_in(data: bytes, end: int) -> int:
    has_returns = data.find(b"\r", 0, end) >= 0
    return data.count(b"\n", 0, end) + (data.count(b"\r", 0, end) - data.count(b"\r\n", 0, end) if has_returns else 0)


def _pieces(data: bytes, start: int, last: int, line: int) -> Iterator[_Piece]:
    while start < last:
        end = data.find(b"\n", start + PIECE_BYTES, last) + 1 or last
        if data.count(b'"', start, end) % 2:  # a quoted cell runs over the line's end
            end = data.find(b"\n", max(data.find(b'"', end, last), end), last) + 1 or last
        piece = data[start:end]
        lines = _lines_in(piece, len(piece))
        yield _Piece(piece, line, lines)
        start, line = end, line + lines


def _plain(piece: _Piece, separator: str, layout: Layout) -> list[Any] | None:
    """The line numbers and the columns, if each of its lines is simply a row."""
    data, width = piece.data, len(layout.header)
    if not data.isascii():
        data = data.replace("\ufeff".encode(), b"")
    if b'"' in data and f'{separator} "'.encode() in data:
        return None
    if separator == " ":
        data = re.sub(rb"  +", b" ", data).replace(b"\n ", b"\n").lstrip(b" ")
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types={f"f{place}": pa.string() for place in range(width)}),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != piece.lines or any(column.null_count < len(table) for column in table.columns[width:]):
        return None
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns[:width]]
    columns += [pa.repeat("", len(table))] * (width - len(columns))
    may_be_no_row = pc.is_in(columns[0], pa.array(["", *layout.header_row[:1]])), pc.starts_with(columns[0], "#")
    if any(pc.any(flags).as_py() for flags in may_be_no_row):
        return None
    return [piece.first_line + np.arange(piece.lines), *columns]


def _irregular(path: Path, piece: _Piece, ends: Cells, layout: Layout) -> list[Any]:
    rows = rows_of(path, decoded(path, piece.data, piece.first_line), ends.separator, piece.first_line)
    return _as_arrays(body_of(path, rows, layout.header_row, len(layout.header)), layout)


def _as_arrays(rows: list[Row], layout: Layout) -> list[Any]:
    columns = ([row[place] for _, row in rows] for place in range(len(layout.header)))
    return [np.array([line for line, _ in rows], np.int64), *(pa.array(column, pa.string()) for column in columns)]


def spread_over(column: Texts, count: int) -> list[str]:
    """About so many of its cells, evenly apart."""
    return [column[row].as_py() for row in range(0, len(column), max(1, len(column) // count))]


def plain_numbers(column: Texts, decimal: str) -> Floats | None:
    """None unless each cell is a number with no unit and no grouping, or is missing."""
    values, start = np.empty(len(column)), 0
    for cells in column.chunks:
        if decimal == ",":  # a point would group thousands, so it is made unreadable
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        try:
            values[start : start + len(cells)] = _cast(cells)
        except pa.ArrowInvalid:
            return None
        start += len(cells)
    return values


def _cast(cells: Texts) -> Floats:
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(numbers.MISSING))
        return pc.if_else(is_missing, "nan", cells).cast(pa.float64()).to_numpy()
