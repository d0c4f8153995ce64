"""The actions of a bench file: what is done when an alarm has held."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import NORMAL
from gridbench.core.settings import Moment, Name, Reference, Settings
from gridbench.core.steps import Event, RandomEvents
from gridbench.links.modbus.actions import CoilOutput
from gridbench.links.mqtt.actions import MqttOutput
from gridbench.links.output import Edge, Output
from gridbench.links.webhook import WebhookOutput
from gridbench.links.write_output import WriteOutput


class ActionSettings(Settings):
    """In place of `mqtt`, `webhook`, `coil` or `write`, it may have an `event` with that event's settings."""

    name: Name | None = None
    """Names the action in summaries and expectations."""
    alarm: Reference
    """The detector."""
    label: Reference | None = None
    """Only this class of alarm."""
    held_s: Moment = Field(0.0, alias="held")
    """How long the alarm must have lasted."""
    on: Edge = "raised"
    """Whether it acts once the alarm has held, or once that alarm is over."""
    mqtt: MqttOutput | None = None
    """Publishes a message."""
    webhook: WebhookOutput | None = None
    """Posts JSON to a URL."""
    coil: CoilOutput | None = None
    """Switches a Modbus coil."""
    write: WriteOutput | None = None
    """Writes to a point of a source."""

    @classmethod
    def own_keys(cls) -> set[str]:
        return {field.alias or name for name, field in cls.model_fields.items()}


@dataclass(frozen=True)
class Action:
    name: str
    written: dict[str, Any]  # as in a bench file, with its name
    event: Event | None = None  # neither of these in a replay, which only counts
    output: Output | None = None
    text: str = "as in the run"  # what it does, where it has neither

    @classmethod
    def of(cls, settings: ActionSettings, event: Event | None, name: str) -> "Action":
        outputs = [one for one in (settings.mqtt, settings.webhook, settings.coil, settings.write) if one]
        if len([*outputs, *filter(None, [event])]) != 1:
            raise BadInput("give one of `mqtt`, `webhook`, `coil`, `write` and `event`")
        output = outputs[0] if outputs else None
        if settings.on == "cleared" and output and output.switch and output.switch.reset == "when_clear":
            raise BadInput("with `on: cleared`, `reset: when_clear` would switch it back at once")
        if isinstance(event, RandomEvents):
            raise BadInput("an action causes one event, and no scenario")
        written = {"name": name} | settings.written()
        if event:
            written |= event.written() | ({"for": event.for_s} if event.for_s else {})
            event = event.model_copy(update={"name": name})
        return cls(name, written, event, output)

    @property
    def alarm(self) -> str:
        return str(self.written["alarm"])

    @property
    def label(self) -> str | None:
        return self.written.get("label")

    @property
    def on(self) -> Edge:
        return "cleared" if self.written.get("on") == "cleared" else "raised"

    @property
    def held_s(self) -> float:
        return float(self.written.get("held", 0))

    @property
    def event_kind(self) -> str | None:
        return self.written.get("event")

    @property
    def may_move_a_plant(self) -> bool:
        return self.event is not None or isinstance(self.output, WriteOutput)

    @property
    def lasts_s(self) -> float:
        """How long its event lasts, unless another ends it."""
        return float(self.written.get("for", math.inf))

    def describe(self) -> str:
        doing = self.event or self.output
        return doing.describe() if doing else self.text

    def check_label(self, classes: Sequence[str]) -> None:
        alarms = [name for name in classes if name != NORMAL]
        if self.label is not None and self.label not in alarms:
            raise BadInput(unknown("label", self.label, alarms))
