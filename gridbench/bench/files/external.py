"""The settings of a device under test: how it answers, and how it is started. See docs/devices.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from gridbench.core.errors import BadInput, unknown
from gridbench.core.joining import Joining
from gridbench.core.labels import NORMAL
from gridbench.core.settings import Duration, File, Name, Reference, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Group
from gridbench.detecting.external import ExternalDetector
from gridbench.links.mqtt.answers import MqttAnswers
from gridbench.models.card import Card

EXTERNAL = "external"  # stands where a model's name would
BY_ARRIVAL = Joining(align="arrival")
LEAST_RATE_HZ = 1e-5


class ExternalSettings(Settings):
    point: Reference | None = None
    """A channel of any source, which is 0 while the device says `normal`."""
    mqtt: MqttAnswers | None = None
    """The topic on which the device publishes its answers."""
    command: Name | None = None
    """The kind of event that it commands through the proxy, or `any` for every write."""
    classes: tuple[Name, ...] = Field((NORMAL, "alarm"), min_length=2)
    """What it can say. A number that it sends is a place in this list."""
    truth: dict[str, Name] | None = None
    """For true labels or patterns, the class that is right. With one class of alarm, that is right for any event."""
    hold_s: Duration = Field(1.0, alias="hold")
    """How long a command counts as an alarm."""
    alive_s: Duration = Field(2.0, alias="alive")
    """How long it may go without reading the proxy, or without its heartbeat, beyond two of the source's periods."""
    start_s: Duration = Field(20.0, alias="start")
    """How long the bench waits for it to connect before a pass begins."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(way is not None for way in (self.point, self.mqtt, self.command)) != 1:
            raise ValueError("say how it answers, with one of `point`, `mqtt` and `command`")
        if self.classes[0] != NORMAL or len(set(self.classes)) < len(self.classes):
            raise wrong("classes", "the classes must differ, and `normal` comes first")
        if strangers := set((self.truth or {}).values()) - set(self.classes):
            raise wrong("truth", unknown("class", strangers.pop(), self.classes))
        return self


class DeviceSettings(Settings):
    """The part of a detector's entry that describes a device."""

    external: ExternalSettings | None = None
    """A device or a service that reads the proxy of its `source`, in place of a `model`."""
    launch: list[str | int | float] | None = Field(None, min_length=1)
    """The program and its arguments, with which the device is started afresh for each pass."""
    launch_in: File | None = None
    """The folder in which it is started; by default that of the bench file."""

    @classmethod
    def in_entry(cls, entry: Mapping[str, Any]) -> "DeviceSettings":
        return DeviceSettings.model_validate({key: entry[key] for key in DeviceSettings.model_fields if key in entry})

    def detector(self, name: str, source: str, groups: Sequence[Group], folder: Path) -> ExternalDetector:
        external = self.external
        assert external is not None
        truth = {"*": external.classes[1]} if len(external.classes) == 2 else {}
        card = Card(
            name=name,
            kind=EXTERNAL,
            channels=dict.fromkeys(_channels_of(source, groups), ""),
            window=1,
            rate_hz=LEAST_RATE_HZ,
            any_rate=True,
            classes=external.classes,
            truth=truth if external.truth is None else external.truth,
        )
        where = {"launch_in": str(self.launch_in or folder.resolve())} if self.launch else {}
        return ExternalDetector(card, DeviceSettings.in_entry(self.written()).written() | where)


def _channels_of(source: str, groups: Sequence[Group]) -> list[str]:
    """A device reads all of its source, and gives one answer. So several streams are joined into one for it."""
    own = [group for group in groups if group.source == source]
    if not own:
        raise BadInput(unknown("source", source, dict.fromkeys(group.source for group in groups)))
    if sum(len(group.streams) for group in own) <= 1:
        return own[0].channel_names
    names = [f"{stream}.{name}" for group in own for stream in group.streams for name in group.channel_names]
    if len(names) > MAX_CHANNELS:
        raise BadInput(f"{source} has {len(names):,} channels, and a device can watch at most {MAX_CHANNELS:,}")
    return names
