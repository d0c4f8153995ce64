"""The conversations in a packet capture, each direction in its order and with its times."""

import contextlib
import io
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

import dpkt

from gridbench.core.clock import MICROSECOND_NS
from gridbench.core.errors import BadInput
from gridbench.ingest.files.cells import read_bytes
from gridbench.wire.goose.frames import is_goose

# By the capture's link type: Ethernet, BSD loopback, raw IP, and Linux's two "cooked" forms.
ETHERNET, COOKED, COOKED_2 = 1, 113, 276
_LINKS = {
    ETHERNET: dpkt.ethernet.Ethernet,
    0: dpkt.loopback.Loopback,
    101: dpkt.ip.IP,
    COOKED: dpkt.sll.SLL,
    COOKED_2: dpkt.sll2.SLL2,
}
# dpkt decodes every layer that it knows, and has no one error for a damaged one.
_DAMAGE = (dpkt.Error, struct.error, ValueError, LookupError, AttributeError, TypeError, RecursionError)
LAST_TIME_S = 2**32
SEQUENCES = 2**32
MICROSECONDS = b"\x06"  # as a resolution of time in pcapng


class Payload(NamedTuple):
    time_ns: int
    data: bytes
    follows_hole: bool = False  # the capture lacks bytes that were sent just before


class _Segment(NamedTuple):
    sequence: int
    time_ns: int
    data: bytes


@dataclass
class Flow:
    """One direction of one connection."""

    sender: bytes
    port: int
    first_sequence: int | None = None  # that of its SYN
    segments: list[_Segment] = field(default_factory=list)
    payloads: list[Payload] = field(default_factory=list)

    @property
    def address(self) -> str:
        host = ip_address(self.sender)
        return f"{host}:{self.port}" if host.version == 4 else f"[{host}]:{self.port}"


class PacketCapture:
    """`skipped` counts what cannot be read, by reason."""

    def __init__(self, path: Path, skipped: Counter[str]) -> None:
        self.path, self.skipped = path, skipped
        self.flows: list[Flow] = []
        self.goose_frames: list[Payload] = []
        self._open: dict[tuple[Any, ...], Flow] = {}
        for link_type, time_ns, data in self._packets():
            if is_goose(frame := _as_ethernet(link_type, data)):
                self.goose_frames.append(Payload(time_ns, frame))
            else:
                self._take(_network_layer(_LINKS[link_type], data), time_ns)
        self.flows = [flow for flow in self.flows if flow.segments]
        for flow in self.flows:
            flow.payloads, flow.segments = _reassembled(flow.segments, skipped), []

    def _packets(self) -> Iterator[tuple[int, int, bytes]]:
        file = io.BytesIO(read_bytes(self.path))
        try:
            reader = dpkt.pcap.UniversalReader(file)
        except _DAMAGE:
            raise BadInput(f"{self.path}: not a pcap or pcapng file") from None
        if (link_type := reader.datalink()) not in _LINKS:
            raise BadInput(f"{self.path}: its link type {link_type} is not supported; capture on Ethernet")
        if isinstance(reader, dpkt.pcapng.Reader) and len(_kinds_of_interface(file.getvalue())) > 1:
            cause = "its interfaces differ in their link type or their resolution of time"
            raise BadInput(f"{self.path}: {cause}; save the packets of one interface as a file of their own")
        try:
            for time_s, data in reader:
                if 0 <= time_s < LAST_TIME_S:
                    yield link_type, round(time_s * 1_000_000) * MICROSECOND_NS, data
                else:
                    self.skipped["impossible_time"] += 1
        except _DAMAGE:
            self.skipped["damaged_end_of_file"] += 1

    def _take(self, packet: Any, time_ns: int) -> None:
        inner = getattr(packet, "data", None)
        if not (isinstance(packet, dpkt.ip.IP | dpkt.ip6.IP6) and isinstance(inner, dpkt.tcp.TCP | dpkt.udp.UDP)):
            return
        is_tcp = isinstance(inner, dpkt.tcp.TCP)
        if not is_tcp and is_goose(inner.data):  # as gridbench's own emulator sends it
            self.goose_frames.append(Payload(time_ns, inner.data))
            return
        ends = packet.src, inner.sport, packet.dst, inner.dport, is_tcp
        flow = self._open.get(ends)
        opening = inner.seq if is_tcp and inner.flags & dpkt.tcp.TH_SYN else None
        if flow is None or opening not in (None, flow.first_sequence):  # two connections may have the same ports
            flow = self._open[ends] = Flow(packet.src, inner.sport, opening)
            self.flows.append(flow)
        if inner.data:
            following = flow.segments[-1].sequence + len(flow.segments[-1].data) if flow.segments else 0
            flow.segments.append(_Segment(inner.seq if is_tcp else following, time_ns, inner.data))


def _kinds_of_interface(pcapng: bytes) -> set[tuple[int, bytes]]:
    """Their link types and resolutions of time. dpkt would read every packet by those of the first."""
    is_little = pcapng[8:12] == struct.pack("<I", dpkt.pcapng.BYTE_ORDER_MAGIC)
    head = struct.Struct("<II" if is_little else ">II")
    described = dpkt.pcapng.InterfaceDescriptionBlockLE if is_little else dpkt.pcapng.InterfaceDescriptionBlock
    kinds, at = set(), 0
    with contextlib.suppress(*_DAMAGE):  # which the reader of packets counts
        while at < len(pcapng):
            block_type, length = head.unpack_from(pcapng, at)
            if block_type == dpkt.pcapng.PCAPNG_BT_IDB:
                interface = described(pcapng[at : at + length])
                options = {option.code: option.data for option in interface.opts}
                kinds.add((interface.linktype, options.get(dpkt.pcapng.PCAPNG_OPT_IF_TSRESOL, MICROSECONDS)))
            at += max(length, head.size)
    return kinds


def _as_ethernet(link_type: int, data: bytes) -> bytes:
    """A cooked header keeps a frame's source and type, and not its destination."""
    if link_type == COOKED:
        return bytes(6) + data[6:12] + data[14:]
    if link_type == COOKED_2:
        return bytes(6) + data[12:18] + data[:2] + data[20:]
    return data if link_type == ETHERNET else b""


def _network_layer(link: Any, data: bytes) -> Any:
    try:
        packet = link(data)
    except _DAMAGE:
        return None
    return packet if link is dpkt.ip.IP else packet.data


def _reassembled(segments: list[_Segment], skipped: Counter[str]) -> list[Payload]:
    """Where two segments mostly claim the same place with different bytes, the first captured wins, as in Wireshark."""
    half, origin = SEQUENCES // 2, segments[0].sequence
    starts = [(one.sequence - origin + half) % SEQUENCES - half for one in segments]
    stream = bytearray()
    payloads: list[Payload] = []
    reached = -half
    last_number = 0
    for number in sorted(range(len(segments)), key=starts.__getitem__):
        start, (_, time_ns, data) = starts[number], segments[number]
        follows_hole = bool(payloads) and start > reached
        at = len(stream) - max(0, reached - start)
        repeated = min(max(0, reached - start), len(data))
        if stream[at : at + repeated] == data[:repeated]:
            data, start = data[repeated:], start + repeated
        elif 2 * repeated > len(data):
            if len(data) > 1:  # one byte is only a keep-alive
                skipped["contradicting_segment"] += 1
            if number > last_number:
                continue
            replaced = payloads.pop()
            follows_hole = replaced.follows_hole
            del stream[-len(replaced.data) :]
        if data:
            last_number, reached = number, start + len(data)
            stream += data
            payloads.append(Payload(time_ns, data, follows_hole))
    return payloads
