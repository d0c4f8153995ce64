"""Finds a table's time column, by what the columns hold."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.ingest.files import times, written_times
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.table import Table, bare
from gridbench.streams import Floats, Ints

_PLAIN_NAME = re.compile(
    r"t|ts|tout|dtm|utc|zeit|epoch|elapsed|sec(ond)?s?|_?(date[ _]?)?time([ _]?stamp)?([ _]utc)?|date"
)
_LONGER_NAME = re.compile(r".*[ _.](date[ _]?)?time([ _]?stamp)?([ _]utc)?")
_SAYS_SECONDS = re.compile(r"sec(ond)?s?")
_MIDNIGHT = re.compile(r"[T ]00:00(:00)?$")
SAMPLED_ROWS = 5000
IN_ORDER_SHARE = 0.9


def add_time(table: Table, options: ReadOptions, named: bool) -> None:
    names = [table.find(options.time_column)] if options.time_column else _best(table, named)
    if not names:
        table.rate_hz = options.rate_hz
        table.read_as.append("no time column")
        return
    try:
        time_ns, how = _taken_out(table, names, options)
    except times.UnclearTime as error:
        raise table.error(error.row, str(error)) from None
    table.read_as.append(f"time from {' and '.join(map(repr, names))}, as {how}")
    table.time_ns = time_ns
    table.rate_hz = options.rate_hz or times.rate_of(np.sort(time_ns))
    table.sort_by_time()


def names_a_moment(cell: str) -> bool:
    """It has a time of day as well as a date."""
    return times.is_date(cell) and ":" in _MIDNIGHT.sub("", cell)


def _best(table: Table, named: bool) -> list[str]:
    """Of the columns and pairs of columns that could be the time, the first of those that tell most rows apart."""
    middle = len(table) // 2
    dates = [name for name, cells in table.texts.items() if times.is_date(cells[middle])]
    clocks = [name for name, cells in table.texts.items() if times.is_clock(cells[middle])]
    days = [name for name in dates if not names_a_moment(table.texts[name][middle])]
    counts = [name for name, values in table.numbers.items() if _could_count_time(name, values)]
    first = list(table.numbers.items())[:1]
    counts += [name for name, values in first if not named and values[0] > 1e8 and _is_in_order(values)]
    candidates = [[day, clock] for day in days for clock in clocks]
    candidates += [[name] for name in (*table.moments, *dates, *clocks, *counts)]
    columns = table.numbers | table.texts | table.moments

    def distinct(names: list[str]) -> int:
        return len(set(zip(*(columns[name][:SAMPLED_ROWS].tolist() for name in names), strict=True)))

    most = max(map(distinct, candidates), default=0)
    return next((names for names in candidates if distinct(names) >= IN_ORDER_SHARE * most), [])


def _could_count_time(name: str, values: Floats) -> bool:
    """A name such as `backup time` may as well be that of a reading, so its values must also run on."""
    return bool(_PLAIN_NAME.fullmatch(bare(name)) or (_LONGER_NAME.fullmatch(bare(name)) and _is_in_order(values)))


def _is_in_order(values: Floats) -> bool:
    steps = np.diff(values)
    return bool(len(steps) == 0 or (steps.any() and max((steps >= 0).mean(), (steps <= 0).mean()) > IN_ORDER_SHARE))


def _taken_out(table: Table, names: list[str], options: ReadOptions) -> tuple[Ints, str]:
    """The times, and in words how they were read."""
    name = names[0]
    if name in table.moments:
        return times.from_moments(table.moments.pop(name)), "dates and times"
    if name in table.texts:
        cells, *clocks = (pa.array(table.texts.pop(one), pa.string()) for one in names)
        if clocks:
            cells = pc.binary_join_element_wise(pc.replace_substring_regex(cells, _MIDNIGHT.pattern, ""), *clocks, " ")
        return written_times.from_text(cells, options), "dates and times"
    values, stated = table.numbers.pop(name), table.units.pop(name, None)
    unit = options.time_unit or (stated if stated in times.UNIT_NS else None)
    unit = unit or ("s" if _SAYS_SECONDS.fullmatch(bare(name)) else None)
    time_ns, how = times.from_numbers(values, unit, options.rate_hz)
    if how == "s" and not (unit or options.rate_hz) and (values == np.rint(values)).all():
        table.doubts.append(f"The whole numbers in {name!r} are taken as seconds; otherwise {ask('time_unit', 'ms')}.")
    return time_ns, how
