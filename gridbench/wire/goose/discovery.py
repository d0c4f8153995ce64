"""Makes a map to start from, out of the messages that were heard on a network or found in a capture."""

from collections.abc import Iterable
from typing import Any, get_args

from gridbench.core.clock import SECOND_NS
from gridbench.wire.frames import Garbage
from gridbench.wire.goose import frames
from gridbench.wire.goose.ber import BadEncoding
from gridbench.wire.goose.frames import GooseMessage, address_in_words
from gridbench.wire.goose.master import FIRST_FRAME_WITHIN_NS
from gridbench.wire.goose.members import Members, Position, ValueType, members_of, type_of
from gridbench.wire.goose.subscription import MILLISECOND_NS
from gridbench.wire.points.records import AllRead, MasterNews, PointCommand
from gridbench.wire.points.sessions import Master

LEAST_LISTENING_NS = 2 * SECOND_NS
MOST_BLOCKS = 1000


class GooseListener(Master):
    """Keeps the last message of every control block, for as long as the slowest that it has heard may be silent."""

    def __init__(self, now_ns: int) -> None:
        super().__init__()
        self.heard: dict[str, GooseMessage] = {}
        self._began_ns = now_ns

    def feed(self, data: bytes, now_ns: int) -> list[MasterNews]:
        message = frames.decode(data)
        if isinstance(message, Garbage):
            return [message]
        if len(self.heard) < MOST_BLOCKS:
            self.heard[message.gocb_ref] = message
        return []

    def tick(self, now_ns: int) -> list[MasterNews]:
        lives_ns = [message.time_to_live_ms * MILLISECOND_NS for message in self.heard.values()]
        enough_ns = max(LEAST_LISTENING_NS, *lives_ns) if lives_ns else FIRST_FRAME_WITHIN_NS
        return [AllRead()] if now_ns - self._began_ns > min(enough_ns, FIRST_FRAME_WITHIN_NS) else []

    def probe(self, now_ns: int) -> None:
        """A publisher cannot be asked."""

    def read_all(self, now_ns: int) -> None:
        """A publisher cannot be asked."""

    def send(self, command: PointCommand, now_ns: int, by_ns: int) -> None:
        raise NotImplementedError


def map_of(messages: Iterable[GooseMessage]) -> dict[str, Any]:
    """Return what a map would hold, by the last message of each block. It has no points if none can be read."""
    blocks: dict[str, Any] = {}
    points: dict[str, Any] = {}
    for reference, message in sorted({message.gocb_ref: message for message in messages}.items()):
        try:
            found = _points_in(members_of(message.data))
        except BadEncoding:
            continue
        if not (found and reference):
            continue
        name = f"block{len(blocks) + 1}"
        blocks[name] = {"gocb_ref": reference, "entries": message.entries, "conf_rev": message.conf_rev}
        if message.destination[0] & 1:
            blocks[name]["address"] = address_in_words(message.destination)
        blocks[name]["app_id"] = message.app_id
        for position, point in found.items():
            points["_".join([name, *map(str, position)])] = {"block": name, "entry": _written(position)} | point
    return {"blocks": blocks, "points": points}


def _points_in(members: Members) -> dict[Position, dict[str, Any]]:
    """A quality or a time is taken for that of the values before it in its structure, or in the entry before it."""
    points: dict[Position, dict[str, Any]] = {}
    for position, element in members.items():
        kind = type_of(element)
        if kind in get_args(ValueType):
            points[position] = {"type": kind}
        elif kind in ("quality", "time") and points:
            owner = position[:-1] or next(reversed(points))[:1]
            for place, point in points.items():
                if place[: len(owner)] == owner:
                    point.setdefault(kind, _written(position))
    return points


def _written(position: Position) -> int | list[int]:
    return position[0] if len(position) == 1 else list(position)
