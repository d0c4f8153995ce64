"""Decides whether a column holds numbers or text, and in what unit. Every cell has a say, never just a sample."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.core.arrays import Floats, Labels
from gridbench.core.errors import BadInput
from gridbench.ingest.files import numbers, times, units
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells
from gridbench.ingest.files.layout import IF_NO_DATA
from gridbench.ingest.files.long_tables import rows_by_text
from gridbench.ingest.files.options import ask
from gridbench.ingest.files.table import UNIT_IN_NAME, Table, distinct_names
from gridbench.ingest.files.written_times import Texts

# Arrow tries these on millions of cells, so that Python need only look at those that may be numbers.
_MAY_BE_A_NUMBER = (
    r"^[^\pN\pL]*(\pN[\pN\pZ.,'\x{2019}]*([eE][-+\x{2212}]?\pN+)?([^\pN:]+\pN?(/\S+)?)?|(?i:inf|infinity))$"
)
_DIGITS_BUT_NO_NUMBER = f"^({numbers.CODE}|{times.COMPACT_DATE})$"

_SHORT_NUMBER = r"^[-+]?\d[\d.,]* ?(k|K|M|G|T|B|Mil|Bil|Tri)$"  # as dashboards write them


def _may_be_numbers(cells: Texts) -> Any:
    has_digits = pc.match_substring_regex(cells, _MAY_BE_A_NUMBER)
    if not pc.any(has_digits).as_py():
        return has_digits
    return pc.and_not(has_digits, pc.match_substring_regex(cells, _DIGITS_BUT_NO_NUMBER))


def decimal_mark(table: Table, likely: Iterable[str], columns: Sequence[Any], separator: str) -> str:
    """Find the mark that the numbers show. The `likely` cells mostly prove it, and spare a look at all the others."""
    if proven := numbers.proven_decimal_mark(cell for cell in likely if not times.is_date(cell)):
        return proven
    with_commas = [_numbers_with(",", column) for column in columns]
    if not any(with_commas):
        return "."
    with_points = [_numbers_with(".", column) for column in columns]
    if proven := numbers.proven_decimal_mark(cell for cells in with_commas + with_points for cell in cells):
        return proven
    if separator == ";" and not any(with_points):
        return ","  # semicolons exist to leave the comma free for decimals
    column, cell = next((column, cells[0]) for column, cells in zip(columns, with_commas, strict=True) if cells)
    cause = f"the comma in {cell!r} could mark decimals or thousands; {ask('decimal', ',')} or ."
    raise table.error(list(_as_objects(_encoded(column))).index(cell), cause)


def _numbers_with(mark: str, column: Any) -> list[str]:
    """List the column's different numbers that are written with this mark."""
    if not isinstance(column, pa.ChunkedArray):
        column = _encoded([cell for cell in column if mark in cell and not isinstance(cell, numbers.Typed)]).dictionary
    marked = column.filter(pc.match_substring(column, mark))
    return list(filter(numbers.is_number, marked.filter(_may_be_numbers(marked)).unique().to_pylist()))


def add_column(table: Table, name: str, column: Any, unit: str, decimal: str) -> None:
    """Add cells as numbers if at least half of those that are not missing are numbers, and otherwise as text."""
    encoded = _encoded(column)
    different = encoded.dictionary
    cells = _as_objects(encoded) if isinstance(column, pa.ChunkedArray) else column
    readings: Any = cells
    unit = _stated_unit(name, unit)
    if unit and (with_unit := different.filter(pc.ends_with(different, unit)).to_pylist()):
        plain = {cell: _without(unit, cell) for cell in with_unit}
        readings = [plain.get(cell, cell) for cell in cells]
        different = pa.array([plain.get(cell, cell) for cell in different.to_pylist()])
    if not units.known(unit):
        _check_no_multipliers(table, name, different, readings)
    counts = np.bincount(encoded.indices.to_numpy())
    present = counts[~np.asarray(pc.is_in(pc.utf8_lower(different), pa.array(numbers.MISSING)))].sum()
    if 2 * counts[np.asarray(_may_be_numbers(different))].sum() < present:
        table.texts[name] = np.asarray(cells, dtype=object)
        return
    parsed = numbers.parse_column(readings, decimal)
    words = {cell for cell in {readings[row] for row in parsed.unread} if not numbers.is_number(cell)}
    if 2 * sum(readings[row] in words for row in parsed.unread) > present:
        table.texts[name] = np.asarray(cells, dtype=object)
        return
    if parsed.unread:
        row = parsed.unread[0]
        raise table.error(row, f"{cells[row]!r} in column {name!r} is not a number{IF_NO_DATA}")
    grouping = "," if decimal == "." else "."
    if pc.any(pc.match_substring(different, grouping)).as_py() and _has_only(grouping, readings, but_not=decimal):
        table.doubts.append(f"The marks in {name!r} are taken to group thousands, as the decimal mark is {decimal!r}.")
    if parsed.units:
        unit = units.to_one_unit(table, name, parsed.values, parsed.units, unit)
    add_numbers(table, name, parsed.values, unit)


def _check_no_multipliers(table: Table, name: str, different: Texts, cells: Sequence[str]) -> None:
    """Refuse a column such as 950, 1.05 K, whose K could mean a thousand or kelvin."""
    short = different.filter(pc.match_substring_regex(different, _SHORT_NUMBER)).to_pylist()
    are_codes = all(re.fullmatch(numbers.CODE, cell) and not cell.endswith("K") for cell in short)  # as in bus 1B
    if are_codes:
        return
    plain = different.filter(pc.match_substring_regex(different, r"^[-+]?\d[\d.,]*$"))
    if len(plain):
        cause = f"{short[0]!r} in column {name!r} may end in a multiplier, since {plain[0].as_py()!r} has no unit"
        advice = "export the numbers in full, or if that is their unit, put it in the column's title"
        raise table.error(list(cells).index(short[0]), f"{cause}; {advice}")


def add_values(table: Table, name: str, channel_column: str, column: Any, unit: str, decimal: str) -> None:
    """Add a long table's values channel by channel, since each has its own unit, and some may be text."""
    if channel_column not in table.texts:
        add_column(table, name, column, unit, decimal)
        return
    cells = _as_objects(_encoded(column)) if isinstance(column, pa.ChunkedArray) else np.array(column, object)
    values = np.full(len(table), np.nan)
    groups = rows_by_text(table, channel_column)
    if len(groups) > MAX_COLUMNS:
        raise BadInput(f"{table.path}: {channel_column!r} names more than the limit of {MAX_COLUMNS:,} channels")
    for channel, rows in groups.items():
        part = Table(table.path, table.lines[rows], read_as=table.read_as)
        add_column(part, name, cells[rows], unit, decimal)
        if part.numbers:
            values[rows] = part.numbers[name]
            table.channel_units[channel] = part.units.get(name, "")
            continue
        check_cells(table.path, len(table) * (len(table.text_channels) + 1))
        own_name = distinct_names([name, *table.numbers, *table.texts, *table.moments, channel])[-1]
        table.text_channels[channel] = own_name
        table.texts[own_name] = np.full(len(table), "", object)
        table.texts[own_name][rows] = cells[rows]
    if len(table.text_channels) < len(groups):
        add_numbers(table, name, values, unit)


def _without(unit: str, cell: str) -> str:
    """Take the title's unit off a cell that is no number with it, since the unit may be one that we do not know."""
    digits = cell.removesuffix(unit).strip()
    return digits if digits[-1:].isdigit() and not numbers.is_number(cell) else cell


def _has_only(mark: str, cells: Sequence[str], but_not: str) -> bool:
    written = "".join(
        cell for cell in set(cells) if not isinstance(cell, numbers.Typed) and not numbers.is_missing(cell)
    )
    return mark in written and but_not not in written


def _encoded(column: Any) -> Any:
    """Give a column's different cells, and each row's place among them."""
    if isinstance(column, pa.ChunkedArray):
        return column.dictionary_encode().combine_chunks()
    # Arrow would first copy each cell, and a small file can repeat one long text in every row.
    places = {cell: place for place, cell in enumerate(dict.fromkeys(column))}
    indices = np.fromiter(map(places.__getitem__, column), np.int32, len(column))
    return pa.DictionaryArray.from_arrays(indices, pa.array(places, pa.string()))


def _as_objects(encoded: Any) -> Labels:
    """Turn Arrow's strings into Python's. A text that is repeated is held once."""
    return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


def _stated_unit(name: str, in_row_of_units: str) -> str:
    if not numbers.is_missing(in_row_of_units):
        return in_row_of_units
    if re.fullmatch(r"(?i)m?hz", name):
        return name
    in_name = UNIT_IN_NAME.fullmatch(name)
    if not in_name:
        return units.within_title(name)
    if in_name[3] == "S":  # as in V_S, which is a phase
        return ""
    unit = in_name[2] or in_name[3] or ""
    return "" if numbers.is_missing(unit) else unit


def add_numbers(table: Table, name: str, values: Floats, unit: str = "") -> None:
    table.numbers[name] = values
    if unit := _stated_unit(name, unit):
        table.units[name] = units.symbol(unit)
