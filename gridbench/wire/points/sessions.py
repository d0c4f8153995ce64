"""The two ends of a connection, as state machines with no input or output. Their clock must never step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from gridbench.wire.points.records import MasterNews, OutstationNews, PointCommand, Update

News = TypeVar("News")


class PointSession(ABC, Generic[News]):
    def __init__(self) -> None:
        self.outgoing: list[bytes] = []  # whole frames, which the caller takes and sends

    def take_outgoing(self) -> list[bytes]:
        frames, self.outgoing = self.outgoing, []
        return frames

    @abstractmethod
    def feed(self, data: bytes, now_ns: int) -> list[News]:
        """Take the next bytes, which may be any at all. It never raises."""

    @abstractmethod
    def tick(self, now_ns: int) -> list[News]:
        """See to its timers."""

    @abstractmethod
    def probe(self, now_ns: int) -> None:
        """Ask the other end for a sign of life, unless that is already awaited."""


class Master(PointSession[MasterNews]):
    """The reader's end. When it is made, it begins to open the link and to read every point."""

    @property
    def has_operated(self) -> bool:
        """Whether the command that is under way may have acted, and has not got only as far as its select."""
        return True

    @abstractmethod
    def read_all(self, now_ns: int) -> None:
        """Read every point again. `AllRead` follows."""

    @abstractmethod
    def send(self, command: PointCommand, now_ns: int, by_ns: int) -> None:
        """Send one of the map's commands, after a select if it needs one. Nothing is operated later than `by_ns`.

        An `CommandAnswer` follows, and until then no other command is given.
        """


class Outstation(PointSession[OutstationNews]):
    """The device's end, for one client."""

    @property
    @abstractmethod
    def is_read(self) -> bool:
        """Whether the client has asked for data."""

    @abstractmethod
    def publish(self, updates: Sequence[Update], now_ns: int) -> None:
        """Report changes unasked, or keep them until the client asks."""
