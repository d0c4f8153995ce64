"""Reads any table: gives its columns their names, units, numbers and times."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.core.arrays import Ints
from gridbench.core.errors import BadInput
from gridbench.ingest.files import long_texts, record_types, time_zones, times, written_times
from gridbench.ingest.files.captures import read_capture
from gridbench.ingest.files.cells import Cells, Row, cells_of, read_lines
from gridbench.ingest.files.columns import add_column, add_numbers, add_values, decimal_mark
from gridbench.ingest.files.comtrade_records import companion, read_comtrade
from gridbench.ingest.files.json_lines import read_json_lines
from gridbench.ingest.files.layout import Layout, find_layout
from gridbench.ingest.files.long_tables import value_and_channel_columns
from gridbench.ingest.files.matlab import read_matlab
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.parquet import read_parquet
from gridbench.ingest.files.table import Table, distinct_names
from gridbench.ingest.files.time_column import add_time, names_a_moment
from gridbench.ingest.files.workbooks import read_excel, read_old_excel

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
SAMPLED_CELLS = 200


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
        return read_capture(path, options)
    if options.map or options.device:
        raise BadInput(f"{path}: a map or a device is chosen only for a capture, which ends in .pcap or .pcapng")
    if suffix in (".cfg", ".cff") or (suffix == ".dat" and companion(path, ".cfg")):
        return read_comtrade(path, options)
    if suffix == ".parquet":
        return _of_typed_columns(path, read_parquet(path), options, "Parquet")
    if suffix in (".jsonl", ".ndjson", ".json"):
        columns, lines = read_json_lines(path, options.encoding)
        return _of_typed_columns(path, columns, options, "JSON", lines)
    if suffix == ".mat":
        columns, remarks = read_matlab(path, options.time_column)
        table = _of_typed_columns(path, columns, options, "MATLAB")
        table.doubts += remarks
        return table
    if read := {".xlsx": read_excel, ".xlsm": read_excel, ".xls": read_old_excel}.get(suffix):
        return _of_cells(path, read(path, options), options)
    return _of_text(path, options)


def _of_text(path: Path, options: ReadOptions) -> Table:
    data = read_lines(path, options.encoding)
    if record_type := record_types.chosen_record_type(path, data, options.record_type):
        data = record_types.only_records_of(path, data, record_type)
    if long_text := long_texts.read_long_text(path, data, options):
        del data
        table = _of_long_text(path, long_text, options)
    else:
        table = _of_cells(path, cells_of(path, data, options), options)
    if record_type:
        table.read_as.append(f"only the records of type {record_type}")
    return table


def _of_typed_columns(
    path: Path, columns: list[tuple[str, Any]], options: ReadOptions, how: str, lines: list[int] | None = None
) -> Table:
    header = [title for title, _ in columns]
    table = Table(path, np.array(lines) if lines else np.arange(len(columns[0][1])) + 1, read_as=[how])
    texts = [column for _, column in columns if column.dtype == object]
    decimal = _decimal_mark(table, [], texts, "", options)
    names = table.names_for(header)
    adder = _Columns(table, names, decimal, options)
    for name, (_, column) in zip(names, columns, strict=True):
        if column.dtype == object:
            adder.add(name, column, "")
        elif column.dtype.kind == "M":
            table.moments[name] = column
        else:
            add_numbers(table, name, column)
    return _finished(adder.table(), header, options)


def _of_cells(path: Path, cells: Cells, options: ReadOptions) -> Table:
    layout = find_layout(path, cells, options)
    table = _empty_table(path, np.array([line for line, _ in layout.body]), cells, layout)
    columns = list(zip(*(row for _, row in layout.body), strict=True))
    decimal = _decimal_mark(table, layout.body, columns, cells.separator, options)
    names = table.names_for(layout.header)
    adder = _Columns(table, names, decimal, options)
    for name, column, title, unit in zip(names, columns, layout.header, layout.units, strict=True):
        if any(column) or title:
            adder.add(name, column, unit)
    return _finished(adder.table(), layout.header, options)


def _of_long_text(path: Path, text: long_texts.LongText, options: ReadOptions) -> Table:
    layout, columns = text.layout, text.columns
    table = _empty_table(path, text.lines, text.ends, layout)
    decimal = _decimal_mark(table, layout.body, columns, text.ends.separator, options)
    names = table.names_for(layout.header)
    adder = _Columns(table, names, decimal, options)
    for name, title, unit in zip(names, layout.header, layout.units, strict=True):
        if title or pc.any(pc.not_equal(columns[0], "")).as_py():
            adder.add_long(name, columns[0], unit)
        del columns[0]
        pa.default_memory_pool().release_unused()
    return _finished(adder.table(), layout.header, options)


def _empty_table(path: Path, lines: Ints, cells: Cells, layout: Layout) -> Table:
    table, left_out = Table(path, lines, read_as=[cells.how], doubts=layout.doubts), layout.left_out
    if left_out:
        shown = ", ".join(map(str, left_out[:10]))
        table.read_as.append(f"titles and footers left out: line{'s' * (len(left_out) > 1)} {shown}")
    return table


def _decimal_mark(table: Table, body: list[Row], columns: list[Any], separator: str, options: ReadOptions) -> str:
    likely = (cell for _, row in body[:: max(1, len(body) // SAMPLED_CELLS)] for cell in row)
    decimal = options.decimal or decimal_mark(table, likely, columns, separator)
    if decimal == ",":
        table.read_as.append("decimal commas")
    return decimal


def _finished(table: Table, header: list[str], options: ReadOptions) -> Table:
    add_time(table, options, named=any(header))
    for place, (name, title) in enumerate(zip(distinct_names(header), header, strict=True)):
        nameless = any(header) and title.casefold() in ("", "#", "index", "unnamed: 0") and name in table.numbers
        if nameless and _counts_rows(table, name, may_skip=place == 0 and not title and table.time_ns is not None):
            del table.numbers[name]
            table.read_as.append(f"{name!r} only counts the rows")
    if not table.numbers:
        raise BadInput(f"{table.path}: no column holds numbers")
    return table


def _counts_rows(table: Table, name: str, may_skip: bool) -> bool:
    """Tell row numbers from readings. R and pandas keep the old numbers when rows are dropped, so theirs may skip."""
    values = table.numbers[name][table.lines.argsort()]
    if len(values) < 2 or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool((np.abs(steps) == 1).all() or (may_skip and (steps > 0).all() and (values % 1 == 0).all()))


class _Columns:
    """Adds columns of cells to a table. A long table's values wait until the channel of each row is known."""

    def __init__(self, table: Table, names: list[str], decimal: str, options: ReadOptions) -> None:
        self._table, self._decimal, self._options = table, decimal, options
        self._long = value_and_channel_columns(names)
        self._has_zone_column = any(map(time_zones.COLUMN.fullmatch, names))
        self._values: tuple[Any, str] | None = None

    def add(self, name: str, cells: Any, unit: str) -> None:
        if zone := time_zones.in_title(f"({unit})"):
            self._table.zones[name] = zone
        if self._long and name == self._long.value:
            self._values = cells, unit
        else:
            add_column(self._table, name, cells, unit, self._decimal)

    def add_long(self, name: str, column: Any, unit: str) -> None:
        """Add a column of Arrow's. Plain numbers and times never become Python's strings."""
        # The sample only says which way to try first, and each way checks every cell.
        sample = long_texts.spread_over(column, SAMPLED_CELLS)
        if any(map(times.is_date, sample)):
            if any(map(names_a_moment, sample)) and not self._has_zone_column:
                with contextlib.suppress(times.UnclearTime):  # that matters only if it is the time column
                    doubts: list[str] = []
                    zone = time_zones.in_title(f"({unit})")
                    time_ns = written_times.from_text(column, name, self._options, doubts, zone)
                    self._table.moments[name] = time_ns.view("datetime64[ns]")
                    self._table.doubts += doubts
                    return
        elif (values := long_texts.plain_numbers(column, self._decimal)) is not None:
            add_numbers(self._table, name, values, unit)
            return
        self.add(name, column, unit)

    def table(self) -> Table:
        if self._long and self._values:
            add_values(self._table, self._long.value, self._long.channel, *self._values, self._decimal)
        return self._table
