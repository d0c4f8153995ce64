"""An alarm that is published."""

import json
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import model_validator

from gridbench.core.clock import Clock
from gridbench.core.settings import split_url, wrong
from gridbench.ingest.clients.mqtt_client import SCHEMES
from gridbench.ingest.clients.mqtt_confirmed import ConfirmingConnection
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.sources.mqtt import BrokerSettings
from gridbench.links.link import Link
from gridbench.links.output import Firing, Output


class MqttOutput(Output, BrokerSettings):
    url: str
    """The broker's address."""
    topic: str
    """The topic to publish on."""
    payload: str | None = None
    """Text to publish, such as OFF. By default, JSON that describes the alarm."""

    @model_validator(mode="after")
    def _can_publish(self) -> Self:
        split_url(self.url, SCHEMES)
        if not self.topic or set(self.topic) & set("+#\0"):
            raise wrong("topic", "a topic to publish to is not empty, and has no + or #")
        return self

    def describe(self) -> str:
        return f"publish to {self.topic}"

    @property
    def queue(self) -> str:
        return f"{self.topic} at {self.url}"

    def send(self, alarms: Sequence[Firing], clock: Clock, links: Mapping[str, Link]) -> None:
        with ConfirmingConnection(self.url, self.login()) as connection:
            connection.listen_for_echoes(self.topic)
            for alarm in alarms:
                origin = alarm.origin._asdict()
                payload = json.dumps(alarm.as_json()) if self.payload is None else self.payload
                beside = {key: value if isinstance(value, str) else json.dumps(value) for key, value in origin.items()}
                if alarm.command.claim(clock.now_ns()):
                    connection.publish(self.topic, payload.encode(), beside, alarm.command)

    def check_up(self) -> tuple[str, list[str]]:
        try:
            with ConfirmingConnection(self.url, self.login()) as connection:
                version = "5" if connection.is_of_version_5 else "3.1.1"
        except LinkFailed as failure:
            return "no broker", [str(failure)]
        return f"the broker takes the login, in MQTT {version}; nothing was published, so that right is untested", []
