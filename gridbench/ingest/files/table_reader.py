"""Reads any table: gives its columns their names, units, numbers and times."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.errors import BadInput
from gridbench.ingest.files import numbers, times
from gridbench.ingest.files.captures import read_capture
from gridbench.ingest.files.cells import Cells, read_cells
from gridbench.ingest.files.layout import UNITS, find_layout
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.parquet import read_parquet
from gridbench.ingest.files.table import UNIT_IN_NAME, Table, bare
from gridbench.ingest.files.workbooks import read_excel
from gridbench.streams import Floats

_TIME_NAME = re.compile(
    r"t|ts|dtm|utc|zeit|epoch|elapsed|sec(ond)?s?|(.*[ _])?(date[ _]?)?time([ _]?stamp)?([ _]utc)?|date"
)


def read_table(path: Path, options: ReadOptions | None = None) -> Table:
    options = options or ReadOptions()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".pcap", ".pcapng", ".cap"):
        return read_capture(path)
    if suffix in (".xls", ".ods"):
        raise BadInput(f"{path}: save this workbook as .xlsx or as CSV")
    if suffix == ".parquet":
        return _of_typed_columns(path, read_parquet(path), options, "Parquet")
    return _of_cells(
        path, read_excel(path, options) if suffix in (".xlsx", ".xlsm") else read_cells(path, options), options
    )


def _of_typed_columns(path: Path, columns: list[tuple[str, Any]], options: ReadOptions, how: str) -> Table:
    header = [title for title, _ in columns]
    table = Table(path, np.arange(len(columns[0][1])) + 1, read_as=[how])
    for name, (_, column) in zip(_names(header), columns, strict=True):
        if column.dtype == object:
            _add_column(table, name, column, "", options.decimal or ".")
        elif column.dtype.kind == "M":
            table.moments[name] = column
        else:
            _add_numbers(table, name, column)
    return _finished(table, header, options)


def _of_cells(path: Path, cells: Cells, options: ReadOptions) -> Table:
    read_as = [cells.how]
    header, unit_row, body, left_out = find_layout(path, cells.rows)
    if left_out:
        read_as.append(f"titles and footers left out: line{'s' * (len(left_out) > 1)} {str(left_out[:10])[1:-1]}")
    table = Table(path, np.array([line for line, _ in body]), read_as=read_as)
    columns = dict(zip(_names(header), zip(*(row for _, row in body), strict=True), strict=True))
    sample = (cell for _, row in body[:: max(1, len(body) // 2000)] for cell in row if not times.is_date(cell))
    decimal = options.decimal or numbers.decimal_mark(sample, cells.separator)
    if decimal is None:
        row, cell = next((i, c) for i, (_, row) in enumerate(body) for c in row if "," in c and numbers.is_number(c))
        raise table.error(row, f"the comma in {cell!r} could mark decimals or thousands; {ask('decimal', ',')} or .")
    if decimal == ",":
        read_as.append("decimal commas")
    for (name, column), title, unit in zip(columns.items(), header, unit_row, strict=True):
        if any(column) or title:
            _add_column(table, name, column, unit, decimal)
    return _finished(table, header, options)


def _finished(table: Table, header: list[str], options: ReadOptions) -> Table:
    _add_time(table, options, named=any(header))
    for name, title in zip(_names(header), header, strict=True):
        nameless = any(header) and title.casefold() in ("", "#", "index", "unnamed: 0") and name in table.numbers
        if nameless and len(table) > 1 and (np.abs(np.diff(np.nan_to_num(table.numbers[name]))) == 1).all():
            del table.numbers[name]
            table.read_as.append(f"{name!r} only counts the rows")
    if not table.numbers:
        raise BadInput(f"{table.path}: no column holds numbers")
    return table


def _names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, title in enumerate(header, start=1):
        name = base = " ".join(title.split()) or f"column{position}"
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)


def _add_column(table: Table, name: str, cells: Any, unit: str, decimal: str) -> None:
    present = [cell for cell in cells[:: max(1, len(cells) // 200)] if not numbers.is_missing(cell)]
    if 2 * sum(numbers.is_number(cell) and not times.is_date(cell) for cell in present) < len(present):
        table.texts[name] = np.array(cells, dtype=object)
        return
    values, unread = numbers.parse_column(cells, decimal)
    if unread and not present:  # so sparse that the sample saw nothing, and it is text
        table.texts[name] = np.array(cells, dtype=object)
        return
    if unread:
        raise table.error(unread[0], f"{cells[unread[0]]!r} in column {name!r} is not a number")
    _add_numbers(table, name, values, unit, numbers.unit_of(present[0]) if present else "")


def _add_numbers(table: Table, name: str, values: Floats, unit: str = "", unit_in_cells: str = "") -> None:
    table.numbers[name] = values
    in_name = UNIT_IN_NAME.fullmatch(name)
    unit = unit or (in_name and (in_name[2] or in_name[3])) or unit_in_cells
    if known := UNITS.get(unit.casefold()) or (name.casefold() in ("hz", "mhz") and UNITS[name.casefold()]):
        table.units[name] = known


def _time_columns(table: Table, options: ReadOptions, named: bool) -> list[str]:
    if options.time_column:
        return [table.find(options.time_column)]
    if table.moments:
        return list(table.moments)[:1]
    dates = [name for name, cells in table.texts.items() if times.is_date(cells[len(cells) // 2])]
    clocks = [name for name, cells in table.texts.items() if times.is_clock(cells[len(cells) // 2])]
    if dates and clocks and ":" not in table.texts[dates[0]][0]:
        return [dates[0], clocks[0]]
    by_name = [name for name in table.numbers if _TIME_NAME.fullmatch(bare(name))]
    first = list(table.numbers.items())[:1]
    rising = [name for name, values in first if not named and values[0] > 1e8 and (np.diff(values) >= 0).all()]
    return (dates + clocks + by_name + rising)[:1]


def _add_time(table: Table, options: ReadOptions, named: bool) -> None:
    names = _time_columns(table, options, named)
    if not names:
        table.rate_hz = options.rate_hz
        table.read_as.append("no time column")
        return
    try:
        if names[0] in table.moments:
            time_ns, how = times.from_moments(table.moments[names[0]]), "dates and times"
        elif names[0] in table.numbers:
            unit = table.units.pop(names[0], None)
            unit = options.time_unit or (unit if unit in times.UNIT_NS else None)
            time_ns, how = times.from_numbers(table.numbers.pop(names[0]), unit)
        else:
            cells = [" ".join(parts) for parts in zip(*(table.texts.pop(name) for name in names), strict=True)]
            time_ns = times.from_text(cells, options)
            how = "dates and times"
    except times.UnclearTime as error:
        raise table.error(error.row, str(error)) from None
    table.read_as.append(f"time from {' and '.join(map(repr, names))}, as {how}")
    table.time_ns = time_ns
    table.rate_hz = options.rate_hz or times.rate_of(np.sort(time_ns))
    table.sort_by_time()
