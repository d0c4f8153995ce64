"""The steps that cause an event in a lab's own plant, by sending it a value or a message."""

from typing import Any, Self

from pydantic import Field, model_validator

from gridbench.core.labels import as_label
from gridbench.core.settings import Name, Patterns, Reference, Settings, wrong
from gridbench.core.steps import Event


class SentStep(Event):
    """The bench cannot know what the plant makes of it, so the step itself gives the true label."""

    given_label: Name | None = Field(None, alias="label")
    """What is true of the plant while the step lasts."""
    seen_by: Patterns | None = None
    """The other sources whose readings get the label. By default, all that are not emulated."""

    @property
    def label(self) -> str | None:
        return self.given_label and as_label(self.given_label)

    @property
    def target(self) -> str:
        """What it sets, with its source."""
        raise NotImplementedError

    @property
    def has_after(self) -> bool:
        return "after" in self.written()

    def ends(self, earlier: Event) -> bool:
        return isinstance(earlier, SentStep) and earlier.target == self.target

    def written(self) -> dict[str, Any]:
        return {key: value for key, value in super().written().items() if key != "source"}

    def _labelled(self, words: str) -> str:
        return f"{words} ({self.label})" if self.label else words


class WriteStep(SentStep):
    """Writes to a point of a device or a simulator."""

    event: str = "write"
    """The kind of step. It need not be given."""
    write: Reference
    """A source that is marked `writable` and one of its points, such as rts.breaker1."""
    value: float
    """What is written when the step begins."""
    after: float | None = None
    """Is written when the step ends, or the run does."""

    @property
    def target(self) -> str:
        return self.write

    @property
    def point(self) -> str:
        return self.write.removeprefix(f"{self.source}.")

    def describe(self) -> str:
        after = "" if self.after is None else f" after={self.after:.15g}"
        return f"write point={self.write} value={self.value:.15g}{after}"

    def in_words(self) -> str:
        after = "" if self.after is None else f", and afterwards to {self.after:.15g}"
        return self._labelled(f"{self.write} is set to {self.value:.15g}{after}")


class Publication(Settings):
    source: Reference
    """An MQTT source that is marked `writable`, whose broker and login are used."""
    topic: Reference
    """The topic to publish on."""
    payload: str
    """The text to publish."""

    @model_validator(mode="after")
    def _has_one_topic(self) -> Self:
        if not self.topic or set(self.topic) & set("+#") or len(self.topic.encode()) > 65_535:
            raise wrong("topic", "a topic to publish to has 1 to 65,535 bytes, and no + or #")
        return self


class PublishStep(SentStep):
    """Publishes a message to an MQTT broker."""

    event: str = "publish"
    """The kind of step. It need not be given."""
    publish: Publication
    """The message that is published when the step begins."""
    after: str | None = None
    """A payload that is published when the step ends, or the run does."""

    @property
    def target(self) -> str:
        return f"{self.publish.topic} at {self.publish.source}"

    def describe(self) -> str:
        after = "" if self.after is None else f" after={self.after!r}"
        return (
            f"publish source={self.publish.source} topic={self.publish.topic} payload={self.publish.payload!r}{after}"
        )

    def in_words(self) -> str:
        after = "" if self.after is None else f", and afterwards {self.after[:40]!r}"
        return self._labelled(f"{self.publish.payload[:40]!r} is published to {self.publish.topic}{after}")


SENT_STEPS: dict[str, type[SentStep]] = {"write": WriteStep, "publish": PublishStep}
