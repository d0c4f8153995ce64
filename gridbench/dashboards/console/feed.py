"""What the console shows. The pipeline only appends to a queue; all other work is done in the server's threads."""

from collections import deque
from itertools import count
from typing import Any

import numpy as np

from gridbench.bench.files.equipment import Equipment, InstalledDetector
from gridbench.bench.running.health import Status
from gridbench.bench.running.run import Run
from gridbench.clock import SECOND_NS
from gridbench.scoring.summary import RollingScores
from gridbench.sim.plants.description import Plants, plant_with_channels
from gridbench.streams import NORMAL, Block, Floats, Group, Verdicts, finite

SHOWN_S = 40
MAX_ROWS = 400_000
STREAMS_LISTED = 200
TRACES = 3


def _plain(values: Floats) -> list[float | None]:
    return [finite(value) for value in values.tolist()]


class Feed:
    def __init__(self) -> None:
        self._blocks: deque[tuple[int, Block]] = deque()
        self._scores: deque[tuple[float, dict[str, RollingScores]]] = deque(maxlen=6 * SHOWN_S)
        self._numbers = count(1)
        self._rows = 0

    def keep(self, rows: Block | Verdicts, status: Status) -> None:
        if isinstance(rows, Block):
            self._blocks.append((next(self._numbers), rows))
            self._rows += len(rows)
            oldest_ns = rows.time_ns[0] - SHOWN_S * SECOND_NS
            while self._blocks[0][1].time_ns[0] < oldest_ns or self._rows > MAX_ROWS:
                self._rows -= len(self._blocks.popleft()[1])
        if not self._scores or self._scores[-1][0] != status.elapsed_s:
            self._scores.append((status.elapsed_s, status.detectors))

    def layout(self, run: Run) -> dict[str, Any]:
        """What is on the bench."""
        equipment = run.plan.equipment
        plants, detectors = equipment.known_plants, equipment.detectors
        groups = dict.fromkeys([*equipment.groups, *(block.group for _, block in self._blocks.copy())])
        return {
            "name": run.plan.name,
            "shown_s": SHOWN_S,
            "controls": _controls(equipment),
            "diagrams": {name: plant.diagram_svg for name, plant in plants.items() if plant.diagram_svg},
            "streams": [stream for group in groups for stream in _streams(group, plants)],
            "detectors": [
                _detector(name, one, plants) for name, one in detectors.items() if not one.detector.is_monitor
            ],
            "monitors": [name for name, installed in detectors.items() if installed.detector.is_monitor],
        }

    def state(self, run: Run, stream: str, after_block: int, after_s: float) -> dict[str, Any]:
        """The status, with the scores and one stream's samples that the browser does not have yet."""
        blocks = [(number, block) for number, block in self._blocks.copy() if number > after_block]
        groups = {block.group for _, block in blocks}
        places = {group: group.streams.index(stream) for group in groups if stream in group.streams}
        samples = []
        for _, block in blocks:
            for row in np.flatnonzero(block.stream == places.get(block.group, -1)):
                at_s = int(block.time_ns[row] - run.origin_ns) / SECOND_NS
                twins = _plain(block.clean[row]), _plain(block.seen[row]), block.touched[row].tolist()
                samples.append([at_s, block.truth[row], *twins])
        scores = [
            (at_s, {name: scores.as_json() for name, scores in detectors.items()})
            for at_s, detectors in self._scores.copy()
            if at_s > after_s
        ]
        newest_block = blocks[-1][0] if blocks else after_block
        return run.status.as_json() | {"scores": scores, "samples": samples, "block": newest_block}


def _controls(equipment: Equipment) -> list[dict[str, Any]]:
    """For each plant that has any: its buttons, and the sources that they can act on."""
    by_name: dict[str, dict[str, Any]] = {}
    for source, plant in equipment.plants.items():
        if plant.controls:
            buttons = [control._asdict() for control in plant.controls]
            by_name.setdefault(plant.name, {"buttons": buttons, "sources": []})["sources"].append(source)
    return list(by_name.values())


def _streams(group: Group, plants: Plants) -> list[dict[str, Any]]:
    names = group.channel_names
    plant = plant_with_channels(plants, names)
    about = {
        "source": group.source,
        "channels": {channel.name: channel.unit for channel in group.channels},
        "shown_first": (plant and plant.shown_first) or names[:TRACES],
        "attacked_first": (plant and plant.attacked_first) or names[:1],
    }
    return [{"name": name, **about} for name in group.streams[:STREAMS_LISTED]]


def _detector(name: str, installed: InstalledDetector, plants: Plants) -> dict[str, Any]:
    card = installed.detector.card
    alarms = set(card.classes) - {NORMAL}
    drawn = (plant.name for plant in plants.values() if plant.diagram_svg and alarms.intersection(plant.labels))
    return {
        "name": name,
        "model": card.name,
        "source": installed.source,
        "channels": list(card.channels),
        "certify": installed.written().get("certify", {}),
        "scaled": installed.scale is not None,
        "differentiable": installed.detector.differentiable,
        "diagram": next(drawn, None),  # the plant on whose diagram its verdicts can be shown
    }
