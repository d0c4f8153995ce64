"""The objects that carry commands. Each ends in a status, which the device fills in as it echoes them.

relay output block: code | count | on time (4) | off time (4) | status        analog output: value | status
"""

import math
import struct
from typing import NamedTuple

from gridbench.wire.dnp3.application import INDEXED_8, INDEXED_16, UnknownDnp3Object, runs_in
from gridbench.wire.dnp3.inputs import INTEGERS, NUMBER_CODES, NumberType
from gridbench.wire.dnp3.maps import Dnp3Command, command_key

RELAY_OUTPUT, ANALOG_OUTPUT = 12, 41  # groups
RELAY_BLOCK = struct.Struct("<BBIIB")
PULSE_ON, LATCH_ON, LATCH_OFF, CLOSE, TRIP = 0x01, 0x03, 0x04, 0x41, 0x81
_VALUES = {PULSE_ON: 1.0, LATCH_ON: 1.0, CLOSE: 1.0, LATCH_OFF: 0.0, TRIP: 0.0}
_FORMATS: dict[int, NumberType] = {1: "int32", 2: "int16", 3: "float", 4: "float64"}

ACCEPTED, TIMED_OUT, NOT_SELECTED, NOT_SUPPORTED, TOO_MANY = 0, 1, 2, 4, 8
_REFUSALS = {
    TIMED_OUT: "the select had run out",
    NOT_SELECTED: "it was not selected first",
    3: "the command is badly formed",
    NOT_SUPPORTED: "the point does not support it",
    5: "the point is already active",
    6: "a fault of its hardware",
    7: "it is under local control",
    TOO_MANY: "too many operations",
    9: "not authorised",
    10: "its automation inhibits it",
    11: "it is too busy",
    12: "the value is out of range",
    13: "a device behind it is under local control",
    14: "that is already done",
    15: "it is blocked",
    16: "it was cancelled",
    17: "another master has blocked it",
    18: "a device behind it has failed",
    126: "the point does not take part",
}


class OutputControl(NamedTuple):
    point: int  # its index
    is_setpoint: bool
    value: float  # NaN if it is no single switching, or no number
    is_bare_pulse: bool  # it says neither trip nor close
    status_at: int  # in the fragment's objects

    @property
    def key(self) -> int:
        return command_key(self.point, self.is_setpoint)


def refusal_in_words(status: int) -> str:
    return f"{_REFUSALS.get(status, 'it gives no known cause')}, status {status}"


def encode(command: Dnp3Command, value: float) -> bytes:
    if command.type == "setpoint":
        group, variation = ANALOG_OUTPUT, next(number for number, one in _FORMATS.items() if one == command.format)
        number = round(value) if command.format in INTEGERS else value
        body = struct.pack(f"<{NUMBER_CODES[command.format]}B", number, ACCEPTED)
    elif command.type == "double":
        group, variation = RELAY_OUTPUT, 1
        body = RELAY_BLOCK.pack(CLOSE if value else TRIP, 1, round(1000 * command.pulse_s), 0, ACCEPTED)
    else:
        group, variation = RELAY_OUTPUT, 1
        body = RELAY_BLOCK.pack(LATCH_ON if value else LATCH_OFF, 1, 0, 0, ACCEPTED)
    if command.index < 256:
        return struct.pack("<BBBBB", group, variation, INDEXED_8, 1, command.index) + body
    return struct.pack("<BBBHH", group, variation, INDEXED_16, 1, command.index) + body


def controls_in(objects: bytes) -> list[OutputControl]:
    """Raises ValueError."""
    controls = []
    for run in runs_in(objects):
        is_setpoint = run.group == ANALOG_OUTPUT
        if not (is_setpoint or (run.group, run.variation) == (RELAY_OUTPUT, 1)):
            raise UnknownDnp3Object
        if not (run.length and run.index_bytes):
            raise ValueError("a command names its point")
        size = len(run.body) // run.length
        for end in range(size, len(run.body) + 1, size):
            raw = run.body[end - size : end]
            index, body = int.from_bytes(raw[: run.index_bytes], "little"), raw[run.index_bytes :]
            code = None
            if is_setpoint:
                value = float(struct.unpack_from(f"<{NUMBER_CODES[_FORMATS[run.variation]]}", body)[0])
            else:
                code, count, *_ = RELAY_BLOCK.unpack(body)
                value = _VALUES.get(code, math.nan) if count == 1 else math.nan
            status_at = run.end - len(run.body) + end - 1
            controls.append(OutputControl(index, is_setpoint, value, code == PULSE_ON, status_at))
    if not controls:
        raise ValueError("a request to operate holds a command")
    return controls


def echo(objects: bytes, controls: list[OutputControl], status: int) -> bytes:
    echoed = bytearray(objects)
    for control in controls:
        echoed[control.status_at] = status
    return bytes(echoed)
