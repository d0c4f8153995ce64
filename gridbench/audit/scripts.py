"""What an audit plays its detectors on: a plant's events, or a recording."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.audit.incidents import element_of, on_purpose, random_incidents
from gridbench.audit.subjects import Subject
from gridbench.core.errors import BadInput
from gridbench.core.steps import RANDOM, Event
from gridbench.ingest.files.options import ReadOptions
from gridbench.sim.plants.description import Emulation, PlantDescription

USUAL_S, ON_PURPOSE_S = 600, 2400  # the least of a run by default, and the most that its chosen events take
CALM_SAMPLES, LEAST_CALM_S = 600, 60  # before the first event
MOST_EVENTS = 1900

Written = dict[str, Any]  # a part of a drill, as its file holds it


class ScriptedEvent(NamedTuple):
    step: Written
    label: str | None
    element: str  # where it happens

    @property
    def at_s(self) -> float:
        return self.step["at"]

    @property
    def end_s(self) -> float:
        return self.at_s + self.step.get("for", 0)


class Programme(NamedTuple):
    """The run with no attack."""

    events: list[ScriptedEvent]
    searched_s: float | None  # episodes are cut up to here, so that more data does not change what is found
    duration_s: float | None


@dataclass(frozen=True)
class Script:
    subject: Subject
    recording: Path | None = None
    reading: ReadOptions | None = None

    def drill(self, seed: int, duration_s: float | None, **more: Any) -> dict[str, Any]:
        """A drill that holds all that it needs."""
        drill: dict[str, Any] = {"bench": self.subject.bench}
        if self.recording:
            drill["recording"] = str(self.recording.resolve())
        if self.recording and self.reading and self.reading.written():
            drill["reading"] = self.reading.written()
        return drill | {"seed": seed} | ({"duration": duration_s} if duration_s else {}) | more

    def check(self) -> None:
        real = [name for name, source in self.subject.loaded().sources.items() if source.emulate is None]
        if real and not self.recording:
            raise BadInput(
                f"{self.subject.name} reads {', '.join(real)}, which is not emulated; "
                "record a labelled run of it, and give that with --data"
            )

    @property
    def eventful_source(self) -> str | None:
        """The first whose plant has a scenario."""
        plants = self.subject.loaded().equipment.plants
        return None if self.recording else next((name for name, plant in plants.items() if plant.scenario), None)

    @property
    def emulation(self) -> Emulation | None:
        """That of the source whose plant has the events."""
        sources = self.subject.loaded().sources
        return None if self.recording else sources[self.eventful_source or next(iter(sources))].emulate

    @property
    def plant(self) -> PlantDescription | None:
        return self.emulation.description if self.emulation else None

    @property
    def engine(self) -> str:
        """What makes the data, in words."""
        if self.emulation is None:
            return f"the recording {self.recording.name if self.recording else ''}"
        if recording := getattr(self.emulation, "recording", None):
            return f"the recording {recording.name}"
        engine = getattr(self.emulation, "engine", None)
        return f"the simulated plant {self.emulation.description.name}" + (
            f", on the {engine} engine" if engine else ""
        )

    def scripted(self, event: Event) -> ScriptedEvent:
        source = self.eventful_source or self.subject.installed.sources[0]
        return ScriptedEvent(event.written() | {"at": event.at_s, "source": source}, event.label, element_of(event))

    def random_events(self) -> list[Written]:
        """As steps of a drill."""
        return [{"event": RANDOM, "source": self.eventful_source}] if self.eventful_source else []

    def programme(self, seed: int, duration_s: float | None) -> Programme:
        """A calm, then every kind of event on purpose, and then random ones for any time that is left."""
        plant = self.plant
        if plant is None or plant.scenario is None:
            return Programme([], None, duration_s or (None if self.recording else USUAL_S))
        rng = np.random.default_rng(seed)
        events: list[Event] = []
        at_s = max(CALM_SAMPLES / plant.rate_hz, LEAST_CALM_S) + rng.uniform()
        for incident in on_purpose(plant, rng, max(duration_s or 0, ON_PURPOSE_S)):
            events += incident.starting(at_s)
            at_s += incident.length_s
        searched_s = at_s
        duration_s = max(duration_s or USUAL_S, float(np.ceil(searched_s)))
        for incident in random_incidents(plant, rng):
            if at_s + incident.length_s > duration_s or len(events) >= MOST_EVENTS:
                break
            events += incident.starting(at_s)
            at_s += incident.length_s
        return Programme(list(map(self.scripted, events)), searched_s, duration_s)
