"""Publishes one control block: a new state at each change, and then repeats at growing intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence

from gridbench.core.clock import NEVER_NS
from gridbench.wire.goose import frames
from gridbench.wire.goose.ber import Element
from gridbench.wire.goose.frames import COUNTERS, MOST_FRAME_BYTES, GooseMessage
from gridbench.wire.goose.maps import ControlBlock, GoosePoint
from gridbench.wire.goose.members import (
    STRUCTURE,
    Members,
    Position,
    data_of,
    encode_quality,
    encode_time,
    encode_value,
)
from gridbench.wire.goose.subscription import MILLISECOND_NS, BlockSubscription, following
from gridbench.wire.points.records import GOOD, INVALID, TEST, Update

LIVES_FOR_WAITS = 3  # timeAllowedToLive is so many of the longest waits, since a computer cannot promise the short ones


class Repeater:
    """Keeps one state on the wire."""

    def __init__(self, block: ControlBlock) -> None:
        self.message: GooseMessage | None = None
        self._block, self._wait_ms, self._due_ns = block, 0, NEVER_NS

    def begin(self, message: GooseMessage, now_ns: int) -> list[bytes]:
        self.message, self._wait_ms = message, self._block.min_time_ms
        return self._sent(message, now_ns)

    def repeat(self, now_ns: int) -> list[bytes]:
        if self.message is None or now_ns < self._due_ns:
            return []
        self.message, self._wait_ms = self.message._replace(sq_num=following(self.message.sq_num)), 2 * self._wait_ms
        return self._sent(self.message, now_ns)

    def _sent(self, message: GooseMessage, now_ns: int) -> list[bytes]:
        self._wait_ms = min(self._wait_ms, self._block.max_time_ms)
        self._due_ns = NEVER_NS if message.needs_commissioning else now_ns + self._wait_ms * MILLISECOND_NS
        return [frames.encode(message)]


class BlockPublisher:
    def __init__(self, block: ControlBlock, points: Sequence[GoosePoint], source: bytes) -> None:
        self.block, self.points, self.repeater = block, points, Repeater(block)
        self.held = {point.key: Update(point.key, math.nan, INVALID, None) for point in points}
        self.original: BlockSubscription | None = None  # a proxy copies from it whatever the map does not name
        self._copied: GooseMessage | None = None  # kept while the device's link is down
        self._source, self._unnamed, self._st_num = source, _blank_members(block, points), 0

    def publish(self, updates: Iterable[Update], now_ns: int) -> list[bytes]:
        """Take those of the updates that are this block's, and return the frame of a new state if they make one."""
        own = {update.key: update for update in updates if update.key in self.held}
        if not own:
            return []
        self.held |= own
        return self._change(self.state_of(self.held, now_ns), now_ns)

    def repeat(self, now_ns: int) -> list[bytes]:
        return self.repeater.repeat(now_ns)

    def _change(self, state: GooseMessage, now_ns: int) -> list[bytes]:
        last = self.repeater.message
        if last and last.needs_commissioning and state.needs_commissioning:
            return []
        if last and state == last._replace(st_num=0, sq_num=0):
            return []
        self._st_num = following(self._st_num)
        return self.repeater.begin(state._replace(st_num=self._st_num), now_ns)

    def state_of(self, held: Mapping[int, Update], now_ns: int) -> GooseMessage:
        """Lay values out as a message that has no number yet.

        An invalid boolean or integer with no quality cannot be shown. The state then sets ndsCom and is not repeated,
        so that it expires, and does not pass for a steady value.
        """
        if self.original and self.original.last:
            self._copied, self._unnamed = self.original.last, self.original.members
        block, original, members = self.block, self._copied, dict(self._unnamed)
        qualities: dict[Position, int] = {}  # several points may share one
        stamps_ns: dict[Position, int] = {}
        unshown = GOOD
        for point in self.points:
            _, value, quality, stamp_ns = held[point.key]
            if point.quality:
                qualities[point.quality] = qualities.get(point.quality, GOOD) | quality
            elif quality & INVALID and point.type in ("float", "float64", "dbpos"):
                value, unshown = math.nan, unshown | quality & TEST
            else:
                unshown |= quality
            if point.time:
                stamps_ns[point.time] = max(stamps_ns.get(point.time, 0), stamp_ns or 0)
            members[point.entry] = encode_value(point.type, value)
        members |= {position: encode_quality(quality) for position, quality in qualities.items()}
        members |= {position: encode_time(stamp_ns) for position, stamp_ns in stamps_ns.items()}
        message = GooseMessage(
            destination=block.destination,
            source=self._source,
            app_id=block.app_id,
            gocb_ref=block.gocb_ref,
            time_to_live_ms=LIVES_FOR_WAITS * block.max_time_ms,
            dat_set=block.dat_set or block.gocb_ref.replace("$GO$", "$"),
            go_id=block.go_id or block.gocb_ref,
            time_ns=max(update.time_ns or 0 for update in held.values()) or now_ns,
            st_num=0,
            sq_num=0,
            conf_rev=block.conf_rev,
            entries=block.entries,
            data=data_of(members),
            is_simulated=bool(unshown & TEST),
            needs_commissioning=bool(unshown & INVALID),
            vlan=block.vlan,
            priority=block.priority,
        )
        if original is None:
            return message
        return message._replace(
            destination=original.destination,
            app_id=original.app_id,
            dat_set=original.dat_set,
            go_id=original.go_id,
            is_simulated=message.is_simulated or original.is_simulated,
        )

    @property
    def excess_bytes(self) -> int:
        """By how much its longest message is too long for a frame."""
        widest = {key: Update(key, 1e10, GOOD, 1) for key in self.held}
        state = self.state_of(widest, 0)._replace(st_num=COUNTERS - 1, sq_num=COUNTERS - 1, vlan=None)
        if len(state.data) > MOST_FRAME_BYTES:
            return len(state.data) + len(frames.encode(state._replace(data=b""))) - MOST_FRAME_BYTES
        return max(0, len(frames.encode(state)) - MOST_FRAME_BYTES)


def _blank_members(block: ControlBlock, points: Sequence[GoosePoint]) -> Members:
    """Lay out a data set with room for the points. What the map does not name is a boolean that is false."""
    members: Members = {}
    positions = [position for point in points for position in (point.entry, point.quality, point.time) if position]
    for position in (*positions, (block.entries - 1,)):
        for depth, last in enumerate(position):
            within = position[:depth]
            if within:
                members[within] = Element(STRUCTURE, b"")
            for index in range(last + 1):
                members.setdefault((*within, index), encode_value("boolean", 0))
    return members
