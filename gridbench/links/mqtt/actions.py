"""An alarm that is published."""

import json
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import model_validator

from gridbench.clock import Clock, iso
from gridbench.ingest.clients.mqtt_client import SCHEMES, BriefConnection
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.sources.mqtt import BrokerSettings
from gridbench.links.link import Link
from gridbench.links.output import Alarm, Output
from gridbench.settings import split_url, wrong


class MqttOutput(Output, BrokerSettings):
    url: str
    topic: str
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

    def send(self, alarms: Sequence[Alarm], clock: Clock, links: Mapping[str, Link]) -> None:
        with BriefConnection(self.url, self.login()) as connection:
            for alarm in alarms:
                if alarm.command.claim(clock.now_ns()):
                    alarm.command.is_confirmed = connection.publish(self.topic, self._payload(alarm))

    def _payload(self, alarm: Alarm) -> bytes:
        about = {"action": alarm.action, "detector": alarm.detector, "stream": alarm.stream, "label": alarm.label}
        return (json.dumps(about | {"time": iso(alarm.time_ns)}) if self.payload is None else self.payload).encode()

    def check_up(self) -> tuple[str, list[str]]:
        try:
            with BriefConnection(self.url, self.login()):
                return "the broker takes the login; nothing was published", []
        except LinkFailed as failure:
            return "no broker", [str(failure)]
