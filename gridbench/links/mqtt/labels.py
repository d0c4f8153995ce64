"""Labels from an MQTT topic."""

from typing import Self

from pydantic import model_validator

from gridbench.core.clock import WallClock
from gridbench.core.labels import ABSENT
from gridbench.core.settings import check_name, split_url
from gridbench.ingest.clients import mqtt_client
from gridbench.ingest.clients.mqtt_client import Delivery, Subscription
from gridbench.ingest.inbox import Inbox, LinkChange, Mark
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.sources.mqtt import BrokerSettings, Topic
from gridbench.links.labels import Labeller, LabelSettings

ANSWER_WITHIN_S = 6


class TopicSettings(LabelSettings, BrokerSettings):
    topic: Topic
    """The topic whose messages say what is true."""

    @model_validator(mode="after")
    def _can_connect(self) -> Self:
        split_url(self.url, mqtt_client.SCHEMES)
        return self

    def labeller(self, name: str, inbox: Inbox) -> Labeller:
        return TopicLabels(name, inbox, self)

    def check_up(self) -> tuple[str, list[str]]:
        inbox = Inbox(WallClock())
        source = self.labeller("labels", inbox)
        source.start(self.url)
        inbox.wait(ANSWER_WITHIN_S)
        source.stop()
        failures = [item.detail for _, item in inbox.take(100) if isinstance(item, LinkChange) and item.reason]
        return "not subscribed" if failures else "subscribed", failures


class TopicLabels(Labeller):
    """Each message is a label, or on or off. A retained one counts, because it is the present state."""

    def __init__(self, name: str, inbox: Inbox, settings: TopicSettings) -> None:
        super().__init__(name, inbox)
        self._settings = settings

    def session(self, url: str) -> None:
        try:
            Subscription(url, self._settings.login(), None, self._receive).run(
                [self._settings.topic], 1, self, lambda: self.came_up(f"taking labels from {url}")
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
