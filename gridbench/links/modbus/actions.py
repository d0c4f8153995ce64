"""An alarm that switches a coil."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import Field, model_validator

from gridbench.core.clock import Clock
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Reference, wrong
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.writes import PendingCommand
from gridbench.links.link import Link, LinkSettings
from gridbench.links.modbus import coils
from gridbench.links.modbus.link import ModbusLink, ModbusLinkSettings
from gridbench.links.output import Firing, Output, Reset, Switch
from gridbench.wire.registers import Read


class CoilOutput(Output, ModbusSettings):
    source: Reference | None = None
    """A source that is marked `writable`, whose connection is used. Or give a `url` and `writable` here."""
    url: str | None = None
    """The address of a Modbus device that is no source."""
    writable: bool = False
    """Allows the bench to write to the device at `url`."""
    address: int = Field(0, ge=0, le=65535)
    """The coil's address, counted from 0."""
    state: bool = True
    """The state to which the coil is switched."""
    reset: Reset = "never"
    """When the coil is switched back: once the alarm is over, or when the run ends."""

    @model_validator(mode="after")
    def _may_switch(self) -> Self:
        if (self.source is None) == (self.url is None):
            raise ValueError("give either `source` or `url`")
        if self.url is None:
            if others := self.model_fields_set - {"source", "address", "state", "reset"}:
                raise wrong(others.pop(), "this belongs to the source")
            return self
        coils.check_may_switch(self.url, self.writable)
        return self

    def describe(self) -> str:
        return f"switch {self._coil} {'on' if self.state else 'off'}"

    @property
    def switch(self) -> Switch:
        return Switch(self._coil, self.state, self.reset, self.model_copy(update={"state": not self.state}))

    @property
    def queue(self) -> str:
        return self._coil

    @property
    def _coil(self) -> str:
        return coils.name_of(self.address, self.source or str(self.url), self.device_id)

    def check_sources(self, sources: Mapping[str, LinkSettings]) -> None:
        if self.source is None:
            return
        if self.source not in sources:
            raise BadInput(unknown("source", self.source, sources))
        settings = sources[self.source]
        if not (isinstance(settings, ModbusLinkSettings) and settings.writable and settings.url):
            raise BadInput(f"{self.source} must be a Modbus device with a `url` that is marked `writable: true`")

    def send(self, alarms: Sequence[Firing], clock: Clock, links: Mapping[str, Link]) -> None:
        link = links.get(str(self.source))
        if self.source and isinstance(link, ModbusLink):
            for alarm in alarms:
                link.source.switch(self.address, self.state, alarm.command)
            return
        with ModbusClient(str(self.url), self) as client:
            with contextlib.suppress(Refused):  # a read shows that it answers, and whether the adapter echoes
                client.read(Read("coil", self.address, 1))
            for alarm in alarms:
                self._switch(client, alarm.command, clock)

    def _switch(self, client: ModbusClient, command: PendingCommand, clock: Clock) -> None:
        try:
            client.switch(self.address, self.state, lambda: command.claim(clock.now_ns()))
            command.is_confirmed = command.is_claimed
        except Refused as refusal:
            command.failure = f"the device refused it ({refusal})"

    def check_up(self) -> tuple[str, list[str]]:
        if self.url is None:
            return f"it goes through {self.source}; it was not switched", []
        return coils.check_up(self.url, self, self.address)
