"""Long tables, in which one column names each row's sensor, or its channel."""

import re
from dataclasses import replace

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput
from gridbench.ingest.files import times
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.table import Table, bare
from gridbench.streams import MAX_STREAMS, Ints

_SENSOR = re.compile(
    r"(sensor|site|station|device|meter|pmu|fdr|host|location|node|stream|feeder|bus)([ _]?(id|name))?|id"
)
_CHANNEL = re.compile(r"_?field|channel|variable|parameter|metric|quantity|signal|series|tag|name|measurement")
_VALUE = re.compile(r"_?value|reading")
INFLUX_COLUMNS = ("result", "table", "_start", "_stop")
REPEATED_SHARE = 0.1  # of the rows, with the time of an earlier one
LEAST_ROWS = 10


def by_sensor(table: Table, options: ReadOptions, label_column: str | None) -> dict[str, Table]:
    """A table for each sensor, with a column for each channel. One that is not long is alone, with no name."""
    table = _without(table, *(INFLUX_COLUMNS if "_value" in table.numbers else ()))
    channel_column = _channel_column(table)
    sensor_column = _sensor_column(table, options, {label_column, channel_column}, channel_column)
    parts = {"": table}
    if sensor_column:
        groups = _rows_by_text(table, sensor_column)
        if len(groups) > MAX_STREAMS:
            raise BadInput(f"{table.path}: {sensor_column!r} names more than the limit of {MAX_STREAMS:,} sensors")
        rest = _without(table, sensor_column)
        parts = {name: rest.take(rows) for name, rows in groups.items()}
        table.read_as.append(f"a long table, with its sensors in {sensor_column!r}")
    if channel_column:
        channels = list(_rows_by_text(table, channel_column))
        parts = {name: _widened(part, channel_column, channels, options) for name, part in parts.items()}
        table.read_as.append(f"a long table, with its channels in {channel_column!r}")
    return parts


def _without(table: Table, *names: str) -> Table:
    def kept(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values for name, values in columns.items() if name not in names}

    return replace(table, numbers=kept(table.numbers), texts=kept(table.texts), moments=kept(table.moments))


def _rows_by_text(table: Table, column: str) -> dict[str, Ints]:
    cells, places = table.distinct(column)
    rows = dict(zip(cells, np.split(places.argsort(kind="stable"), np.bincount(places).cumsum()[:-1]), strict=True))
    if unnamed := [rows[cell][0] for cell in ("", "nan") if cell in rows]:
        raise table.error(min(unnamed), f"the column {column!r} names nothing")
    return rows


def _count_distinct(*columns: Ints) -> int:
    """Of the rows, by their values in these columns."""
    order = np.lexsort(columns)
    return 1 + int(np.any([np.diff(column[order]) != 0 for column in columns], axis=0).sum())


def _channel_column(table: Table) -> str | None:
    """Only where the readings are in one column that is just called `value`."""
    if sum(bool(_VALUE.fullmatch(bare(name))) for name in table.numbers) != 1:
        return None
    return next((name for name in table.texts if _CHANNEL.fullmatch(bare(name))), None)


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
    groups, time_ns = _rows_by_text(table, channel_column), table.time_ns
    longest = max(groups.values(), key=len)
    rate_hz = options.rate_hz or times.rate_of(time_ns[longest])
    if rate_hz and len(np.unique(time_ns)) > (1 + REPEATED_SHARE) * len(longest):
        first_ns, period_ns = time_ns[longest[0]], SECOND_NS / rate_hz
        time_ns = first_ns + np.rint(np.rint((time_ns - first_ns) / period_ns) * period_ns).astype(np.int64)
    moments_ns, first_rows, places = np.unique(time_ns, return_index=True, return_inverse=True)
    if len(channels) > MAX_COLUMNS:
        raise BadInput(f"{table.path}: {channel_column!r} names more than the limit of {MAX_COLUMNS:,} channels")
    check_cells(table.path, len(moments_ns) * len(channels))
    wide = _without(table, channel_column, value_column).take(first_rows)
    wide.time_ns = moments_ns
    for channel in channels:
        rows = groups.get(channel, np.zeros(0, int))
        if len(set(places[rows].tolist())) < (1 - REPEATED_SHARE) * len(rows):
            cause = f"{channel!r} has several values for one time"
            raise BadInput(f"{table.path}: {cause}; if they are of several sensors, {ask('sensor_column', 'NAME')}")
        wide.numbers[channel] = np.full(len(moments_ns), np.nan)
        wide.numbers[channel][places[rows]] = table.numbers[value_column][rows]
    return wide
