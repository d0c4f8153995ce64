"""Polls a Modbus device through its register map."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group
from gridbench.ingest.clients.modbus_client import Garbled, ModbusClient, ModbusSettings, Refused
from gridbench.ingest.inbox import Inbox, LinkChange, Reading, Rejected
from gridbench.ingest.source import LinkFailed, Source
from gridbench.ingest.writes import PendingCommand
from gridbench.wire.registers import Read, RegisterMap, Registers, Snapshot

POLLS_PER_SAMPLE = 8  # of the sequence counter alone
TORN_RETRIES = 3
GARBLED_RETRIES = 3
LOOK_FOR_WRITES_S = 0.02

Write = Callable[[ModbusClient, Callable[[], bool]], None]


class ModbusSource(Source):
    def __init__(
        self, name: str, inbox: Inbox, settings: ModbusSettings, register_map: RegisterMap, speed: float = 1.0
    ) -> None:
        super().__init__(name, inbox)
        self.map, self._settings = register_map, settings
        self.group = Group(
            name, register_map.channels(), register_map.rate_hz, register_map.nominal_hz, [name], speed=speed
        )
        self.groups = [self.group]
        self.lag_ns = 0  # how far the device's clock is behind the bench's, link delay included
        self._reads = register_map.reads(register_map.all_points())
        self.registers: Registers = {}  # of the last sample
        self._refused: set[Read] = set()
        self._writes: deque[tuple[PendingCommand, Write]] = deque()
        self._stale: set[float | None] = set()  # the counter's values that mean no new sample

    def write(self, address: int, words: Sequence[int], by_ns: int) -> PendingCommand:
        """Queue a write for the polling thread, which owns the connection."""
        pending = PendingCommand(by_ns)
        self._writes.append((pending, lambda client, may_send: client.write(address, words, may_send)))
        return pending

    def switch(self, coil: int, on: bool, pending: PendingCommand) -> None:
        self._writes.append((pending, lambda client, may_send: client.switch(coil, on, may_send)))

    def receive(self, registers: Registers) -> None:
        self.registers = registers
        self.put(self.map.decode(registers))

    def put(self, snapshot: Snapshot) -> None:
        if snapshot.time_ns is not None:
            self.lag_ns = self.inbox.clock.now_ns() - snapshot.time_ns
        self.inbox.put(
            Reading(self.group, self.name, snapshot.values, snapshot.time_ns, snapshot.label, snapshot.label_age_s)
        )

    def session(self, url: str) -> None:
        interval_s = self.group.arrival_period_ns / SECOND_NS
        if self.map.sequence:
            interval_s = min(interval_s / POLLS_PER_SAMPLE, 0.02)
        self._stale.add(0)  # what a device shows until its first sample, and it may have restarted
        with ModbusClient(url, self._settings) as client:
            due_s = time.monotonic()
            while not self.stopping.wait(min(LOOK_FOR_WRITES_S, max(0.0, due_s - time.monotonic()))):
                self._send_writes(client)
                if time.monotonic() < due_s:
                    continue
                try:
                    self._poll_again_if_garbled(client)
                except Refused as refusal:
                    raise LinkFailed("refused", f"{url}: {refusal}") from None
                if not self.up.is_set():
                    self.came_up(f"polling {url}")
                due_s = max(due_s + interval_s, time.monotonic())

    def _send_writes(self, client: ModbusClient) -> None:
        if self._writes:  # first make sure that it answers, or a command could wait in a dead link and arrive late
            with contextlib.suppress(Refused):
                client.read(self._reads[0])
        while self._writes:
            write, send = self._writes.popleft()
            try:
                send(client, partial(self._claim, write))
                write.is_confirmed = write.is_claimed
            except Refused as refusal:
                write.failure = f"the device refused it ({refusal})"
                self.inbox.put(LinkChange(self.name, "write_refused", str(refusal)))
                self.inbox.put(LinkChange(self.name, "", "the link is still up"))
            except LinkFailed:
                write.give_up()
                raise

    def _claim(self, write: PendingCommand) -> bool:
        return write.claim(self.inbox.clock.now_ns())

    def _poll_again_if_garbled(self, client: ModbusClient) -> None:
        for _ in range(GARBLED_RETRIES):
            try:
                self._poll(client)
                return
            except Garbled:
                self.inbox.put(Rejected(self.name, "bad_crc"))
        self._poll(client)

    def _read_sequence(self, client: ModbusClient) -> float | None:
        counter = self.map.sequence
        return counter.raw(client.read(Read(counter.table, counter.address, counter.size))) if counter else None

    def _poll(self, client: ModbusClient) -> None:
        before = self._read_sequence(client)
        if before is not None and before in self._stale:
            return
        for _ in range(TORN_RETRIES):
            registers = self._read_all(client)
            after = self._read_sequence(client)
            if after == before:
                self._stale = {after}
                self.receive(registers)
                return
            before = after
        self.inbox.put(Rejected(self.name, "torn"))

    def _read_all(self, client: ModbusClient) -> Registers:
        """A range that the device refuses is named once and left missing; the rest is still read."""
        registers: Registers = {}
        refusals: dict[Read, Refused] = {}
        for read in self._reads:
            try:
                registers |= client.read(read)
            except Refused as refusal:
                refusals[read] = refusal
        if not registers:
            raise next(iter(refusals.values()))
        for read in refusals.keys() - self._refused:
            self.inbox.put(LinkChange(self.name, "refused", str(refusals[read])))
        self._refused = set(refusals)
        return registers
