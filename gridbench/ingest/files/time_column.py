"""Finds a table's time column, by what the columns hold."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.core.arrays import Floats, Ints, Labels
from gridbench.ingest.files import frequencies, numbers, numeric_times, time_zones, times, units, written_times
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table import UNIT_IN_NAME, Table, bare

_LONGER_NAME = re.compile(r".*[ _.](date[ _]?)?time([ _]?stamp)?([ _]utc)?")
_SAYS_SECONDS = re.compile(r"sec(ond)?s?|tout")  # tout is Simulink's
_NUMBERED_TIME = re.compile(r"(t|time)[ _.]?\d+")
_SAYS_DATE = re.compile(r"date|day|datum")
_SAYS_HOUR = re.compile(r"(hour|hr)([ _]?(end(ing)?|beginning))?|he")
_WITH_UNIT = re.compile(r"(?i)(?:t|time|zeit|elapsed)(?: ?/ ?| in |_)(ns|[u\u00b5\u03bc]s|ms|s|sec|seconds|min|h)")
_MINUTES_AND_SECONDS = re.compile(r"[0-5]?\d:[0-5]\d[.,]\d+")
_MIDNIGHT = re.compile(r"[T ]00:00(:00)?$")
SAMPLED_CELLS = 25
MAX_TIME_CHARS = 200
IN_ORDER_SHARE = 0.9


def add_time(table: Table, options: ReadOptions, named: bool) -> None:
    if not options.time_column:
        _spell_out_day_numbers(table)
        _spell_out_hours(table)
    names = [table.find(options.time_column)] if options.time_column else _best(table, named)
    if not names:
        table.rate_hz = options.rate_hz
        table.read_as.append("no time column")
        return
    zone = None if names[0] in table.texts else time_zones.in_title(names[0])
    try:
        time_ns, how = _taken_out(table, names, options)
    except times.UnclearTime as error:
        raise table.error(error.row, str(error)) from None
    table.read_as.append(f"time from {' and '.join(map(repr, names))}, as {how}")
    for unused in filter(time_zones.COLUMN.fullmatch, (*table.texts, *table.numbers)):
        table.doubts.append(f"The zone in {unused!r} is not applied to the times.")
    if zone not in (None, "UTC", "GMT"):
        table.doubts.append(f"The zone in {names[0]!r} is not applied to times that are not written as text.")
    for other, values in table.numbers.items():
        if _NUMBERED_TIME.fullmatch(bare(other)) and len(values) > 2 and (np.diff(values) > 0).all():
            table.doubts.append(f"{other!r} may be another time, but every column is timed by {names[0]!r}.")
    table.time_ns = time_ns
    table.rate_hz = options.rate_hz or times.rate_of(np.sort(time_ns))
    table.sort_by_time()


def names_a_moment(cell: str) -> bool:
    """Whether the cell has a time of day as well as a date."""
    return times.is_date(cell) and ":" in _MIDNIGHT.sub("", cell)


def _spell_out_day_numbers(table: Table) -> None:
    """A spreadsheet may save its dates as numbers beside a column of clock times, which alone would lose the date."""
    days = numeric_times.DAY_NUMBERS["excel"]
    for name, values in list(table.numbers.items()):
        is_days = _SAYS_DATE.fullmatch(bare(name)) and ((values > days.lowest) & (values < days.highest)).all()
        if is_days and not (values % 1).any() and any(_mostly(times.is_clock, one) for one in table.texts.values()):
            dates = (table.numbers.pop(name).astype(np.int64) - days.at_1970).astype("datetime64[D]")
            table.texts[name] = np.datetime_as_string(dates).astype(object)
            table.doubts.append(f"The numbers in {name!r} are taken as {days.name}.")


def _spell_out_hours(table: Table) -> None:
    """Markets give a date and the number of an hour, where the date alone would time a whole day's rows alike."""
    name = next((name for name in table.numbers if _SAYS_HOUR.fullmatch(bare(name))), None)
    if name is None or not np.isin(table.numbers[name], range(26)).all():  # a 25th hour is refused with its line
        return
    best = _best(table, named=True)
    days = table.texts.get(best[0]) if len(best) == 1 else None
    if days is None or not _mostly(times.is_date, days) or _mostly(names_a_moment, days):
        return
    if len(set(days)) == len(days):
        return
    minutes = np.zeros(len(table))
    for column, values in list(table.numbers.items()):
        if bare(column) == "minute" and np.isin(values, range(60)).all():
            minutes = table.numbers.pop(column)
    clocks = zip(table.numbers.pop(name), minutes, strict=True)
    table.texts[name] = np.array([f"{hour:02.0f}:{minute:02.0f}" for hour, minute in clocks], object)
    table.doubts.append(f"The numbers in {name!r} are taken as hours of the clock: 1 is 01:00, and 24 ends the day.")


def _best(table: Table, named: bool) -> list[str]:
    """Choose the first column or pair of columns that could be the time, among those that tell most rows apart."""
    dates = [name for name, cells in table.texts.items() if _mostly(times.is_date, cells)]
    clocks = [name for name, cells in table.texts.items() if _mostly(times.is_clock, cells)]
    days = [name for name in dates if not _mostly(names_a_moment, table.texts[name])]
    counts = [name for name, values in table.numbers.items() if _could_count_time(name, values)]
    first = list(table.numbers.items())[:1]
    counts += [name for name, values in first if not named and values[0] > 1e8 and _is_in_order(values)]
    counts += [name for name, cells in table.texts.items() if _holds_minutes_and_seconds(name, cells)]
    candidates = [[day, clock] for day in days for clock in clocks]
    paired = {name for pair in candidates for name in pair}  # each tells no more rows apart than its pair does
    candidates += [[name] for name in (*table.moments, *dates, *clocks, *counts) if name not in paired]
    if len(candidates) < 2:
        return candidates[0] if candidates else []
    candidates = _utc_twin_first(candidates)
    columns = table.numbers | table.texts | table.moments

    @functools.cache
    def distinct(*names: str) -> int:
        if names[0] not in table.texts:
            return 1 + int(np.count_nonzero(np.diff(np.sort(columns[names[0]].view(np.int64)))))
        return len(set(zip(*(columns[name] for name in names), strict=True)))

    if distinct(*candidates[0]) >= IN_ORDER_SHARE * len(table):
        return candidates[0]
    most = max(distinct(*names) for names in candidates)
    return next(names for names in candidates if distinct(*names) >= IN_ORDER_SHARE * most)


def _utc_twin_first(candidates: list[list[str]]) -> list[list[str]]:
    """Where the first time is also given in UTC, prefer that, since it has no change of clocks."""
    stem = time_zones.without_zone(candidates[0][-1])
    in_utc = [names for names in candidates if time_zones.in_title(names[-1]) in ("UTC", "GMT")]
    twins = [names for names in in_utc if len(names) == 1 and time_zones.without_zone(names[0]) == stem]
    return twins + candidates


def _holds_minutes_and_seconds(name: str, cells: Labels) -> bool:
    return times.is_name_of_time(name) and _mostly(lambda cell: bool(_MINUTES_AND_SECONDS.fullmatch(cell)), cells)


def _stated_zones(table: Table, names: list[str]) -> Any:
    """Give the zone of the time's titles or units, or else take out a column that names each row's."""
    for name in names:
        if zone := time_zones.in_title(name) or table.zones.get(name):
            return zone
    column = next(filter(time_zones.COLUMN.fullmatch, table.texts), None)
    return _taken_cells(table, column) if column else None


def _taken_cells(table: Table, name: str) -> written_times.Texts:
    """Take out a column of times or zones. Arrow copies each cell, and a small file can repeat a long one often."""
    cells = table.texts.pop(name)
    longest = max(cells, key=len)
    if len(longest) > MAX_TIME_CHARS:
        cause = f"a cell of {name!r} has {len(longest):,} characters, which is too long for a time or a zone"
        raise table.error(list(cells).index(longest), cause)
    return pa.array(cells, pa.string())


def _mostly(test: Callable[[str], bool], cells: Labels) -> bool:
    """Try cells from all over a column. They only propose it: once it is chosen, each cell must be a time."""
    rows = np.random.default_rng(0).integers(len(cells), size=SAMPLED_CELLS)
    some = cells if len(cells) <= SAMPLED_CELLS else cells[rows]
    present = [cell for cell in some if not numbers.is_missing(cell)]
    return 2 * sum(map(test, present)) >= len(present) > 0


def _could_count_time(name: str, values: Floats) -> bool:
    """A name such as `backup time` may as well be that of a reading, so its values must also run on."""
    if _WITH_UNIT.fullmatch(name):
        return _is_in_order(values) or times.is_name_of_time(name)
    return times.is_name_of_time(name) or bool(_LONGER_NAME.fullmatch(bare(name)) and _is_in_order(values))


def _is_in_order(values: Floats) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values)
    return bool(len(steps) == 0 or (steps.any() and max((steps >= 0).mean(), (steps <= 0).mean()) > IN_ORDER_SHARE))


def _taken_out(table: Table, names: list[str], options: ReadOptions) -> tuple[Ints, str]:
    """The times, and in words how they were read."""
    name = names[0]
    if name in table.moments:
        return times.from_moments(table.moments.pop(name)), "dates and times"
    if name in table.texts and _holds_minutes_and_seconds(name, table.texts[name]):
        table.doubts.append(f"The times in {name!r} are taken as minutes and seconds.")
        return written_times.from_minutes_and_seconds(_taken_cells(table, name)), "minutes and seconds"
    if name in table.texts:
        zones = _stated_zones(table, names)
        cells, *clocks = (_taken_cells(table, one) for one in names)
        if clocks:
            days = cells.dictionary_encode()
            cells = pc.replace_substring_regex(days.dictionary, _MIDNIGHT.pattern, "").take(days.indices)
            cells = pc.binary_join_element_wise(cells, *clocks, " ")
        time_ns = written_times.from_text(cells, names[-1], options, table.doubts, zones)
        table.has_times_of_day = times.is_clock(cells[0].as_py())
        return time_ns, "dates and times"
    in_name = UNIT_IN_NAME.fullmatch(name)
    stated = (table.units.pop(name, None) or (in_name and in_name[3]) or "").casefold()
    if not stated and (with_unit := _WITH_UNIT.fullmatch(name)):
        stated = units.symbol(with_unit[1].casefold())
    unit = options.time_unit or (stated if stated in times.UNIT_NS else None)
    unit = unit or ("s" if _SAYS_SECONDS.fullmatch(bare(name)) else None)
    values = table.numbers.pop(name)
    of_frequency = any(frequencies.is_called_frequency(table, column, options) for column in table.numbers)
    read = numeric_times.from_numbers(values, unit, options.rate_hz, of_frequency)
    if read.doubt:
        table.doubts.append(read.doubt.format(name=repr(name)))
    return read.time_ns, read.how
