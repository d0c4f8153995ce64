"""Chooses among a plant's random events, so that every kind happens on purpose, and equally often."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from gridbench.core.steps import Event
from gridbench.sim.plants.description import PlantDescription

ROUNDS = 4  # in each of which every kind happens once
EVENTS_IN_ALL = 180  # that further rounds may come to
DRAWN, DRAWN_FOR_EACH_LABEL = 400, 60
FOR_EVER_S = 1e8


class Incident(NamedTuple):
    """An event with those that belong to it, such as a fault and the closing of the line that it opened."""

    events: list[Event]
    length_s: float  # from its start to that of the next

    @property
    def kind(self) -> str:
        return element_of(self.events[0]) or self.events[0].event

    def starting(self, at_s: float) -> list[Event]:
        first_s = self.events[0].at_s
        return [one.model_copy(update={"at_s": round(one.at_s - first_s + at_s, 6)}) for one in self.events]


def element_of(event: Event) -> str:
    """Where it happens, which tells apart the events of one label. A fault that opens a line counts as that."""
    sequel = event.sequel
    return (sequel if sequel and sequel.label == event.label else event).element_label or ""


def random_incidents(plant: PlantDescription, rng: np.random.Generator) -> Iterator[Incident]:
    for events, following in pairwise(_grouped(plant, rng)):
        yield Incident(events, following[0].at_s - events[0].at_s)


def _grouped(plant: PlantDescription, rng: np.random.Generator) -> Iterator[list[Event]]:
    assert plant.scenario is not None
    group: list[Event] = []
    for event in plant.scenario(rng, FOR_EVER_S):
        if group and not event.is_momentary:
            yield group
            group = []
        group.append(event)


def on_purpose(plant: PlantDescription, rng: np.random.Generator, most_s: float) -> list[Incident]:
    """Those that have no label come last, since their swings would disturb the calm before the first."""
    drawn = list(islice(random_incidents(plant, rng), DRAWN + DRAWN_FOR_EACH_LABEL * len(plant.labels)))
    kinds = len({incident.kind for incident in drawn})
    rounds = min(max(EVENTS_IN_ALL // max(kinds, 1), 1), ROUNDS)
    counts: Counter[str] = Counter()
    turns = []
    for incident in drawn:
        counts[incident.kind] += 1
        turns.append((counts[incident.kind], incident.events[0].label is None))
    chosen, length_s = [], 0.0
    for (turn, _), incident in sorted(zip(turns, drawn, strict=True), key=lambda pair: pair[0]):
        length_s += incident.length_s
        if turn > rounds or length_s > most_s:
            break
        chosen.append(incident)
    return chosen


def offered_events(plant: PlantDescription) -> dict[str, Event]:
    """By its label, each event that the console offers. The scenario leaves out some that few grids ride through."""
    steps = (step for control in plant.offered_controls for step in control.choices.values())
    events = (plant.events[step["event"]].model_validate(step) for step in steps)
    return {event.label: event for event in events if event.label}
