"""Reads any table: gives its columns their names, units, numbers and times."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.errors import BadInput
from gridbench.ingest.files import long_texts, numbers, times, written_times
from gridbench.ingest.files.captures import read_capture
from gridbench.ingest.files.cells import Cells, Row, cells_of, read_lines
from gridbench.ingest.files.comtrade_records import companion, read_comtrade
from gridbench.ingest.files.json_lines import read_json_lines
from gridbench.ingest.files.layout import IF_NO_DATA, UNITS, Layout, find_layout
from gridbench.ingest.files.matlab import read_matlab
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.parquet import read_parquet
from gridbench.ingest.files.table import UNIT_IN_NAME, Table, distinct_names
from gridbench.ingest.files.time_column import add_time, names_a_moment
from gridbench.ingest.files.workbooks import read_excel, read_old_excel
from gridbench.streams import Floats, Ints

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
    if read := {".xlsx": read_excel, ".xlsm": read_excel, ".xls": read_old_excel}.get(suffix):
        return _of_cells(path, read(path, options), options)
    data = read_lines(path)
    if long_text := long_texts.read_long_text(path, data, options):
        del data
        return _of_long_text(path, long_text, options)
    return _of_cells(path, cells_of(path, data, options), options)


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
    layout = find_layout(path, cells.rows)
    table = _empty_table(path, np.array([line for line, _ in layout.body]), cells, layout)
    decimal = _decimal_mark(table, layout.body, cells.separator, options)
    columns = zip(*(row for _, row in layout.body), strict=True)
    for name, column, title, unit in zip(distinct_names(layout.header), columns, *layout[:2], strict=True):
        if any(column) or title:
            _add_column(table, name, column, unit, decimal)
    return _finished(table, layout.header, options)


def _of_long_text(path: Path, text: long_texts.LongText, options: ReadOptions) -> Table:
    layout, columns = text.layout, text.columns
    table = _empty_table(path, text.lines, text.ends, layout)
    decimal = _decimal_mark(table, layout.body, text.ends.separator, options)
    for name, title, unit in zip(distinct_names(layout.header), *layout[:2], strict=True):
        if title or pc.any(pc.not_equal(columns[0], "")).as_py():
            _add_long_column(table, name, columns[0], unit, decimal, options)
        del columns[0]
        pa.default_memory_pool().release_unused()
    return _finished(table, layout.header, options)


def _empty_table(path: Path, lines: Ints, cells: Cells, layout: Layout) -> Table:
    table, left_out = Table(path, lines, read_as=[cells.how]), layout.left_out
    if left_out:
        shown = ", ".join(map(str, left_out[:10]))
        table.read_as.append(f"titles and footers left out: line{'s' * (len(left_out) > 1)} {shown}")
    return table


def _decimal_mark(table: Table, body: list[Row], separator: str, options: ReadOptions) -> str:
    sample = (cell for _, row in body[:: max(1, len(body) // 2000)] for cell in row if not times.is_date(cell))
    decimal = options.decimal or numbers.decimal_mark(sample, separator)
    if decimal is None:
        line, cell = next((line, cell) for line, row in body for cell in row if "," in cell and numbers.is_number(cell))
        cause = f"the comma in {cell!r} could mark decimals or thousands; {ask('decimal', ',')} or ."
        raise BadInput(f"{table.path}, line {line}: {cause}")
    if decimal == ",":
        table.read_as.append("decimal commas")
    return decimal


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


def _are_text(cells: Sequence[str]) -> bool:
    return 2 * sum(numbers.is_number(cell) and not times.is_date(cell) for cell in cells) < len(cells)


def _add_long_column(table: Table, name: str, column: Any, unit: str, decimal: str, options: ReadOptions) -> None:
    """Plain numbers and times never become Python's strings."""
    present = [cell for cell in long_texts.spread_over(column, SAMPLED_CELLS) if not numbers.is_missing(cell)]
    if not _are_text(present) and (values := long_texts.plain_numbers(column, decimal)) is not None:
        _add_numbers(table, name, values, unit)
        return
    if any(map(names_a_moment, present)):
        with contextlib.suppress(times.UnclearTime):  # that matters only if it is the time column
            table.moments[name] = written_times.from_text(column, options).view("datetime64[ns]")
            return
    _add_column(table, name, long_texts.as_objects(column), unit, decimal)


def _add_column(table: Table, name: str, cells: Any, unit: str, decimal: str) -> None:
    present = [cell for cell in cells[:: max(1, len(cells) // SAMPLED_CELLS)] if not numbers.is_missing(cell)]
    if _are_text(present):
        table.texts[name] = np.asarray(cells, dtype=object)
        return
    values, unread = numbers.parse_column(cells, decimal)
    if unread and not present:  # so sparse that the sample saw nothing, and it is text
        table.texts[name] = np.array(cells, dtype=object)
        return
    if unread:
        raise table.error(unread[0], f"{cells[unread[0]]!r} in column {name!r} is not a number{IF_NO_DATA}")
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
