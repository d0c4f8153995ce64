"""Packet captures as tables: of C37.118, or else of the devices of substations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.streams import implausible
from gridbench.core.words import listed
from gridbench.ingest.files import times
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.packets import PacketCapture
from gridbench.ingest.files.point_captures import PointCapture
from gridbench.ingest.files.table import Table
from gridbench.wire import c37118
from gridbench.wire.c37118 import Kind, PmuFrame
from gridbench.wire.frames import Garbage
from gridbench.wire.synchrophasors import CONFIGURATIONS, Configuration, ConfigurationReader, Pmu


def frames_in(path: Path, skipped: Counter[str]) -> Iterator[tuple[Configuration, PmuFrame]]:
    """Each data frame, with the configuration that was in force. `skipped` counts the rest, by reason."""
    return ((configuration, frame) for _, configuration, frame in _frames_by_sender(PacketCapture(path, skipped)))


def _frames_by_sender(capture: PacketCapture) -> Iterator[tuple[bytes, Configuration, PmuFrame]]:
    configurations: dict[tuple[bytes, int], Configuration] = {}
    skipped = capture.skipped
    for flow in capture.flows:
        sender, data = flow.sender, b"".join(payload.data for payload in flow.payloads)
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


def read_capture(path: Path, options: ReadOptions) -> Table:
    capture = PacketCapture(path, Counter())
    points = PointCapture(capture, options)
    capture.flows = points.other_flows
    pmus = None if options.map or options.device else _table_of_pmus(capture)
    if pmus is not None:
        if points.protocols:
            advice = f"to read that instead, {ask('map', 'FILE')}"
            pmus.doubts.append(f"It also holds {listed(points.protocols)}; {advice}.")
        return pmus
    if points.protocols:
        return points.table()
    if options.map or options.device:
        raise BadInput(f"{path}: holds no IEC 104, DNP3 or GOOSE, which are all that a map or a device is chosen for")
    if capture.skipped["no_configuration"]:
        raise BadInput(f"{path}: holds no C37.118 data; its data frames cannot be read without the CFG-2 before them")
    raise BadInput(f"{path}: holds no C37.118 data, and no IEC 104, DNP3 or GOOSE")


def _table_of_pmus(capture: PacketCapture) -> Table | None:
    """One row for each instant, with the PMUs that sent a frame for it."""
    path, skipped = capture.path, capture.skipped
    rows: defaultdict[tuple[str, Pmu], dict[int, tuple[float, ...]]] = defaultdict(dict)
    times_ns = list[int]()
    row_at: dict[int, int] = {}
    rates_hz = set()
    names = _PmuNames()
    for sender, configuration, frame in _frames_by_sender(capture):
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
        return None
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
