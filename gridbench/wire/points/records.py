"""What a device that sends single points can say, and be told, whatever its protocol."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from gridbench.wire.frames import Garbage

# The bits of a quality. Each protocol maps its own to these.
GOOD, INVALID, STALE, SUBSTITUTED, DOUBTFUL, TEST = 0, 1, 2, 4, 8, 16

CommandKind = Literal["single", "double", "setpoint"]
T = TypeVar("T")


class Update(NamedTuple):
    key: int  # the point's address, as one number
    value: float  # as on the wire, before the map's scale; a status is 0 or 1
    quality: int
    time_ns: int | None


class UpdateColumns(Sequence[Update]):
    """Updates, kept field by field. Making a record of each would cost more than all else that is done with it."""

    __slots__ = ("keys", "qualities", "times_ns", "values")

    def __init__(
        self, keys: Sequence[int], values: Sequence[float], qualities: Sequence[int], times_ns: Sequence[int | None]
    ) -> None:
        self.keys, self.values, self.qualities, self.times_ns = keys, values, qualities, times_ns

    @classmethod
    def of(cls, updates: Sequence[Update]) -> "UpdateColumns":
        if type(updates) is cls:
            return updates
        return cls(*zip(*updates, strict=True)) if updates else cls((), (), (), ())

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Update]:
        return map(_new_update, self.fields())

    def fields(self) -> Iterator[tuple[Any, ...]]:
        return zip(self.keys, self.values, self.qualities, self.times_ns, strict=True)

    def __getitem__(self, at: Any) -> Any:
        kind: Any = UpdateColumns if isinstance(at, slice) else Update
        return kind(self.keys[at], self.values[at], self.qualities[at], self.times_ns[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


_new_update: Callable[[tuple[Any, ...]], Update] = partial(tuple.__new__, Update)  # which runs no Python


def mapped_once(function: Callable[[Any], T], column: Sequence[Any]) -> list[T]:
    """Apply a function to a column whose cells are mostly the same, such as its stamps."""
    if column and column.count(column[0]) == len(column):
        return [function(column[0])] * len(column)
    return list(map({cell: function(cell) for cell in set(column)}.__getitem__, column))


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
