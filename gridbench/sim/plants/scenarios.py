"""A plant's random scenario, as a drill plays it."""

from collections.abc import Iterator, Sequence

import numpy as np

from gridbench.core.clock import to_ns
from gridbench.core.steps import Event
from gridbench.sim.plants.description import Scenario

CALM_END_S = 1.0  # an event that began later would leave no time for a verdict
QUIET_S, LASTS_S = (4, 12), (2, 8)


class ScenarioPlayer:
    """Draws a scenario's events as they fall due, so that it can go on for a month. All are over when it is."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator, start_ns: int, duration_s: float) -> None:
        self._events = scenario(rng, duration_s - CALM_END_S)
        self._start_ns, self._duration_s = start_ns, duration_s
        self._next = next(self._events, None)

    @property
    def has_ended(self) -> bool:
        return self._next is None

    def due_before(self, until_ns: int) -> Iterator[tuple[Event, int]]:
        """Each with its start."""
        while self._next:
            event = self._next
            start_ns = self._start_ns + to_ns(min(event.at_s, self._duration_s))
            if start_ns >= until_ns:
                return
            if event.for_s and event.at_s + event.for_s > self._duration_s:
                event = event.model_copy(update={"for_s": self._duration_s - event.at_s})
            self._next = next(self._events, None)
            yield event, start_ns


def one_at_a_time(events: Sequence[Event], rng: np.random.Generator, duration_s: float) -> Iterator[Event]:
    """The scenario of a plant that has no better one: any of these events, with quiet time between."""
    at_s = rng.uniform(1.5, QUIET_S[0])
    while at_s < duration_s:
        for_s = rng.uniform(*LASTS_S)
        yield events[int(rng.integers(len(events)))].model_copy(update={"at_s": at_s, "for_s": for_s})
        at_s += for_s + rng.uniform(*QUIET_S)
