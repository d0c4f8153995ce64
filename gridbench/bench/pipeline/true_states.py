"""Notes when the true label of an unwatched source changes, as when a pressure leaves its band."""

from collections.abc import Callable

import numpy as np

from gridbench.bench.files.equipment import Equipment
from gridbench.core.blocks import Block
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts


class TrueStates:
    """Where a detector of events watches, the scoring notes the events. Of many streams, the first stands for all."""

    def __init__(self, equipment: Equipment, note: Callable[[Note], None]) -> None:
        watching = (one for one in equipment.detectors.values() if one.detector.card.detects == "events")
        self._watched = {source for installed in watching for source in installed.sources}
        self._note = note
        self._labels: dict[Group, str] = {}

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block) or rows.group.source in self._watched:
            return
        own = np.flatnonzero((rows.stream == 0) & (rows.truth != ABSENT))
        for time_ns, label in zip(rows.time_ns[own].tolist(), rows.truth[own].tolist(), strict=True):
            if label != self._labels.get(rows.group, NORMAL):
                self._labels[rows.group] = label
                self._note(Note(time_ns, "state", rows.group.streams[0], f"now {label}"))
