"""What can be learnt from one direction of a conversation in a capture, with no session."""

from typing import NamedTuple, Protocol

from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import AllRead, Updates


class Overheard(NamedTuple):
    station: int | None  # the device's address within the conversation; None for all that share it
    news: Updates | AllRead | None = None  # None is only a sign of life


class Interrupted(NamedTuple):
    """A message is lost, so any point may have changed unseen."""


class OverheardRequest(NamedTuple):
    """A master's request, or a device's refusal of one."""

    noun: str  # such as "select"


class UnreadObject(NamedTuple):
    """A sound message or object of a kind that gridbench does not read."""

    kind: str  # such as "group 20"


ListenerNews = Overheard | Interrupted | OverheardRequest | UnreadObject | Garbage


class PointListener(Protocol):
    def feed(self, data: bytes) -> list[ListenerNews]:
        """Take the next bytes, which may be any at all. It never raises."""
