"""Where an alarm can leave the bench."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from gridbench.core.clock import Clock, iso
from gridbench.core.settings import Settings
from gridbench.core.steps import Event
from gridbench.ingest.writes import LATE_NS, PendingCommand
from gridbench.links.link import Link, LinkSettings, Writable

Reset = Literal["never", "when_clear", "at_end"]
Edge = Literal["raised", "cleared"]


class Origin(NamedTuple):
    """What tells a drill's alarm from a real one."""

    run: str  # its ID
    drill: str | None
    attacked: bool  # an attack touched one of the verdicts that set the action off


class Switch(NamedTuple):
    """What an output leaves switched once it has been sent."""

    name: str  # the same for all the outputs that switch one thing
    state: bool | float  # of a coil, or the value of a point
    reset: Reset
    undoing: "Output"


class Firing(NamedTuple):
    action: str
    detector: str
    stream: str
    label: str
    time_ns: int  # at which the action fell due
    command: PendingCommand
    origin: Origin
    on: Edge
    since_ns: int  # the time of the alarm's first sample, which is the same in each try and in its clearing

    @property
    def cause(self) -> str:
        return f"{'the end of ' if self.on == 'cleared' else ''}{self.label} on {self.stream}"

    def as_json(self) -> dict[str, Any]:
        about = {"action": self.action, "detector": self.detector, "stream": self.stream, "label": self.label}
        return about | {"on": self.on, "since": iso(self.since_ns), "time": iso(self.time_ns)} | self.origin._asdict()


class Output(Settings):
    sent_within_ns: ClassVar[int] = LATE_NS  # of falling due, or not at all
    is_tried_again: ClassVar[bool] = False  # after any failure, since to get it twice is better than never

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def switch(self) -> Switch | None:
        return None

    @property
    def queue(self) -> str:
        """The commands of all the outputs that name one queue keep their order."""
        raise NotImplementedError

    def check_live(self) -> None:
        """Raise BadInput if it lacks something that only a live run needs."""

    def check_sources(self, sources: Mapping[str, LinkSettings]) -> None:
        """Raise BadInput if it names a source that it may not use."""

    def check_writables(self, writables: Mapping[str, Writable]) -> None:
        """Raise BadInput if it names a point that it may not write."""

    def is_simulated(self, links: Mapping[str, Link]) -> bool:
        """Whether it stays inside the bench, where `simulate` carries it out in virtual time too."""
        return False

    def event_caused(self, links: Mapping[str, Link]) -> Event | None:
        """What it does to a plant, where a map says that."""
        return None

    def simulate(self, alarms: Sequence[Firing], links: Mapping[str, Link]) -> None:
        """Tell an emulated plant of each firing, and confirm its command."""
        raise NotImplementedError

    def send(self, alarms: Sequence[Firing], clock: Clock, links: Mapping[str, Link]) -> None:
        """Send a command for each firing, which may block. Each is claimed first, and then confirmed or failed."""
        raise NotImplementedError

    def check_up(self) -> tuple[str, list[str]]:
        """For `doctor`: what was found, and what is wrong. It sends nothing."""
        raise NotImplementedError
