"""Readings from an MQTT broker: F-NET frames or JSON."""

import secrets
import time
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from gridbench.core.settings import File, Settings, check_name, wrong
from gridbench.core.streams import Group
from gridbench.ingest.clients.mqtt_client import Delivery, Login, Subscription, check_filter
from gridbench.ingest.clients.mqtt_repeats import Repeats
from gridbench.ingest.inbox import DUPLICATE, Inbox, Rejected
from gridbench.ingest.source import LinkFailed, StampedTruth
from gridbench.ingest.sources.fdr import UnitSettings, UnitSource
from gridbench.wire import fdr, payloads
from gridbench.wire.frames import Garbage
from gridbench.wire.payloads import MAX_PAYLOAD_BYTES, JsonMapping

EVICTED_WITHIN_S = 10.0

Topic = Annotated[str, AfterValidator(check_filter)]


class BrokerSettings(Settings):
    credentials: str = Field("GRIDBENCH_MQTT", pattern=r"^[A-Z][A-Z0-9_]*$")
    """The user and password come from the environment variables with this prefix, plus _USER and _PASSWORD."""
    ca_file: File | None = None
    """The certificate of the authority that signed the broker's, for TLS."""
    cert_file: File | None = None
    """The bench's own certificate, if the broker asks for one."""
    key_file: File | None = None
    """The private key of that certificate."""

    @field_validator("ca_file", "cert_file", "key_file")
    @classmethod
    def _exists(cls, path: Path | None) -> Path | None:
        if path and not path.is_file():
            raise ValueError(f"there is no file {path}")
        return path

    def login(self) -> Login:
        return Login.from_environment(self.credentials, self.ca_file, self.cert_file, self.key_file)


class MqttSettings(UnitSettings, BrokerSettings):
    topic: Topic = "fdr/+"
    """The topic to subscribe to. It may have wildcards."""
    payload: Literal["fdr", "json"] = "fdr"
    """Whether messages are F-NET frames or JSON."""
    mapping: JsonMapping = JsonMapping()
    """Where other people's JSON holds its values."""
    qos: int = Field(1, ge=0, le=2)
    """With 1 or 2, the bench subscribes at QoS 1, and the broker keeps its messages while it is away."""
    client_id: str | None = None
    """By default, one that is the same in each run of this bench on this machine."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "mapping" in self.model_fields_set and self.payload != "json":
            raise wrong("mapping", "a mapping needs `payload: json`")
        return self


def stream_name(topic: str, pattern: str) -> str:
    """The levels that the wildcards match, joined by slashes. But if a wildcard comes last, or none, the last level."""
    levels, wanted = topic.split("/"), pattern.split("/")
    if wanted[-1] in ("+", "#") or "+" not in wanted:
        return levels[-1]
    return "/".join(level for level, one in zip(levels, wanted, strict=False) if one == "+")


class MqttSource(UnitSource):
    def __init__(
        self, inbox: Inbox, settings: MqttSettings, group: Group, truth: StampedTruth | None, login: Login
    ) -> None:
        super().__init__(inbox, settings, group, truth)
        self._settings, self._login = settings, login
        self._quick_drops = 0
        self._decoder = self.decoder()
        self.repeats = Repeats()
        self.session_id: str | None = None  # with one, the broker keeps what the bench has not stored

    def session(self, url: str) -> None:
        settings = self._settings
        began_s = time.monotonic()
        receipts = self.inbox.put if self.session_id else None
        client_id = self.session_id or settings.client_id
        if client_id and settings.qos and not self.session_id:  # under the bench's own ID it would wipe its session
            client_id += f"-{secrets.token_hex(3)}"
        try:
            Subscription(url, self._login, client_id, self.receive, receipts).run(
                [settings.topic], settings.qos, self, lambda: self.came_up(f"subscribed at {url}")
            )
        except LinkFailed as failure:
            quick = failure.reason == "disconnected" and time.monotonic() - began_s < EVICTED_WITHIN_S
            self._quick_drops = self._quick_drops + 1 if quick else 0
            if self._quick_drops >= 3:
                raise LinkFailed("evicted", f"{failure}, again and again; does another client use its ID?") from None
            raise

    def receive(self, delivery: Delivery) -> None:
        topic, payload = delivery.topic, delivery.payload
        self.is_catching_up = delivery.was_queued
        if delivery.retained:  # an old reading that the broker repeats to every new subscriber
            self._reject("retained", topic, payload)
        elif len(payload) > MAX_PAYLOAD_BYTES:
            self._reject("too_long", topic, payload)
        elif self._settings.payload == "json":
            self._receive_json(delivery)
        else:
            self._receive_frames(delivery)

    def _receive_json(self, delivery: Delivery) -> None:
        topic, payload = delivery.topic, delivery.payload
        message = payloads.decode(payload, self._settings.mapping, topic)
        if isinstance(message, Garbage):
            self._reject(message.reason, topic, payload)
            return
        try:
            unit = message.unit or check_name(stream_name(topic, self._settings.topic))
        except ValueError:
            self._reject("bad_name", topic, payload)
            return
        if message.time_ns is None:  # two readings may then be alike, and only the broker can tell
            numbered = payload + delivery.packet_id.to_bytes(2)
            is_repeat = self.repeats.has_had(topic, numbered, delivery.is_resent) and delivery.is_resent
        else:
            is_repeat = self.repeats.has_had(topic, payload, delivery.is_resent)
        self.put(unit, message.time_ns, message.values, (topic, payload, True), DUPLICATE if is_repeat else "")

    def _receive_frames(self, delivery: Delivery) -> None:
        topic, payload = delivery.topic, delivery.payload
        pieces = self._decoder.whole(payload) or [Garbage("empty", b"")]
        for piece in pieces:
            raw = (topic, piece.raw, piece is pieces[-1])
            if isinstance(piece, fdr.FdrFrame) and self.repeats.has_had(topic, piece.raw, delivery.is_resent):
                self.put(str(piece.unit), piece.time_ns, piece.values, raw, DUPLICATE)
            elif isinstance(piece, fdr.FdrFrame):
                self.put_frame(piece, raw)
            else:
                self.inbox.put(Rejected(self.name, piece.reason if isinstance(piece, Garbage) else "", raw))

    def _reject(self, reason: str, topic: str, payload: bytes) -> None:
        self.inbox.put(Rejected(self.name, reason, (topic, payload, True)))
