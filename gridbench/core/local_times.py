"""Times as people type them and read them. A time with no zone is the host's local time."""

import re
from datetime import UTC, date, datetime, time, timedelta

from gridbench.core.clock import MICROSECOND_NS, NEVER_NS, SECOND_NS, to_ns
from gridbench.core.settings import parse_seconds
from gridbench.core.spans import TimeSpan

EXAMPLES = "2027-01-05, 2027-01-05T14:30, 2027-01-05T13:30Z, 14:30, yesterday, tuesday, now or 2h"
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
YEARS = range(1970, 2200)
_EPOCH = datetime.fromtimestamp(0, UTC)
_AGO = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)(?: ago)?")
_DAY_AND_CLOCK = re.compile(rf"(today|yesterday|(?:last )?(?:{'|'.join(WEEKDAYS)}))? ?(\d?\d:\d\d(?::\d\d)?)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[t ]\d\d(?::.*)?)?")


def looks_like_a_time(text: str) -> bool:
    words = _plain(text)
    return words == "now" or any(form.fullmatch(words) for form in (_AGO, _DAY_AND_CLOCK, _ISO))


def ago_ns(text: str) -> int | None:
    """Read a duration with its unit, such as 2h or 2h ago. Any other text gives None."""
    ago = _AGO.fullmatch(_plain(text))
    return to_ns(parse_seconds(ago[1] + ago[2])) if ago else None


def parse_time(text: str, now_ns: int) -> int:
    """Read a time. A day stands for the midnight with which it begins. Raises ValueError."""
    words = _plain(text)
    if words == "now":
        return now_ns
    if (before_ns := ago_ns(words)) is not None:
        return now_ns - before_ns
    try:
        moment = _as_datetime(words, _local(now_ns).date())
    except ValueError:
        raise ValueError(f"{text!r} is not a time; write it like {EXAMPLES}") from None
    if moment.year not in YEARS:
        raise ValueError(f"{text!r} is not between the years {YEARS[0]} and {YEARS[-1]}")
    if moment.tzinfo is None and ":" in words and moment.timestamp() != moment.replace(fold=1).timestamp():
        example = moment.astimezone().isoformat(timespec="minutes")
        raise ValueError(
            f"the clocks changed at {text!r}, so that it came twice or never; add its zone, as in {example}"
        )
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1) * MICROSECOND_NS


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _as_datetime(words: str, today: date) -> datetime:
    if _ISO.fullmatch(words):
        return datetime.fromisoformat(re.sub(r" ?utc$| z$", "z", words).upper())
    found = _DAY_AND_CLOCK.fullmatch(words)
    if not words or not found:
        raise ValueError(words)
    day, clock = found.groups("")
    hours_minutes_seconds = [int(part) for part in clock.split(":") if part]
    return datetime.combine(today - timedelta(days=_days_back(day, today)), time(*hours_minutes_seconds))  # type: ignore[arg-type]


def _days_back(day: str, today: date) -> int:
    """A weekday is the last one before today."""
    if day in ("", "today"):
        return 0
    if day == "yesterday":
        return 1
    return (today.weekday() - WEEKDAYS.index(day.removeprefix("last ")) - 1) % 7 + 1


def _local(time_ns: int) -> datetime:
    return (_EPOCH + timedelta(microseconds=time_ns // MICROSECOND_NS)).astimezone()


def local_time(time_ns: int) -> str:
    """Write a time with its zone, in a form that `parse_time` reads."""
    return _local(time_ns).isoformat(" ", "seconds")


def as_argument(time_ns: int) -> str:
    """Write a time to the second, for a command line."""
    return _local(time_ns).isoformat("T", "seconds").replace("+00:00", "Z")


def span_in_words(span: TimeSpan) -> str:
    start = f"from {local_time(span.start_ns)}" if span.start_ns > -NEVER_NS else ""
    if span.end_ns == NEVER_NS:
        return f"{start} on" if start else "at any time"
    return f"{start} to {local_time(span.end_ns)}" if start else f"before {local_time(span.end_ns)}"


def length_in_words(length_ns: int) -> str:
    seconds = length_ns / SECOND_NS
    for unit, unit_s in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.1f} {unit}"
    return f"{seconds:.1f} s"
