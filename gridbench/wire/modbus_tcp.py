"""Just enough of Modbus TCP to change values in a reply, and to tell what a request writes.

transaction(2) protocol(2) length(2) device(1) function(1) data
"""

import struct
from typing import NamedTuple

from gridbench.wire.registers import BIT_TABLES, Read, Registers, Table

_TABLES: dict[int, Table] = {1: "coil", 2: "discrete", 3: "holding", 4: "input", 23: "holding"}
_ONLY_READ = (1, 2, 3, 4, 7, 11, 12, 17, 20, 24, 43)
_VALUES_AT = 9
MAX_LENGTH = 254
WRITE_COIL, WRITE_REGISTER, WRITE_COILS, WRITE_REGISTERS, MASK_WRITE, READ_AND_WRITE = 5, 6, 15, 16, 22, 23


class RegisterWrite(NamedTuple):
    table: Table
    address: int
    values: tuple[int, ...]  # empty for a mask, whose result only the device knows

    @property
    def keys(self) -> list[tuple[Table, int]]:
        return [(self.table, self.address + offset) for offset in range(len(self.values) or 1)]

    @property
    def registers(self) -> Registers:
        return dict(zip(self.keys, self.values, strict=False))


class Request(NamedTuple):
    device_id: int
    function: int
    read: Read | None
    write: RegisterWrite | None  # None also where it is malformed, or its function names no registers

    @property
    def may_write(self) -> bool:
        return self.function not in _ONLY_READ


def cut(pending: bytes) -> tuple[bytes, bytes] | None:
    """A whole frame and the rest, or None while more is needed. Raises ValueError if this is not Modbus."""
    if len(pending) < 6:
        return None
    protocol, length = struct.unpack_from(">HH", pending, 2)
    if protocol != 0 or not 2 <= length <= MAX_LENGTH:
        raise ValueError("not a Modbus TCP frame")
    return (pending[: 6 + length], pending[6 + length :]) if len(pending) >= 6 + length else None


def parse_request(frame: bytes) -> Request:
    function = frame[7]
    read = (
        Read(_TABLES[function], *struct.unpack_from(">HH", frame, 8))
        if function in _TABLES and len(frame) >= 12
        else None
    )
    return Request(frame[6], function, read, _parse_write(function, frame[8:]))


def _parse_write(function: int, data: bytes) -> RegisterWrite | None:
    if function == READ_AND_WRITE:
        function, data = WRITE_REGISTERS, data[4:]
    if len(data) < 4:
        return None
    address, number = struct.unpack_from(">HH", data)  # a single value, or the count of several
    if function == WRITE_COIL and len(data) == 4:
        return RegisterWrite("coil", address, (1 if number else 0,))
    if function == WRITE_REGISTER and len(data) == 4:
        return RegisterWrite("holding", address, (number,))
    if function == MASK_WRITE and len(data) == 6:
        return RegisterWrite("holding", address, ())
    values = data[5:]
    if not values or data[4] != len(values):
        return None
    if function == WRITE_COILS and len(values) == (number + 7) // 8:
        return RegisterWrite("coil", address, _bits(values, number))
    if function == WRITE_REGISTERS and len(values) == 2 * number:
        return RegisterWrite("holding", address, struct.unpack(f">{number}H", values))
    return None


def _bits(data: bytes, count: int) -> tuple[int, ...]:
    return tuple(data[n // 8] >> n % 8 & 1 for n in range(count))


def is_exception(reply: bytes) -> bool:
    return bool(reply[7] & 0x80)


def refusal(request: bytes) -> bytes:
    """Exception 1, "illegal function"."""
    return request[:4] + struct.pack(">HBBB", 3, request[6], request[7] | 0x80, 1)


def values_of(reply: bytes, read: Read) -> Registers:
    """Empty for an exception, or for a reply of the wrong size."""
    data = reply[_VALUES_AT:]
    bits = read.table in BIT_TABLES
    if is_exception(reply) or len(data) != ((read.size + 7) // 8 if bits else 2 * read.size):
        return {}
    words = _bits(data, read.size) if bits else struct.unpack(f">{read.size}H", data)
    return {(read.table, read.address + offset): word for offset, word in enumerate(words)}


def with_values(reply: bytes, read: Read, values: Registers) -> bytes:
    changed = bytearray(reply)
    for (_, address), word in values.items():
        offset = address - read.address
        if read.table in BIT_TABLES:
            at, mask = _VALUES_AT + offset // 8, 1 << offset % 8
            changed[at] = changed[at] & ~mask | mask * word
        else:
            struct.pack_into(">H", changed, _VALUES_AT + 2 * offset, word)
    return bytes(changed)
