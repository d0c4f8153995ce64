"""Events as holding registers.

offset   0      1     2      3       4-5      6-7        8-11
         code   bus   line   spare   size     duration   start
         u16    u16   u16    u16     float32  float32 s  u64 us since 1970; 0 is now

A line or corridor is its two ends as digits: 57 is line 5-7. A 0 leaves a setting at its default.
"""

import struct
from collections.abc import Sequence

import numpy as np

from gridbench.steps import Event, make_event

SIZE = 12
_LAYOUT = struct.Struct(">4H2fQ")
_WORDS = struct.Struct(f">{SIZE}H")
# For each code: the event, and which of its settings travel in the bus, line and size registers.
_CODES: dict[int, tuple[str, str, str, str]] = {
    1: ("corridor_fault", "", "corridor", "severity"),
    2: ("bus_fault", "bus", "trip", ""),
    3: ("line_trip", "", "line", ""),
    4: ("reclose", "", "line", ""),
    5: ("load_step", "bus", "", "size"),
    6: ("clear", "", "", ""),
}


def encode(event: Event, start_ns: int) -> list[int]:
    code = next(code for code, entry in _CODES.items() if entry[0] == event.event)
    bus, line, size = (getattr(event, name, None) or 0 for name in _CODES[code][1:])
    ends = int(str(line).replace("-", ""))
    return list(_WORDS.unpack(_LAYOUT.pack(code, bus, ends, 0, size, event.for_s or 0, start_ns // 1000)))


def decode(words: Sequence[int]) -> tuple[Event, int]:
    """The event and its start. Raises ValueError if the registers hold no valid event."""
    code, bus, ends, _, size, duration_s, start_us = _LAYOUT.unpack(_WORDS.pack(*words))
    if code not in _CODES:
        raise ValueError(f"no event has the code {code}")
    kind, *names = _CODES[code]
    values = (bus, "-".join(str(ends)) if ends else 0, _as_typed(size), _as_typed(duration_s))
    settings = {name: value for name, value in zip([*names, "for"], values, strict=True) if name and value}
    return make_event(kind, **({"size": 0} if "size" in names else {}) | settings), start_us * 1000


def _as_typed(single: float) -> float:
    """8.1 rather than 8.1000004, which would end an event one sample late."""
    return float(str(np.float32(single)))
