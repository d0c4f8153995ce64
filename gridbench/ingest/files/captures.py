"""Packet captures of C37.118, as tables."""

import io
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dpkt
import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.streams import implausible
from gridbench.ingest.files import times
from gridbench.ingest.files.cells import read_bytes
from gridbench.ingest.files.table import Table
from gridbench.wire import c37118
from gridbench.wire.c37118 import Kind, PmuFrame
from gridbench.wire.frames import Garbage
from gridbench.wire.synchrophasors import CONFIGURATIONS, Configuration, ConfigurationReader, Pmu

# By the capture's link type: Ethernet, BSD loopback, raw IP, and Linux's two "cooked" forms.
_LINKS = {1: dpkt.ethernet.Ethernet, 0: dpkt.loopback.Loopback, 101: dpkt.ip.IP, 113: dpkt.sll.SLL, 276: dpkt.sll2.SLL2}


def _flows(path: Path, skipped: Counter[str]) -> Iterator[tuple[bytes, bytes]]:
    """The sender and the bytes of each direction of each conversation, in order and without retransmissions."""
    segments: defaultdict[tuple[Any, ...], list[tuple[int, bytes]]] = defaultdict(list)
    try:
        reader = dpkt.pcap.UniversalReader(io.BytesIO(read_bytes(path)))
        if (link := _LINKS.get(reader.datalink())) is None:
            raise BadInput(f"{path}: its link type {reader.datalink()} is not supported; capture on Ethernet")
    except (ValueError, dpkt.UnpackError):
        raise BadInput(f"{path}: not a pcap or pcapng file") from None
    try:
        for _, data in reader:
            packet = _network_layer(link, data)
            if isinstance(inner := getattr(packet, "data", None), dpkt.tcp.TCP | dpkt.udp.UDP) and inner.data:
                flow = segments[packet.src, inner.sport, packet.dst, inner.dport, packet.p]
                following = flow[-1][0] + len(flow[-1][1]) if flow else 0
                flow.append((getattr(inner, "seq", following), inner.data))
    except (dpkt.UnpackError, struct.error):
        pass  # a capture that was cut off in its last packet
    for (sender, *_), flow in segments.items():
        yield sender, _reassembled([((seq - flow[0][0] + 2**31) % 2**32 - 2**31, data) for seq, data in flow], skipped)


def _reassembled(segments: list[tuple[int, bytes]], skipped: Counter[str]) -> bytes:
    """Where two segments mostly claim the same place with different bytes, the first captured wins, as in Wireshark."""
    stream = bytearray()
    reached = -(2**31)
    last_at = last_number = 0
    for start, number, data in sorted((start, number, data) for number, (start, data) in enumerate(segments)):
        at = len(stream) - max(0, reached - start)
        repeated = min(max(0, reached - start), len(data))
        if stream[at : at + repeated] == data[:repeated]:
            data, start = data[repeated:], start + repeated
        elif 2 * repeated > len(data):
            skipped["contradicting_segment"] += len(data) > 1  # one byte is only a keep-alive
            if number > last_number:
                continue
            del stream[last_at:]
        if data:
            last_at = len(stream)
            last_number = number
            reached = start + len(data)
            stream += data
    return bytes(stream)


def _network_layer(link: Any, data: bytes) -> Any:
    try:
        packet = link(data)
    except dpkt.UnpackError:
        return None
    return packet if link is dpkt.ip.IP else packet.data


def frames_in(path: Path, skipped: Counter[str]) -> Iterator[tuple[Configuration, PmuFrame]]:
    """Each data frame, with the configuration that was in force. `skipped` counts the rest, by reason."""
    return ((configuration, frame) for _, configuration, frame in _frames_by_sender(path, skipped))


def _frames_by_sender(path: Path, skipped: Counter[str]) -> Iterator[tuple[bytes, Configuration, PmuFrame]]:
    configurations: dict[tuple[bytes, int], Configuration] = {}
    for sender, data in _flows(path, skipped):
        decoder, reader = c37118.PmuDecoder(), ConfigurationReader()
        pieces = [*decoder.feed(data), *decoder.finish()]
        if not any(isinstance(piece, PmuFrame) for piece in pieces):
            continue  # some other protocol
        for piece in pieces:
            if isinstance(piece, Garbage):
                skipped[piece.reason] += 1
            elif isinstance(piece, PmuFrame) and piece.kind in CONFIGURATIONS:
                try:
                    if described := reader.take(piece):
                        configurations[sender, piece.idcode] = described
                except ValueError:
                    skipped["bad_configuration"] += 1
            elif isinstance(piece, PmuFrame) and piece.kind == Kind.DATA:
                if configuration := configurations.get((sender, piece.idcode)):
                    yield sender, configuration, piece
                else:
                    skipped["no_configuration"] += 1


class _PmuNames:
    """Keeps apart PMUs that have one ID code, as they do when nobody has changed the maker's."""

    def __init__(self) -> None:
        self._numbers: defaultdict[str, dict[tuple[bytes, str], int]] = defaultdict(dict)

    def of(self, code: str, sender: bytes, station: str) -> str:
        earlier = self._numbers[code]
        number = earlier.setdefault((sender, station), len(earlier))
        return f"{code}_{number + 1}" if number else code


def read_capture(path: Path) -> Table:
    """One row for each instant, with the PMUs that sent a frame for it."""
    skipped: Counter[str] = Counter()
    rows: defaultdict[tuple[str, Pmu], dict[int, tuple[float, ...]]] = defaultdict(dict)
    times_ns = list[int]()
    row_at: dict[int, int] = {}
    rates_hz = set()
    names = _PmuNames()
    for sender, configuration, frame in _frames_by_sender(path, skipped):
        if (measurements := configuration.measure(frame)) is None:
            skipped["wrong_size"] += 1
            continue
        time_ns = configuration.time_ns(frame)
        described = zip(configuration.names, configuration.pmus, strict=True)
        keys = [(names.of(code, sender, pmu.station), pmu) for code, pmu in described]
        if time_ns not in row_at or row_at[time_ns] in rows[keys[0]]:
            row_at[time_ns] = len(times_ns)
            times_ns.append(time_ns)
        for (name, pmu), measurement in zip(keys, measurements, strict=True):
            rows[name, pmu][row_at[time_ns]] = pmu.values(measurement)
        rates_hz.add(configuration.rate_hz)
    if not times_ns:
        needs = "; its data frames cannot be read without the CFG-2 before them" if skipped["no_configuration"] else ""
        raise BadInput(f"{path}: holds no C37.118 data{needs}")
    table = Table(path, np.arange(len(times_ns)) + 1, time_ns=np.array(times_ns), read_as=["a capture of C37.118"])
    several = len({name for name, _ in rows}) > 1
    table.is_sparse = several
    table.is_of_pmus = True
    for (name, pmu), measured in rows.items():
        values = np.array(list(measured.values()))
        if (impossible := implausible(values[:, 0], pmu.nominal_hz)).any():
            values[impossible, 0] = np.nan
            table.read_as.append(f"{impossible.sum():,} impossible frequencies of PMU {name} taken as missing")
        for channel, column in zip(pmu.channels, values.T, strict=True):
            title = f"{name}.{channel.name}" if several else channel.name
            table.numbers.setdefault(title, np.full(len(times_ns), np.nan))[list(measured)] = column
            table.units |= {title: channel.unit} if channel.unit else {}
    table.read_as += [f"{count:,} left out as {reason}" for reason, count in skipped.items() if count]
    table.sort_by_time()
    table.rate_hz = rates_hz.pop() if len(rates_hz) == 1 else times.rate_of(np.sort(times_ns))
    return table
