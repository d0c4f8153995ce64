"""The controlling end of IEC 104. Of itself it only starts the link, interrogates, tests and acknowledges."""

from collections.abc import Iterator

from gridbench.wire.frames import Garbage
from gridbench.wire.iec104 import apci, asdu, stamps
from gridbench.wire.iec104.asdu import Asdu, ControlObject
from gridbench.wire.iec104.maps import Iec104Map, Iec104Settings
from gridbench.wire.points.records import AllRead, Broken, CommandAnswer, MasterNews, PointCommand
from gridbench.wire.points.sessions import Master


class Iec104Master(Master):
    def __init__(self, settings: Iec104Settings, layout: Iec104Map | None, now_ns: int) -> None:
        super().__init__()
        self._station, self._zone = settings.common_address, settings.zone
        self._commands = {command.key: command for command in layout.commands.values()} if layout else {}
        self._transfer = apci.Transfer(settings, lambda frame: self.outgoing.append(frame), now_ns)
        self._control: ControlObject | None = None  # the one that awaits its confirmation
        self._by_ns = 0
        self._unsent: list[MasterNews] = []
        self._has_read = False
        self._transfer.ask(apci.STARTDT, now_ns)

    @property
    def has_operated(self) -> bool:
        return not (self._control is not None and self._control.is_select)

    def read_all(self, now_ns: int) -> None:
        self._transfer.send(asdu.interrogation(self._station), now_ns)

    def probe(self, now_ns: int) -> None:
        self._transfer.acknowledge_owed()  # a device with a small window may be waiting for that
        self._transfer.ask(apci.TESTFR, now_ns)

    def send(self, command: PointCommand, now_ns: int, by_ns: int) -> None:
        self._by_ns = by_ns
        self._unsent += self._order(ControlObject(*command[:3], self._commands[command.key].select), now_ns)

    def tick(self, now_ns: int) -> list[MasterNews]:
        news, self._unsent = self._unsent, []
        return [*news, *self._transfer.tick(now_ns)]

    def feed(self, data: bytes, now_ns: int) -> list[MasterNews]:
        news: list[MasterNews] = []
        alike: list[bytes] = []
        last_shape = None
        for piece in self._transfer.feed(data, now_ns):
            shape = asdu.shape_of(piece) if isinstance(piece, bytes) else None
            if alike and shape != last_shape:
                news += self._take_alike(alike, now_ns)
                alike = []
            last_shape = shape
            if isinstance(piece, bytes) and shape:
                alike.append(piece)
            elif isinstance(piece, bytes):
                news += self._take_alike([piece], now_ns)
            elif not isinstance(piece, int):
                news.append(piece)
            elif piece == apci.STARTED and not self._transfer.is_started:
                self._transfer.is_started = True
                self.read_all(now_ns)
        return news + self._take_alike(alike, now_ns) if alike else news

    def _take_alike(self, alike: list[bytes], now_ns: int) -> list[MasterNews]:
        try:
            return list(self._take(asdu.joined(alike), now_ns))
        except ValueError:
            return [Garbage("bad_message", raw) for raw in alike]

    def _order(self, control: ControlObject, now_ns: int) -> list[MasterNews]:
        """A command is never queued, since it would then go out late."""
        if now_ns > self._by_ns or not self._transfer.can_send_now:
            return [CommandAnswer("the device was too slow, so it was not operated")]
        stamp = stamps.encode(now_ns, self._zone) if self._commands[control.address].stamped else b""
        self._control = control._replace(stamp=stamp)
        self._transfer.send(asdu.control_asdu(self._control, self._station).encode(), now_ns, is_urgent=True)
        return []

    def _take(self, message: Asdu, now_ns: int) -> Iterator[MasterNews]:
        if message.station != self._station:
            return
        if updates := asdu.updates_in(message, self._zone):
            yield updates
        elif message.type_id == asdu.INTERROGATION:
            yield from self._take_interrogation(message)
        elif message.type_id in asdu.CONTROL_TYPES:
            yield from self._take_confirmation(message, now_ns)
        elif message.type_id == asdu.END_OF_INITIALISATION and self._has_read:
            yield Broken("restarted", "the device has restarted")

    def _take_interrogation(self, message: Asdu) -> Iterator[MasterNews]:
        if message.is_negative or message.cause in asdu.UNKNOWN:
            yield Broken("refused", f"it refused to send its points; is its `common_address` {self._station}?")
        elif message.cause == asdu.TERMINATE:
            self._has_read = True
            yield AllRead()

    def _take_confirmation(self, message: Asdu, now_ns: int) -> Iterator[MasterNews]:
        control, echoed = self._control, asdu.control_in(message)
        if control is None or echoed[:2] != control[:2] or message.cause not in (asdu.CONFIRM, *asdu.UNKNOWN):
            return
        self._control = None
        if message.cause in asdu.UNKNOWN:
            yield CommandAnswer(f"the device refused it (unknown {asdu.UNKNOWN[message.cause]})")
        elif message.is_negative:
            yield CommandAnswer(f"the device refused {'to select it' if control.is_select else 'it'}")
        elif control.is_select:
            yield from self._order(control._replace(is_select=False), now_ns)
        else:
            yield CommandAnswer()
