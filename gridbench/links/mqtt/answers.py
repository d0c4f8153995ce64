"""The answers of a device under test, as MQTT messages."""

import json
from collections import deque
from typing import Any, NamedTuple

from pydantic import field_validator

from gridbench.core.settings import address_of
from gridbench.ingest.clients.mqtt_client import SCHEMES, Delivery, Subscription, is_under
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import Source
from gridbench.ingest.sources.mqtt import BrokerSettings, Topic
from gridbench.wire.payloads import value_at


class MqttAnswers(BrokerSettings):
    url: str
    """The broker's address."""
    topic: Topic
    """The topic of its answers."""
    path: str | None = None
    """Where a JSON message holds the answer, such as `state.trip`."""
    heartbeat: Topic | None = None
    """A topic on which it publishes at least once within `alive`. It may be that of its answers."""

    @field_validator("url")
    @classmethod
    def _of_a_broker(cls, url: str) -> str:
        address_of(url, SCHEMES)
        return url


class HeardAnswer(NamedTuple):
    time_ns: int
    value: Any
    is_retained: bool


class AnswerListener(Source):
    """Has an inbox of its own, since answers are no samples."""

    def __init__(self, name: str, inbox: Inbox, settings: MqttAnswers) -> None:
        super().__init__(name, inbox)
        self._settings = settings
        self.answers: deque[HeardAnswer] = deque()
        self.heartbeat_ns = 0  # of the last one
        self.has_heard = False  # anything that the device has sent since the bench subscribed

    def session(self, url: str) -> None:
        topics = list(dict.fromkeys(filter(None, [self._settings.topic, self._settings.heartbeat])))
        subscription = Subscription(url, self._settings.login(), None, self._take)
        subscription.run(topics, 1, self, lambda: self.came_up(f"subscribed at {url}"))

    def _take(self, message: Delivery) -> None:
        settings, now_ns = self._settings, self.inbox.clock.now_ns()
        self.has_heard |= not message.retained
        if settings.heartbeat and is_under(settings.heartbeat, message.topic) and not message.retained:
            self.heartbeat_ns = now_ns
        if is_under(settings.topic, message.topic):
            self.answers.append(HeardAnswer(now_ns, self._value_of(message.payload), message.retained))

    def _value_of(self, payload: bytes) -> Any:
        try:
            document = json.loads(payload)
        except (ValueError, RecursionError):
            return payload.decode(errors="replace").strip()
        return value_at(document, self._settings.path) if self._settings.path else document
