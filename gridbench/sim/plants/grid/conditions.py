"""The events that hold on one trajectory of a grid, and the machines that its protection keeps out."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.steps import Event
from gridbench.sim.plants.grid.events import BusFault, Clear, GeneratorTrip, Island, LineTrip, Reclose
from gridbench.sim.plants.grid.state import Switching

LOCKOUT_NS = 10 * SECOND_NS  # from the end of the events that led to a trip


@dataclass(frozen=True)
class _Condition:
    event: Event
    start_ns: int
    end_ns: int
    caused_ns: int  # its start, or that of the event whose sequel it is


class Conditions:
    def __init__(self) -> None:
        self._conditions: list[_Condition] = []
        self.locked_out: list[int] = []  # generators, in the order in which they were tripped
        self._tripped_ns = 0
        self._released_ns = NEVER_NS

    def __deepcopy__(self, _memo: object) -> "Conditions":
        """Its events never change, so a copy shares them."""
        other = copy(self)
        other._conditions, other.locked_out = list(self._conditions), list(self.locked_out)
        return other

    def add(self, event: Event, start_ns: int) -> None:
        end_ns = start_ns + to_ns(event.for_s) if event.for_s else NEVER_NS
        self._conditions.append(_Condition(event, start_ns, end_ns, start_ns))
        if event.sequel:
            self._conditions.append(_Condition(event.sequel, end_ns, NEVER_NS, start_ns))
        self._conditions.sort(key=lambda condition: condition.start_ns)

    def cancel(self, from_ns: int) -> None:
        """Forget the events that begin at or after this time, but for those that only end another."""
        self._conditions = [one for one in self._conditions if one.caused_ns < from_ns or one.event.is_momentary]

    def lock_out(self, generators: Sequence[int], now_ns: int) -> None:
        """All come back together. One by one, each would meet the whole load alone."""
        self.locked_out += generators
        self._tripped_ns, self._released_ns = now_ns, NEVER_NS

    def holding(self, now_ns: int) -> tuple[list[Event], int]:
        """The events that hold now, oldest first, and the time of the next change. It forgets those that are over."""
        holding: list[_Condition] = []
        coming = [condition for condition in self._conditions if condition.start_ns > now_ns]
        for condition in self._conditions[: len(self._conditions) - len(coming)]:
            if isinstance(condition.event, Clear | Reclose):
                holding = [earlier for earlier in holding if not condition.event.ends(earlier.event)]
            elif condition.end_ns > now_ns:
                holding.append(condition)
            if isinstance(condition.event, Clear):
                self._released_ns = now_ns
        self._conditions = holding + coming
        if now_ns >= self._released_ns:
            self.locked_out, self._released_ns = [], NEVER_NS
        if self.locked_out and all(condition.start_ns > self._tripped_ns for condition in holding):
            self._released_ns = min(self._released_ns, now_ns + LOCKOUT_NS)
        changes_ns = [condition.end_ns for condition in holding] + [condition.start_ns for condition in coming]
        return [condition.event for condition in holding], min([self._released_ns, *changes_ns])

    def switching(self, events: Sequence[Event]) -> Switching:
        open_branches, faulted_buses, tripped = set[int](), set[int](), set(self.locked_out)
        for event in events:
            match event:
                case LineTrip():
                    open_branches.add(event.branch)
                case Island():
                    open_branches.update(event.branches)
                case BusFault():
                    faulted_buses.add(event.case.rows[event.bus])
                case GeneratorTrip():
                    tripped.update(event.generators)
        return Switching(frozenset(open_branches), frozenset(faulted_buses), frozenset(tripped))
