"""A proxy's publisher, which can also replay an old state or run its number ahead."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gridbench.wire.goose.frames import COUNTERS, GooseMessage
from gridbench.wire.goose.maps import ControlBlock, GoosePoint
from gridbench.wire.goose.members import encode_value
from gridbench.wire.goose.publisher import BlockPublisher, Repeater
from gridbench.wire.goose.subscription import following
from gridbench.wire.points.records import Update

AHEAD_BY = 1_000_000


class Replaying(NamedTuple):
    """The values are those of the last such state up to this row's time."""

    row_ns: int


class RunningAhead(NamedTuple):
    """The values are forged, and the true ones go on beneath them."""

    true: Mapping[int, Update]


class _PastState(NamedTuple):
    row_ns: int
    values: bytes
    message: GooseMessage


class ForgingPublisher(BlockPublisher):
    def __init__(self, block: ControlBlock, points: Sequence[GoosePoint], source: bytes, remembers_ns: int) -> None:
        super().__init__(block, points, source)
        # These two are set before each row is published.
        self.forgery: Replaying | RunningAhead | None = None
        self.row_ns = 0
        self._remembers_ns, self._past = remembers_ns, deque[_PastState]()
        self._forged, self._forged_values = Repeater(block), b""
        self._is_ahead = False

    def publish(self, updates: Iterable[Update], now_ns: int) -> list[bytes]:
        own = {update.key: update for update in updates if update.key in self.held}
        if not own:
            return []
        self.held |= own
        values = b"".join(encode_value(point.type, self.held[point.key].value).content for point in self.points)
        if isinstance(self.forgery, RunningAhead):
            return self._run_ahead(self.forgery, values, now_ns)
        if isinstance(self.forgery, Replaying) and not self._is_ahead:
            if self._forged.message and values == self._forged_values:
                return []
            if old := self._old_state(self.forgery, values):
                self.repeater.message, self._forged_values = None, values
                return self._forged.begin(old, now_ns)
        return self._publish_plainly(values, now_ns)

    def repeat(self, now_ns: int) -> list[bytes]:
        return [*self._forged.repeat(now_ns), *self.repeater.repeat(now_ns)]

    def _publish_plainly(self, values: bytes, now_ns: int) -> list[bytes]:
        if self._is_ahead and self._forged.message:  # so that whoever trusted the forged number takes the next state
            self._st_num, self.repeater.message = self._forged.message.st_num, None
        self._forged.message, self._is_ahead = None, False
        sent = self._change(self.state_of(self.held, now_ns), now_ns)
        if sent and self.repeater.message:
            self._past.append(_PastState(self.row_ns, values, self.repeater.message))
            while len(self._past) > 1 and self._past[1].row_ns < self.row_ns - self._remembers_ns:
                self._past.popleft()
        return sent

    def _old_state(self, forgery: Replaying, values: bytes) -> GooseMessage | None:
        """Return None if no state had these values, as when a budget has held the attack back."""
        alike = (past for past in reversed(self._past) if past.row_ns <= forgery.row_ns and past.values == values)
        return next((past.message for past in alike), None)

    def _run_ahead(self, forgery: RunningAhead, values: bytes, now_ns: int) -> list[bytes]:
        sent, forged = [], self._forged.message if self._is_ahead else None
        is_caught_up = forged is not None and forged.st_num == following(self._st_num)
        if forged is None or is_caught_up or values != self._forged_values:
            st_num = following(forged.st_num) if forged and not is_caught_up else (self._st_num + AHEAD_BY) % COUNTERS
            sent = self._forged.begin(self.state_of(self.held, now_ns)._replace(st_num=st_num), now_ns)
            self._is_ahead, self._forged_values = True, values
        return [*sent, *self._change(self.state_of(forgery.true, now_ns), now_ns)]
