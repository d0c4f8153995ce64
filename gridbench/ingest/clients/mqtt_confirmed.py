"""Publishes a message that must not come late, and finds out whether the broker passed it on."""

import contextlib
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gridbench.ingest.clients.descriptors import reset_on_close
from gridbench.ingest.clients.mqtt_client import IDLE_S, Client, Login, check_refusal, new_id, no_answer
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.writes import UNCONFIRMED, PendingCommand

ANSWER_S = 1.0
NO_ECHO = (
    "the broker speaks only MQTT 3.1.1, which cannot carry a refusal, and did not send the message back; "
    "let this user subscribe to the topic too, so that it can be confirmed"
)

_old_brokers: set[str] = set()  # the URLs of those that refuse MQTT 5, which would cost time to find out again


class ConfirmingConnection:
    """A connection that is made anew each time, so that no message can wait in a dead link.

    MQTT 5 says whether a message was refused, or had no subscriber. With 3.1.1 a broker acknowledges even what it
    throws away, so the connection subscribes to the topic and waits for its own message.
    """

    def __init__(self, url: str, login: Login) -> None:
        self._url, self._login = url, login
        self._codes: dict[int, Any] = {}  # the broker's answers, by the ID of their packet; 0 is the connection's
        self._echoes: list[bytes] = []
        self._is_in_doubt = False  # something that was sent has had no answer
        self.is_of_version_5 = url not in _old_brokers and self._connect(paho.MQTTv5)
        if not self.is_of_version_5:
            was_refused = 0 in self._codes
            if not self._connect(paho.MQTTv311):
                raise no_answer(url)
            if was_refused:
                _old_brokers.add(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        link = self._client.socket()
        if self._is_in_doubt and isinstance(link, socket.socket):
            with contextlib.suppress(OSError):
                reset_on_close(link)
        self._client.close()

    def listen_for_echoes(self, topic: str) -> None:
        if not self.is_of_version_5:
            _, packet_id = self._client.subscribe(topic)
            self._wait_until(lambda: packet_id in self._codes)

    def publish(self, topic: str, payload: bytes, about: Mapping[str, str], command: PendingCommand) -> None:
        """Send a command that has been claimed, and tell it its fate. `about` goes beside the payload, in MQTT 5."""
        properties = None
        if self.is_of_version_5:
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = list(about.items())
        self._echoes.clear()
        packet_id = self._client.publish(topic, payload, qos=1, properties=properties).mid
        if not self._wait_until(lambda: packet_id in self._codes):
            self._is_in_doubt = True
            command.doubt(UNCONFIRMED)
            return
        code = self._codes.pop(packet_id)
        if code.is_failure:
            command.failure = f"the broker refused it ({code})"
        elif code == "No matching subscribers":
            command.failure = f"nobody is subscribed to {topic}, so the broker threw it away"
        elif self.is_of_version_5 or self._wait_until(lambda: payload in self._echoes, ANSWER_S / 2):
            command.is_confirmed = True
        else:
            command.doubt(NO_ECHO)

    def _connect(self, protocol: paho.MQTTProtocolVersion) -> bool:
        """Return False if the broker does not speak this version."""
        self._codes.clear()
        self._client = client = Client(CallbackAPIVersion.VERSION2, new_id(), protocol=protocol)
        client.on_connect = lambda _c, _u, _flags, code, _p: self._codes.update({0: code})
        client.on_publish = lambda _c, _u, packet_id, code, _p: self._codes.update({packet_id: code})
        client.on_subscribe = lambda _c, _u, packet_id, codes, _p: self._codes.update({packet_id: codes[0]})
        client.on_message = self._on_message
        client.connect_timeout = ANSWER_S
        client.dial(self._url, self._login)
        try:
            is_answered = self._wait_until(lambda: 0 in self._codes)
        except OSError as error:
            client.close()
            raise LinkFailed("unreachable", f"{self._url}: {error.strerror or error}") from None
        if is_answered and not self._codes[0].is_failure:
            return True
        client.close()
        if is_answered:
            check_refusal(self._codes[0], self._url, self._login)
        return False

    def _on_message(self, _client: paho.Client, _userdata: Any, message: paho.MQTTMessage) -> None:
        if not message.retain:
            self._echoes.append(bytes(message.payload))

    def _wait_until(self, holds: Callable[[], bool], within_s: float = ANSWER_S) -> bool:
        deadline_s = time.monotonic() + within_s
        while not holds() and time.monotonic() < deadline_s and self._client.turn(IDLE_S):
            pass
        return holds()
