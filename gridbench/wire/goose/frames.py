"""One message in one Ethernet frame. Decoding needs no session, so it serves for the frames of a capture too.

destination (6) | source (6) | [81 00, priority and VLAN (2)] | 88 B8 | APPID (2) | length (2) | reserved (4) | PDU
"""

import struct
from typing import NamedTuple

from gridbench.wire.frames import Garbage
from gridbench.wire.goose import ber
from gridbench.wire.goose.ber import BadEncoding
from gridbench.wire.goose.members import decode_time, encode_time

ETHER_TYPE, VLAN_TYPES = 0x88B8, (b"\x81\x00", b"\x88\xa8")
HEADER = struct.Struct(">HHHH")
SIMULATED = 0x8000  # of the first reserved word
LEAST_FRAME_BYTES, MOST_FRAME_BYTES = 60, 1514  # without a VLAN tag
PDU, ALL_DATA = 0x61, 0xAB
GOCB_REF, TIME_TO_LIVE, DAT_SET, GO_ID, TIME, ST_NUM, SQ_NUM, SIMULATION, CONF_REV, NDS_COM, ENTRIES = range(0x80, 0x8B)
COUNTERS = 2**32


class GooseMessage(NamedTuple):
    destination: bytes
    source: bytes
    app_id: int
    gocb_ref: str
    time_to_live_ms: int
    dat_set: str
    go_id: str
    time_ns: int  # of the change, and not of the repeat
    st_num: int
    sq_num: int
    conf_rev: int
    entries: int
    data: bytes  # `members_of` decodes it, which a repeat does not need
    is_simulated: bool = False
    needs_commissioning: bool = False
    vlan: int | None = None
    priority: int = 4


def is_goose(frame: bytes) -> bool:
    at = _type_at(frame)
    return int.from_bytes(frame[at : at + 2], "big") == ETHER_TYPE


def _type_at(frame: bytes) -> int:
    at = 12
    while frame[at : at + 2] in VLAN_TYPES:
        at += 4
    return at


def decode(frame: bytes) -> GooseMessage | Garbage:
    """Decode any bytes at all. Padding and trailers, such as that of PRP, are passed over."""
    if not is_goose(frame):
        return Garbage("not_goose", frame)
    try:
        return _message(frame, _type_at(frame) + 2)
    except (BadEncoding, KeyError, struct.error):
        return Garbage("malformed", frame)


def _message(frame: bytes, start: int) -> GooseMessage:
    app_id, length, reserved, _ = HEADER.unpack_from(frame, start)
    if start + length > len(frame):
        raise BadEncoding("the frame is cut short")
    fields = dict(ber.elements(dict(ber.elements(frame[start + HEADER.size : start + length]))[PDU]))
    if len(fields[TIME]) != 8:
        raise BadEncoding("a time has 8 bytes")
    message = GooseMessage(
        destination=frame[:6],
        source=frame[6:12],
        app_id=app_id,
        gocb_ref=_text(fields[GOCB_REF]),
        time_to_live_ms=_counter(fields[TIME_TO_LIVE]),
        dat_set=_text(fields[DAT_SET]),
        go_id=_text(fields.get(GO_ID, b"")),
        time_ns=decode_time(fields[TIME]),
        st_num=_counter(fields[ST_NUM]),
        sq_num=_counter(fields[SQ_NUM]),
        conf_rev=_counter(fields[CONF_REV]),
        entries=_counter(fields[ENTRIES]),
        data=fields[ALL_DATA],
        is_simulated=any(fields.get(SIMULATION, b"")) or bool(reserved & SIMULATED),
        needs_commissioning=any(fields.get(NDS_COM, b"")),
    )
    if frame[12:14] not in VLAN_TYPES:
        return message
    tag = int.from_bytes(frame[14:16], "big")
    return message._replace(vlan=tag & 0xFFF, priority=tag >> 13)


def _text(content: bytes) -> str:
    if not (content.isascii() and content.decode().isprintable()):
        raise BadEncoding("a name is not a visible string")
    return content.decode()


def _counter(content: bytes) -> int:
    number = int.from_bytes(content, "big")
    if not content or number >= COUNTERS:
        raise BadEncoding("a counter has 32 bits")
    return number


def encode(message: GooseMessage) -> bytes:
    fields = {
        GOCB_REF: message.gocb_ref.encode(),
        TIME_TO_LIVE: ber.integer(message.time_to_live_ms),
        DAT_SET: message.dat_set.encode(),
        GO_ID: message.go_id.encode(),
        TIME: encode_time(message.time_ns).content,
        ST_NUM: ber.integer(message.st_num),
        SQ_NUM: ber.integer(message.sq_num),
        SIMULATION: b"\xff" if message.is_simulated else b"\x00",
        CONF_REV: ber.integer(message.conf_rev),
        NDS_COM: b"\xff" if message.needs_commissioning else b"\x00",
        ENTRIES: ber.integer(message.entries),
        ALL_DATA: message.data,
    }
    if not message.go_id:
        del fields[GO_ID]
    pdu = ber.encoded(PDU, b"".join(ber.encoded(tag, content) for tag, content in fields.items()))
    tag = b"" if message.vlan is None else VLAN_TYPES[0] + struct.pack(">H", message.priority << 13 | message.vlan)
    header = HEADER.pack(message.app_id, HEADER.size + len(pdu), SIMULATED if message.is_simulated else 0, 0)
    frame = message.destination + message.source + tag + struct.pack(">H", ETHER_TYPE) + header + pdu
    return frame.ljust(LEAST_FRAME_BYTES, b"\0")


def address_in_words(address: bytes) -> str:
    return address.hex(":").upper()
