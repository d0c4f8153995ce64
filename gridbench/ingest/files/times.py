"""Time columns, and the rate that they show."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gridbench.clock import SECOND_NS
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.streams import Floats, Ints

UNIT_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
DAY_NS = 86400 * SECOND_NS
EXCEL_EPOCH_DAYS = 25569

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NUMERIC_DATE = re.compile(r"^(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d{2})(?!\d)")
_DATE = re.compile(
    rf"\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}(?![\d.])|\d{{1,2}}([-/.])\d{{1,2}}\2(\d{{4}}|\d\d)(?![\d.])|\d{{8}}[T_ ]\d\d"
    rf"|(\w+, )?(\d{{1,2}}(st|nd|rd|th)?[-. ]+{_MONTH}|{_MONTH} \d{{1,2}}(st|nd|rd|th)?)[-, ]+\d\d",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-6]\d")


class UnclearTime(Exception):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell) or _COMPACT.fullmatch(cell))


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def from_text(cells: Sequence[str], options: ReadOptions) -> Ints:
    """Dates with times, or times of day alone. A time with no zone is taken as UTC."""
    text = pd.Series(cells, dtype=str).str.replace(r"(:\d\d),(\d+)", r"\1.\2", regex=True)
    if is_clock(cells[0]):
        if cells[0].count(":") == 1 and len(set(cells)) < len(cells):
            raise UnclearTime(0, f"{cells[0]!r} has lost its seconds; save the file again with whole times")
        time_ns = _parsed("1970-01-01 " + text, cells)
        return time_ns + DAY_NS * np.cumsum(np.diff(time_ns, prepend=time_ns[0]) < -DAY_NS // 2)  # past midnight
    parts = text.str.extract(_NUMERIC_DATE)
    if parts[0].notna().any():
        first, second, third = (parts[column] for column in (0, 2, 3))
        order = options.date_order or _date_order(first.astype(float), second.astype(float), parts[1], cells)
        year, month, day = {
            "dmy": (third, second, first),
            "mdy": (third, first, second),
            "ymd": (first, second, third),
        }[order]
        year = year.where(year.str.len() == 4, "20" + year)
        rest = text.str.replace(_NUMERIC_DATE, "", regex=True)
        text = (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + rest).fillna(text)
    return _parsed(text, cells)


def _date_order(first: pd.Series, second: pd.Series, marks: pd.Series, cells: Sequence[str]) -> str:
    if first.max() > 12 or (marks.dropna() == ".").all() or (first == second)[first.notna()].all():
        return "dmy"
    if second.max() > 12:
        return "mdy"
    row = int((first.notna() & (first != second)).argmax())
    raise UnclearTime(row, f"{cells[row]!r} could be day first or month first; {ask('date_order', 'dmy')}, or mdy")


def _parsed(text: pd.Series, cells: Sequence[str]) -> Ints:
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if moments.isna().any():
            moments = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
    unread = np.flatnonzero(moments.isna() | (moments.dt.year < 1900) | (moments.dt.year > 2200))
    if len(unread):
        raise UnclearTime(int(unread[0]), f"{cells[unread[0]]!r} is not a date or a time")
    return np.asarray(moments.dt.as_unit("ns").astype("int64"), dtype=np.int64)


def from_moments(moments: Any) -> Ints:
    if np.isnat(moments).any():
        raise UnclearTime(int(np.isnat(moments).argmax()), "the time is missing")
    return moments.astype(np.int64)


def from_numbers(values: Floats, unit: str | None, rate_hz: float | None = None) -> tuple[Ints, str]:
    """The times, and in words how they were read."""
    if not np.isfinite(values).all():
        raise UnclearTime(int(np.argmin(np.isfinite(values))), "the time is missing")
    first = float(values[0])
    steps = np.diff(np.unique(values))
    step = float(np.median(steps)) if len(steps) else 1.0
    if unit is None and 30_000 < first < 80_000 and 0 < step < 1e-3:
        milliseconds = np.rint((values - EXCEL_EPOCH_DAYS) * 86_400_000).astype(np.int64)
        return milliseconds * 10**6, "spreadsheet days"
    since = " since 1970" if first > 1e8 else ""
    if unit is None and since:
        unit = next((name for name in ("s", "ms", "us") if first * UNIT_NS[name] < 1e20), "ns")
    if unit is None and rate_hz:
        fitting = (name for name, size_ns in UNIT_NS.items() if 0.5 < step * size_ns * rate_hz / SECOND_NS < 2)
        unit = next(fitting, None)
    if unit is None and step >= 10 and (values == np.rint(values)).all():
        raise UnclearTime(0, f"steps of {step:g} could be seconds or milliseconds; {ask('time_unit', 'ms')}")
    unit = unit or "s"
    if np.abs(values).max() * UNIT_NS[unit] > 2**62:
        raise UnclearTime(int(np.abs(values).argmax()), f"the time is too large to be in {unit}")
    return np.rint(values * (UNIT_NS[unit] / 1000)).astype(np.int64) * 1000, unit + since


def rate_of(time_ns: Ints) -> float | None:
    """The usual rate, gaps left out. Within 2% of a whole rate or a whole period, it is that."""
    steps_ns = np.diff(time_ns)
    if not (steps_ns > 0).any():
        return None
    usual_ns = steps_ns[steps_ns < 1.75 * np.median(steps_ns[steps_ns > 0])]
    rate_hz = SECOND_NS / float(usual_ns.mean())
    whole_hz = round(rate_hz) if rate_hz >= 1 else 1 / round(1 / rate_hz)
    return float(whole_hz) if abs(whole_hz / rate_hz - 1) < 0.02 else float(f"{rate_hz:.4g}")
