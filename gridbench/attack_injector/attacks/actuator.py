"""An attack on the plant itself: it writes to an actuator's register again and again, racing the controller."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.attack_injector.attack import Attack
from gridbench.clock import SECOND_NS, to_ns
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import LinkFailed, Source
from gridbench.settings import Duration, wrong

JITTER_S = 0.005

Write = tuple[int, list[int]]  # a holding address, and the words for it


class Actuator(Attack):
    """Its targets are the actuators of one Modbus source, such as reactor.spray. It changes no reading."""

    value: float
    period_s: Duration = Field(0.1, alias="period", ge=0.01)
    success: float = Field(1.0, ge=0, le=1)
    """The chance that the attacker gets a connection at all."""

    @model_validator(mode="after")
    def _plain(self) -> Self:
        for key in self.model_fields_set & {"budget", "norm", "unit", "against"}:
            raise wrong(key, "an actuator attack writes exactly its `value`, and takes no such setting")
        return self


@dataclass
class Writer:
    """One occurrence: what it writes, and when."""

    attack: Actuator
    writes: list[Write]
    start_ns: int
    end_ns: Callable[[], int]  # which an operator may bring forward
    rng: np.random.Generator
    next_ns: int = field(init=False)

    def __post_init__(self) -> None:
        self.connected = self.rng.random() < self.attack.success
        self.next_ns = self.start_ns + to_ns(self.rng.uniform(0, self.attack.period_s))

    @property
    def done(self) -> bool:
        return not self.connected or self.next_ns >= self.end_ns()

    def due(self, until_ns: int) -> Iterator[int]:
        """The times of its writes before `until_ns`."""
        while not self.done and self.next_ns < until_ns:
            yield self.next_ns
            self.next_ns += to_ns(self.attack.period_s)


class LiveWriter(Source):
    """The attacker as a Modbus client of its own."""

    def __init__(self, name: str, inbox: Inbox, settings: ModbusSettings, writer: Writer) -> None:
        super().__init__(name, inbox)
        self._settings, self._writer = settings, writer

    def session(self, url: str) -> None:
        writer, clock = self._writer, self.inbox.clock
        if clock.now_ns() < writer.end_ns():
            with ModbusClient(url, self._settings) as client:
                while not writer.done and not self.stopping.wait(
                    min(0.1, max(0, writer.next_ns - clock.now_ns()) / SECOND_NS)
                ):
                    if not list(writer.due(clock.now_ns())):  # several that are overdue make one write
                        continue
                    try:
                        for write in writer.writes:
                            client.write(*write)
                    except Refused as refusal:
                        raise LinkFailed("write_refused", f"{url}: {refusal}") from None
        self.stopping.set()
