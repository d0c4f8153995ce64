"""An alarm that writes to a point of a source, as the step `write` does."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import model_validator

from gridbench.core.clock import Clock
from gridbench.core.settings import Reference, wrong
from gridbench.core.steps import Event
from gridbench.links.link import Link, Writable, source_and_point
from gridbench.links.output import Firing, Output, Reset, Switch


class WriteOutput(Output):
    point: Reference
    """A source that is marked `writable` and one of its points, such as rtu.breaker."""
    value: float
    """What is written when the action fires."""
    after: float | None = None
    """Is written when `reset` says."""
    reset: Reset = "never"
    """When `after` is written: once the alarm is over, or when the run ends."""

    @model_validator(mode="after")
    def _can_be_reset(self) -> Self:
        if self.after is None and self.reset != "never":
            raise wrong("reset", "needs `after`, the value that is then written")
        if self.after is not None and self.reset == "never":
            raise wrong("after", "say when it is written, with `reset: when_clear` or `reset: at_end`")
        return self

    def describe(self) -> str:
        return f"set {self.point} to {self.value:.15g}"

    @property
    def switch(self) -> Switch:
        undoing = self if self.after is None else self.model_copy(update={"value": self.after})
        return Switch(f"point {self.point}", self.value, self.reset, undoing)

    @property
    def queue(self) -> str:
        return self.point

    def check_writables(self, writables: Mapping[str, Writable]) -> None:
        source, point = source_and_point(self.point, writables)
        check_value = writables[source].check_for(source, point)
        check_value(self.value)
        if self.after is not None:
            check_value(self.after)

    def is_simulated(self, links: Mapping[str, Link]) -> bool:
        source, _ = source_and_point(self.point, links)
        return links[source].device is not None

    def event_caused(self, links: Mapping[str, Link]) -> Event | None:
        source, point = source_and_point(self.point, links)
        event = links[source].writable.events.get((point, self.value))
        return event and event.model_copy(update={"source": source})

    def simulate(self, alarms: Sequence[Firing], links: Mapping[str, Link]) -> None:
        source, point = source_and_point(self.point, links)
        for alarm in alarms:
            links[source].set_in_plant(point, self.value, alarm.time_ns)
            alarm.command.is_confirmed = alarm.command.claim(alarm.time_ns)

    def send(self, alarms: Sequence[Firing], clock: Clock, links: Mapping[str, Link]) -> None:
        source, point = source_and_point(self.point, links)
        for alarm in alarms:
            links[source].write(point, self.value, alarm.command)

    def check_up(self) -> tuple[str, list[str]]:
        return f"it goes to {self.point}; nothing was written", []
