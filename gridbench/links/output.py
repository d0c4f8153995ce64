"""Where an alarm can leave the bench."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gridbench.core.clock import Clock
from gridbench.core.settings import Settings
from gridbench.ingest.writes import PendingCommand
from gridbench.links.link import Link, LinkSettings

Reset = Literal["never", "when_clear", "at_end"]


class Origin(NamedTuple):
    """What tells a drill's alarm from a real one."""

    run: str  # its ID
    drill: str | None
    attacked: bool  # an attack touched one of the verdicts that set the action off


class Switch(NamedTuple):
    """What an output leaves switched once it has been sent."""

    name: str  # the same for all the outputs that switch one thing
    is_on: bool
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


class Output(Settings):
    def describe(self) -> str:
        raise NotImplementedError

    @property
    def switch(self) -> Switch | None:
        return None

    def check_sources(self, sources: Mapping[str, LinkSettings]) -> None:
        """Raise BadInput if it names a source that it may not use."""

    def send(self, alarms: Sequence[Firing], clock: Clock, links: Mapping[str, Link]) -> None:
        """Send a command for each firing, which may block. Each is claimed first, and then confirmed or failed."""
        raise NotImplementedError

    def check_up(self) -> tuple[str, list[str]]:
        """For `doctor`: what was found, and what is wrong. It sends nothing."""
        raise NotImplementedError
