"""Events as holding registers.

offset   0      1     2      3         4-5      6-7        8-11
         code   bus   line   far end   size     duration   start
         u16    u16   u16    u16       float32  float32 s  u64 us since 1970; 0 is now

A line is its two ends, in registers 2 and 3. Where both ends are single digits, register 2 alone may hold them: 57 is
line 5-7. A 0 leaves a setting at its default.
"""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from gridbench.core.steps import Event

SIZE = 12
LARGEST_WORD = 0xFFFF
_LAYOUT = struct.Struct(">4H2fQ")
_WORDS = struct.Struct(f">{SIZE}H")


def can_carry(event: Event) -> bool:
    """Whether the registers can say all of it."""
    if event.as_command is None:
        return False
    carried = {*event.as_command[1:], *Event.model_fields}
    numbers = [getattr(event, event.as_command.bus, 0), *_encode_line(getattr(event, event.as_command.line, None))]
    return event.model_fields_set <= carried and max(numbers) <= LARGEST_WORD


def encode(event: Event, start_ns: int) -> list[int]:
    command = event.as_command
    assert command is not None
    bus = getattr(event, command.bus, None) or 0
    size = getattr(event, command.size, None) or 0
    ends = _encode_line(getattr(event, command.line, None))
    return list(_WORDS.unpack(_LAYOUT.pack(command.code, bus, *ends, size, event.for_s or 0, start_ns // 1000)))


def decode(words: Sequence[int], kinds: Mapping[str, type[Event]]) -> tuple[Event, int]:
    """One of these kinds of event, and its start. Raises ValueError if the registers hold none that is valid."""
    code, bus, line, far_end, size, duration_s, start_us = _LAYOUT.unpack(_WORDS.pack(*words))
    for name, kind in kinds.items():
        command = kind.as_command
        if command is None or command.code != code:
            continue
        carried = {
            command.bus: bus,
            command.line: _decode_line(line, far_end),
            command.size: _as_typed(size),
            "for_s": _as_typed(duration_s),
        }
        settings = {
            key: value for key, value in carried.items() if key and (value or kind.model_fields[key].is_required())
        }
        return kind.model_validate({"event": name, **settings}), start_us * 1000
    raise ValueError(f"no event has the code {code}")


def _encode_line(line: str | None) -> tuple[int, int]:
    if line is None:
        return 0, 0
    near_end, far_end = map(int, line.split("-"))
    if near_end < 10 and far_end < 10:
        return 10 * near_end + far_end, 0
    return near_end, far_end


def _decode_line(line: int, far_end: int) -> str:
    if far_end:
        return f"{line}-{far_end}"
    return "-".join(str(line)) if line else ""


def _as_typed(single: float) -> float:
    """8.1 rather than 8.1000004, which would end an event one sample late."""
    return float(str(np.float32(single)))
