"""Truth from outside a stream: an MQTT topic, or a coil that the bench itself switches."""

import itertools
from typing import Self

from pydantic import Field, model_validator

from gridbench.ingest.clients import modbus_client, mqtt_client, serial_port
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.clients.mqtt_client import Delivery, Subscription
from gridbench.ingest.inbox import Inbox, Mark
from gridbench.ingest.source import LinkFailed, Source
from gridbench.ingest.sources.mqtt import BrokerSettings, Topic
from gridbench.settings import Duration, Name, Settings, check_name, split_url, wrong
from gridbench.streams import ABSENT, NORMAL


class LabelSettings(Settings):
    kind: str
    url: str
    source: str | None = None
    """The source or stream that it labels. Without it, all of them."""
    label: Name = "load"
    """What is true while the thing is on."""

    def labeller(self, name: str, inbox: Inbox) -> Source:
        raise NotImplementedError


class TopicSettings(LabelSettings, BrokerSettings):
    topic: Topic

    @model_validator(mode="after")
    def _can_connect(self) -> Self:
        split_url(self.url, mqtt_client.SCHEMES)
        return self

    def labeller(self, name: str, inbox: Inbox) -> Source:
        return TopicLabels(name, inbox, self)


class TopicLabels(Source):
    """Each message is a label, or on or off. A retained one counts, because it is the present state."""

    def __init__(self, name: str, inbox: Inbox, settings: TopicSettings) -> None:
        super().__init__(name, inbox)
        self._settings = settings

    def session(self, url: str) -> None:
        try:
            Subscription(url, self._settings.login(), None, self._receive).run(
                [self._settings.topic], 1, self.stopping, lambda: self.came_up(f"taking labels from {url}")
            )
        finally:
            if self.up.is_set() and not self.stopping.is_set():  # a change could now pass unseen
                self.inbox.put(Mark(self._settings.source, ABSENT))

    def _receive(self, delivery: Delivery) -> None:
        try:
            text = check_name(delivery.payload.decode().strip())
        except ValueError:
            self.report(LinkFailed("bad_label", f"{delivery.topic}: a label must be one short line of text"))
            text = ABSENT
        is_on = text.casefold() in ("on", "1", "true")
        self.inbox.put(Mark(self._settings.source, self._settings.label if is_on else text))


class CoilSettings(LabelSettings, ModbusSettings):
    address: int = Field(0, ge=0, le=65535)
    run_s: Duration = Field(5.0, alias="run")
    rest_s: Duration = Field(10.0, alias="rest")
    writable: bool = False

    @model_validator(mode="after")
    def _may_switch(self) -> Self:
        if self.url.startswith("tcp://"):
            split_url(self.url, modbus_client.SCHEMES)
        else:
            serial_port.check_url(self.url)
        if not self.writable:
            raise wrong("writable", "the bench will switch this coil, so say `writable: true`")
        return self

    def labeller(self, name: str, inbox: Inbox) -> Source:
        return CoilSwitch(name, inbox, self)


class CoilSwitch(Source):
    """Rests and runs in turn. A state is the truth only once the device has confirmed it, and the coil is left off."""

    def __init__(self, name: str, inbox: Inbox, settings: CoilSettings) -> None:
        super().__init__(name, inbox)
        self._settings = settings

    def session(self, url: str) -> None:
        settings = self._settings
        with ModbusClient(url, settings) as client:
            try:
                for on in itertools.cycle([False, True]):
                    client.switch(settings.address, on)
                    self.inbox.put(Mark(settings.source, settings.label if on else NORMAL))
                    if not self.up.is_set():
                        self.came_up(f"switching coil {settings.address} at {url}")
                    if self.stopping.wait(settings.run_s if on else settings.rest_s):
                        break
                client.switch(settings.address, False)
            except (Refused, LinkFailed) as failure:
                self.inbox.put(Mark(settings.source, ABSENT))
                raise LinkFailed(
                    getattr(failure, "reason", "refused"), f"the coil may still be on: {failure}"
                ) from None


LABELLERS: dict[str, type[LabelSettings]] = {"mqtt": TopicSettings, "coil": CoilSettings}
