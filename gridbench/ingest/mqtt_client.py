"""paho-mqtt, for reading and for publishing."""

import os
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from gridbench.ingest.source import LinkFailed
from gridbench.settings import address_of

SCHEMES = {"mqtt": 1883, "mqtts": 8883}
ANSWER_S = 5.0
KEEPALIVE_S = 10

topic_matches = paho.topic_matches_sub


class Login(NamedTuple):
    prefix: str = ""
    user: str | None = None
    password: str | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @classmethod
    def from_environment(cls, prefix: str, *files: Path | None) -> "Login":
        return cls(prefix, os.environ.get(f"{prefix}_USER"), os.environ.get(f"{prefix}_PASSWORD"), *files)


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


def check_filter(topic: str) -> str:
    levels = topic.split("/")
    partial = any(len(level) > 1 and ("+" in level or "#" in level) for level in levels)
    if not topic or partial or "#" in levels[:-1]:
        raise ValueError(f"{topic!r} is no topic filter: + and # each fill a whole level, and # comes last")
    return topic


def _new_client(url: str, login: Login, client_id: str | None = None) -> paho.Client:
    # Two clients with one ID would evict each other for ever.
    client = paho.Client(CallbackAPIVersion.VERSION2, client_id or f"gridbench-{secrets.token_hex(6)}")
    client.on_socket_open = _send_at_once
    if login.user:
        client.username_pw_set(login.user, login.password)
    if url.startswith("mqtts://"):
        context = ssl.create_default_context(cafile=login.ca_file)
        if login.cert_file:
            context.load_cert_chain(login.cert_file, login.key_file)
        client.tls_set_context(context)
    return client


def _send_at_once(_client: paho.Client, _userdata: Any, link: Any) -> None:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Subscription:
    """One connection that reads. It runs in its caller's thread, so a failure cannot pass unseen."""

    def __init__(self, url: str, login: Login, client_id: str | None, deliver: Callable[[Delivery], None]) -> None:
        self._url, self._login, self._client_id, self._deliver = url, login, client_id, deliver

    def run(self, topics: Sequence[str], qos: int, stopping: threading.Event, ready: Callable[[], None]) -> None:
        answers: list[Any] = []
        try:
            client = _new_client(self._url, self._login, self._client_id)
            client.on_connect = lambda _c, _u, _flags, code, _p: answers.append([code])
            client.on_subscribe = lambda _c, _u, _id, codes, _p: answers.append(codes)
            client.on_message = self._on_message
            client.connect(*address_of(self._url, SCHEMES), keepalive=KEEPALIVE_S)
        except ssl.SSLError as error:
            raise LinkFailed("tls", f"{self._url}: TLS failed; check `ca_file` and the host name ({error})") from None
        except OSError as error:
            raise LinkFailed("unreachable", f"{self._url}: {error.strerror or error}") from None
        try:
            if (code := self._await(client, answers, stopping)[0]).is_failure:
                raise LinkFailed(
                    "credentials",
                    f"{self._url} refused the login ({code}); check {self._login.prefix}_USER and _PASSWORD",
                )
            client.subscribe([(topic, qos) for topic in topics])
            if any(code.is_failure for code in self._await(client, answers, stopping)):
                raise LinkFailed("subscription", f"{self._url} refused the subscription to {', '.join(topics)}")
            ready()
            while not stopping.is_set():
                if client.loop(0.05) != paho.MQTT_ERR_SUCCESS:
                    raise LinkFailed("disconnected", f"{self._url}: the broker closed the connection")
        finally:
            client.disconnect()

    def _await(self, client: paho.Client, answers: list[Any], stopping: threading.Event) -> Any:
        deadline_s = time.monotonic() + ANSWER_S
        while not answers:
            broken = client.loop(0.05) != paho.MQTT_ERR_SUCCESS
            if not answers and (broken or stopping.is_set() or time.monotonic() > deadline_s):
                raise LinkFailed("no_answer", f"{self._url} does not answer as an MQTT broker; does it need mqtts://?")
        return answers.pop(0)

    def _on_message(self, _client: paho.Client, _userdata: Any, message: paho.MQTTMessage) -> None:
        self._deliver(Delivery(message.topic, bytes(message.payload), message.retain))


class Publisher:
    """One connection that writes at QoS 1. It reconnects by itself, and keeps what it could not send meanwhile."""

    def __init__(self, url: str, login: Login) -> None:
        self.up = threading.Event()
        self._client = _new_client(url, login)
        self._client.on_connect = lambda _c, _u, _flags, code, _p: None if code.is_failure else self.up.set()
        self._client.reconnect_delay_set(1, 2)
        self._client.connect_async(*address_of(url, SCHEMES), keepalive=KEEPALIVE_S)
        self._client.loop_start()
        self._last: paho.MQTTMessageInfo | None = None

    def publish(self, topic: str, payload: bytes) -> None:
        self._last = self._client.publish(topic, payload, qos=1)

    def close(self) -> None:
        if self._last is not None and self._last.rc == paho.MQTT_ERR_SUCCESS:
            self._last.wait_for_publish(timeout=1)
        self._client.disconnect()
        self._client.loop_stop()
