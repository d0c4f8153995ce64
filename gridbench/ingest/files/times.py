"""Time columns, and the rate that they show."""

import re
from typing import Any

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.ingest.files.options import ask
from gridbench.streams import Floats, Ints

UNIT_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
DAY_NS = 86400 * SECOND_NS
EXCEL_EPOCH_DAYS = 25569

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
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


def from_moments(moments: Any) -> Ints:
    if np.isnat(moments).any():
        raise UnclearTime(int(np.isnat(moments).argmax()), "the time is missing")
    return moments.view(np.int64)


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
