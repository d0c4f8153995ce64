"""Time zones that are named after a time, in the title or the unit of its column, or in a column of their own."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gridbench.core.arrays import Flags, Ints
from gridbench.core.clock import SECOND_NS

_NAME = r"(?:UTC|GMT)(?: ?[-+]\d\d?(?::?\d\d)?)?|[A-Z]{2,4}T(?:/[A-Z]{2,4}T)?"
AT_THE_END = rf"(?P<before>:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?) *\(?(?P<zone>{_NAME})\)?$"
IN_TITLE = re.compile(rf".*[(\[]({_NAME})[)\]]")
COLUMN = re.compile(r"(?i)time[ _]?zone|tz|(utc|gmt)[ _]offset")
_OFFSET = re.compile(r"(?:UTC|GMT|Z|(?=[-+])) ?(?:([-+])(\d\d?):?(\d\d)?)?")
HOUR_NS = 3600 * SECOND_NS
# Other names, such as IST or CST, stand for several zones.
HOURS_AHEAD = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11}
WITH_SUMMER_TIME = {"WET/WEST": "Europe/Lisbon", "CET/CEST": "Europe/Brussels", "EET/EEST": "Europe/Helsinki"}
HOURS_AHEAD |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
WITH_SUMMER_TIME |= {
    **dict.fromkeys(("EST/EDT", "EPT"), "America/New_York"),  # P is for prevailing
    **dict.fromkeys(("CST/CDT", "CPT"), "America/Chicago"),
    **dict.fromkeys(("MST/MDT", "MPT"), "America/Denver"),
    **dict.fromkeys(("PST/PDT", "PPT"), "America/Los_Angeles"),
}
_CHICAGO_WINTER_HOURS = -6
_UNCLEAR = ("CST", "IST", "BST", "AST", "ADT", "JST", "KST", "SGT", "HKT", "MSK", "MEZ", "MESZ", "NZST", "NZDT", "ET")
_WORDS = "|".join([*WITH_SUMMER_TIME, *HOURS_AHEAD, *_UNCLEAR])
_AS_A_WORD = re.compile(rf"(?i)(?<![a-z])((?:UTC|GMT)(?: ?[-+]\d\d?(?::?\d\d)?)?|{_WORDS})(?![a-z])")


def is_zone(cell: str) -> bool:
    return bool(_AS_A_WORD.fullmatch(cell))


def in_title(title: str) -> str | None:
    """Find the zone of a title such as `Time (CET)`, `Time CET` or `datetime_utc`."""
    match = IN_TITLE.fullmatch(title) or _AS_A_WORD.search(title)
    if match is None or match[1] in ("west", "West", "wet", "Wet", "et"):
        return None
    return match[1].upper()


def without_zone(title: str) -> str:
    """Give the letters that two titles share if they name one time in two zones."""
    return re.sub(r"local|[\W_]", "", _AS_A_WORD.sub("", title).casefold())


def named_at_the_end(cells: Any) -> Any:
    """Give the zone that each cell names, or null. If no cell names one, give None."""
    zones = pc.struct_field(pc.extract_regex(cells, AT_THE_END), "zone")
    return zones if zones.null_count < len(zones) else None


def to_utc(written_ns: Ints, cells: Any, zones: Any, title: str, doubts: list[str], stated: Any = None) -> Ints:
    """Convert times by the zone that each cell names, or else the title, or else as `stated` for all or each row."""
    stated = in_title(title) or stated
    if zones is None and stated is None:
        return written_ns
    has_offset = pc.match_substring_regex(cells, r":\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$")  # so it is in UTC already
    names = pc.if_else(has_offset, "UTC", "UTC" if stated is None else stated)
    names = names if zones is None else pc.coalesce(zones, names)
    time_ns = written_ns.copy()
    named = names.unique().to_pylist()
    for name in named:
        rows = np.asarray(pc.equal(names, name))
        if name in WITH_SUMMER_TIME:
            time_ns[rows] = _from_local_ns(written_ns, rows, WITH_SUMMER_TIME[name])
        elif name == "CST" and "CDT" in named:
            time_ns[rows] -= _CHICAGO_WINTER_HOURS * HOUR_NS
        elif name in HOURS_AHEAD:
            time_ns[rows] -= HOURS_AHEAD[name] * HOUR_NS
            if len(named) == 1:  # some files call their local time CET all year
                side = "behind" if HOURS_AHEAD[name] < 0 else "ahead of"
                doubts.append(f"{name} in {title!r} is taken as {abs(HOURS_AHEAD[name])} h {side} UTC, in any season.")
        elif offset := _OFFSET.fullmatch(name):
            ahead_ns = int(offset[2] or 0) * HOUR_NS + int(offset[3] or 0) * 60 * SECOND_NS
            time_ns[rows] -= -ahead_ns if offset[1] == "-" else ahead_ns
        else:
            doubts.append(f"The zone {name} is not known, so its times in {title!r} are taken as UTC.")
    return time_ns


def _from_local_ns(written_ns: Ints, rows: Flags, place: str) -> Ints:
    """Convert a place's clock. Where the autumn hour comes twice, the first half of its rows are in summer time."""
    import pandas as pd  # a slow import, which most files do not need

    local = pd.DatetimeIndex(written_ns.view("datetime64[ns]"))
    summer_ns, winter_ns = (
        local.tz_localize(place, ambiguous=np.full(len(local), is_summer), nonexistent=pd.Timedelta(hours=1)).asi8
        for is_summer in (True, False)
    )
    time_ns = winter_ns.copy()
    repeated = np.flatnonzero(summer_ns != winter_ns)
    is_newest_first = written_ns[-1] < written_ns[0]
    for run in np.split(repeated, np.flatnonzero(np.diff(repeated) > 1) + 1):
        first_half = (run[::-1] if is_newest_first else run)[: (len(run) + 1) // 2]
        time_ns[first_half] = summer_ns[first_half]
    return time_ns[rows]
