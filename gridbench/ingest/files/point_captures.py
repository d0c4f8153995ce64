"""Captures of IEC 104, DNP3 and GOOSE as tables. Rows are made as a live source makes them, by the packets' times."""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document
from gridbench.core.streams import MAX_CHANNELS
from gridbench.core.words import counted, listed, listed_briefly
from gridbench.ingest.files.cells import check_cells, check_rows
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.overheard import (
    DNP3,
    GOOSE,
    HOLE,
    MAP_KINDS,
    Conversations,
    HeardDevice,
    UnbrokenStretch,
    messages_by_publisher,
    subscribed,
)
from gridbench.ingest.files.packets import PacketCapture
from gridbench.ingest.files.table import Table
from gridbench.ingest.points.rows import ROUNDING_NS, HeldPoints, PointRow
from gridbench.ingest.points.source import USUAL_WAIT_S
from gridbench.wire.dnp3.inputs import CUTS
from gridbench.wire.goose.discovery import map_of
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.points.maps import MappedPoint, PointMap
from gridbench.wire.points.records import INVALID, TEST, AllRead, Updates

USUAL_RATE_HZ = 10.0
USUAL_EXPIRE_S = 30.0  # an idle link of IEC 104 is tested every 20 s
REMARKABLE_SILENCE_NS = 3 * SECOND_NS  # after which a live source gives up
FIRST_READ_WITHIN_NS = 2 * SECOND_NS  # a later full read is no part of opening the connection
WAIT_NS = to_ns(USUAL_WAIT_S)


class _HeldRows(NamedTuple):
    """The rows of one stretch."""

    names: list[str]
    time_ns: Ints
    values: Floats  # (rows, names)


class PointCapture:
    def __init__(self, capture: PacketCapture, options: ReadOptions) -> None:
        self._path, self._skipped, self._options = capture.path, capture.skipped, options
        self._heard = Conversations(capture.flows, to_ns(options.expire_s or USUAL_EXPIRE_S), capture.skipped)
        self._publishers = messages_by_publisher(capture.goose_frames, capture.skipped)
        self.other_flows = self._heard.other_flows
        self.protocols = [*sorted(self._heard.requests), *([GOOSE] if capture.goose_frames else [])]
        self._read_as = [f"a capture of {listed(self.protocols)}"] if self.protocols else []
        self._doubts: list[str] = []
        self._flags: Counter[str] = Counter()

    def table(self) -> Table:
        devices = [self._mapped_device()] if self._options.map else list(self._unmapped_devices())
        devices = [device for device in devices if device.stretches]
        if not devices:
            cause = "; ".join([*self._read_as, *self._counts(), *self._doubts])
            raise BadInput(f"{self._path}: holds no values that gridbench can read ({cause.rstrip('.')})")
        layouts = [device.layout or self._found_map(device) for device in devices]
        rate_hz = self._options.rate_hz or (layouts[0].rate_hz if self._options.map else USUAL_RATE_HZ)
        table = self._joined(devices, layouts, rate_hz)
        self._remark_on_silence(devices)
        table.read_as = [*self._read_as, f"held values, in rows at {rate_hz:g} Hz", *self._counts()]
        table.doubts = list(dict.fromkeys(self._doubts))
        return table

    def _wanted(self, names: list[str]) -> list[str]:
        wanted = self._options.device
        if wanted is None:
            return names
        everyone = [*(device.name for device in self._heard.devices), *self._publishers]
        if wanted not in everyone:
            raise BadInput(f"{self._path}: {unknown('device', wanted, everyone)}")
        return [name for name in names if name == wanted]

    def _unmapped_devices(self) -> Iterator[HeardDevice]:
        yield from (device for device in self._heard.devices if self._wanted([device.name]))
        for name in self._wanted(list(self._publishers)):
            messages = self._publishers[name]
            found = map_of(message for _, message in messages)
            try:
                layout = Document(found, name).parse(GooseMap)
            except BadInput:
                self._skipped["unreadable_data_set"] += len(messages)
                continue
            self._read_as += [f"{name}: {block} is {one.gocb_ref}" for block, one in layout.blocks.items()]
            yield HeardDevice(GOOSE, name, list(subscribed(layout, messages, self._skipped, self._doubts)), layout)

    def _found_map(self, device: HeardDevice) -> PointMap:
        """Name each point by its address. One that came as several types has the widest."""
        kinds: dict[int, str] = {}
        for updates in _updates_in(device.stretches):
            narrower = [kind for kind, wider in CUTS.items() if updates.kind in wider]
            kinds |= {one.key: updates.kind for one in updates.updates if kinds.get(one.key) in (None, *narrower)}
        kind = MAP_KINDS[device.protocol]
        if len(kinds) > MAX_CHANNELS:
            raise BadInput(f"{self._path}: {device.name} has over {MAX_CHANNELS:,} points; {ask('map', 'FILE')}")
        points: dict[str, MappedPoint] = {}
        for name, entry in (kind.point_found(key, kinds[key]) for key in sorted(kinds)):
            try:
                points |= kind.model_validate({"points": {name: entry}}).points
            except ValidationError:
                self._skipped["impossible_address"] += 1
        return kind.model_construct(points=points)

    def _given_map(self) -> tuple[str, PointMap]:
        """A map is of the one protocol whose addresses it has."""
        assert self._options.map is not None
        document = Document.read(self._options.map)
        errors = {}
        for protocol, kind in MAP_KINDS.items():
            try:
                layout = document.parse(kind)
            except BadInput as error:
                errors[protocol] = error
                continue
            if protocol not in self.protocols:
                raise BadInput(f"{self._path}: holds {listed(self.protocols)}, and {document.name} is for {protocol}")
            return protocol, layout
        raise errors[self.protocols[0]]

    def _mapped_device(self) -> HeardDevice:
        protocol, layout = self._given_map()
        keys = {point.key for point in layout.points.values()}
        if isinstance(layout, GooseMap):
            candidates = [self._network(layout)]
        else:
            candidates = [one for one in self._heard.devices if one.protocol == protocol and self._wanted([one.name])]
        fitting = [device for device in candidates if keys & _keys_in(device.stretches)]
        if not fitting:
            advice = " ".join(["`gridbench inspect` with no map lists those that come.", *self._doubts])
            raise BadInput(f"{self._path}: none of the points of {self._options.map} comes in it; {advice.rstrip('.')}")
        if len(fitting) > 1:
            names = [device.name for device in fitting]
            raise BadInput(f"{self._path}: the map fits {listed_briefly(names)}; {ask('device', names[0])}")
        sent = _keys_in(fitting[0].stretches)
        if absent := [name for name, point in layout.points.items() if point.key not in sent]:
            self._doubts.append(f"These points of the map never come: {listed_briefly(absent)}.")
        if sent - keys:
            self._read_as.append(f"{counted(len(sent - keys), 'point')} left out that the map does not name")
        if others := len(self._heard.devices) - len([one for one in fitting if one.protocol != GOOSE]):
            self._read_as.append(f"{counted(others, 'other device')} left out")
        return fitting[0]._replace(layout=layout)

    def _network(self, layout: GooseMap) -> HeardDevice:
        """A map may name the blocks of several publishers, as a subscriber knows each only by its reference."""
        publishers = {name: self._publishers[name] for name in self._wanted(list(self._publishers))}
        references = {name: {one.message.gocb_ref for one in messages} for name, messages in publishers.items()}
        mapped = {layout.blocks[block].gocb_ref for block in layout.device_blocks}
        for reference in sorted(mapped):
            if len(rivals := [name for name in publishers if reference in references[name]]) > 1:
                advice = f"To read one alone, {ask('device', rivals[0])}."
                self._doubts.append(f"{listed_briefly(rivals)} publish {reference}, and are read as one. {advice}")
        messages = sorted((one for own in publishers.values() for one in own), key=lambda one: one.time_ns)
        for block in layout.command_blocks:
            reference = layout.blocks[block].gocb_ref
            states = {(one.source, one.st_num, one.time_ns) for _, one in messages if one.gocb_ref == reference}
            self._read_as.append(f"{counted(len(states), 'state')} of the commands in {block}")
        if others := {one.gocb_ref for _, one in messages} - {block.gocb_ref for block in layout.blocks.values()}:
            self._read_as.append(f"{counted(len(others), 'control block')} left out that the map does not name")
        name = listed_briefly([name for name in publishers if mapped & references[name]] or [GOOSE])
        return HeardDevice(GOOSE, name, list(subscribed(layout, messages, self._skipped, self._doubts)))

    def _joined(self, devices: list[HeardDevice], layouts: list[PointMap], rate_hz: float) -> Table:
        self._check_size(devices, rate_hz)
        origin_ns = min(one.first_ns for device in devices for one in device.stretches) // SECOND_NS * SECOND_NS
        parts: list[_HeldRows] = []
        units: dict[str, str] = {}
        for device, layout in zip(devices, layouts, strict=True):
            prefix = f"{device.name}." if len(devices) > 1 else ""
            units |= {prefix + name: point.unit for name, point in layout.points.items()}
            self._read_as.append(f"{counted(len(layout.points), 'point')} of {device.name}")
            self._remark_on_invalid(device, layout, prefix)
            for stretch in sorted(device.stretches, key=lambda one: not _opens_with_a_full_read(one)):
                rows = self._rows(device.protocol, stretch, layout.model_copy(update={"rate_hz": rate_hz}), origin_ns)
                parts.append(rows._replace(names=[prefix + name for name in rows.names]))
        time_ns = np.unique(np.concatenate([part.time_ns for part in parts]))
        if not len(time_ns):
            raise BadInput(f"{self._path}: holds no values that gridbench can read")
        check_cells(self._path, len(time_ns) * len(units))
        table = Table(self._path, np.arange(len(time_ns)) + 1, time_ns=time_ns, rate_hz=rate_hz)
        table.numbers = {name: np.full(len(time_ns), np.nan) for name in units}
        table.units = {name: unit for name, unit in units.items() if unit}
        for part in reversed(parts):  # where two connections to a device give a value, the first has it
            places = np.searchsorted(time_ns, part.time_ns)
            for name, column in zip(part.names, part.values.T, strict=True):
                is_valid = ~np.isnan(column)
                table.numbers[name][places[is_valid]] = column[is_valid]
        return table

    def _check_size(self, devices: list[HeardDevice], rate_hz: float) -> None:
        """A few packets can stand for many rows."""
        stretches = [stretch for device in devices for stretch in device.stretches]
        rows = [1 + round((one.last_ns - one.first_ns) * rate_hz / SECOND_NS) for one in stretches]
        try:
            check_rows(self._path, sum(rows))
            check_cells(self._path, sum(n * len(_keys_in([one])) for n, one in zip(rows, stretches, strict=True)))
        except BadInput as error:
            raise BadInput(f"{error}, or {ask('rate_hz', f'{rate_hz / 10:g}')}") from None

    def _rows(self, protocol: str, stretch: UnbrokenStretch, layout: PointMap, origin_ns: int) -> _HeldRows:
        """The rows end with the last that the device is known to have lived to."""
        keys = _keys_in([stretch])
        points = {name: point for name, point in layout.points.items() if point.key in keys}
        if not points:
            return _HeldRows([], np.empty(0, np.int64), np.empty((0, 0)))
        times_ns, values = array("q"), array("d")
        unwanted = TEST if self._options.invalid == "keep" else TEST | INVALID

        def keep(row: PointRow) -> None:
            times_ns.append(row.time_ns)
            self._flags[row.flag] += 1
            if any(row.qualities):  # a table has no flags, and a test must never act
                pairs = zip(row.values, row.qualities, strict=True)
                values.extend([np.nan if quality & unwanted else value for value, quality in pairs])
            else:
                values.extend(row.values)

        held = HeldPoints(layout.model_copy(update={"points": points}), WAIT_NS, keep)
        held.origin_ns = origin_ns
        if not _opens_with_a_full_read(stretch):
            held.end_full_read(stretch.first_ns)
        types = {point.key: getattr(point, "type", "") for point in points.values()} if protocol == DNP3 else {}
        for time_ns, news in stretch.said:
            held.close_due(time_ns - 1)
            if isinstance(news, AllRead):
                held.end_full_read(time_ns)
            else:
                held.take(self._as_typed(self._without_cut_values(news, types), layout).updates, time_ns)
        held.close_due(stretch.last_ns + round(SECOND_NS / layout.rate_hz) - ROUNDING_NS + WAIT_NS - 1)
        return _HeldRows(list(points), np.array(times_ns, np.int64), np.array(values).reshape(-1, len(points)))

    def _as_typed(self, news: Updates, layout: PointMap) -> Updates:
        fitting, misfits = layout.as_typed(news) if self._options.map else (news, [])
        doubts = (f"{name} comes as {news.kind}, and so is missing. Give the map that `type`." for name in misfits)
        self._doubts += [doubt for doubt in dict.fromkeys(doubts) if doubt not in self._doubts]
        return fitting

    def _without_cut_values(self, news: Updates, types: dict[int, str]) -> Updates:
        """DNP3 may send a float as an integer, and 59 is no reading of 59.9."""
        wider = CUTS.get(news.kind, ()) if types else ()
        cut = {one.key for one in news.updates if types.get(one.key) in wider} if wider else set()
        if not cut:
            return news
        self._skipped[f"cut_to_{news.kind}"] += len(cut)
        if self._options.map:
            self._doubts.append(
                f"Values that come as {news.kind}, where the map has a wider type, are missing. "
                "If the device sends no other, give the map that `type`."
            )
        return news._replace(updates=[one._replace(value=np.nan) if one.key in cut else one for one in news.updates])

    def _remark_on_invalid(self, device: HeardDevice, layout: PointMap, prefix: str) -> None:
        latest = {one.key: one.value for updates in _updates_in(device.stretches) for one in updates.updates}
        for updates in _updates_in(device.stretches):
            for key in (one.key for one in updates.updates if not one.quality & INVALID):
                latest.pop(key, None)
        never_valid = [
            f"{prefix}{name} (last {latest[point.key] * point.scale + point.offset:g})"
            for name, point in layout.points.items()
            if point.key in latest
        ]
        if never_valid and self._options.invalid is None:
            self._doubts.append(
                f"The device always marks {listed_briefly(never_valid)} as invalid, so they are missing. "
                f"To read them all the same, {ask('invalid', 'keep')}."
            )

    def _remark_on_silence(self, devices: list[HeardDevice]) -> None:
        stretches = [one for device in devices if device.protocol != GOOSE for one in device.stretches]
        longest_ns = max((one.longest_silence_ns for one in stretches), default=0)
        if longest_ns > REMARKABLE_SILENCE_NS and self._options.expire_s is None:
            self._doubts.append(
                f"Values are held through silences of up to {longest_ns / SECOND_NS:.1f} s, in which no byte was lost. "
                f"To have those missing, {ask('expire', '3s')}."
            )

    def _counts(self) -> Iterator[str]:
        for protocol, requests in self._heard.requests.items():
            counts = [counted(count, noun) for noun, count in requests.most_common()]
            yield f"{protocol}: {listed(counts) if counts else 'no reads or commands'}"
        for protocol, unread in self._heard.unread.items():
            kinds = [f"{kind} ({counted(count, 'time')})" for kind, count in unread.most_common()]
            yield f"{protocol}: left out {listed_briefly(kinds)}"
        yield from (f"{counted(count, 'row')} flagged as {flag}" for flag, count in self._flags.items() if flag)
        if holes := self._skipped[HOLE]:
            yield f"{counted(holes, 'place')} where messages are lost, across which no value is held"
        yield from (f"{count:,} left out as {reason}" for reason, count in (+self._skipped).items() if reason != HOLE)
        if self.other_flows:
            yield f"{counted(len(self.other_flows), 'flow')} of other protocols left out"


def _updates_in(stretches: list[UnbrokenStretch]) -> Iterator[Updates]:
    return (news for stretch in stretches for _, news in stretch.said if isinstance(news, Updates))


def _keys_in(stretches: list[UnbrokenStretch]) -> set[int]:
    return {one.key for updates in _updates_in(stretches) for one in updates.updates}


def _opens_with_a_full_read(stretch: UnbrokenStretch) -> bool:
    """Rows then wait for its end, as live ones do, since what comes before may be events of long ago."""
    ends_ns = (time_ns for time_ns, news in stretch.said if isinstance(news, AllRead))
    return any(end_ns - stretch.first_ns <= FIRST_READ_WITHIN_NS for end_ns in ends_ns)
