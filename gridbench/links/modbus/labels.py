"""Labels from a coil that the bench itself switches."""

import contextlib
import itertools
from typing import Self

from pydantic import Field, model_validator

from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.settings import Duration
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.inbox import Inbox, Mark
from gridbench.ingest.source import LinkFailed
from gridbench.links.labels import Labeller, LabelSettings
from gridbench.links.modbus import coils
from gridbench.wire.registers import Read


class CoilSettings(LabelSettings, ModbusSettings):
    address: int = Field(0, ge=0, le=65535)
    """The address of the coil that the bench switches, counted from 0."""
    run_s: Duration = Field(5.0, alias="run")
    """How long the coil stays on."""
    rest_s: Duration = Field(10.0, alias="rest")
    """How long it stays off."""
    writable: bool = False
    """Allows the bench to switch the coil."""

    @model_validator(mode="after")
    def _may_switch(self) -> Self:
        coils.check_may_switch(self.url, self.writable)
        return self

    def labeller(self, name: str, inbox: Inbox) -> Labeller:
        return CoilSwitch(name, inbox, self)

    def check_up(self) -> tuple[str, list[str]]:
        return coils.check_up(self.url, self, self.address)


class CoilSwitch(Labeller):
    """Rests and runs in turn. A state is the truth only once the device has confirmed it, and the coil is left off."""

    def __init__(self, name: str, inbox: Inbox, settings: CoilSettings) -> None:
        super().__init__(name, inbox)
        self._settings = settings

    def session(self, url: str) -> None:
        settings = self._settings
        with ModbusClient(url, settings) as client:
            with contextlib.suppress(Refused):  # a read shows whether the adapter echoes, which a write cannot
                client.read(Read("coil", settings.address, 1))
            try:
                for on in itertools.cycle([False, True]):
                    self._switch(client, on)
                    self.inbox.put(Mark(settings.source, settings.label if on else NORMAL))
                    if not self.up.is_set():
                        self.came_up(f"switching coil {settings.address} at {url}")
                    if self.stopping.wait(settings.run_s if on else settings.rest_s):
                        break
                self._switch(client, False)
            except (Refused, LinkFailed) as failure:
                self.inbox.put(Mark(settings.source, ABSENT))
                raise LinkFailed(
                    getattr(failure, "reason", "refused"), f"the coil may still be on: {failure}"
                ) from None

    def _switch(self, client: ModbusClient, on: bool) -> None:
        settings = self._settings
        if on:
            self.left_on = coils.name_of(settings.address, settings.url, settings.device_id)
        client.switch(settings.address, on)
        if not on:
            self.left_on = None
