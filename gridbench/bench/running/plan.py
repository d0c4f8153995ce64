"""All that decides a run."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gridbench.bench.files.drill_file import Drill
from gridbench.bench.files.equipment import Stage
from gridbench.bench.files.expectations import Measure
from gridbench.store.destination import Destination
from gridbench.store.retention import Retention


@dataclass
class Inherited:
    """What a replay must know of the run that it plays again."""

    summary: dict[str, Any] = field(default_factory=dict)  # that run's, if its own drill is judged again
    named_streams: list[str] = field(default_factory=list)
    transfers: list[str] = field(default_factory=list)  # the detectors that meet attacks aimed at another model
    unjudged: int = 0  # its expectations of detectors that the replay does not have


@dataclass
class Plan:
    mode: Literal["live", "virtual", "replay"]
    stage: Stage
    drill: Drill
    bench: dict[str, Any]  # as written
    name: str
    duration_s: float | None
    influxdb: Destination | None = None
    retention: Retention | None = None
    bench_id: str | None = None
    out: Path | None = None
    loop: bool = False
    is_recording: bool = False  # a bench that runs with no drill
    measures: Sequence[Measure] = ()  # wanted of the summary, besides what the drill expects
    replayed: dict[str, Any] | None = None  # what a replay was given
    inherited: Inherited = field(default_factory=Inherited)
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def asked(self) -> list[Measure]:
        return [*self.measures, *self.drill.settings.expect]

    @property
    def named_streams(self) -> list[str]:
        """The streams that are due from the start."""
        if self.mode == "replay":
            return self.inherited.named_streams
        return [stream for group in self.stage.groups for stream in group.streams]
