"""A proxy for structs. The attacked twin goes out, and what clients send back goes on to the simulator."""

from typing import Any, Literal

from gridbench.attack_injector.proxies.frames import FrameChange, FrameProxy
from gridbench.attack_injector.proxies.proxy import ClientWrite
from gridbench.ingest.clients.packed_sockets import is_udp
from gridbench.ingest.inbox import Reading
from gridbench.ingest.sources.packed import PackedSource
from gridbench.ingest.timed_writes import TimedCommand
from gridbench.sim.servers.packed import open_port
from gridbench.sim.servers.ports import MAX_CLIENTS
from gridbench.wire.frames import Garbage

Outcome = Literal["passed", "blocked", "refused"]
UNKNOWN_BYTES = 1  # with no layout for them, a client's bytes are taken singly


class PackedProxy(FrameProxy):
    def __init__(self, source: PackedSource, url: str, passes_writes: bool) -> None:
        super().__init__(source)
        self._simulator, self._map, self._passes_writes = source, source.map, passes_writes
        self._clock, self._names = source.inbox.clock, source.group.channel_names
        self._passed: dict[str, dict[str, float]] = {}  # by client, the values that last went on
        self._noted: dict[str, tuple[str, Outcome]] = {}
        self.shows_reads = not is_udp(url)
        self.port = open_port(url, source.map.send.size if source.map.send else UNKNOWN_BYTES, self._take_struct)

    def _pass_on(self, item: Any, change: FrameChange | None) -> None:
        if not isinstance(item, Reading) or (change and change.dropped):
            return
        raw = item.raw
        if change:
            values = {self._names[column]: value for column, value in change.values.items()}
            raw = self._map.rewrite(raw, values, change.shift_ns)
        if raw and self.port.write(raw):
            self.last_read_ns = self._clock.now_ns()

    def _take_struct(self, client: str, raw: bytes) -> None:
        now_ns, layout = self._clock.now_ns(), self._map.send
        values = layout.decode(raw, self._map.byte_order) if layout else None
        if values is None or isinstance(values, Garbage):
            self._note(now_ns, client, "bytes that are not the struct under the map's `send`", "blocked")
            return
        text = ", ".join(f"{name} = {value:.7g}" for name, value in values.items())
        self._note(now_ns, client, text, self._pass_back(client, values, now_ns))

    def _pass_back(self, client: str, values: dict[str, float], now_ns: int) -> Outcome:
        """Only what the client has changed is taken, so that it does not undo a drill's write to another field."""
        assert self._map.send is not None
        if not self._passes_writes:
            return "blocked"
        earlier = self._passed.get(client) or self._map.send.initial_values
        command = TimedCommand(now_ns)
        changed = {name: value for name, value in values.items() if value != earlier[name]}
        self._simulator.send(changed, command, is_of_a_drill=False)
        if not command.may_have_acted:
            return "refused"
        _remember(self._passed, client, values)
        return "passed"

    def _note(self, now_ns: int, client: str, text: str, outcome: Outcome) -> None:
        """A controller sends its struct at every step, so one that only repeats its last is not noted again."""
        if self._noted.get(client) != (text, outcome):
            _remember(self._noted, client, (text, outcome))
            self.writes.append(ClientWrite(now_ns, client, text, "", outcome))


def _remember(by_client: dict[str, Any], client: str, value: Any) -> None:
    by_client.pop(client, None)
    by_client[client] = value
    for oldest in list(by_client)[:-MAX_CLIENTS]:
        by_client.pop(oldest, None)
