"""Dates and times that are written as text. Arrow does the work, since a column may have millions."""

import contextlib
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.core.arrays import Ints
from gridbench.ingest.files import time_zones
from gridbench.ingest.files.layout import IF_NO_DATA
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.times import DAY_NS, FIRST_SHORT_YEAR, UnclearTime, is_clock, is_date

_NUMERIC_DATE = r"^(?P<first>\d{1,2})(?P<mark>[-/. ])(?P<second>\d{1,2})[-/. ](?P<third>\d{4}|\d{2})(?P<rest>\D.*|)$"
# An interval's start has a time of day, or else its end has a date. So "15.03.2024 - 10:00" is no interval.
_INTERVALS = (
    r"^(.*?\d:\d\d.*?)(?: +[-\x{2013}] +\d\d?:\d\d|(?: +[-\x{2013}] +|/)\d+[-/.]\d+[-/.]\d).*$",
    r"^(.*?) +[-\x{2013}] +\d+[-/.]\d+[-/.]\d+$",
)
_MORE_THAN_A_TIME = r"[^ -~]| - |:.*/|[A-Z]T|UTC"  # an odd space, an interval or a zone; most columns have none
_END_OF_DAY = r"(^|[ T])24(:00(?::00(?:[.,]0+)?)?(?:$|[^:.,\d]))"
EARLIEST_NS, LATEST_NS = np.array(["1900", "2201"], "datetime64[ns]").astype(np.int64)
ROWS_AT_ONCE = 200_000

Texts = Any  # an Arrow array of strings


def from_text(cells: Texts, title: str, options: ReadOptions, doubts: list[str], stated_zones: Any = None) -> Ints:
    """Read dates with times, times of day alone, or intervals. A time with no zone is taken as UTC."""
    time_ns = _iso_8601_ns(cells)
    if time_ns is not None:
        return time_zones.to_utc(_checked(time_ns, cells), cells, None, title, doubts, stated_zones)
    if not pc.any(pc.match_substring_regex(cells, _MORE_THAN_A_TIME)).as_py():
        return time_zones.to_utc(_as_written_ns(cells, options), cells, None, title, doubts, stated_zones)
    cells = pc.replace_substring_regex(cells, r"\pZ", " ")  # such as the narrow space before AM
    last_zones = time_zones.named_at_the_end(cells)
    zones = None
    starts = _starts(cells)
    if starts is not cells:
        doubts.append(f"Each row is timed by the start of its interval in {title!r}.")
        zones = time_zones.named_at_the_end(starts)
    if last_zones is not None and (starts is cells or not time_zones.in_title(title)):
        zones = last_zones if zones is None else pc.coalesce(zones, last_zones)
    if zones is not None:
        starts = pc.replace_substring_regex(starts, time_zones.AT_THE_END, r"\1")
    return time_zones.to_utc(_as_written_ns(starts, options), starts, zones, title, doubts, stated_zones)


def _starts(cells: Texts) -> Texts:
    """Cut each interval down to its start. Cells that hold no interval are returned as they are."""
    starts = cells
    for interval in _INTERVALS:
        starts = pc.replace_substring_regex(starts, interval, r"\1")
    return cells if starts.equals(cells) else starts


def from_minutes_and_seconds(cells: Texts) -> Ints:
    """Read times such as 15:07.1, which a spreadsheet saves without their hours."""
    cells = pc.replace_substring_regex(cells, r"^(\d:)", r"0\1")
    time_ns = _parsed(_joined("1970-01-01 00:", cells), cells)
    hour_ns = time_zones.HOUR_NS
    return time_ns + hour_ns * np.cumsum(np.diff(time_ns, prepend=time_ns[0]) < -hour_ns // 2)


def _as_written_ns(cells: Texts, options: ReadOptions) -> Ints:
    """Read times with no regard to their zones. 24:00 is the midnight that ends its day."""
    ends_day = np.asarray(pc.match_substring_regex(cells, _END_OF_DAY))
    if not ends_day.any():
        return _within_days_ns(cells, options)
    time_ns = _within_days_ns(pc.replace_substring_regex(cells, _END_OF_DAY, r"\100\2"), options)
    return time_ns if is_clock(cells[0].as_py()) else np.where(ends_day, time_ns + DAY_NS, time_ns)


def _within_days_ns(cells: Texts, options: ReadOptions) -> Ints:
    first = cells[0].as_py()
    if is_clock(first):
        if first.count(":") == 1 and len(cells.unique()) < len(cells):
            raise UnclearTime(0, f"{first!r} has lost its seconds; save the file again with whole times")
        time_ns = _parsed(pc.binary_join_element_wise("1970-01-01", cells, " "), cells)
        return time_ns + DAY_NS * np.cumsum(np.diff(time_ns, prepend=time_ns[0]) < -DAY_NS // 2)  # past midnight
    if not pc.any(pc.match_substring_regex(pc.utf8_slice_codeunits(cells, 0, 3).unique(), r"^\d\d?[-/. ]")).as_py():
        return _parsed(cells, cells)
    order = options.date_order or _date_order(cells)
    return _parsed(cells, cells, order)


def _date_order(cells: Texts) -> str:
    days = pc.utf8_slice_codeunits(cells, 0, len("31.12.2026")).unique()
    dates = [parts for parts in pc.extract_regex(days, _NUMERIC_DATE).to_pylist() if parts]
    unequal = [parts for parts in dates if int(parts["first"]) != int(parts["second"])]
    if not unequal or any(int(one["first"]) > 12 for one in dates) or all(one["mark"] == "." for one in dates):
        return "dmy"
    if any(int(one["second"]) > 12 for one in dates):
        return "mdy"
    row = pc.index(pc.starts_with(cells, "{first}{mark}{second}".format(**unequal[0])), True).as_py()
    cause = f"{cells[row].as_py()!r} could be day first or month first"
    raise UnclearTime(row, f"{cause}; {ask('date_order', 'dmy')}, or mdy")


def _year_first(cells: Texts, order: str) -> Texts:
    first, _, second, third, rest = pc.extract_regex(cells, _NUMERIC_DATE).flatten()
    parts = dict(zip(order, (first, second, third), strict=True))
    year = parts["y"]
    is_short = pc.less(pc.utf8_length(year), 4)
    if pc.any(is_short).as_py():
        century = pc.if_else(pc.less(year, str(FIRST_SHORT_YEAR)), "20", "19")
        year = pc.if_else(is_short, _joined(century, year), year)
    month, day = (pc.utf8_lpad(parts[letter], 2, "0") for letter in "md")
    return pc.coalesce(_joined(year, "-", month, "-", day, rest), cells)


def _joined(*parts: Texts) -> Texts:
    return pc.binary_join_element_wise(*parts, "")


def _parsed(texts: Texts, cells: Texts, order: str | None = None) -> Ints:
    time_ns = np.empty(len(texts), np.int64)
    for start in range(0, len(texts), ROWS_AT_ONCE):
        some = texts[start : start + ROWS_AT_ONCE]
        time_ns[start : start + len(some)] = _moments_ns(_year_first(some, order) if order else some)
    return _checked(time_ns, cells)


def _checked(time_ns: Ints, cells: Texts) -> Ints:
    unread = np.flatnonzero((time_ns < EARLIEST_NS) | (time_ns >= LATEST_NS))
    if len(unread):
        raise UnclearTime(int(unread[0]), f"{cells[unread[0]].as_py()!r} is not a date or a time{IF_NO_DATA}")
    return time_ns


def _iso_8601_ns(texts: Texts) -> Ints | None:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:1].cast(pa.timestamp("ns", zone))  # Arrow is slow to fail on a whole column
            return texts.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
    return None


def _moments_ns(texts: Texts) -> Ints:
    """What is no time gives one that is earlier than any."""
    if "," in texts[-1].as_py() + texts[len(texts) // 2].as_py():
        texts = _with_decimal_points(texts)
    if (time_ns := _iso_8601_ns(texts)) is not None:
        return time_ns
    import pandas as pd  # a slow import, which ISO 8601 does not need

    series = _with_decimal_points(texts).to_pandas()
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(series, format="ISO8601", utc=True, errors="coerce")
        if moments.isna().any():
            dated = series.where(series.map(is_date))  # pandas would fill in what a cell lacks from today's date
            moments = pd.to_datetime(dated, format="mixed", utc=True, errors="coerce")
    moments = moments.where(moments.dt.year.between(1900, 2200))
    return np.asarray(moments.dt.as_unit("ns").dt.tz_localize(None)).view(np.int64)


def _with_decimal_points(texts: Texts) -> Texts:
    if not pc.any(pc.match_substring_regex(texts, r"^[^:]*,")).as_py():  # no date has a comma, and this is faster
        return pc.replace_substring(texts, ",", ".")
    return pc.replace_substring_regex(texts, r"(:\d\d),(\d+)", r"\1.\2")
