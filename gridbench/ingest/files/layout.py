"""Tells a table's names, units and data from the titles, comments and footers around them."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gridbench.core.errors import BadInput
from gridbench.ingest.files import numbers, time_zones, times, units
from gridbench.ingest.files.cells import Cells, Row, is_value
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.row_names import unnamed_column, with_clock_apart

TITLES_WITH_VALUES = 10  # any more may be a table of their own
IF_NO_DATA = "; if that line is no data, delete it or begin it with #"
_TOTALS = re.compile(r"(grand )?totals?\b|sum\b|mean\b|average\b|end\b|ftr\b", re.IGNORECASE)


class Layout(NamedTuple):
    header: list[str]  # empty names where the file has none
    units: list[str]
    body: list[Row]
    left_out: list[int]  # line numbers
    header_row: list[str]  # as it stands in the file
    doubts: list[str]


def _kind(cell: str) -> str:
    if times.is_date(cell) or times.is_clock(cell):
        return "time"
    return "number" if numbers.is_number(cell) else ""


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not re.match(r"#[A-Z/0]+[!?]?$", row[0])  # but #N/A is a cell


class _Shape:
    """What a row of data looks like, judged by the middle of the file."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        with_values = [row for _, row in rows[:2000] if any(map(is_value, row[:50]))]
        widths = Counter(map(len, with_values))
        if not widths:
            raise BadInput(f"{path}: holds no rows of numbers")
        self.width = max(widths, key=lambda width: (widths[width], width))
        whole = [row for row in with_values if len(row) == self.width]
        sample = whole[len(whole) // 2 :][:25]
        usual = (Counter(_kind(row[column]) for row in sample).most_common(1)[0][0] for column in range(self.width))
        self.kinds = {column: kind for column, kind in enumerate(usual) if kind}

    def fits(self, row: list[str]) -> list[bool]:
        """For each cell that should hold a value and is not missing, whether it holds one."""
        present = [c for c in self.kinds if c < len(row) and not numbers.is_missing(row[c])]
        return [] if _is_comment(row) else [_kind(row[column]) == self.kinds[column] for column in present]

    def is_clean(self, row: list[str]) -> bool:
        fits = self.fits(row)
        return all(fits) and len(fits) >= max(1, min(2, len(self.kinds))) and 2 * len(row) > self.width

    def is_spoilt(self, row: list[str]) -> bool:
        """Data with a bad or missing cell, which must be read or refused but never passed over."""
        fits = self.fits(row)
        return any(fits) and (fits[0] or len(row) == self.width) and not _TOTALS.match(row[0])

    def is_header(self, row: list[str]) -> bool:
        named = sum(column < len(row) and bool(row[column]) for column in self.kinds)
        return named >= max(len(self.kinds) - 1, min(2, len(self.kinds)))


def _is_unit(cell: str) -> bool:
    if numbers.is_missing(cell) or cell[0] + cell[-1] in ("[]", "()"):
        return True
    if len(cell) == 1:
        return cell.casefold() in "vawsh%°m"  # other letters are more often names
    return bool(units.known(cell)) or cell.casefold() in times.UNIT_NS or time_zones.is_zone(cell)


def _is_units(row: list[str]) -> bool:
    return 2 * sum(map(_is_unit, row)) >= len(row) and not any(map(is_value, row))


def _span_of_data(path: Path, rows: list[Row], shape: _Shape) -> tuple[int, int]:
    if (start := next((index for index, (_, row) in enumerate(rows) if shape.is_clean(row)), None)) is None:
        raise BadInput(f"{path}: holds no rows of numbers")
    while start and shape.is_spoilt(row := rows[start - 1][1]) and len(row) == shape.width:
        under_names = any(shape.is_header(above) and not any(shape.fits(above)) for _, above in rows[: start - 1])
        if not (shape.fits(row)[0] or under_names):
            break  # names, some of which are numbers
        start -= 1
    end = len(rows)
    while end > start + 1 and not shape.is_spoilt(rows[end - 1][1]):
        end -= 1
    return start, end


def find_layout(path: Path, cells: Cells, options: ReadOptions) -> Layout:
    rows = cells.rows
    shape = _Shape(path, rows)
    start, end = _span_of_data(path, rows, shape)
    _check_one_record_type(path, rows[start:end], shape)
    above, (first_line, first) = rows[:start], rows[start]
    if above and len(above[-1][1]) == 1 and len(first) == 2 and all(cell.lstrip("-").isdigit() for cell in first):
        cause = f"{','.join(first)!r} could be one number or two; {ask('decimal', ',')} for one"
        raise BadInput(f"{path}, line {first_line}: {cause}")
    if above and cells.separator == " ":
        above[-1] = above[-1][0], with_clock_apart(above[-1][1], first)
    has_units = len(above) > 1 and _is_units(above[-1][1]) and shape.is_header(above[-2][1])
    unit_row = [cell.strip("[]()") for cell in above.pop()[1]] if has_units else []
    names_at = next((index for index in reversed(range(len(above))) if shape.is_header(above[index][1])), None)
    header = [] if names_at is None else above.pop(names_at)[1]
    width = max(shape.width, len(header))
    names = [name.lstrip("# ") or name for name in header[:1]] + header[1:]
    body, left_out = body_of(path, rows[start:end], header, width), above + rows[end:]
    layout = Layout(names, unit_row, body, [line for line, _ in left_out], header, _doubts_about(left_out))
    if header and len(header) == width - 1:
        layout = _with_unnamed_column(path, layout, options)
    return layout._replace(header=_fitted(layout.header, width), units=_fitted(layout.units, width))


def _check_one_record_type(path: Path, rows: list[Row], shape: _Shape) -> None:
    """Where most lines begin with one word, a line with another that is no data shows that they name types."""
    ((usual, count),) = Counter(row[0] for _, row in rows).most_common(1)
    if not usual or is_value(usual) or 2 * count <= len(rows):
        return
    for line, row in rows:
        fits = shape.fits(row) if row[0] != usual else []
        if any(fits) and fits.count(False) > 1:
            cause = f"it begins with {row[0]!r} and holds no data, and most lines begin with {usual!r}"
            raise BadInput(f"{path}, line {line}: {cause}; to read only those, {ask('record_type', usual)}")


def _doubts_about(left_out: list[Row]) -> list[str]:
    with_values = [line for line, row in left_out if not _is_comment(row) and any(map(is_value, row))]
    if len(with_values) <= TITLES_WITH_VALUES:
        return []
    return [
        f"{len(with_values):,} lines with values are left out as titles and footers, from line {with_values[0]}. "
        f"If lines begin with the type of their record, {ask('record_type', 'TYPE')}."
    ]


def _with_unnamed_column(path: Path, layout: Layout, options: ReadOptions) -> Layout:
    """Line up a header that is one name short."""
    unnamed = options.unnamed_column or unnamed_column(path, layout.header, layout.body)
    if unnamed and not options.unnamed_column:
        otherwise = ask("unnamed_column", "last" if unnamed == "first" else "first")
        layout.doubts.append(f"The header is one name short, so the {unnamed} column has none; otherwise {otherwise}.")
    if unnamed != "first":
        return layout
    header = ["", *layout.header]
    return layout._replace(header=header, units=[""] * (len(header) - len(layout.units)) + layout.units)


def body_of(path: Path, rows: list[Row], header_row: list[str], width: int) -> list[Row]:
    """Without comments and repeats of the header, and all of one width."""
    body = [(line, row) for line, row in rows if row != header_row and not _is_comment(row)]
    for line, row in body:
        if any(row[width:]):
            raise BadInput(f"{path}, line {line}: {len(row)} cells, where the other rows have {width}")
    return [(line, _fitted(row, width)) for line, row in body]


def _fitted(row: list[str], width: int) -> list[str]:
    return row if len(row) == width else (row + [""] * width)[:width]
