"""A plant's one-line diagram: what is joined to what, and which parts its labels and its sensors belong to."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

from gridbench.core.records import JsonRecord
from gridbench.core.streams import sensor_of
from gridbench.core.zones import Zones


class Node(JsonRecord):
    id: str
    kind: Literal["bus", "generator"]
    text: str
    has_load: bool = False


class Diagram(JsonRecord):
    nodes: list[Node]
    lines: dict[str, tuple[str, str]]  # by their IDs, the nodes that they join
    labels: dict[str, list[str]]  # the IDs of the parts that each names
    sensors: dict[str, str]  # by a sensor's name or a unit's ID, the part at which it sits

    def parts_of_labels(self, labels: Iterable[str | None]) -> list[str]:
        return list(dict.fromkeys(part for label in labels for part in self.labels.get(label or "", ())))

    def parts_of_sensors(self, source: str, targets: Iterable[str], zones: Zones | None = None) -> list[str]:
        """Each is named as a target is: grid.bus16, grid.q2, pmus/16, pmus/16.angle, or one of `zones`."""
        targets = list(targets)
        members = [member for target in targets for member in (zones or {}).get(target, ())]
        targets += members + [name for member in members for name in self._sensors_matching(source, member)]
        names = (target[len(source) + 1 :] for target in targets if target.startswith((f"{source}.", f"{source}/")))
        keys = (key for name in names for key in (sensor_of(name), name.partition(".")[0]))
        return list(dict.fromkeys(self.sensors[key] for key in keys if key in self.sensors))

    def _sensors_matching(self, source: str, pattern: str) -> list[str]:
        names = (f"{source}{mark}{key}" for key in self.sensors for mark in "./")
        return [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(source, pattern)]


def of_buses(branches: Iterable[tuple[int, int]], generators: Iterable[int], loads: Iterable[int]) -> Diagram:
    """With no labels and no sensors yet. Its parts are bus7, gen2 and 5-7."""
    lines = {f"{min(ends)}-{max(ends)}": (f"bus{ends[0]}", f"bus{ends[1]}") for ends in branches}
    generators, loads = list(generators), set(loads)
    buses = sorted({*generators, *(int(bus) for line in lines for bus in line.split("-"))})
    nodes = [Node(id=f"bus{bus}", kind="bus", text=str(bus), has_load=bus in loads) for bus in buses]
    nodes += [Node(id=f"gen{bus}", kind="generator", text="G", has_load=False) for bus in generators]
    lines |= {f"gen{bus}-tie": (f"gen{bus}", f"bus{bus}") for bus in generators}
    return Diagram(nodes=nodes, lines=lines, labels={}, sensors={})
