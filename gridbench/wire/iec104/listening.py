"""Reads one direction of a conversation of IEC 104 in a capture."""

from collections.abc import Iterator
from datetime import UTC

from gridbench.wire.frames import Garbage
from gridbench.wire.iec104 import apci, asdu
from gridbench.wire.iec104.asdu import Asdu
from gridbench.wire.points.listening import Interrupted, ListenerNews, Overheard, OverheardRequest, UnreadObject
from gridbench.wire.points.records import AllRead

_REQUESTS = {asdu.INTERROGATION: "read", asdu.CLOCK: "clock setting"}


class Iec104Listener:
    """Stamps are taken for UTC. Those of another zone lie far from their packets' times, and so count as none."""

    def __init__(self) -> None:
        self._cutter = apci.ApduCutter()
        self._next_number: int | None = None
        self._is_in_step = True
        self._last: Asdu | None = None

    def feed(self, data: bytes) -> list[ListenerNews]:
        news: list[ListenerNews] = []
        for frame in self._cutter.feed(data):
            if isinstance(frame, Garbage):
                self._is_in_step = False
                news += [frame, Interrupted()]
            elif not (self._is_in_step and frame.is_well_formed):
                # With no checksum, a start that was searched for may be any byte of a value.
                self._is_in_step = frame.is_well_formed
                news += [Garbage("bad_start", apci.encode(*frame)), Interrupted()]
            elif frame.is_information:
                news += self._take_numbered(frame)
            else:
                news.append(Overheard(None))
        return news

    def _take_numbered(self, frame: apci.Apdu) -> Iterator[ListenerNews]:
        number = frame.first >> 1
        if self._next_number not in (None, number):
            yield Interrupted()
        self._next_number = (number + 1) % apci.MODULUS
        try:
            message = Asdu.decode(frame.asdu)
            if not self._refuses_again(message):
                yield from _take_message(message)
        except ValueError:
            yield Garbage("bad_message", frame.asdu)
        else:
            yield Overheard(None)

    def _refuses_again(self, message: Asdu) -> bool:
        """Some devices refuse a command, and then also say what they did not know of it."""
        last, self._last = self._last, message
        return message.cause in asdu.UNKNOWN and last == message._replace(cause=asdu.CONFIRM, is_negative=True)


def _take_message(message: Asdu) -> Iterator[ListenerNews]:
    if updates := asdu.updates_in(message, UTC):
        yield Overheard(message.station, updates)
    elif message.type_id in asdu.CONTROL_TYPES:
        control = asdu.control_in(message)
        if message.cause in asdu.UNKNOWN or (message.cause == asdu.CONFIRM and message.is_negative):
            yield OverheardRequest("refused command")
        elif message.cause == asdu.ACTIVATE:
            yield OverheardRequest("select" if control.is_select else "operate")
    elif message.type_id == asdu.END_OF_INITIALISATION:
        yield Interrupted()
    elif message.type_id not in _REQUESTS:
        yield UnreadObject(f"type {message.type_id}")
    elif message.cause == asdu.ACTIVATE:
        yield OverheardRequest(_REQUESTS[message.type_id])
    elif (message.type_id, message.cause) == (asdu.INTERROGATION, asdu.TERMINATE):
        yield Overheard(message.station, AllRead())
