"""Dates and times that are written as text. Arrow does the work, since a column may have millions."""

import contextlib
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbench.ingest.files.layout import IF_NO_DATA
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.times import DAY_NS, UnclearTime, is_clock
from gridbench.streams import Ints

_NUMERIC_DATE = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<third>\d{4}|\d{2})(?P<rest>\D.*|)$"
EARLIEST_NS, LATEST_NS = np.array(["1900", "2201"], "datetime64[ns]").astype(np.int64)
ROWS_AT_ONCE = 200_000

Texts = Any  # an Arrow array of strings


def from_text(cells: Texts, options: ReadOptions) -> Ints:
    """Dates with times, or times of day alone. A time with no zone is taken as UTC."""
    first = cells[0].as_py()
    if is_clock(first):
        if first.count(":") == 1 and len(cells.unique()) < len(cells):
            raise UnclearTime(0, f"{first!r} has lost its seconds; save the file again with whole times")
        time_ns = _parsed(pc.binary_join_element_wise("1970-01-01", cells, " "), cells)
        return time_ns + DAY_NS * np.cumsum(np.diff(time_ns, prepend=time_ns[0]) < -DAY_NS // 2)  # past midnight
    if not pc.any(pc.match_substring_regex(pc.utf8_slice_codeunits(cells, 0, 3).unique(), r"^\d\d?[-/.]")).as_py():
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
    year = pc.if_else(pc.equal(pc.utf8_length(parts["y"]), 4), parts["y"], _joined("20", parts["y"]))
    month, day = (pc.utf8_lpad(parts[letter], 2, "0") for letter in "md")
    return pc.coalesce(_joined(year, "-", month, "-", day, rest), cells)


def _joined(*parts: Texts) -> Texts:
    return pc.binary_join_element_wise(*parts, "")


def _parsed(texts: Texts, cells: Texts, order: str | None = None) -> Ints:
    time_ns = np.empty(len(texts), np.int64)
    for start in range(0, len(texts), ROWS_AT_ONCE):
        some = texts[start : start + ROWS_AT_ONCE]
        time_ns[start : start + len(some)] = _moments_ns(_year_first(some, order) if order else some)
    unread = np.flatnonzero((time_ns < EARLIEST_NS) | (time_ns >= LATEST_NS))
    if len(unread):
        raise UnclearTime(int(unread[0]), f"{cells[unread[0]].as_py()!r} is not a date or a time{IF_NO_DATA}")
    return time_ns


def _moments_ns(texts: Texts) -> Ints:
    """What is no time gives one that is earlier than any."""
    if "," in texts[-1].as_py() + texts[len(texts) // 2].as_py():
        texts = _with_decimal_points(texts)
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return texts.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
    import pandas as pd  # a slow import, which ISO 8601 does not need

    series = _with_decimal_points(texts).to_pandas()
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(series, format="ISO8601", utc=True, errors="coerce")
        if moments.isna().any():
            moments = pd.to_datetime(series, format="mixed", utc=True, errors="coerce")
    moments = moments.where(moments.dt.year.between(1900, 2200))
    return np.asarray(moments.dt.as_unit("ns").dt.tz_localize(None)).view(np.int64)


def _with_decimal_points(texts: Texts) -> Texts:
    return pc.replace_substring_regex(texts, r"(:\d\d),(\d+)", r"\1.\2")
