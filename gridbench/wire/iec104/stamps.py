"""The seven-byte time of IEC 104. It is a local time with no zone, and has a bit for summer time.

milliseconds (2 bytes)  minute, and 0x80 if invalid  hour, and 0x80 in summer  day and weekday  month  year
"""

import struct
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

SIZE = 7
_INVALID = _SUMMER = 0x80
_LAYOUT = struct.Struct("<H5B")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_NS = 4_102_444_800 * 10**9  # its years end with 2099
_FIRST_NS = 946_771_200 * 10**9
NONE = _LAYOUT.pack(0, _INVALID, 0, 1, 1, 0)


@lru_cache(maxsize=64)
def encode(time_ns: int | None, zone: tzinfo) -> bytes:
    if time_ns is None or not _FIRST_NS <= time_ns < _LAST_NS - 86_400 * 10**9:
        return NONE
    local = (_EPOCH + timedelta(milliseconds=(time_ns + 500_000) // 1_000_000)).astimezone(zone)
    milliseconds = 1000 * local.second + local.microsecond // 1000
    hour = local.hour | (_SUMMER if local.dst() else 0)
    return _LAYOUT.pack(
        milliseconds, local.minute, hour, local.day | local.isoweekday() << 5, local.month, local.year % 100
    )


@lru_cache(maxsize=64)
def decode(raw: bytes, zone: tzinfo) -> int | None:
    """None if it is marked as invalid, or is no time. The summer bit only tells apart an hour that comes twice."""
    milliseconds, minute, hour, day, month, year = _LAYOUT.unpack(raw)
    if minute & _INVALID or milliseconds >= 61_000:
        return None
    try:
        fields = 2000 + (year & 0x7F), month & 0x0F, day & 0x1F, hour & 0x1F, minute & 0x3F
        local = datetime(*fields, tzinfo=zone, fold=0 if hour & _SUMMER else 1)
    except ValueError:
        return None
    return ((local - _EPOCH) // timedelta(milliseconds=1) + milliseconds) * 1_000_000
