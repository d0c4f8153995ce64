"""Reads any table: gives its columns their names, units, numbers and times."""

from pathlib import Path
from typing import Any

import numpy as np

from gridbench.errors import BadInput
from gridbench.ingest.files import numbers, times
from gridbench.ingest.files.captures import read_capture
from gridbench.ingest.files.cells import Cells, read_cells
from gridbench.ingest.files.comtrade_records import companion, read_comtrade
from gridbench.ingest.files.json_lines import read_json_lines
from gridbench.ingest.files.layout import UNITS, find_layout
from gridbench.ingest.files.matlab import read_matlab
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.parquet import read_parquet
from gridbench.ingest.files.table import UNIT_IN_NAME, Table, distinct_names
from gridbench.ingest.files.time_column import add_time
from gridbench.ingest.files.workbooks import read_excel, read_old_excel
from gridbench.streams import Floats

NOT_READ = {
    **dict.fromkeys((".ods", ".xlsb", ".numbers"), "this kind of workbook"),
    **dict.fromkeys((".h5", ".hdf5", ".nc"), "HDF5 or NetCDF"),
    **dict.fromkeys((".npy", ".npz"), "a NumPy array"),
    **dict.fromkeys((".pkl", ".pickle"), "a pickle"),
    **dict.fromkeys((".zip", ".7z", ".tar", ".bz2", ".xz"), "an archive of this kind"),
    **dict.fromkeys((".db", ".sqlite"), "a database"),
    **dict.fromkeys((".feather", ".arrow"), "Feather"),
    **dict.fromkeys((".mdf", ".mf4"), "ASAM MDF"),
    ".tdms": "TDMS",
    ".pqd": "PQDIF",
    ".outx": "PSS/E's channel output",
    ".pmucapture": "a PMU Connection Tester capture",
    ".wav": "audio",
    ".xml": "XML",
}
FASTEST_READINGS_HZ = 1000


def read_table(path: Path, options: ReadOptions | None = None) -> Table:
    table = _by_format(path, options or ReadOptions())
    table.holds_waveforms |= (table.rate_hz or 0) > FASTEST_READINGS_HZ
    if table.holds_waveforms:
        table.read_as.append("a record of waveforms")
    return table


def _by_format(path: Path, options: ReadOptions) -> Table:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in NOT_READ:
        raise BadInput(f"{path}: gridbench does not read {NOT_READ[suffix]}; save the data as CSV, .xlsx or Parquet")
    if suffix in (".pcap", ".pcapng", ".cap"):
        return read_capture(path)
    if suffix in (".cfg", ".cff") or (suffix == ".dat" and companion(path, ".cfg")):
        return read_comtrade(path)
    if suffix == ".parquet":
        return _of_typed_columns(path, read_parquet(path), options, "Parquet")
    if suffix in (".jsonl", ".ndjson", ".json"):
        columns, lines = read_json_lines(path)
        return _of_typed_columns(path, columns, options, "JSON", lines)
    if suffix == ".mat":
        columns, others = read_matlab(path)
        table = _of_typed_columns(path, columns, options, "MATLAB")
        if others:
            table.doubts.append(f"These are no series of real numbers as long as the rest: {', '.join(others)}.")
        return table
    read = {".xlsx": read_excel, ".xlsm": read_excel, ".xls": read_old_excel}.get(suffix, read_cells)
    return _of_cells(path, read(path, options), options)


def _of_typed_columns(
    path: Path, columns: list[tuple[str, Any]], options: ReadOptions, how: str, lines: list[int] | None = None
) -> Table:
    header = [title for title, _ in columns]
    table = Table(path, np.array(lines) if lines else np.arange(len(columns[0][1])) + 1, read_as=[how])
    for name, (_, column) in zip(distinct_names(header), columns, strict=True):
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
    columns = dict(zip(distinct_names(header), zip(*(row for _, row in body), strict=True), strict=True))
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
    add_time(table, options, named=any(header))
    for name, title in zip(distinct_names(header), header, strict=True):
        nameless = any(header) and title.casefold() in ("", "#", "index", "unnamed: 0") and name in table.numbers
        if nameless and len(table) > 1 and (np.abs(np.diff(table.numbers[name][table.lines.argsort()])) == 1).all():
            del table.numbers[name]
            table.read_as.append(f"{name!r} only counts the rows")
    if not table.numbers:
        raise BadInput(f"{table.path}: no column holds numbers")
    return table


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
    in_cells = sorted({numbers.unit_of(cell) for cell in present} - {""})
    if len(in_cells) > 1:
        raise BadInput(
            f"{table.path}: the column {name!r} mixes {' and '.join(in_cells)}; export it without formatting"
        )
    _add_numbers(table, name, values, unit, in_cells[0] if in_cells else "")


def _add_numbers(table: Table, name: str, values: Floats, unit: str = "", unit_in_cells: str = "") -> None:
    table.numbers[name] = values
    in_name = UNIT_IN_NAME.fullmatch(name)
    unit = unit or (in_name and (in_name[2] or in_name[3])) or unit_in_cells
    if known := UNITS.get(unit.casefold()) or (name.casefold() in ("hz", "mhz") and UNITS[name.casefold()]):
        table.units[name] = known
    elif unit and not numbers.is_missing(unit):
        table.units[name] = unit
