"""Damage to the frames of IEC 104, DNP3 and GOOSE, and the maps of the devices that send them."""

from gridbench.wire.dnp3 import application, link
from gridbench.wire.goose import ber, frames, members
from gridbench.wire.iec104 import apci

ODD_BYTES = (0, 1, 2, 5, 6, 0x17, 0x28, 0x64, 0x68, 0x7F, 0x80, 0x81, 0x84, 0xA2, 0xFE, 0xFF)
ODD_NUMBERS = (0, 1, 2, 2**31 - 1, 2**31, 2**32 - 1)
IEC104_TYPES = (1, 3, 9, 11, 13, 15, 30, 31, 34, 35, 36, 45, 46, 50, 58, 59, 63, 70, 100, 103)
IEC104_CAUSES = (3, 6, 7, 8, 10, 20, 44, 47, 0x47, 0x83)
DNP3_FUNCTIONS = (0, 1, 2, 3, 4, 5, 6, 13, 20, 21, 23, 129, 130)
DNP3_GROUPS = (1, 2, 3, 4, 10, 12, 20, 30, 32, 40, 41, 50, 51, 60, 80, 110)
DNP3_QUALIFIERS = (0, 1, 2, 6, 7, 8, 9, 0x10, 0x17, 0x28, 0x39, 0x5B)


def _points(types, address):
    return {f"{kind}_{place}": address(place) | {"type": kind} for place, kind in enumerate(sorted(4 * types))}


def _commands(address, **selecting):
    return {
        "lamp": address(0),
        "breaker": address(1) | {"type": "double", **selecting},
        "power": address(2) | {"type": "setpoint"},
    }


MAPS = {
    "iec104": {
        "points": _points(["float", "scaled", "normalised", "single", "double"], lambda n: {"address": 100 + n}),
        "commands": _commands(lambda n: {"address": 900 + n}, select=True, stamped=True),
    },
    "dnp3": {
        "points": _points(
            ["float", "float64", "int32", "int16", "binary", "double_bit"], lambda n: {"index": n, "scale": 1}
        ),
        "commands": _commands(lambda n: {"index": n}, select=True),
    },
    "goose": {
        "rate_hz": 10,
        "blocks": {
            name: {"gocb_ref": f"LD0/LLN0$GO${name}", "entries": entries, "vlan": 5}
            for name, entries in (("block0", 12), ("block1", 12), ("trips", 3))
        },
        "points": _points(
            ["float", "float64", "integer", "unsigned", "boolean", "dbpos"],
            lambda n: {"block": f"block{n % 2}", "entry": [n // 2, 0], "quality": [n // 2, 1], "time": [n // 2, 2]},
        ),
        "commands": _commands(lambda n: {"block": "trips", "entry": n}),
    },
}


def noisy(rng, data):
    """Damage that knows nothing of the protocol."""
    at, some = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 4, 16, 300])
    before, after = data[:at], data[at:]
    match rng.randrange(8):
        case 0 if after:
            return before + bytes([after[0] ^ 1 << rng.randrange(8)]) + after[1:]
        case 1:
            return before + bytes([rng.choice(ODD_BYTES)]) + after[1:]
        case 2:
            return before + bytes([rng.choice([0, 0xFF])]) * len(after[:some]) + after[some:]
        case 3:
            return before + after[some:]
        case 4:
            return before
        case 5:
            return before + after[:some] + after
        case 6:
            return rng.choice([b"", data + data])
    return before + rng.randbytes(some) + after


def _with_byte(data, at, byte):
    return data[:at] + bytes([byte]) + data[at + 1 :]


def _false_iec104(rng, frame):
    ((first, second, message),) = apci.ApduCutter().feed(frame)
    match rng.randrange(8):
        case 0:
            first = rng.choice([apci.STARTDT, apci.STARTED, apci.STOPDT, apci.TESTFR, 1, (first + 2) % 2**16])
        case 1:
            second = rng.choice([0, 1, (second + 2) % 2**16, 0xFFFE])
        case 2 | 3 if message:
            message = _with_byte(message, 0, rng.choice(IEC104_TYPES))
            if rng.random() < 0.7:  # one object, of a size that some type has
                element = rng.randbytes(rng.choice([1, 3, 5, 8, 12]))
                message = _with_byte(message, 1, rng.choice([1, 0x81]))[:9] + element
        case 4 if message:
            message = _with_byte(message, 2, rng.choice(IEC104_CAUSES))
        case _:
            message = noisy(rng, message)
    return apci.encode(first, second, message[: apci.LONGEST_ASDU])


def _dnp3_objects(rng):
    """A header, and often just as many bytes as it announces."""
    header = bytes([rng.choice(DNP3_GROUPS), rng.randrange(9), rng.choice(DNP3_QUALIFIERS)])
    objects = header + bytes(rng.choices([0, 0, 0, 1, 1, 2, 0xFF], k=4)) + rng.randbytes(100)
    try:
        return objects[: next(application.runs_in(objects, has_values=rng.random() < 0.8)).end]
    except ValueError:
        return objects[: rng.randrange(20)]


def _false_dnp3(rng, frame):
    (parts,) = link.LinkFramer().feed(frame)
    data = parts.data
    objects_at = 5 if data[2:3] >= bytes([application.RESPONSE]) else 3
    match rng.randrange(9):
        case 0:
            parts = parts._replace(control=rng.randrange(256))
        case 1:
            parts = parts._replace(source=rng.choice([0, 7, 0xFFFF]))
        case 2:
            data = _with_byte(data, rng.randrange(5), rng.randrange(256))  # the controls and the indications
        case 3:
            data = _with_byte(data, 2, rng.choice(DNP3_FUNCTIONS))
        case 4 | 5 | 6:
            before, after = rng.choice([data, data[:objects_at]]), rng.choice([b"", data[objects_at:]])
            data = before + _dnp3_objects(rng) + after
        case _:
            data = noisy(rng, data)
    return parts._replace(data=data[: link.SEGMENT_BYTES + 1]).encode()


def _false_goose(rng, frame):
    message = frames.decode(frame)
    match rng.randrange(8):
        case 0 | 1:
            field = rng.choice(["st_num", "sq_num", "time_to_live_ms", "conf_rev", "entries", "time_ns"])
            change = {field: rng.choice([*ODD_NUMBERS, getattr(message, field) + 2])}
        case 2:
            change = {rng.choice(["is_simulated", "needs_commissioning"]): True, "source": rng.randbytes(6)}
        case 3:
            change = {"gocb_ref": rng.choice(["", "x" * 200, "LD0/LLN0$GO$block0", "LD0/LLN0$GO$trips"])}
        case 4:
            data = message.data
            for _ in range(rng.choice([1, 11, 200])):
                data = ber.encoded(members.STRUCTURE, data)
            change = {"data": data}
        case 5:
            change = {"data": noisy(rng, message.data)}
        case _:
            found = members.members_of(message.data)
            position = rng.choice(list(found))
            tag, content = found[position]
            other = ber.Element(rng.choice([tag, tag, rng.randrange(0x81, 0x92)]), noisy(rng, content))
            same_size = ber.Element(tag, content[:1] + bytes(rng.choices(ODD_BYTES, k=len(content[1:]))))
            change = {"data": members.data_of(found | {position: rng.choice([other, same_size])})}
    return frames.encode(message._replace(**change))


def falsified(kind, rng, frame):
    """Damaged contents, inside lengths and CRCs that are right."""
    return {"iec104": _false_iec104, "dnp3": _false_dnp3, "goose": _false_goose}[kind](rng, frame)


def detectably_damaged(kind, rng, frame):
    """Damage that the protocol is sure to show. Only DNP3 has a checksum."""
    if kind == "dnp3":
        at = rng.randrange(len(frame))
        return _with_byte(frame, at, frame[at] ^ rng.randrange(1, 256))
    if kind == "goose":
        return frame[: rng.randrange(1, len(frame))]
    ((first, second, message),) = apci.ApduCutter().feed(frame)
    return apci.encode(first, second, message[: rng.randrange(len(message))] if message else b"\0")
