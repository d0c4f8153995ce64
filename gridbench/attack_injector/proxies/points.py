"""A proxy for a device that sends single points. It is a device of its own, which serves the attacked twin."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from gridbench.attack_injector.proxies.proxy import ClientWrite, Proxy, WriteOutcome
from gridbench.core.blocks import Block
from gridbench.core.steps import Event
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Reading, Rejected
from gridbench.ingest.points.rows import PointRow
from gridbench.ingest.points.source import PointSource
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.timed_writes import TimedCommand
from gridbench.sim.devices.point_server import PointServer
from gridbench.wire.points.records import GOOD, INVALID, CommandRequest, Unserved, Update


class PointProxy(Proxy):
    shows_contact = True

    def __init__(
        self,
        source: PointSource,
        server: PointServer,
        events: Mapping[tuple[str, float], Event],
        passed: Collection[str],
    ) -> None:
        """`passed` names the commands that go on to the device."""
        super().__init__()
        self._source, self._server, self._events, self._passed = source, server, events, passed
        self._points = list(source.map.points.values())
        self._names = {command.key: name for name, command in source.map.commands.items()}
        self._rows: dict[int, PointRow] = {}  # of this batch, by their bench times
        self._sent: dict[int, Update] = {}  # by column
        self._attacked: set[int] = set()  # the columns that were, in the last row
        server.on_write, server.on_read = self._take_write, self._take_read

    @property
    def was_contacted(self) -> bool:
        return self._server.has_reader

    def follow_readers(self) -> None:
        self._server.probes_clients = True

    def take_frame(self, item: Reading | Rejected, time_ns: int | None) -> None:
        if isinstance(item, Reading) and time_ns is not None:
            self._rows[time_ns] = item.raw

    def follow(self, rows: Block | Verdicts) -> None:
        if isinstance(rows, Block) and rows.group.source == self._source.name:
            for row, time_ns in enumerate(rows.time_ns.tolist()):
                if came := self._rows.pop(time_ns, None):
                    self._publish(dict(self._updates(came, rows, row)))

    def flush(self) -> None:
        """A dead link must not look like a steady value."""
        if self._source.is_dead:
            now_ns = self._source.inbox.clock.now_ns()
            valid = {column: one for column, one in self._sent.items() if not one.quality & INVALID}
            self._publish({column: one._replace(quality=INVALID, time_ns=now_ns) for column, one in valid.items()})

    def _take_read(self, time_ns: int) -> None:
        self.last_read_ns = time_ns

    def _publish(self, updates: dict[int, Update]) -> None:
        if updates:
            self._sent |= updates
            self._server.publish(list(updates.values()))

    def _updates(self, came: PointRow, block: Block, row: int) -> Iterator[tuple[int, Update]]:
        """What the device has sent anew, and what an attack changes or has ceased to change."""
        attacked = set(np.flatnonzero(block.touched[row]).tolist())
        clean, seen = block.clean[row].tolist(), block.seen[row].tolist()
        marked = block.marked.get(int(block.time_ns[row]), set())
        shift_ns = int(block.seen_device_ns[row] - block.device_ns[row])
        gone = {column for column, value in enumerate(came.values) if math.isnan(value)} & self._sent.keys()
        for column in sorted(came.updated | attacked | self._attacked | gone):
            point, last = self._points[column], self._sent.get(column)
            value, quality = came.values[column], came.qualities[column]
            if not math.isnan(seen[column]):
                value, quality = seen[column], GOOD if column in marked else quality & ~INVALID
            elif column in marked:
                quality |= INVALID
            elif not math.isnan(clean[column]):  # an attack has dropped it
                value = math.nan
            on_the_wire = (value - point.offset) / point.scale
            if math.isnan(value):
                on_the_wire, quality = last.value if last else 0.0, quality | INVALID
            if column in came.updated or last is None or (on_the_wire, quality) != (last.value, last.quality):
                stamp_ns = came.stamps_ns[column] if column in came.updated else None
                yield column, Update(point.key, on_the_wire, quality, (stamp_ns or came.time_ns) + shift_ns)
        self._attacked = attacked

    def _take_write(self, client: str, write: CommandRequest | Unserved) -> None:
        now_ns = self._source.inbox.clock.now_ns()
        if isinstance(write, Unserved):
            self.writes.append(ClientWrite(now_ns, client, write.text, "", "blocked", is_decision=write.is_command))
            return
        command = write.command
        name = self._names[command.key]
        event = None if command.is_test else self._events.get((name, command.value))
        text = f"{name} = {command.value:.7g}" + (", as a test" if command.is_test else "")

        def answer(outcome: WriteOutcome, refusal: str) -> None:
            kind = event.event if event else ""
            self.writes.append(ClientWrite(now_ns, client, text, kind, outcome, event, not command.is_test))
            write.answer(refusal)

        if command.is_test or not self._may_pass(name, command.value):
            answer("blocked", "the proxy does not pass it")
            return
        pending = TimedCommand(now_ns)
        try:
            self._source.send(command, pending, lambda: answer(_outcome(pending), pending.failure))
        except LinkFailed:  # the source's own thread finds that too, and settles the command
            return

    def _may_pass(self, name: str, value: float) -> bool:
        """A client may send a setpoint in a wider type than the device is given it in."""
        try:
            self._source.map.commands[name].check_fits(value)
        except ValueError:
            return False
        return name in self._passed


def _outcome(pending: TimedCommand) -> WriteOutcome:
    if pending.is_confirmed:
        return "passed"
    if not pending.is_claimed:  # the link was down or busy, and the device has heard nothing
        return "blocked"
    return "unanswered" if pending.is_in_doubt else "refused"
