"""What an audit plays its detectors on: a plant's random events, or a recording."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.audit.subjects import Subject
from gridbench.core.errors import BadInput
from gridbench.core.steps import RANDOM
from gridbench.ingest.files.options import ReadOptions
from gridbench.sim.plants.scenarios import CALM_END_S

FOR_EACH_LABEL_S, SHORTEST_S, LONGEST_S = 20, 600, 1800
MOST_EVENTS = 1000

Written = dict[str, Any]  # a part of a drill, as its file holds it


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
    def usual_duration_s(self) -> float | None:
        """Long enough for most kinds of event to happen. A recording is played whole."""
        if self.recording:
            return None
        plant = self.subject.loaded().equipment.plants.get(str(self.eventful_source))
        return float(np.clip(FOR_EACH_LABEL_S * len(plant.labels) if plant else 0, SHORTEST_S, LONGEST_S))

    def random_events(self) -> list[Written]:
        """As steps of a drill."""
        return [{"event": RANDOM, "source": self.eventful_source}] if self.eventful_source else []

    def drawn_events(self, seed: int, duration_s: float | None) -> list[Written]:
        """The same, spelt out, so that each can be played again alone."""
        source = self.eventful_source
        if source is None or duration_s is None:
            return []
        scenario = self.subject.loaded().equipment.plants[source].scenario
        assert scenario is not None
        events: list[Written] = []
        for event in scenario(np.random.default_rng(seed), duration_s - CALM_END_S):
            if len(events) == MOST_EVENTS:
                break
            if event.at_s + (event.for_s or 0) < duration_s:
                events.append(event.written() | {"at": event.at_s, "source": source})
        return events
