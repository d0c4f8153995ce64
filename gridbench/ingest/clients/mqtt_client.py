"""paho-mqtt, for reading and for publishing. An action's message is sent by `mqtt_confirmed`."""

import math
import os
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from gridbench.core.settings import address_of
from gridbench.ingest.clients.mqtt_session import Acknowledgements
from gridbench.ingest.inbox import Receipt
from gridbench.ingest.source import LinkFailed, Source

SCHEMES = {"mqtt": 1883, "mqtts": 8883}
ANSWER_S = 5.0
LAST_ANSWER_S = 2.0  # once the bench is stopping; with no wait at all, a healthy broker would be called silent
QUEUE_BEGINS_WITHIN_S = 0.5  # of subscribing again, a broker has begun to send what it kept for a session
KEEPALIVE_S = 10
READ_BYTES = 65_536
QUIET_S, IDLE_S = 0.005, 0.05
WINDOW_MESSAGES = 20_000
SESSION_EXPIRY_S = 7 * 86400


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
    packet_id: int = 0
    is_resent: bool = False  # the broker says that it has sent this before
    was_queued: bool = False  # it may have waited at the broker while the bench was away


def check_filter(topic: str) -> str:
    levels = topic.split("/")
    partial = any(len(level) > 1 and ("+" in level or "#" in level) for level in levels)
    if not topic or partial or "#" in levels[:-1]:
        raise ValueError(f"{topic!r} is no topic filter: + and # each fill a whole level, and # comes last")
    return topic


def is_under(topic_filter: str, topic: str) -> bool:
    return paho.topic_matches_sub(topic_filter, topic)


class Client(paho.Client):
    """Reads ahead. Left alone, paho makes three system calls for each message, and lets go of Python's lock in each."""

    unread = b""
    bytes_read = 0
    _position = 0

    def _sock_recv(self, bufsize: int) -> bytes:
        if not self.unread:
            self.unread = super()._sock_recv(READ_BYTES)
            self.bytes_read += len(self.unread)
            self._position = 0
        data = self.unread[self._position : self._position + bufsize]
        self._position += bufsize
        if self._position >= len(self.unread):
            self.unread = b""
        return data

    def _handle_on_message(self, message: paho.MQTTMessage) -> None:
        """Without paho's search for the callbacks of single topics, of which there are none."""
        if on_message := self.on_message:
            on_message(self, None, message)

    def turn(self, timeout_s: float) -> bool:
        """Handle all that has come. False if the connection has broken."""
        result = self.loop(timeout_s)
        while self.unread and result == paho.MQTT_ERR_SUCCESS:
            result = self.loop_read()
        return result == paho.MQTT_ERR_SUCCESS

    def close(self) -> None:
        """Disconnect, and free the descriptors that paho would keep until the garbage is collected."""
        self.disconnect()
        self._reset_sockets()

    def dial(self, url: str, login: Login, **options: Any) -> None:
        try:
            _set_up(self, url, login)
            self.connect(*address_of(url, SCHEMES), keepalive=KEEPALIVE_S, **options)
        except ssl.SSLError as error:
            raise LinkFailed("tls", f"{url}: TLS failed; check `ca_file` and the host name ({error})") from None
        except OSError as error:
            raise LinkFailed("unreachable", f"{url}: {error.strerror or error}") from None


def check_refusal(code: ReasonCode, url: str, login: Login) -> None:
    """Raise LinkFailed for a refused connection, unless another version of MQTT may be accepted."""
    if code in ("Bad user name or password", "Not authorized"):
        raise LinkFailed("credentials", f"{url} refused the login ({code}); check {login.prefix}_USER and _PASSWORD")
    if code != "Unsupported protocol version":
        raise LinkFailed("refused", f"{url} refused the connection ({code})")


def no_answer(url: str) -> LinkFailed:
    return LinkFailed("no_answer", f"{url} does not answer as an MQTT broker; does it need mqtts://?")


def new_id() -> str:
    return f"gridbench-{secrets.token_hex(6)}"  # two clients with one ID would evict each other for ever


def _set_up(client: paho.Client, url: str, login: Login) -> None:
    client.on_socket_open = _send_at_once
    if login.user:
        client.username_pw_set(login.user, login.password)
    if url.startswith("mqtts://"):
        context = ssl.create_default_context(cafile=login.ca_file)
        if login.cert_file:
            context.load_cert_chain(login.cert_file, login.key_file)
        client.tls_set_context(context)


def _send_at_once(_client: paho.Client, _userdata: Any, link: Any) -> None:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Subscription:
    """One connection that reads. It runs in its caller's thread, so a failure cannot pass unseen.

    Given somewhere to put `receipts`, it keeps its session, and acknowledges a message only once that is stored.
    """

    def __init__(
        self,
        url: str,
        login: Login,
        client_id: str | None,
        deliver: Callable[[Delivery], None],
        receipts: Callable[[Receipt], None] | None = None,
    ) -> None:
        self._url = url
        self._login = login
        self._client_id = client_id or new_id()
        self._deliver = deliver
        self._acknowledgements = Acknowledgements(receipts) if receipts else None
        self._answers: list[Any] = []
        self._messages = 0
        self._queued_until_s = 0.0

    def run(self, topics: Sequence[str], qos: int, source: Source, ready: Callable[[], None]) -> None:
        """Until `source` is asked to stop."""
        stopping = source.stopping
        # Only MQTT 5 lets a client ask for many unacknowledged messages at once.
        client = self._acknowledgements and self._connected(paho.MQTTv5, stopping)
        if (client := client or self._connected(paho.MQTTv311, stopping)) is None:
            raise no_answer(self._url)
        try:
            # At QoS 2, paho takes a message over from the broker before it is stored, so a kill would lose it.
            client.subscribe([(topic, min(qos, 1)) for topic in topics])
            if (codes := self._await(client, stopping)) is None:
                raise no_answer(self._url)
            if any(code.is_failure for code in codes):
                raise LinkFailed("subscription", f"{self._url} refused the subscription to {', '.join(topics)}")
            self._queued_until_s = min(self._queued_until_s, time.monotonic() + QUEUE_BEGINS_WITHIN_S)
            ready()
            self._read(client, source)
        finally:
            client.close()

    def _read(self, client: Client, source: Source) -> None:
        def read_waiting() -> int:
            before = client.bytes_read
            client.turn(0)
            return client.bytes_read - before

        owing = self._acknowledgements
        while not source.stopping.is_set():
            before = self._messages
            if not client.turn(QUIET_S if owing and owing.owed else IDLE_S):
                raise LinkFailed("disconnected", f"{self._url}: the broker closed the connection")
            if owing:
                owing.settle(client.ack, quiet=self._messages == before)
        source.read_the_rest(read_waiting, sender_keeps_it=owing is not None)
        deadline_s = time.monotonic() + ANSWER_S / 2
        while owing and owing.owed and time.monotonic() < deadline_s:  # or the next run would get them too
            owing.settle(client.ack, quiet=True, closing=True)
            time.sleep(QUIET_S)
        if owing:  # closing with unread data would reset the link, and the broker could miss the last of them
            client.on_message = None
            client.unsubscribe("gridbench/none")
            self._await(client, threading.Event())

    def _connected(self, protocol: paho.MQTTProtocolVersion, stopping: threading.Event) -> Client | None:
        """None if the broker does not answer in this version."""
        lasting = self._acknowledgements is not None
        options = dict[str, Any]()
        if protocol == paho.MQTTv5:
            options = {"clean_start": False, "properties": Properties(PacketTypes.CONNECT)}
            options["properties"].ReceiveMaximum = WINDOW_MESSAGES
            options["properties"].SessionExpiryInterval = SESSION_EXPIRY_S
        clean = None if options else not lasting
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, clean, protocol=protocol, manual_ack=lasting)
        client.on_connect = self._on_connect
        client.on_subscribe = client.on_unsubscribe = lambda _c, _u, _id, codes, _p: self._answers.append(codes)
        client.on_message = self._on_message
        client.dial(self._url, self._login, **options)
        if (codes := self._await(client, stopping)) and not codes[0].is_failure:
            return client
        client.close()
        if codes:
            check_refusal(codes[0], self._url, self._login)
        return None

    def _on_connect(self, _client: paho.Client, _userdata: Any, flags: Any, code: ReasonCode, _more: Any) -> None:
        self._answers.append([code])
        if flags.session_present:
            self._queued_until_s = math.inf

    def _await(self, client: Client, stopping: threading.Event) -> Any:
        began_s = time.monotonic()
        while not self._answers and client.turn(IDLE_S):
            if time.monotonic() - began_s > (LAST_ANSWER_S if stopping.is_set() else ANSWER_S):
                break
        return self._answers.pop(0) if self._answers else None

    def _on_message(self, _client: paho.Client, _userdata: Any, message: paho.MQTTMessage) -> None:
        self._messages += 1
        was_queued = time.monotonic() < self._queued_until_s
        payload = bytes(message.payload)
        self._deliver(Delivery(message.topic, payload, message.retain, message.mid, message.dup, was_queued))
        if self._acknowledgements and message.qos:
            self._acknowledgements.owe(message.mid, message.qos)


class Publisher:
    """One connection that writes at QoS 1. It reconnects by itself, and keeps what it could not send meanwhile."""

    def __init__(self, url: str, login: Login, on_taken: Callable[[], None] | None = None) -> None:
        """`on_taken` is called for each message that has found a subscriber. Only MQTT 5 can tell that."""
        self.up = threading.Event()
        protocol = paho.MQTTv5 if on_taken else paho.MQTTv311
        self._client = paho.Client(CallbackAPIVersion.VERSION2, new_id(), protocol=protocol)
        if on_taken:
            self._client.on_publish = lambda _c, _u, _id, code, _p: on_taken() if code == "Success" else None
        _set_up(self._client, url, login)
        self._client.on_connect = lambda _c, _u, _flags, code, _p: None if code.is_failure else self.up.set()
        self._client.reconnect_delay_set(1, 2)
        self._client.connect_async(*address_of(url, SCHEMES), keepalive=KEEPALIVE_S)
        self._client.loop_start()
        self._last: paho.MQTTMessageInfo | None = None

    def publish(self, topic: str, payload: bytes) -> None:
        self._last = self._client.publish(topic, payload, qos=1)

    def close(self) -> None:
        if self._last is not None and self._last.rc == paho.MQTT_ERR_SUCCESS:
            self._last.wait_for_publish(timeout=0.5)
        self._client.disconnect()
        stopper = threading.Thread(target=self._stop_loop, daemon=True)  # it may be in a long attempt to connect
        stopper.start()
        stopper.join(timeout=0.5)

    def _stop_loop(self) -> None:
        with suppress(AttributeError):  # paho trips over its own thread if that ends at this moment
            self._client.loop_stop()
