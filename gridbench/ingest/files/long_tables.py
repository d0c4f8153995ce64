"""Long tables, in which one column names each row's sensor, or its channel."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.streams import MAX_STREAMS
from gridbench.ingest.files import times, units
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.table import Table, bare, distinct_names

_SENSOR = re.compile(
    r"(sensor|site|station|device|meter|pmu|fdr|host|location|node|stream|feeder|bus)([ _]?(id|name))?|id"
)
_CHANNEL = re.compile(r"_?field|channel|variable|parameter|metric|quantity|signal|series|tag|name|measurement")
_VALUE = re.compile(r"_?value|reading")
INFLUX_COLUMNS = ("result", "table", "_start", "_stop")
REPEATED_SHARE = 0.1  # of the rows, with the time of an earlier one
LEAST_ROWS = 10


class LongColumns(NamedTuple):
    value: str
    channel: str


def value_and_channel_columns(names: list[str]) -> LongColumns | None:
    """Find by their names the two columns that would make a table long."""
    values = [name for name in names if _VALUE.fullmatch(bare(name))]
    channel = next((name for name in names if _CHANNEL.fullmatch(bare(name))), None)
    return LongColumns(values[0], channel) if len(values) == 1 and channel else None


def by_sensor(table: Table, options: ReadOptions, label_column: str | None) -> dict[str, Table]:
    """A table for each sensor, with a column for each channel. One that is not long is alone, with no name."""
    table = _without(table, *(INFLUX_COLUMNS if "_value" in table.numbers else ()))
    channel_column = _channel_column(table)
    taken = {label_column, channel_column, _unit_column(table), *table.text_channels.values()}
    sensor_column = _sensor_column(table, options, taken, channel_column)
    parts = {"": table}
    if sensor_column:
        groups = rows_by_text(table, sensor_column)
        if len(groups) > MAX_STREAMS:
            raise BadInput(f"{table.path}: {sensor_column!r} names more than the limit of {MAX_STREAMS:,} sensors")
        rest = _without(table, sensor_column)
        parts = {name: rest.take(rows) for name, rows in groups.items()}
        table.read_as.append(f"a long table, with its sensors in {sensor_column!r}")
    if channel_column:
        channels = list(rows_by_text(table, channel_column))
        parts = {name: _widened(part, channel_column, channels, options) for name, part in parts.items()}
        table.read_as.append(f"a long table, with its channels in {channel_column!r}")
    elif (unit_column := _unit_column(table)) and len(table.numbers) == 1:
        parts = {name: _in_one_unit(part, unit_column) for name, part in parts.items()}
    return parts


def values_by_channel(table: Table) -> Table:
    """Give a long table's channels as columns of their own lengths, to be described and not played."""
    channels = Table(table.path, table.lines)
    channel_column = _channel_column(table)
    if channel_column is None:
        return channels
    (value_column,) = (name for name in table.numbers if _VALUE.fullmatch(bare(name)))
    for channel, rows in rows_by_text(table, channel_column).items():
        if name := table.text_channels.get(channel):
            channels.texts[name] = table.texts[name][rows]
        elif channel not in table.numbers:
            channels.numbers[channel] = table.numbers[value_column][rows]
            channels.units[channel] = table.channel_units.get(channel) or table.units.get(value_column, "")
    return channels


def _without(table: Table, *names: str) -> Table:
    def kept(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values for name, values in columns.items() if name not in names}

    return replace(table, numbers=kept(table.numbers), texts=kept(table.texts), moments=kept(table.moments))


def rows_by_text(table: Table, column: str) -> dict[str, Ints]:
    cells, places = table.distinct(column)
    rows = dict(zip(cells, np.split(places.argsort(kind="stable"), np.bincount(places).cumsum()[:-1]), strict=True))
    if unnamed := [rows[cell][0] for cell in ("", "nan") if cell in rows]:
        raise table.error(min(unnamed), f"the column {column!r} names nothing")
    return rows


def _count_distinct(*columns: Ints) -> int:
    """Count the rows that differ in their values in these columns."""
    order = np.lexsort(columns)
    return 1 + int(np.any([np.diff(column[order]) != 0 for column in columns], axis=0).sum())


def _channel_column(table: Table) -> str | None:
    """Only where the readings are in one column that is just called `value`."""
    if sum(bool(_VALUE.fullmatch(bare(name))) for name in table.numbers) != 1:
        return None
    return next((name for name in table.texts if _CHANNEL.fullmatch(bare(name))), None)


def _unit_column(table: Table) -> str | None:
    """Find the column that gives each row's unit of measure. A `unit` may as well be a generator."""
    named = (name for name in table.texts if bare(name) in ("unit", "units"))
    return next((name for name in named if any(map(units.known, set(table.texts[name])))), None)


def _in_one_unit(table: Table, unit_column: str) -> Table:
    """Give a table's only column of numbers the unit of its rows, and convert those that have another prefix."""
    ((name, values),) = table.numbers.items()
    row_units = [units.symbol(unit) for unit in table.texts[unit_column]]
    table = _without(table, unit_column)
    if any(row_units):
        table.numbers[name] = values.copy()
        unit = units.to_one_unit(table, name, table.numbers[name], row_units, table.units.get(name, ""))
        table.units = table.units | {name: unit}
    return table


def _sensor_column(
    table: Table, options: ReadOptions, taken: set[str | None], channel_column: str | None
) -> str | None:
    if options.sensor_column:
        return None if options.sensor_column.casefold() == "none" else table.find(options.sensor_column)
    if table.time_ns is None:
        return None
    numbered = [name for name in table.numbers if _SENSOR.fullmatch(bare(name)) or bare(name) == "unit"]
    places = {name: table.distinct(name)[1] for name in (*table.texts, *numbered) if name not in taken}
    candidates = [name for name in places if 1 < places[name].max() + 1 <= len(table) / 2]
    if not candidates:
        return None
    candidates.sort(key=lambda name: not _SENSOR.fullmatch(bare(name)))
    moments = [table.time_ns, *([table.distinct(channel_column)[1]] if channel_column else [])]
    enough = (1 - REPEATED_SHARE) * len(table)
    if _count_distinct(*moments) < enough:
        return next((name for name in candidates if _count_distinct(*moments, places[name]) >= enough), None)
    for name in candidates:
        if _SENSOR.fullmatch(bare(name)):
            return name
        changes = np.diff(places[name]) != 0
        if changes.mean() > 1 - REPEATED_SHARE and len(table) >= LEAST_ROWS and not channel_column:
            cause = f"the column {name!r} changes on every row, so it may name the sensor"
            raise BadInput(f"{table.path}: {cause}; {ask('sensor_column', name)}, or none")
    return None


def _widened(table: Table, channel_column: str, channels: list[str], options: ReadOptions) -> Table:
    """Channels that were stamped one after another are put on the ticks of the fastest."""
    if table.time_ns is None:
        raise BadInput(f"{table.path}: a long table needs a time column")
    (value_column,) = (name for name in table.numbers if _VALUE.fullmatch(bare(name)))
    groups, time_ns = rows_by_text(table, channel_column), table.time_ns
    longest = max(groups.values(), key=len)
    rate_hz = options.rate_hz or times.rate_of(time_ns[longest])
    if rate_hz and len(np.unique(time_ns)) > (1 + REPEATED_SHARE) * len(longest):
        first_ns, period_ns = time_ns[longest[0]], SECOND_NS / rate_hz
        time_ns = first_ns + np.rint(np.rint((time_ns - first_ns) / period_ns) * period_ns).astype(np.int64)
    moments_ns, first_rows, places = np.unique(time_ns, return_index=True, return_inverse=True)
    if len(channels) > MAX_COLUMNS:
        raise BadInput(f"{table.path}: {channel_column!r} names more than the limit of {MAX_COLUMNS:,} channels")
    check_cells(table.path, len(moments_ns) * len(channels))
    unit_column = _unit_column(table)
    wide = _without(table, channel_column, value_column, unit_column or "").take(first_rows)
    wide.time_ns = moments_ns
    wide.units = dict(table.units)
    numeric = [channel for channel in channels if channel not in table.text_channels]
    for channel, name in table.text_channels.items():
        rows = groups.get(channel, np.zeros(0, int))
        wide.texts[name] = np.full(len(moments_ns), "", object)
        wide.texts[name][places[rows]] = table.texts[name][rows]
    for channel, name in zip(numeric, distinct_names([*wide.numbers, *numeric])[len(wide.numbers) :], strict=True):
        rows = groups.get(channel, np.zeros(0, int))
        own = Table(table.path, table.lines[rows], {name: table.numbers[value_column][rows]}, read_as=table.read_as)
        own.units[name] = table.channel_units.get(channel) or table.units.get(value_column, "")
        if unit_column:
            own.texts[unit_column] = table.texts[unit_column][rows]
            own = _in_one_unit(own, unit_column)
        wide.numbers[name] = np.full(len(moments_ns), np.nan)
        wide.numbers[name][places[rows]] = own.numbers[name]
        _check_none_lost(table, channel, own.numbers[name], wide.numbers[name], places[rows])
        if own.units[name]:
            wide.units[name] = own.units[name]
    return wide


def _check_none_lost(table: Table, channel: str, given: Floats, widened: Floats, places: Ints) -> None:
    if len(np.unique(places)) < (1 - REPEATED_SHARE) * len(places):
        cause = f"{channel!r} has several values for one time"
        raise BadInput(f"{table.path}: {cause}; if they are of several sensors, {ask('sensor_column', 'NAME')}")
    if lost := int(((given != widened[places]) & ~np.isnan(given)).sum()):
        table.doubts.append(f"{lost:,} values of {channel!r} are left out, since a later row has the same time.")
