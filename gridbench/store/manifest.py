"""What a run was made with. It is written once, as the run begins."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from gridbench.core.diagrams import Diagram
from gridbench.core.joining import Joining
from gridbench.core.records import JsonRecord

Mode = Literal["live", "virtual", "replay"]
# Whether its times are those of the run itself, those that a recording gives, a file's times of day on a made-up date,
# or wholly made up for a file that has neither.
Times = Literal["run", "recorded", "of_day", "undated"]


class ModelUsed(JsonRecord):
    model: str  # its built-in name or its path
    sha256: str
    classes: list[str]
    channels: list[str] = Field(default_factory=list)
    threshold: float | None = None  # of a score
    scale: list[float] | None = None  # for each channel, the size of 1 in an attack that is given in the model's unit
    detects: Literal["events", "attacks"] = "events"


class AttackedModel(ModelUsed):
    """A detector that was there when a run's attacks were made."""

    source: str | list[str]
    aimed_at: bool


class Replayed(JsonRecord):
    """What a replay was given."""

    path: str
    source: str | None
    reading: dict[str, Any]
    drill: bool
    detectors: list[str]
    guards: list[str] = Field(default_factory=list)
    remarks: list[str] = Field(default_factory=list)
    attacked: dict[str, AttackedModel] | None = None
    stretch: list[str] = Field(default_factory=list)  # the options that chose it among the runs of `path`


class Manifest(JsonRecord):
    format: int
    id: str
    name: str
    mode: Mode
    started: str
    origin_ns: int
    seed: int
    versions: dict[str, str]
    bench: dict[str, Any]  # as a bench file would hold it
    bench_id: str | None = None
    bench_name: str | None = None
    forwarded_to: str | None = None
    duration_s: float | None
    loop: bool
    named_streams: list[str] = Field(default_factory=list)  # those that are due from the start
    monitors: list[str] = Field(default_factory=list)
    replayed: Replayed | None
    drill: dict[str, Any]  # as a drill file would hold it
    shadow_drill: dict[str, Any] | None = None  # likewise
    visited_run: str | None = None  # the id of the run that this drill visited, which holds the same samples
    unarmed: bool = False  # that drill was
    models: dict[str, ModelUsed]
    cases: dict[str, str] = Field(default_factory=dict)  # the digest of each grid under the bench's `plants`
    diagrams: dict[str, Diagram] = Field(default_factory=dict)  # by source
    times: Times = "run"
    follows: str | None = None  # the ID of the run that a reload ended
    changes: list[str] = Field(default_factory=list)  # what that reload took up

    @property
    def zones(self) -> dict[str, list[str]]:
        return self.bench.get("zones", {})

    def joining_of(self, sources: Sequence[str]) -> Joining:
        """Find how the run joined these sources, for another detector that reads them."""
        for entry in self.bench["detectors"].values():
            own = [entry["source"]] if isinstance(entry["source"], str) else entry["source"]
            if set(sources) <= set(own) and Joining.among(entry).written():
                return Joining.among(entry)
        return Joining()
