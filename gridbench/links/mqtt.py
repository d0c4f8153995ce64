"""`kind: mqtt`"""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from gridbench.attack_injector.proxies.frames import MqttProxy, topic_conflict
from gridbench.ingest.clients import mqtt_session
from gridbench.ingest.clients.mqtt_client import SCHEMES, Delivery, Login, Publisher
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.mqtt import MqttSettings, MqttSource, Topic
from gridbench.links.link import Link, LinkSettings
from gridbench.settings import split_url, wrong
from gridbench.sim.outlet_device import OutletDevice
from gridbench.sim.plants.outlet.description import OutletEmulation, OutletLink
from gridbench.sim.servers.mqtt_broker import local_broker
from gridbench.wire import fdr, payloads

CONNECT_WITHIN_S = 3.0


class MqttLinkSettings(LinkSettings, MqttSettings):
    if_silent: ClassVar[str] = "check `topic`, and that this user may read it"
    emulate: OutletEmulation | None = None
    """With `url`, the emulator publishes to that broker; without, the bench starts its own."""
    proxy: Topic | None = None
    """The topic that the attacked messages go on to. Its wildcards take what those of `topic` matched."""

    @model_validator(mode="after")
    def _can_connect(self) -> Self:
        try:
            if self.url:
                split_url(self.url, SCHEMES)
        except ValueError as error:
            raise wrong("url", str(error)) from None
        if self.proxy and (cause := topic_conflict(self.topic, self.proxy)):
            raise wrong("proxy", cause)
        if self.emulate and "mapping" in self.model_fields_set:
            raise wrong("mapping", "the emulator sends gridbench's own JSON, which needs no mapping")
        return self

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> Link:
        return MqttLink(name, inbox, rng, self)


def send_messages(
    device: OutletDevice, publish: Callable[[str, bytes], None], topic: str, payload: str, offset_ns: int = 0
) -> None:
    """Have a device publish one message for each unit, whose ID fills the topic's wildcards."""
    topics = {unit: re.sub(r"[+#]", str(unit), topic) for unit in device.units}

    def send(stamp_ns: int, readings: list[tuple[int, tuple[float, ...]]]) -> None:
        for unit, values in readings:
            sample = unit, stamp_ns - offset_ns, values
            publish(
                topics[unit], payloads.encode(*sample) if payload == "json" else fdr.encode(*sample, device.rate_hz)
            )

    device.send = send


class MqttLink(OutletLink):
    source: MqttSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: MqttLinkSettings) -> None:
        self._settings = settings
        self._login = settings.login() if settings.url else Login()
        self.source = MqttSource(name, inbox, settings, self._login)
        if settings.emulate:
            device = settings.emulate.device(rng, settings.rate_hz, settings.nominal_hz)
            self.emulate(device, self.source.group)
            self.source.truth = device.truth

    def wire_directly(self) -> None:
        self._send_by(lambda topic, payload: self.source.receive(Delivery(topic, payload, retained=False)))

    def resume(self, bench_id: str, services: ExitStack) -> None:
        settings = self._settings
        if settings.qos and not settings.emulate:
            # A session keeps its subscriptions, so another topic needs another ID.
            digest = hashlib.sha256(f"{bench_id} {self.source.name} {settings.url} {settings.topic}".encode())
            client_id = settings.client_id or f"gridbench-{digest.hexdigest()[:12]}"
            if mqtt_session.claim(f"{client_id} {settings.url}", services):
                self.source.session_id = client_id

    def open(self, services: ExitStack) -> str:
        # A broker for each source, so that two emulators with the same topic do not read each other.
        url = self._settings.url or services.enter_context(local_broker())
        if self.device or self._settings.proxy:
            publisher = Publisher(url, self._login)
            services.callback(publisher.close)
            publisher.up.wait(CONNECT_WITHIN_S)
            if self.device:
                self._send_by(publisher.publish)
            if self._settings.proxy:
                self.proxy = MqttProxy(self.source, self._settings, self._settings.proxy, publisher.publish)
        return url

    def _send_by(self, publish: Callable[[str, bytes], None]) -> None:
        assert self.device is not None
        send_messages(self.device, publish, self._settings.topic, self._settings.payload, self.source.offset_ns)
