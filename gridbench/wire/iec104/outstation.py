"""The controlled end of IEC 104, for an emulator or a proxy."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import tzinfo
from functools import partial

from gridbench.core.clock import SECOND_NS
from gridbench.wire.frames import Garbage
from gridbench.wire.iec104 import apci, asdu, stamps
from gridbench.wire.iec104.asdu import Asdu, ControlObject, PointType
from gridbench.wire.iec104.maps import Iec104Map, Iec104Settings
from gridbench.wire.points.records import (
    TEST,
    CommandRequest,
    OutstationNews,
    PointCommand,
    Unserved,
    Update,
    UpdateColumns,
)
from gridbench.wire.points.sessions import Outstation

SELECTED_FOR_NS = 10 * SECOND_NS
STAMPED_WITHIN_NS = 10 * SECOND_NS  # a command whose stamp is further off is refused


class Iec104Outstation(Outstation):
    def __init__(
        self, settings: Iec104Settings, layout: Iec104Map, current: Callable[[], list[Update]], now_ns: int
    ) -> None:
        super().__init__()
        self._station, self._zone, self._current = settings.common_address, settings.zone, current
        self._types = {point.key: point.type for point in layout.points.values()}
        self._commands = {command.key: command for command in layout.commands.values()}
        self._transfer = apci.Transfer(settings, lambda frame: self.outgoing.append(frame), now_ns)
        self._selected: tuple[ControlObject, int] | None = None  # and until when
        self._now_ns = now_ns

    @property
    def is_read(self) -> bool:
        return self._transfer.is_started

    def publish(self, updates: Sequence[Update], now_ns: int) -> None:
        if self._transfer.is_started:
            self._send(updates, Asdu(0, asdu.SPONTANEOUS, self._station, b""), self._zone, now_ns)

    def probe(self, now_ns: int) -> None:
        self._transfer.ask(apci.TESTFR, now_ns)

    def tick(self, now_ns: int) -> list[OutstationNews]:
        self._now_ns = now_ns
        return list(self._transfer.tick(now_ns))

    def feed(self, data: bytes, now_ns: int) -> list[OutstationNews]:
        self._now_ns = now_ns
        news: list[OutstationNews] = []
        for piece in self._transfer.feed(data, now_ns):
            if isinstance(piece, bytes):
                try:
                    news += self._take(Asdu.decode(piece)) if self._transfer.is_started else ()
                except ValueError:
                    news.append(Garbage("bad_message", piece))
            elif not isinstance(piece, int):
                news.append(piece)
            elif piece in (apci.STARTDT, apci.STOPDT):
                self._transfer.acknowledge_owed()
                self._transfer.is_started = piece == apci.STARTDT
                self.outgoing.append(apci.encode(apci.STARTED if piece == apci.STARTDT else apci.STOPPED))
        return news

    def _send(self, updates: Sequence[Update], template: Asdu, zone: tzinfo | None, now_ns: int) -> None:
        for (kind, testing), some in self._alike(UpdateColumns.of(updates)).items():
            for message in asdu.asdus_of(kind, some, template._replace(is_test=bool(testing)), zone):
                self._transfer.send(message, now_ns)

    def _alike(self, updates: UpdateColumns) -> Mapping[tuple[PointType, int], Sequence[Update]]:
        """Group updates by what a message has only once: the type, and the bit for a test."""
        kinds, tests = set(map(self._types.__getitem__, updates.keys)), {one & TEST for one in set(updates.qualities)}
        if len(kinds) == len(tests) == 1:
            return {(kinds.pop(), tests.pop()): updates}
        alike: defaultdict[tuple[PointType, int], list[Update]] = defaultdict(list)
        for update in updates:
            alike[self._types[update.key], update.quality & TEST].append(update)
        return alike

    def _reply(self, message: Asdu, cause: int, is_negative: bool = False) -> None:
        self._transfer.send(message.reply(cause, is_negative), self._now_ns)

    def _take(self, message: Asdu) -> Iterator[OutstationNews]:
        is_interrogation = message.type_id == asdu.INTERROGATION
        if message.station != self._station and not (is_interrogation and message.station == asdu.EVERY_STATION):
            self._reply(message, asdu.UNKNOWN_STATION, is_negative=True)
        elif is_interrogation:
            self._answer_interrogation(message._replace(station=self._station))
        elif message.type_id in asdu.CONTROL_TYPES:
            yield from self._take_control(message, asdu.control_in(message))
        elif message.type_id == asdu.CLOCK:
            self._reply(message, asdu.CONFIRM, is_negative=True)
            yield Unserved("a new time for the clock")
        else:
            self._reply(message, asdu.UNKNOWN_TYPE, is_negative=True)

    def _answer_interrogation(self, message: Asdu) -> None:
        if message.cause != asdu.ACTIVATE or message.body[asdu.ADDRESS_BYTES :] != bytes([asdu.WHOLE_STATION]):
            self._reply(message, asdu.CONFIRM, is_negative=True)
            return
        self._reply(message, asdu.CONFIRM)
        template = Asdu(0, asdu.INTERROGATED, self._station, b"", originator=message.originator)
        self._send(self._current(), template, None, self._now_ns)
        self._reply(message, asdu.TERMINATE)

    def _take_control(self, message: Asdu, control: ControlObject) -> Iterator[OutstationNews]:
        mapped = self._commands.get(control.address)
        selected, self._selected = self._selected, None
        if mapped is None or mapped.type != control.kind:
            self._reply(message, asdu.UNKNOWN_ADDRESS, is_negative=True)
            text = f"a {control.kind} command to address {control.address}, which the map does not have"
            yield Unserved(text, is_command=not message.is_test)
        elif message.cause == asdu.DEACTIVATE:
            self._reply(message, asdu.DEACTIVATED, is_negative=selected is None)
        elif message.cause != asdu.ACTIVATE:
            self._reply(message, asdu.UNKNOWN_CAUSE, is_negative=True)
        elif fault := self._fault_of(control, mapped.select, selected):
            self._reply(message, asdu.CONFIRM, is_negative=True)
            yield Unserved(f"a command to address {control.address}, which {fault}", is_command=not message.is_test)
        elif control.is_select:
            self._selected = control, self._now_ns + SELECTED_FOR_NS
            self._reply(message, asdu.CONFIRM)
        else:
            yield CommandRequest(PointCommand(*control[:3], message.is_test), partial(self._answer_control, message))

    def _fault_of(self, control: ControlObject, needs_select: bool, selected: tuple[ControlObject, int] | None) -> str:
        if not math.isfinite(control.value):
            return "has no valid value"
        if control.stamp:
            time_ns = stamps.decode(control.stamp, self._zone)
            if time_ns is None or abs(time_ns - self._now_ns) > STAMPED_WITHIN_NS:
                return "is not stamped with the present time"
        is_selected = selected is not None and selected[0][:3] == control[:3] and self._now_ns <= selected[1]
        return "was not selected first" if needs_select and not (control.is_select or is_selected) else ""

    def _answer_control(self, message: Asdu, refusal: str) -> None:
        self._reply(message, asdu.CONFIRM, is_negative=bool(refusal))
        if not refusal:
            self._reply(message, asdu.TERMINATE)
