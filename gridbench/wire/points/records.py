"""What a device that sends single points can say, and be told, whatever its protocol."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from gridbench.wire.frames import Garbage

# The bits of a quality. Each protocol maps its own to these.
GOOD, INVALID, STALE, SUBSTITUTED, DOUBTFUL, TEST = 0, 1, 2, 4, 8, 16

CommandKind = Literal["single", "double", "setpoint"]


class Update(NamedTuple):
    key: int  # the point's address, as one number
    value: float  # as on the wire, before the map's scale; a status is 0 or 1
    quality: int
    time_ns: int | None


class Updates(NamedTuple):
    """Some that came together."""

    kind: str  # the `type` that a map would give them
    updates: Sequence[Update]


class AllRead(NamedTuple):
    """The device has sent every point that it has."""


class CommandAnswer(NamedTuple):
    """The device's answer to the command that is under way."""

    refusal: str = ""
    is_in_doubt: bool = False  # it has failed, but may have acted all the same


class Trouble(NamedTuple):
    """Something to count and to tell the user, after which the link goes on."""

    reason: str
    text: str


class Broken(NamedTuple):
    """The connection must be closed."""

    reason: str
    text: str


class PointCommand(NamedTuple):
    key: int
    kind: CommandKind
    value: float  # 1 is on or close, and 0 is off or trip
    is_test: bool = False


class CommandRequest(NamedTuple):
    """A client's command to operate. The session has already seen to any select."""

    command: PointCommand
    answer: Callable[[str], None]  # with the cause of a refusal, or with nothing


class Unserved(NamedTuple):
    """A client's write that the session has itself refused, such as one to the clock."""

    text: str
    is_command: bool = False  # it was meant to operate something


MasterNews = Updates | AllRead | CommandAnswer | Trouble | Broken | Garbage
OutstationNews = CommandRequest | Unserved | Broken | Garbage
