"""The configuration of a COMTRADE record, in the revisions of 1991, 1999 and 2013 of IEEE C37.111."""

import math
import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.ingest.files.times import DAY_NS, full_year

DATA_TYPES = ("ASCII", "BINARY", "BINARY32", "FLOAT32")
ANALOG_FIELDS = 13
_COUNTS = re.compile(r"\d+,(\d{1,6}) *A?,(\d{1,6}) *D?,*", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4}) *[-/.] *(\d{1,2}) *[-/.] *(\d{1,4})")
_CLOCK = re.compile(r"([01]?\d|2[0-3]): *([0-5]?\d): *([0-5]?\d|60)(?:\.(\d*))?")
_ZONE = re.compile(r"([-+]?)(\d\d?)(?:h(\d\d?)?)?t?", re.IGNORECASE)


class AnalogChannel(NamedTuple):
    name: str
    unit: str
    multiplier: float
    offset: float
    lowest: float  # of its stored values; NaN if the file does not say
    highest: float
    to_primary: float | None  # None where it holds primary values


class SampleRate(NamedTuple):
    rate_hz: float  # 0 where only the time stamps count
    last_sample: int


class ComtradeConfiguration(NamedTuple):
    revision: int
    analog: list[AnalogChannel]
    status_names: list[str]
    nominal_hz: float
    rates: list[SampleRate]
    is_timed_by_stamps: bool
    start_ns: int
    data_type: str
    stamp_ns: float  # what one count of a time stamp stands for
    doubts: list[str]


class _ConfigurationLines:
    """A configuration's lines, which are taken one by one so that an error can name its line."""

    def __init__(self, path: Path, text: str, first_line: int) -> None:
        lines = list(enumerate(re.split(r"\r*\n|\r", text.replace("\x1a", "").rstrip("\0\r\n\t ")), first_line))
        if not any(line.strip() for _, line in lines[1::2]):  # every line's end was doubled
            lines = lines[::2]
        self._left = lines[::-1]
        self._path, self._line = path, first_line
        self.doubts: list[str] = []

    def coming(self) -> str:
        return self._left[-1][1].strip() if self._left else ""

    def take(self, what: str, least_fields: int = 1) -> list[str]:
        if not self._left:
            raise self.error(f"the configuration ends here, before {what}")
        self._line, text = self._left.pop()
        fields = [field.strip() for field in text.split(",")]
        if len(fields) < least_fields:
            raise self.error(f"expected {what}, but found {text.strip()[:60]!r}")
        return fields

    def number(self, field: str, what: str, least: float = -math.inf) -> float:
        value = _number_or_nan(field)
        if not value >= least:
            raise self.error(f"{field[:40]!r} cannot be {what}")
        return value

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self._path}, line {self._line}: {cause}")


def _number_or_nan(field: str) -> float:
    try:
        value = float(field)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def read_configuration(path: Path, text: str, first_line: int, date_order: str | None) -> ComtradeConfiguration:
    lines = _ConfigurationLines(path, text, first_line)
    revision = _revision(lines)
    counts = _COUNTS.fullmatch(",".join(lines.take("the numbers of channels")))
    if counts is None:
        raise lines.error("expected COMTRADE's numbers of channels, such as 3,2A,1D")
    analog = [_analog_channel(lines, revision) for _ in range(int(counts[1]))]
    status_names = [lines.take("a status channel", 2)[1] for _ in range(int(counts[2]))]
    frequency, *others = lines.take("the grid's frequency")
    if len(others) > 1 and any(others):
        raise lines.error("expected the grid's frequency; are there more channels than the second line counts?")
    nominal_hz = lines.number(frequency or "0", "the grid's frequency", least=0)
    rate_count = int(lines.number(lines.take("the number of rates")[0], "the number of rates", least=0))
    rates = [_sample_rate(lines) for _ in range(rate_count or 1)]
    start_ns, decimals = _start(lines, date_order, revision)
    lines.take("the time of the trigger")
    data_type = lines.take("the type of the data")[0].upper()
    if data_type not in DATA_TYPES:
        raise lines.error(unknown("type of data", data_type[:40], DATA_TYPES))
    stamp_ns = 1.0 if decimals > 6 else 1000.0
    if revision > 1991 and lines.coming():
        stamp_ns *= lines.number(lines.take("the multiplier")[0], "the multiplier of the time stamps", least=0)
    if revision == 2013 and lines.coming() and start_ns:
        start_ns -= _ahead_of_utc_ns(lines)
    by_stamps = rate_count == 0 or not all(rate.rate_hz for rate in rates)
    return ComtradeConfiguration(
        revision, analog, status_names, nominal_hz, rates, by_stamps, start_ns, data_type, stamp_ns, lines.doubts
    )


def _revision(lines: _ConfigurationLines) -> int:
    """Read the year of the standard. Drafts, and the IEC's edition of 2001, follow that of 1999."""
    after_names = [field for field in lines.take("the station's name")[2:] if field]
    if not after_names:
        return 1991
    year = lines.number(after_names[-1], "the year of the COMTRADE standard", least=1991)
    if year >= 2013:
        return 2013
    return 1999 if year > 1991 else 1991


def _analog_channel(lines: _ConfigurationLines, revision: int) -> AnalogChannel:
    fields = lines.take("an analog channel", 7)
    while not fields[-1] and len(fields) > 7:
        fields.pop()
    if len(fields) > ANALOG_FIELDS or (revision == 1991 and len(fields) in (11, 12)):
        raise lines.error(f"an analog channel cannot have {len(fields)} fields; is there a comma within one?")
    fields += [""] * (ANALOG_FIELDS - len(fields))
    _, name, _, _, unit, multiplier, offset, _, lowest, highest, primary, secondary, side = fields
    if side.upper() not in ("P", "S", ""):
        raise lines.error(f"expected P or S, for primary or secondary values, but found {side[:40]!r}")
    to_primary = None
    if side.upper() == "S":
        if _number_or_nan(primary) > 0 and _number_or_nan(secondary) > 0:
            to_primary = float(primary) / float(secondary)
        else:
            lines.doubts.append(f"{name!r} stays in secondary values, since its transformer's ratio is not given.")
    return AnalogChannel(
        name,
        unit,
        lines.number(multiplier, f"the multiplier of {name!r}"),
        lines.number(offset, f"the offset of {name!r}"),
        _number_or_nan(lowest),
        _number_or_nan(highest),
        to_primary,
    )


def _sample_rate(lines: _ConfigurationLines) -> SampleRate:
    rate, last, *_ = lines.take("a rate and the number of its last sample", 2)
    return SampleRate(lines.number(rate or "0", "a rate", least=0), int(lines.number(last, "a sample", least=0)))


def _start(lines: _ConfigurationLines, date_order: str | None, revision: int) -> tuple[int, int]:
    """Read the time of the first sample, and count the decimals of its seconds. A record with no date starts at 0."""
    written_date, written_clock, *_ = *lines.take("the date and time of the first sample"), ""
    clock = _CLOCK.fullmatch(written_clock)
    decimals = (clock and clock[4]) or ""
    day = _day(lines, written_date, date_order, revision) if written_date.strip("0/-. ") else None
    if day is None or not 1970 <= day.year <= 2200:
        lines.doubts.append("The record has no date from 1970 to 2200, so its times count from 0.")
        return 0, len(decimals)
    if clock is None:
        raise lines.error(f"{written_clock[:40]!r} is not a time of day, such as 10:00:00.000000")
    seconds = 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    midnight_ns = (day - date(1970, 1, 1)).days * DAY_NS
    return midnight_ns + seconds * SECOND_NS + int(decimals[:9].ljust(9, "0")), len(decimals)


def _day(lines: _ConfigurationLines, written: str, date_order: str | None, revision: int) -> date:
    match = _DATE.fullmatch(written)
    if match is None:
        raise lines.error(f"{written[:40]!r} is not a date")
    standard, other = ("mdy", "dmy") if revision == 1991 else ("dmy", "mdy")
    orders = [date_order] if date_order else [standard, other]
    for order in ["ymd"] if len(match[1]) == 4 else orders:
        parts = dict(zip(order, match.groups(), strict=True))
        try:
            day = date(full_year(parts["y"]), int(parts["m"]), int(parts["d"]))
        except ValueError:
            continue
        if order == other and not date_order:
            lines.doubts.append(f"{written} is read as {day}, though the standard of {revision} has the other order.")
        return day
    raise lines.error(f"{written!r} is not a date")


def _ahead_of_utc_ns(lines: _ConfigurationLines) -> int:
    code = lines.take("the time zone")[0]
    zone = _ZONE.fullmatch(code or "0")
    if zone is None:
        lines.doubts.append(f"The time code {code[:40]!r} names no zone, so the times are taken as UTC.")
        return 0
    ahead_ns = (3600 * int(zone[2]) + 60 * int(zone[3] or 0)) * SECOND_NS
    return -ahead_ns if zone[1] == "-" else ahead_ns
