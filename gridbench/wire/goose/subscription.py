"""Follows one control block, and decides which of its messages to believe."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from gridbench.core.clock import NEVER_NS
from gridbench.wire.frames import Garbage
from gridbench.wire.goose.ber import BadEncoding
from gridbench.wire.goose.frames import COUNTERS, GooseMessage, address_in_words
from gridbench.wire.goose.maps import ControlBlock, GoosePoint
from gridbench.wire.goose.members import Members, decode_quality, decode_stamp, decode_value, members_of, type_of
from gridbench.wire.points.records import GOOD, INVALID, TEST, Trouble, Update, Updates

MILLISECOND_NS = 1_000_000
GRACE_NS = 100 * MILLISECOND_NS  # just after a change, a device may allow less time than a computer can keep to


class Succession(Enum):
    REPEAT = auto()
    NEXT = auto()
    AFTER_A_GAP = auto()
    RESTART = auto()
    OLD = auto()


def following(number: int) -> int:
    """Return the next stNum or sqNum. Both roll over to 1."""
    return number % (COUNTERS - 1) + 1


def _is_ahead(number: int, of: int) -> bool:
    return 0 < (number - of) % COUNTERS < COUNTERS // 2


def succession(last: GooseMessage, new: GooseMessage) -> Succession:
    """A restart and a replay both go back in number, but only a replay goes back in time."""
    if new.st_num == following(last.st_num):  # whatever its time, since a clock may be set back
        return Succession.NEXT
    if new.time_ns < last.time_ns:
        return Succession.OLD
    if _is_ahead(new.st_num, last.st_num):
        return Succession.AFTER_A_GAP
    if new.st_num == last.st_num and _is_ahead(new.sq_num, last.sq_num):
        return Succession.REPEAT
    return Succession.RESTART if new.time_ns > last.time_ns else Succession.OLD


class BlockSubscription:
    def __init__(self, block: ControlBlock, points: Sequence[GoosePoint]) -> None:
        self.block, self.points = block, points
        self.last: GooseMessage | None = None  # that was believed
        self.members: Members = {}  # of that message
        self.held: list[Update] = []  # one for each point, or none once they have expired
        self.expires_ns = NEVER_NS
        self.restarts = 0
        self._told: set[str] = set()

    def take(self, message: GooseMessage, frame: bytes, now_ns: int) -> list[Updates | Trouble | Garbage]:
        """Take a message that has this block's reference."""
        last, is_alive = self.last, now_ns <= self.expires_ns and bool(self.held)
        order = succession(last, message) if last else Succession.NEXT
        if last and last.source != message.source and last.is_simulated != message.is_simulated:
            if message.is_simulated and is_alive:  # a test set does not displace the true publisher
                return [Garbage("simulated", frame)]
            order = Succession.RESTART
        if order is Succession.OLD and is_alive:
            return [Garbage("duplicate" if message == last else "old_state", frame)]
        is_same = last is not None and _contents(message) == _contents(last)
        try:
            members = self.members if is_same else members_of(message.data)
        except BadEncoding:
            return [Garbage("malformed", frame)]
        if not is_same and (mismatch := self._mismatch(message, members)):
            return [Garbage(mismatch.reason, frame), *self._once(mismatch)]
        troubles = self._troubles(message, order)
        self.last, self.members = message, members
        self.expires_ns = now_ns + message.time_to_live_ms * MILLISECOND_NS + GRACE_NS
        if order in (Succession.RESTART, Succession.OLD):
            self.restarts += 1
        if order is Succession.REPEAT and is_same and self.held:
            return [*troubles]
        # The time of a repeat is that of its state, and so does not date a change that came without a new one.
        state_ns = None if order is Succession.REPEAT else message.time_ns or None
        self.held = [self._update(point, message, state_ns) for point in self.points]
        return [*troubles, *self.updates()]

    def updates(self) -> list[Updates]:
        by_type: dict[str, list[Update]] = {}
        for point, update in zip(self.points, self.held, strict=False):
            by_type.setdefault(point.type, []).append(update)
        return [Updates(kind, updates) for kind, updates in by_type.items()]

    def expire(self) -> list[Updates]:
        """Forget the values, and return them as missing."""
        self.held = [Update(point.key, math.nan, INVALID, None) for point in self.points]
        missing = self.updates()
        self.held, self.expires_ns = [], NEVER_NS
        return missing

    def _update(self, point: GoosePoint, message: GooseMessage, state_ns: int | None) -> Update:
        value = decode_value(point.type, self.members[point.entry].content)
        quality = decode_quality(self.members[point.quality].content) if point.quality else GOOD
        if message.is_simulated:
            quality |= TEST
        if message.needs_commissioning or not math.isfinite(value):
            quality |= INVALID
        stamp_ns = decode_stamp(self.members[point.time].content) if point.time else state_ns
        return Update(point.key, value if math.isfinite(value) else math.nan, quality, stamp_ns)

    def _mismatch(self, message: GooseMessage, members: Members) -> Trouble | None:
        block, advice = self.block, "`gridbench doctor --points` shows what it publishes"
        if message.conf_rev != block.conf_rev:
            text = f"has confRev {message.conf_rev}, and the map {block.conf_rev}, so its data may have moved"
            return Trouble("wrong_revision", f"{block.gocb_ref} {text}; {advice}")
        entries = len([position for position in members if len(position) == 1])
        if entries != message.entries:
            return Trouble("malformed", f"{block.gocb_ref} announces {message.entries} entries, and has {entries}")
        if entries != block.entries:
            text = f"has {entries} entries, and the map {block.entries}"
            return Trouble("wrong_data_set", f"{block.gocb_ref} {text}; {advice}")
        for point in self.points:
            for kind, position in ((point.type, point.entry), ("quality", point.quality), ("time", point.time)):
                if position and type_of(members.get(position)) != kind:
                    return Trouble("wrong_data_set", f"{block.gocb_ref} has no {kind} at {list(position)}; {advice}")
        return None

    def _troubles(self, message: GooseMessage, order: Succession) -> list[Trouble]:
        last, name, troubles = self.last, self.block.gocb_ref, []
        if self.block.address and message.destination != self.block.destination:
            text = f"{name} is sent to {address_in_words(message.destination)}; give the map that `address`"
            troubles += self._once(Trouble("wrong_address", f"{text}, or its frames may come only during a capture"))
        if message.needs_commissioning:
            troubles += self._once(Trouble("needs_commissioning", f"{name} sets ndsCom, so its values are missing"))
        if last is None:
            return troubles
        if order is Succession.REPEAT and message.data != last.data:
            text = f"{name} changes its data without raising stNum; the bench follows it, but a relay may not"
            troubles += self._once(Trouble("unnumbered_change", text))
        elif order is Succession.AFTER_A_GAP:
            troubles.append(Trouble("states_lost", f"{name} went from stNum {last.st_num} to {message.st_num}"))
        elif order in (Succession.RESTART, Succession.OLD):
            troubles.append(Trouble("restarted", f"{name} went back from stNum {last.st_num} to {message.st_num}"))
        return troubles

    def _once(self, trouble: Trouble) -> list[Trouble]:
        if trouble.reason in self._told:
            return []
        self._told.add(trouble.reason)
        return [trouble]


def _contents(message: GooseMessage) -> tuple[object, ...]:
    return message.data, message.conf_rev, message.entries, message.is_simulated, message.needs_commissioning
