"""The master's end of DNP3. Of itself it only reads, confirms, and switches unsolicited responses off and on."""

from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gridbench.core.clock import to_ns
from gridbench.wire.dnp3 import application as app
from gridbench.wire.dnp3 import controls
from gridbench.wire.dnp3.application import Fragment
from gridbench.wire.dnp3.inputs import NUMBER_CODES, STATIC, InputType, inputs_in
from gridbench.wire.dnp3.link import LinkEnd
from gridbench.wire.dnp3.maps import Dnp3Map, Dnp3Settings
from gridbench.wire.dnp3.wanted import WantedPoints
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import AllRead, Broken, CommandAnswer, MasterNews, PointCommand, Trouble
from gridbench.wire.points.sessions import Master

TOO_SLOW = CommandAnswer("the device was too slow, so it was not operated")
FIRST_ANSWER_SHARE = 0.8  # of the time to expiry, so that the failure can name the addresses
CUT_EVENTS = "the events that it sends unasked are cut to a narrower type, so some are lost and it is now polled"

Purpose = Literal["disable", "enable", "clear_restart", "events", "everything", "type", "all_read", "select", "operate"]


class _Ask(NamedTuple):
    """A request to make. `all_read` is none, and only marks where a full read ends."""

    purpose: Purpose
    kind: InputType | None = None  # of a read of one type
    objects: bytes = b""  # of a command


class Dnp3Master(Master):
    """It has one request under way at a time. A command goes before any other that waits."""

    def __init__(
        self, settings: Dnp3Settings, layout: Dnp3Map | None, now_ns: int, *, expire_s: float, may_write: bool
    ) -> None:
        super().__init__()
        self._settings, self._expire_ns, self._may_write = settings, to_ns(expire_s), may_write
        self._commands = {command.key: command for command in layout.commands.values()} if layout else {}
        self._wanted = WantedPoints(layout)
        self._link = LinkEnd(settings.master_address, settings.outstation_address, True, self._emit)
        self._queue: deque[_Ask] = deque()
        self._unsent: list[MasterNews] = []

        self._asked: _Ask | None = None
        self._sequence = app.SEQUENCES - 1  # of the last request, or of the fragment that is awaited
        self._awaits_first = self._saw_damage = False
        self._answer_by_ns = self._operate_by_ns = 0

        self._poll_ns = to_ns(settings.poll_s or (1 / layout.rate_hz if layout else expire_s))
        self._poll_due_ns = now_ns
        self._events_header = self._wanted.events_header  # until the device refuses it
        self._event_classes = app.EVENT_CLASSES  # likewise
        self._indications = 0
        self._last_unasked: Fragment | None = None
        self._last_unasked_ns = now_ns
        self._has_answered = self._has_read = self._is_enabled = False
        self._makes_events = self._reports_unasked = False  # as far as it has shown

        self._queue += [_Ask("disable"), _Ask("everything"), _Ask("all_read"), _Ask("enable")]
        self._go_on(now_ns)

    @property
    def has_operated(self) -> bool:
        is_waiting = any(ask.objects for ask in self._queue)
        return not (is_waiting or (self._asked is not None and self._asked.purpose == "select"))

    def read_all(self, now_ns: int) -> None:
        self._queue += [_Ask("everything"), _Ask("all_read")]
        self._go_on(now_ns)

    def probe(self, now_ns: int) -> None:
        if self._asked is None:
            self._ask_once(_Ask("events"))
        elif self._saw_damage and self._asked.purpose not in ("select", "operate"):  # that was its answer
            self._queue.appendleft(self._asked)
            self._asked = None
        self._go_on(now_ns)

    def send(self, command: PointCommand, now_ns: int, by_ns: int) -> None:
        mapped = self._commands[command.key]
        try:
            mapped.check_fits(command.value)  # a proxy's client may have sent any number
        except ValueError as error:
            self._unsent.append(CommandAnswer(str(error)))
            return
        self._operate_by_ns = by_ns
        objects = controls.encode(mapped, command.value)
        self._queue.appendleft(_Ask("select" if mapped.select else "operate", objects=objects))
        self._go_on(now_ns)

    def tick(self, now_ns: int) -> list[MasterNews]:
        if self._asked and now_ns > self._answer_by_ns:
            return [Broken("no_answer", "it has not answered a request" if self._has_answered else self._silence())]
        if now_ns > self._operate_by_ns:
            for late in [ask for ask in self._queue if ask.objects]:
                self._queue.remove(late)
                self._unsent.append(TOO_SLOW)
        if self._asked is None and now_ns >= self._poll_due_ns:
            self._poll_due_ns = now_ns + self._poll_ns - (now_ns - self._poll_due_ns) % self._poll_ns
            if not self._makes_events:  # its points may be in no class of events, and would then seem steady
                self._ask_once(_Ask("everything"))
            elif not self._reports_unasked or self._indications & app.EVENTS_WAIT:
                self._ask_once(_Ask("events"))
        self._go_on(now_ns)
        return self._take_unsent()

    def feed(self, data: bytes, now_ns: int) -> list[MasterNews]:
        for piece in self._link.feed(data):
            if isinstance(piece, Garbage):
                self._saw_damage = self._saw_damage or piece.reason != "other_address"
                self._unsent.append(piece)
                continue
            try:
                fragment = Fragment.decode(piece)
            except ValueError:
                self._unsent.append(Garbage("bad_message", piece))
                continue
            if fragment.function == app.UNSOLICITED:
                self._unsent += self._take_unasked(fragment, now_ns)
            elif fragment.function == app.RESPONSE:
                self._unsent += self._take_response(fragment, now_ns)
            else:
                self._unsent.append(Garbage("bad_message", piece))
            self._go_on(now_ns)
        return self._take_unsent()

    def _emit(self, frame: bytes) -> None:
        self.outgoing.append(frame)

    def _take_unsent(self) -> list[MasterNews]:
        news, self._unsent = self._unsent, []
        return news

    def _silence(self) -> str:
        """A device ignores a frame with a wrong address, but many announce themselves to their own master."""
        if frame := self._link.stranger:
            own = f"`outstation_address: {frame.source}` and `master_address: {frame.destination}`"
            return f"it does not answer to these link addresses, but has itself sent a frame with {own}"
        outstation, master = self._settings.outstation_address, self._settings.master_address
        return f"it does not answer; is its `outstation_address` {outstation}, and its `master_address` {master}?"

    def _ask_once(self, ask: _Ask) -> None:
        if ask not in self._queue:
            self._queue.append(ask)

    def _go_on(self, now_ns: int) -> None:
        while self._asked is None and self._queue:
            ask = self._queue.popleft()
            if ask.purpose == "all_read":
                self._has_read = True
                self._unsent.append(AllRead())
            elif ask.objects and now_ns > self._operate_by_ns:
                self._unsent.append(TOO_SLOW)
            elif ask.purpose != "enable" or not (self._settings.poll_s or self._wanted.has_cut):
                self._request(ask, now_ns)

    def _request(self, ask: _Ask, now_ns: int) -> None:
        function, objects = self._words_of(ask)
        if ask.purpose == "everything":
            self._wanted.expect_all()
        self._asked, self._awaits_first, self._saw_damage = ask, True, False
        self._sequence = (self._sequence + 1) % app.SEQUENCES
        self._await_answer(now_ns)
        self._link.send(Fragment(app.WHOLE | self._sequence, function, objects).encode())

    def _await_answer(self, now_ns: int) -> None:
        """A silent device is the source's to find. This finds one that speaks, but never answers."""
        self._answer_by_ns = now_ns + round(self._expire_ns * (2 if self._has_answered else FIRST_ANSWER_SHARE))

    def _words_of(self, ask: _Ask) -> tuple[int, bytes]:
        events = self._events_header + self._event_classes
        match ask.purpose:
            case "disable":
                return app.DISABLE_UNSOLICITED, app.EVENT_CLASSES
            case "enable":
                return app.ENABLE_UNSOLICITED, app.EVENT_CLASSES
            case "clear_restart":
                return app.WRITE, app.CLEAR_RESTART
            case "select":
                return app.SELECT, ask.objects
            case "operate":
                is_selected = self._commands[controls.controls_in(ask.objects)[0].key].select
                return app.OPERATE if is_selected else app.DIRECT_OPERATE, ask.objects
            case "events" if events:
                return app.READ, events
        if ask.kind:  # never beside class 0, whose variation some devices then prefer
            return app.READ, app.header_for_all(STATIC[ask.kind].group, STATIC[ask.kind].number)
        return app.READ, events + app.STATIC_CLASS

    def _confirm(self, fragment: Fragment) -> None:
        if fragment.control & app.ASKS_CONFIRM:
            self._link.send(fragment.confirmation().encode())

    def _take_unasked(self, fragment: Fragment, now_ns: int) -> Iterator[MasterNews]:
        self._confirm(fragment)
        if fragment.objects and fragment.repeats(self._last_unasked):
            if now_ns - self._last_unasked_ns > self._expire_ns:  # its repeats would pass for signs of life
                yield Broken("no_answer", "it repeats events that have been confirmed, so it does not hear the bench")
            return
        self._last_unasked, self._last_unasked_ns = fragment, now_ns
        yield from self._take_indications(fragment)
        yield from self._take_inputs(fragment, None)
        if self._is_enabled and self._wanted.has_cut:
            self._is_enabled = self._reports_unasked = False
            self._queue.append(_Ask("disable"))
            yield Trouble("cut_events", f"{CUT_EVENTS}; set `poll` to have that from the start")
        elif self._is_enabled and fragment.objects:
            self._reports_unasked = True
        if self._asked is None or self._asked.purpose != "everything":
            for kind in self._wanted.owed_types():
                self._ask_once(_Ask("type", kind))

    def _take_response(self, fragment: Fragment, now_ns: int) -> Iterator[MasterNews]:
        ask, is_first = self._asked, bool(fragment.control & app.FIRST)
        if ask is None or fragment.sequence != self._sequence or is_first != self._awaits_first:
            yield Garbage("stray_response", fragment.encode())  # with no confirm, the device keeps its events
            return
        self._confirm(fragment)
        self._has_answered, self._awaits_first = True, False
        self._await_answer(now_ns)
        yield from self._take_indications(fragment)
        if not ask.objects:
            yield from self._take_inputs(fragment, ask.kind)
        if not fragment.control & app.FINAL:
            self._sequence = (self._sequence + 1) % app.SEQUENCES
            return
        self._asked = None
        if ask.objects:
            yield from self._take_echo(ask, fragment)
        elif ask.kind:
            yield from self._wanted.settle(ask.kind)
        else:
            self._finish(ask, is_refused=bool(fragment.indications & app.REFUSED))

    def _take_inputs(self, fragment: Fragment, asked: InputType | None) -> Iterator[MasterNews]:
        for inputs in inputs_in(fragment.objects):
            if isinstance(inputs, Garbage):
                yield inputs
                continue
            if inputs.variation.is_event and (inputs.variation.kind in NUMBER_CODES or not self._wanted.has_analogs):
                self._makes_events = True
            yield from self._wanted.sift(inputs, asked)

    def _take_indications(self, fragment: Fragment) -> Iterator[MasterNews]:
        """The restart bit stays set until a master clears it, so a later restart shows only by its announcement."""
        risen, changed = fragment.indications & ~self._indications, fragment.indications ^ self._indications
        self._indications = fragment.indications
        is_announcement = fragment.function == app.UNSOLICITED and not fragment.objects
        has_restarted = (fragment.indications if is_announcement else risen) & app.RESTARTED
        if has_restarted and self._may_write:
            self._ask_once(_Ask("clear_restart"))
        if not self._has_read:  # what it lost before the link was made is no loss of ours
            return
        if has_restarted:
            self._is_enabled = self._reports_unasked = False
            self._ask_once(_Ask("everything"))
            self._ask_once(_Ask("enable"))
            yield Trouble("restarted", "the device has restarted, so every point is read again")
        if changed & app.OVERFLOWED:  # also as it ends, since more may have been lost in between
            self._ask_once(_Ask("everything"))
        if risen & app.OVERFLOWED:
            yield Trouble("overflow", "the device's buffer of events overflowed, so some changes are lost")

    def _finish(self, ask: _Ask, is_refused: bool) -> None:
        if ask.purpose == "enable":
            self._is_enabled = not is_refused
        elif ask.purpose in ("events", "everything"):
            following = [_Ask("type", kind) for kind in self._wanted.owed_types()]
            if is_refused and self._events_header:
                self._events_header, following = b"", [ask]
            elif is_refused and self._event_classes and not self._makes_events:
                self._event_classes, following = b"", [ask]
            commands = [one for one in self._queue if one.objects]
            self._queue = deque([*commands, *following, *(one for one in self._queue if not one.objects)])

    def _take_echo(self, ask: _Ask, fragment: Fragment) -> Iterator[MasterNews]:
        refused = "the device refused to select it" if ask.purpose == "select" else "the device refused it"
        is_echo = fragment.objects[:-1] == ask.objects[:-1]
        if is_echo and fragment.objects[-1] != controls.ACCEPTED:
            yield CommandAnswer(f"{refused} ({controls.refusal_in_words(fragment.objects[-1])})")
        elif not is_echo and fragment.indications & app.REFUSED:
            yield CommandAnswer(f"{refused} (it does not know such a command or point)")
        elif not is_echo:  # so nobody knows what it did
            yield Broken("bad_frame", "its answer to a command is not that command")
        elif ask.purpose == "select":
            self._queue.appendleft(ask._replace(purpose="operate"))
        else:
            yield CommandAnswer()
