"""Time columns, and the rate that they show."""

import re
from typing import Any

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.ingest.files.table import bare

UNIT_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
DAY_NS = 86400 * SECOND_NS
COMPACT_DATE = r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-6]\d"
FIRST_SHORT_YEAR = 70  # 70 is 1970, and 69 is 2069
STALL_PERIODS = 1.75  # a longer step is a gap, or a stall if the rows after it make up for it
BURST_STEP_NS = 5 * 10**6  # a buffer is emptied at least this fast

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}(?![\d.])|\d{{1,2}}([-/.])\d{{1,2}}\2(\d{{4}}|\d\d)(?![\d.])|\d{{8}}[T_ ]\d\d"
    r"|([0-3]?\d [0-3]?\d (19|20)\d\d|(19|20)\d\d [01]?\d [0-3]?\d)( \d\d?:[\d:.,]+( ?[ap]m)?)?$"
    rf"|(\w+, )?(\d{{1,2}}(st|nd|rd|th)?[-. ]+{_MONTH}|{_MONTH} \d{{1,2}}(st|nd|rd|th)?)[-, ]+\d\d",
    re.IGNORECASE,
)
_TIME_OF_DAY = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
_CLOCK = re.compile(rf"{_TIME_OF_DAY}( [-\u2013] {_TIME_OF_DAY})?", re.IGNORECASE)
_COMPACT = re.compile(COMPACT_DATE)
_NAME = re.compile(
    r"t|ts|tout|dtm|utc|zeit|epoch|elapsed|sec(ond)?s?|_?(date[ _]?)?time([ _]?stamp)?([ _]utc)?|date(num)?"
)


class UnclearTime(Exception):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def is_name_of_time(name: str) -> bool:
    return bool(_NAME.fullmatch(bare(name)))


def full_year(written: str) -> int:
    if len(written) > 2:
        return int(written)
    return int(written) + (1900 if int(written) >= FIRST_SHORT_YEAR else 2000)


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell) or _COMPACT.fullmatch(cell))


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def from_moments(moments: Any) -> Ints:
    if np.isnat(moments).any():
        raise UnclearTime(int(np.isnat(moments).argmax()), "the time is missing")
    return moments.view(np.int64)


def rate_of(time_ns: Ints) -> float | None:
    """Find the usual rate, without gaps, stalls and bursts. Within 2% of a whole rate or a whole period, it is that."""
    steps_ns = np.diff(time_ns)
    if not (steps_ns > 0).any():
        return None
    median_ns = float(np.median(steps_ns[steps_ns > 0]))
    period_ns = _period_behind_bursts_ns(time_ns, median_ns) or _usual_step_ns(steps_ns, median_ns)
    rate_hz = SECOND_NS / period_ns
    whole_hz = round(rate_hz) if rate_hz >= 1 else 1 / round(1 / rate_hz)
    return float(whole_hz) if abs(whole_hz / rate_hz - 1) < 0.02 else float(f"{rate_hz:.4g}")


def _usual_step_ns(steps_ns: Ints, median_ns: float) -> float:
    is_usual = steps_ns < STALL_PERIODS * median_ns
    in_bursts = is_in_burst(steps_ns, median_ns)
    # Short steps belong to the mean if they come from rounding, jitter or a sender that keeps no rate.
    follow_stalls = 2 * in_bursts.sum() > (steps_ns <= median_ns / 2).sum()
    if follow_stalls and are_steady(steps_ns[~in_bursts], median_ns):
        is_usual &= ~in_bursts
    return float(steps_ns[is_usual].mean())


def are_steady(steps_ns: Ints, period_ns: float) -> bool:
    """Tell whether most steps are about one period."""
    return bool((np.abs(steps_ns / period_ns - 1) < 0.3).mean() > 0.6)


def is_in_burst(steps_ns: Ints, period_ns: float) -> Flags:
    """Flag the short steps that come straight after a long one, as when a link stalls and then catches up."""
    is_short = steps_ns <= period_ns / 2
    if not is_short.any():
        return is_short
    last_other = np.maximum.accumulate(np.where(is_short, 0, np.arange(len(steps_ns))))
    return is_short & (steps_ns[last_other] >= STALL_PERIODS * period_ns)


def _period_behind_bursts_ns(time_ns: Ints, median_ns: float) -> float | None:
    """Find the sender's period if most rows came in bursts: after long stalls, or in small batches throughout."""
    if median_ns > BURST_STEP_NS:
        return None
    steps_ns = np.diff(time_ns)
    last_rows = np.flatnonzero(steps_ns >= STALL_PERIODS * median_ns)  # of each burst; that row waited least
    if len(last_rows) < max(5, len(time_ns) / 100):
        return None
    if abs(np.median(steps_ns[last_rows]) / steps_ns.mean() - 1) < 0.02:  # the other rows keep to the mean rate
        return float(steps_ns.mean())
    rows, spans_ns = np.diff(last_rows), np.diff(time_ns[last_rows])
    is_steady = np.abs(spans_ns / rows / np.median(spans_ns / rows) - 1) < 0.3
    is_waiting = steps_ns[last_rows[:-1]] > 0.7 * spans_ns
    usual = is_steady & is_waiting & (rows > 1)
    return float(spans_ns[usual].sum() / rows[usual].sum()) if usual.mean() > 0.7 else None
