"""Readings through an MQTT broker."""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.attack_injector.proxies.frames import MqttProxy, topic_conflict
from gridbench.core.errors import ServiceFailed
from gridbench.core.settings import Name, split_url, wrong
from gridbench.core.streams import MAX_STREAMS, Group
from gridbench.ingest.clients import mqtt_session
from gridbench.ingest.clients.mqtt_client import SCHEMES, Delivery, Login, Publisher
from gridbench.ingest.clients.mqtt_confirmed import ConfirmingConnection
from gridbench.ingest.clients.mqtt_repeats import Repeats
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.sources.mqtt import MqttSettings, MqttSource, Topic
from gridbench.ingest.writes import PendingCommand
from gridbench.links.fdr import explain_fnet_lag, in_frames
from gridbench.links.link import Link, LinkSettings, Writable
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.simulation import Sample
from gridbench.sim.servers.mqtt_broker import local_broker
from gridbench.wire import fdr, payloads
from gridbench.wire.payloads import JsonChannel, JsonMapping

CONNECT_WITHIN_S = 5.0


class MqttLinkSettings(LinkSettings, MqttSettings):
    if_silent: ClassVar[str] = "check `topic`, and that this user may read it"
    emulates_at_a_url = True  # it then publishes to that broker; otherwise the bench starts its own
    native_channels = fdr.CHANNEL_NAMES
    instrument = "mains"
    library = "paho-mqtt"
    writable: bool = False
    """Allows a drill to publish to its broker."""
    proxy: Topic | None = None
    """The topic that the attacked messages go on to. Its wildcards take what those of `topic` matched."""
    streams: tuple[Name, ...] = Field((), max_length=MAX_STREAMS)
    """The units that are expected, such as plug1. One that sends nothing is silent, and others are still taken."""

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
        odd = [unit for unit in self.streams if not re.fullmatch(r"0|[1-9][0-9]*", unit)]
        if odd and self._for_its_plant().payload != "json":
            raise wrong("streams", f"F-NET units are named by their numbers, so {odd[0]!r} needs `payload: json`")
        return self

    @property
    def expected_units(self) -> tuple[str, ...]:
        return self.streams

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "MqttLink":
        return MqttLink(name, inbox, rng, self._for_its_plant())

    def for_doctor(self) -> Self:
        return self.model_copy(update={"proxy": None, "client_id": None})

    def explain_lag(self, lag_s: float) -> str | None:
        return explain_fnet_lag(lag_s)

    def _for_its_plant(self) -> Self:
        """An emulated plant with other channels than an FDR's is sent as JSON, unless the settings say otherwise."""
        channels = self.emulate.sent_channels if self.emulate else fdr.CHANNELS
        if [(one.name, one.unit) for one in channels] == [(one.name, one.unit) for one in fdr.CHANNELS]:
            return self
        paths = {channel.name: JsonChannel(path=channel.name, unit=channel.unit) for channel in channels}
        payload = self.payload if "payload" in self.model_fields_set else "json"
        return self.model_copy(update={"payload": payload, "mapping": JsonMapping(channels=paths)})


class MqttLink(Link):
    source: MqttSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: MqttLinkSettings) -> None:
        self._settings = settings
        self._repeats_file: str | None = None
        self._login = settings.login() if settings.url else Login()
        device = Device(settings.emulate, rng, settings.rate_hz, settings.nominal_hz) if settings.emulate else None
        if settings.payload == "json":
            channels = settings.mapping.stream_channels()
        else:
            channels = in_frames(device.channels) if device else fdr.CHANNELS
        is_fdr = settings.payload != "json"
        if device:
            group = device.group(name, channels, settings.nominal_hz, has_gps=is_fdr)
        else:
            group = Group(
                name, channels, settings.rate_hz, settings.nominal_hz, measures_the_grid=is_fdr, has_gps=is_fdr
            )
        source = MqttSource(inbox, settings, group, device.truth_of if device else None, self._login)
        super().__init__(source, device, rng)

    @property
    def writable(self) -> Writable:
        return Writable(self._settings.writable, points={}, has_topics=self.device is None)

    def publish(self, topic: str, payload: str, command: PendingCommand) -> None:
        with ConfirmingConnection(str(self._settings.url), self._login) as connection:
            connection.listen_for_echoes(topic)
            if command.claim(self.source.inbox.clock.now_ns()):
                connection.publish(topic, payload.encode(), {"sent_by": "a drill of gridbench"}, command)

    def wire_directly(self) -> None:
        self._send_by(lambda topic, payload: self.source.receive(Delivery(topic, payload, retained=False)))

    def raw_bytes(self, item: Reading | Rejected) -> bytes:
        """Each message gets a line. It may come in several parts."""
        _topic, part, is_last = item.raw
        return part + b"\n" if is_last else part

    def resume(self, bench_id: str, runs_folder: Path, services: ExitStack) -> None:
        settings = self._settings
        if settings.qos and not settings.emulate:
            # A session keeps its subscriptions, so another topic needs another ID.
            digest = hashlib.sha256(f"{bench_id} {self.source.name} {settings.url} {settings.topic}".encode())
            client_id = settings.client_id or f"gridbench-{digest.hexdigest()[:12]}"
            if mqtt_session.claim(f"{client_id} {settings.url}", services):
                self.source.session_id = client_id
                self._repeats_file = f"mqtt-{digest.hexdigest()[:12]}.stored"
                if earlier := list(runs_folder.glob(f"*/{self._repeats_file}")):
                    newest = max(earlier, key=lambda file: file.stat().st_mtime_ns)
                    self.source.repeats = Repeats(newest.read_bytes())

    def hand_over(self, run_folder: Path) -> None:
        if self._repeats_file:
            with suppress(OSError):  # the next run then knows as little as after a kill
                (run_folder / self._repeats_file).write_bytes(self.source.repeats.hand_over())

    def open(self, services: ExitStack) -> str:
        # A broker for each source, so that two emulators with the same topic do not read each other.
        url = self._settings.url or services.enter_context(local_broker())
        if self.device or self._settings.proxy:
            publisher = self._publisher(url, services)
            if self.device:
                self._send_by(publisher.publish)
            if self._settings.proxy:
                proxy = MqttProxy(
                    self.source,
                    self._settings,
                    self._settings.proxy,
                    publisher.publish,
                    lambda on_taken: self._publisher(url, services, on_taken).publish,
                )
                self.proxies.append(proxy)
        return url

    def serve(self, services: ExitStack) -> str:
        """Have the emulated device publish to the broker at `url`, for other tools."""
        url = str(self._settings.url)
        publisher = self._publisher(url, services)
        if not publisher.up.is_set():
            raise ServiceFailed(f"{url}: no MQTT broker accepts the connection and the login")
        self._send_by(publisher.publish)
        return url

    def _publisher(self, url: str, services: ExitStack, on_taken: Callable[[], None] | None = None) -> Publisher:
        publisher = Publisher(url, self._login, on_taken)
        services.callback(publisher.close)
        publisher.up.wait(CONNECT_WITHIN_S)
        return publisher

    def _send_by(self, publish: Callable[[str, bytes], None]) -> None:
        """One message for each unit, whose ID fills the topic's wildcards."""
        device = self.device
        assert device is not None
        topics = [re.sub(r"[+#]", str(unit), self._settings.topic) for unit in device.units]

        def send(stamp_ns: int, sample: Sample) -> None:
            own_ns = stamp_ns - self.source.offset_ns
            for topic, unit, values in zip(topics, device.units, sample.values.tolist(), strict=True):
                if self._settings.payload == "json":
                    publish(topic, payloads.encode(unit, own_ns, values, device.channels))
                else:
                    publish(topic, fdr.encode(unit, own_ns, values, device.rate_hz))

        device.send = send
        self.close_control_loop()
