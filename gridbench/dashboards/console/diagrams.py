"""What the console marks on a grid's one-line diagram, and what can be picked on it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.installed import InstalledDetector
from gridbench.core.diagrams import Diagram
from gridbench.core.labels import BETWEEN_SUSPECTS
from gridbench.core.streams import Group
from gridbench.reports import one_line
from gridbench.scoring.summary import RollingScores


class DiagramMark(NamedTuple):
    names: list[str]  # what it stands for
    parts: list[str]  # those of the diagram that get it


class GridView(NamedTuple):
    """The diagram of one source."""

    source: str
    diagram: Diagram
    equipment: Equipment

    def layout(self, groups: Mapping[str, Group]) -> dict[str, Any]:
        """`groups` are by stream. For each part that has sensors, `sensors` gives their stream and channels."""
        sensors: dict[str, dict[str, Any]] = {}
        for stream, group in groups.items():
            for channel in group.channel_names if group.source == self.source else ():
                for part in self._parts([f"{stream}.{channel}"]):
                    sensors.setdefault(part, {"stream": stream, "channels": []})["channels"].append(channel)
        zones = {zone: parts for zone in self.equipment.zones if (parts := self._parts([zone]))}
        return {"svg": one_line.as_svg(self.diagram), "sensors": sensors, "zones": zones}

    def marks(self, truth: str, commanded: Sequence[str], attacked: Mapping[str, list[str]]) -> dict[str, DiagramMark]:
        """Those that hold for every detector. `attacked` has the channels of each stream."""
        targets = [f"{stream}.{channel}" for stream, channels in attacked.items() for channel in channels]
        targets = [target for target in targets if self._parts([target])]
        true_parts = self.diagram.parts_of_labels([truth, *commanded])
        return {
            "true": DiagramMark([truth or "unknown"], true_parts),
            "attacked": DiagramMark(targets, self._parts(targets)),
        }

    def marks_of_detectors(self, scores: Mapping[str, RollingScores]) -> dict[str, dict[str, DiagramMark]]:
        return {
            name: self._marks_of(scores[name], installed)
            for name, installed in self.equipment.detectors.items()
            if self.source in installed.sources and not installed.detector.is_monitor
        }

    def _marks_of(self, scores: RollingScores, installed: InstalledDetector) -> dict[str, DiagramMark]:
        marks = {}
        if not installed.should_alarm:  # a relay watches a limit, and names no event
            marks["detected"] = DiagramMark([scores.seen or "no verdict"], self.diagram.parts_of_labels([scores.seen]))
        if scores.detects == "attacks":
            marks["true"] = DiagramMark([scores.truth or "unknown"], [])
        if installed.guard:
            suspects = scores.suspect.split(BETWEEN_SUSPECTS) if scores.suspect else []
            marks["suspect"] = DiagramMark(suspects, self._parts(suspects))
        return marks

    def _parts(self, targets: Sequence[str]) -> list[str]:
        return self.diagram.parts_of_sensors(self.source, targets, self.equipment.zones)
