"""The outstation's end of DNP3, for an emulator or a proxy."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS
from gridbench.wire.dnp3 import application as app
from gridbench.wire.dnp3 import controls
from gridbench.wire.dnp3.application import Fragment, UnknownDnp3Object
from gridbench.wire.dnp3.controls import OutputControl
from gridbench.wire.dnp3.link import LinkEnd
from gridbench.wire.dnp3.maps import Dnp3Map, Dnp3Settings
from gridbench.wire.dnp3.responses import Responder, ResponsePart
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import CommandRequest, OutstationNews, PointCommand, Unserved, Update
from gridbench.wire.points.sessions import Outstation

SELECTED_FOR_NS = 10 * SECOND_NS
RETRY_AFTER_NS = SECOND_NS  # of an unsolicited response
CONFIRMED_WITHIN_NS = 5 * SECOND_NS  # of one that was asked for
BUFFERED_S, LEAST_BUFFER, MOST_BUFFER = 5, 10_000, 1_000_000

_CONTROLS = (app.SELECT, app.OPERATE, app.DIRECT_OPERATE, app.DIRECT_OPERATE_UNANSWERED)
_UNANSWERED = (app.DIRECT_OPERATE_UNANSWERED, 8, 10, 12, 33)  # the others freeze counters, or report an error
_MEASURE_DELAY, _RECORD_TIME = 23, 24  # they come before a write of the time, and change nothing
_NEW_TIME = Unserved("a new time for the clock")


class _Unconfirmed(NamedTuple):
    """An unsolicited response."""

    fragment: Fragment
    part: ResponsePart
    retry_ns: int
    was_retried: bool = False


class Dnp3Outstation(Outstation):
    """Each connection begins as a device that has just restarted, which tells its master to read everything."""

    def __init__(
        self, settings: Dnp3Settings, layout: Dnp3Map, current: Callable[[], list[Update]], now_ns: int
    ) -> None:
        super().__init__()
        usual = min(max(round(BUFFERED_S * layout.rate_hz * len(layout.points)), LEAST_BUFFER), MOST_BUFFER)
        room_bytes = settings.fragment_bytes - app.RESPONSE_HEAD_BYTES
        self._responder = Responder(layout, current, settings.event_buffer or usual, room_bytes)
        self._commands = {command.key: command for command in layout.commands.values()}
        self._link = LinkEnd(settings.outstation_address, settings.master_address, False, self._emit)
        self._now_ns = now_ns
        self._has_restarted = True
        self._is_read = self._is_enabled = False

        self._parts: deque[ResponsePart] = deque()  # of the response to a read; the first awaits its confirm
        self._awaited: Fragment | None = None
        self._confirm_by_ns = self._faults = 0
        self._deferred: Fragment | None = None  # a read, which waits for the confirm of unsolicited events

        self._unconfirmed: _Unconfirmed | None = None
        self._unasked_sequence = 0

        self._selected: tuple[Fragment, int] | None = None  # and until when
        self._last_control: Fragment | None = None
        self._last_echo: Fragment | None = None
        self._send_unasked(ResponsePart(b"", []))  # the announcement of a restart

    @property
    def is_read(self) -> bool:
        return self._is_read

    def publish(self, updates: Sequence[Update], now_ns: int) -> None:
        self._now_ns = now_ns
        self._responder.keep(updates)
        self._go_on()

    def probe(self, now_ns: int) -> None:
        self._link.ask_status()

    def tick(self, now_ns: int) -> list[OutstationNews]:
        self._now_ns = now_ns
        if self._awaited and now_ns > self._confirm_by_ns:
            self._abandon_response()
        waiting = self._unconfirmed
        if waiting and now_ns > waiting.retry_ns:
            if waiting.part.events and waiting.was_retried and (self._deferred or not self._is_enabled):
                self._responder.take_back([waiting.part])
                self._unconfirmed = None
            else:
                self._unconfirmed = waiting._replace(retry_ns=now_ns + RETRY_AFTER_NS, was_retried=True)
                self._link.send(waiting.fragment.encode())
        self._go_on()
        return []

    def feed(self, data: bytes, now_ns: int) -> list[OutstationNews]:
        self._now_ns = now_ns
        news: list[OutstationNews] = []
        for piece in self._link.feed(data):
            if isinstance(piece, Garbage):
                news.append(piece)
                continue
            try:
                request = Fragment.decode(piece)
            except ValueError:
                news.append(Garbage("bad_message", piece))
                continue
            if request.function >= app.RESPONSE or request.control & app.WHOLE != app.WHOLE:
                news.append(Garbage("bad_message", piece))
            elif request.function == app.CONFIRM:
                self._take_confirm(request)
            else:
                news += self._take_request(request)
            self._go_on()
        return news

    def _emit(self, frame: bytes) -> None:
        self.outgoing.append(frame)

    def _send(self, control: int, function: int, objects: bytes, faults: int = 0) -> Fragment:
        indications = faults
        if self._has_restarted:
            indications |= app.RESTARTED
        if self._responder.events:
            indications |= app.CLASS_1_WAITS
        if self._responder.has_overflowed:
            indications |= app.OVERFLOWED
        fragment = Fragment(control, function, objects, indications)
        self._link.send(fragment.encode())
        return fragment

    def _reply(self, request: Fragment, objects: bytes = b"", faults: int = 0) -> Fragment | None:
        if request.function in _UNANSWERED:
            return None
        return self._send(app.WHOLE | request.sequence, app.RESPONSE, objects, faults)

    def _send_unasked(self, part: ResponsePart) -> None:
        control = app.WHOLE | app.ASKS_CONFIRM | app.IS_UNASKED | self._unasked_sequence
        self._unasked_sequence = (self._unasked_sequence + 1) % app.SEQUENCES
        fragment = self._send(control, app.UNSOLICITED, part.objects)
        self._unconfirmed = _Unconfirmed(fragment, part, self._now_ns + RETRY_AFTER_NS)

    def _go_on(self) -> None:
        """Events go out one fragment at a time, so that they stay in their order whatever is lost."""
        if self._deferred and not (self._unconfirmed and self._unconfirmed.part.events):
            request, self._deferred = self._deferred, None
            self._answer_read(request)
        if self._is_enabled and self._responder.events and not (self._unconfirmed or self._awaited):
            self._send_unasked(self._responder.take_oldest())

    def _answer_read(self, request: Fragment) -> None:
        try:
            parts, self._faults = self._responder.answer(request.objects)
        except ValueError:
            self._reply(request, faults=app.BAD_PARAMETER)
            return
        self._parts = deque(parts)
        self._send_part(app.FIRST | request.sequence)

    def _send_part(self, control: int) -> None:
        part, is_final = self._parts[0], len(self._parts) == 1
        control |= app.FINAL if is_final else 0
        control |= app.ASKS_CONFIRM if part.events or not is_final else 0
        fragment = self._send(control, app.RESPONSE, part.objects, self._faults)
        if control & app.ASKS_CONFIRM:
            self._awaited, self._confirm_by_ns = fragment, self._now_ns + CONFIRMED_WITHIN_NS
        else:
            self._parts.clear()

    def _abandon_response(self) -> None:
        self._responder.take_back(self._parts)
        self._parts.clear()
        self._awaited = None

    def _take_confirm(self, confirm: Fragment) -> None:
        unasked = self._unconfirmed.fragment if self._unconfirmed else None
        confirmed = unasked if confirm.control & app.IS_UNASKED else self._awaited
        if confirmed is None or confirmed.sequence != confirm.sequence:
            return
        if confirmed.indications & app.OVERFLOWED:
            self._responder.has_overflowed = False
        if confirmed is unasked:
            self._unconfirmed = None
            return
        self._awaited = None
        self._parts.popleft()
        if self._parts:
            self._send_part((confirm.sequence + 1) % app.SEQUENCES)

    def _take_request(self, request: Fragment) -> Iterator[OutstationNews]:
        if request.repeats(self._last_control):  # its answer was lost, and it must not operate twice
            if self._last_echo:
                self._link.send(self._last_echo.encode())
            return
        self._abandon_response()
        selected = self._selected
        self._selected = self._deferred = self._last_control = self._last_echo = None
        try:
            if request.function == app.READ:
                self._is_read, self._deferred = True, request
            elif request.function in (app.ENABLE_UNSOLICITED, app.DISABLE_UNSOLICITED):
                self._switch_unsolicited(request)
            elif request.function in _CONTROLS:
                yield from self._take_control(request, selected)
            else:
                yield from self._take_other(request)
        except ValueError as error:
            self._reply(request, faults=app.UNKNOWN_OBJECT if type(error) is UnknownDnp3Object else app.BAD_PARAMETER)
            yield Garbage("bad_message", request.encode())

    def _switch_unsolicited(self, request: Fragment) -> None:
        named = {(run.group, run.variation) for run in app.runs_in(request.objects, has_values=False)}
        if any(group != app.CLASSES for group, _ in named):
            raise UnknownDnp3Object
        if (app.CLASSES, app.CLASS_1) in named:
            self._is_enabled = request.function == app.ENABLE_UNSOLICITED
            self._is_read = self._is_read or self._is_enabled
        self._reply(request)

    def _take_other(self, request: Fragment) -> Iterator[OutstationNews]:
        if request.function == app.WRITE and _clears_restart(request.objects):
            self._has_restarted = False
            self._reply(request)
            return
        self._reply(request, faults=app.UNKNOWN_FUNCTION)
        if request.function == app.WRITE:
            group = request.objects[0] if request.objects else None
            yield _NEW_TIME if group == app.TIME else Unserved(f"a write to group {group}")
        elif request.function in (_MEASURE_DELAY, _RECORD_TIME):
            yield _NEW_TIME
        else:
            yield Unserved(f"a request with function {request.function}")

    def _take_control(self, request: Fragment, selected: tuple[Fragment, int] | None) -> Iterator[OutstationNews]:
        named = controls.controls_in(request.objects)
        control = named[0]
        self._last_control = request
        status, fault = self._judge(request, named, selected)
        if status != controls.ACCEPTED:
            self._echo(request, named, status)
            text = f"a command to {'analog' if control.is_setpoint else 'binary'} output {control.point}, {fault}"
            yield Unserved(text, is_command=True)
        elif request.function == app.SELECT:
            self._selected = request, self._now_ns + SELECTED_FOR_NS
            self._echo(request, named, status)
        else:
            command = PointCommand(control.key, self._commands[control.key].type, control.value)
            yield CommandRequest(command, partial(self._answer_control, request, named))

    def _judge(
        self, request: Fragment, named: list[OutputControl], selected: tuple[Fragment, int] | None
    ) -> tuple[int, str]:
        """The status of a command, and the cause if that is a refusal."""
        mapped = self._commands.get(named[0].key)
        if len(named) > 1:
            return controls.TOO_MANY, "with others in the same request"
        if mapped is None:
            return controls.NOT_SUPPORTED, "which the map does not have"
        if not math.isfinite(named[0].value):
            return controls.NOT_SUPPORTED, "which has no valid value"
        if named[0].is_bare_pulse and mapped.type == "double":
            return controls.NOT_SUPPORTED, "which says neither trip nor close"
        if request.function == app.SELECT or not (mapped.select or request.function == app.OPERATE):
            return controls.ACCEPTED, ""
        select = Fragment(app.WHOLE | (request.sequence - 1) % app.SEQUENCES, app.SELECT, request.objects)
        if request.function != app.OPERATE or selected is None or not select.repeats(selected[0]):
            return controls.NOT_SELECTED, "which was not selected first"
        if self._now_ns > selected[1]:
            return controls.TIMED_OUT, "which was selected too long ago"
        return controls.ACCEPTED, ""

    def _answer_control(self, request: Fragment, named: list[OutputControl], refusal: str) -> None:
        if request is self._last_control:  # or the master has given it up, and would mistake the answer
            self._echo(request, named, controls.NOT_SUPPORTED if refusal else controls.ACCEPTED)

    def _echo(self, request: Fragment, named: list[OutputControl], status: int) -> None:
        self._last_echo = self._reply(request, controls.echo(request.objects, named, status))


def _clears_restart(objects: bytes) -> bool:
    """Its range may be written in bytes or in words."""
    return objects in (app.CLEAR_RESTART, bytes([app.INDICATIONS, 1, app.RANGE_16, 7, 0, 7, 0, 0]))
