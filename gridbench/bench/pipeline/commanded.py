"""The truth that a drill's own events imply, for the time in which a plant's link is silent."""

from dataclasses import dataclass

from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.labels import NORMAL
from gridbench.core.steps import Event

SHOWN_NS = SECOND_NS


@dataclass
class _Labelled:
    event: Event
    start_ns: int
    end_ns: int


class CommandedTruth:
    """The true labels that the commands to one source imply."""

    def __init__(self) -> None:
        self._events: list[_Labelled] = []

    def add(self, event: Event, start_ns: int) -> None:
        for earlier in self._events:
            if event.ends(earlier.event):
                earlier.end_ns = min(earlier.end_ns, start_ns)
        if event.label:
            end_ns = start_ns + to_ns(event.for_s) if event.for_s else NEVER_NS
            self._events.append(_Labelled(event, start_ns, end_ns))
            if event.sequel:
                self.add(event.sequel, end_ns)

    def at(self, time_ns: int, period_ns: int) -> tuple[str, int] | None:
        """The label and its onset. An event that is shorter than the sampling period labels the next sample."""
        begun = [one for one in self._events if one.start_ns <= time_ns]
        for one in reversed(begun):
            if time_ns < max(one.end_ns, one.start_ns + period_ns):
                return str(one.event.label), one.start_ns
        return (NORMAL, max(one.end_ns for one in begun)) if begun else None

    def elements_at(self, time_ns: int) -> list[str]:
        """A brief fault is shown for long enough to be seen."""
        shown = (one for one in self._events if one.start_ns <= time_ns < max(one.end_ns, one.start_ns + SHOWN_NS))
        return [label for one in shown if (label := one.event.element_label)]

    def forget(self, before_ns: int) -> None:
        self._events = [one for one in self._events if one.end_ns >= before_ns]
