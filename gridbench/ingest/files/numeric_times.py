"""Times that are plain numbers: counts of a unit, times since 1970, day numbers, or the digits of a date."""

from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.ingest.files.options import ask
from gridbench.ingest.files.times import UNIT_NS, UnclearTime


class DayNumbers(NamedTuple):
    name: str
    at_1970: int
    lowest: int  # of the numbers that are likely to be dates
    highest: int


DAY_NUMBERS = {
    "excel": DayNumbers("spreadsheet days", 25_569, 30_000, 80_000),
    "matlab": DayNumbers("MATLAB's day numbers", 719_529, 693_962, 770_000),
}
USUAL_STEPS_DAYS = np.array([2, 5, 10, 15, 30, 60]) / 1440  # as seconds, these would be odd rates
EARLIEST_NS, LATEST_NS = np.array(["1980", "2100"], "datetime64[ns]").astype(np.int64)  # of a likely time since 1970
LARGEST_NS = 2**62


class Times(NamedTuple):
    time_ns: Ints
    how: str
    doubt: str = ""  # with {name} for the column's name


def from_numbers(values: Floats, unit: str | None, rate_hz: float | None, of_frequency: bool) -> Times:
    if not np.isfinite(values).all():
        raise UnclearTime(int(np.argmin(np.isfinite(values))), "the time is missing")
    if np.abs(values).max() > LARGEST_NS:
        raise UnclearTime(int(np.abs(values).argmax()), "the time is too large")
    if unit in DAY_NUMBERS:
        return _from_days(values, DAY_NUMBERS[unit])
    if unit:
        return _from_count(values, unit)
    if (time_ns := _from_digits_ns(values)) is not None:
        return Times(time_ns, "the digits of dates")
    lowest, highest = float(values.min()), float(values.max())
    for name in ("s", "ms", "us", "ns"):
        if lowest * UNIT_NS[name] >= EARLIEST_NS and highest * UNIT_NS[name] < LATEST_NS:
            return _from_count(values, name)
    steps = np.diff(np.unique(values))
    step = float(np.median(steps)) if len(steps) else 1.0
    if rate_hz:
        for name, size_ns in UNIT_NS.items():
            if 0.5 < step * size_ns * rate_hz / SECOND_NS < 2:
                return _from_count(values, name)
    for name, days in DAY_NUMBERS.items():
        if days.lowest < lowest and highest < days.highest:
            if step < 1e-3 or np.isclose(step, USUAL_STEPS_DAYS, rtol=0.015).any():
                doubt = f"The numbers in {{name}} are taken as {days.name}; otherwise {ask('time_unit', 's')}."
                return _from_days(values, days)._replace(doubt=doubt)
            if name == "matlab":  # a spreadsheet's are as often the seconds of a day
                raise UnclearTime(0, f"the times could be {days.name} or seconds; {ask('time_unit', name)}, or s")
    if (values != np.rint(values)).any():
        return _from_count(values, "s")
    # No meter gives a frequency every 3, 6, 7 or 9 ms: that is faster than 100 a second, and no round rate.
    is_no_meters_period_ms = of_frequency and step < 10 and 1000 % step != 0
    if step != 1 and not is_no_meters_period_ms:
        raise UnclearTime(0, f"steps of {step:g} could be seconds or milliseconds; {ask('time_unit', 's')}, or ms")
    doubt = f"The whole numbers in {{name}} are taken as seconds; otherwise {ask('time_unit', 'ms')}."
    return _from_count(values, "s")._replace(doubt="" if rate_hz else doubt)


def _from_count(values: Floats, unit: str) -> Times:
    if np.abs(values).max() * UNIT_NS[unit] > LARGEST_NS:
        raise UnclearTime(int(np.abs(values).argmax()), f"the time is too large to be in {unit}")
    time_ns = np.rint(values * (UNIT_NS[unit] / 1000)).astype(np.int64) * 1000
    return Times(time_ns, f"{unit} since 1970" if time_ns.min() >= EARLIEST_NS else unit)


def _from_days(values: Floats, days: DayNumbers) -> Times:
    since_1970_ms = np.rint((values - days.at_1970) * 86_400_000)
    if np.abs(since_1970_ms).max() * UNIT_NS["ms"] > LARGEST_NS:
        row = int(np.abs(since_1970_ms).argmax())
        raise UnclearTime(row, f"{values[row]:g} is no date in {days.name}")
    return Times(since_1970_ms.astype(np.int64) * UNIT_NS["ms"], days.name)


def _from_digits_ns(values: Floats) -> Ints | None:
    """Read numbers such as 20240315 or 202403151000, if every one of them spells a date."""
    digits = len(str(int(values[0])))
    if digits not in (8, 10, 12, 14):
        return None
    padded = values * 10 ** (14 - digits)  # as yyyymmddHHMMSS
    if padded.min() < 1990e10 or padded.max() >= 2100e10 or (values % 1).any():
        return None
    whole = padded.astype(np.int64)
    year = whole // 10**10
    month, day, hour, minute, second = (whole // 10**power % 100 for power in (8, 6, 4, 2, 0))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    is_date = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    if not (is_date & (hour <= 24) & (minute < 60) & (second < 60)).all():
        return None
    return dates.astype("datetime64[ns]").view(np.int64) + (3600 * hour + 60 * minute + second) * SECOND_NS
