"""What the console shows. The pipeline only appends to a queue; all other work is done in the server's threads."""

from collections import deque
from itertools import count
from typing import Any

import numpy as np

from gridbench.bench.running.run import Run
from gridbench.clock import SECOND_NS
from gridbench.reports.words import log_entries
from gridbench.streams import Block, Floats, Verdicts, finite
from gridbench.wire.maps import NINEBUS_CLASSES

SHOWN_S = 40
MAX_ROWS = 400_000
STREAMS_LISTED = 200


def _plain(values: Floats) -> list[float | None]:
    return [finite(value) for value in values.tolist()]


class Feed:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._blocks: deque[tuple[int, Block]] = deque()
        self._scores: deque[tuple[float, dict[str, Any]]] = deque(maxlen=6 * SHOWN_S)
        self._numbers = count(1)
        self._rows = 0
        run.pipeline.outputs.append(self._keep)

    def _keep(self, rows: Block | Verdicts) -> None:
        if isinstance(rows, Block):
            self._blocks.append((next(self._numbers), rows))
            self._rows += len(rows)
            oldest_ns = rows.time_ns[0] - SHOWN_S * SECOND_NS
            while self._blocks[0][1].time_ns[0] < oldest_ns or self._rows > MAX_ROWS:
                self._rows -= len(self._blocks.popleft()[1])
        status = self._run.status
        if not self._scores or self._scores[-1][0] != status["elapsed_s"]:
            self._scores.append((status["elapsed_s"], status["detectors"]))

    def layout(self) -> dict[str, Any]:
        """What is on the bench."""
        stage = self._run.plan.stage
        groups = dict.fromkeys([*stage.groups, *(block.group for _, block in self._blocks.copy())])
        return {
            "name": self._run.plan.name,
            "shown_s": SHOWN_S,
            "plants": stage.plants,
            "streams": [
                {"name": name, "source": group.source, "channels": {c.name: c.unit for c in group.channels}}
                for group in groups
                for name in group.streams[:STREAMS_LISTED]
            ],
            "detectors": [
                {
                    "name": name,
                    "model": watch.detector.card.name,
                    "source": watch.source,
                    "channels": list(watch.detector.card.channels),
                    "certify": watch.written().get("certify", {}),
                    "scaled": watch.scale is not None,
                    "differentiable": watch.detector.differentiable,
                    "ninebus": NINEBUS_CLASSES[1] in watch.detector.card.classes,
                }
                for name, watch in stage.watches.items()
                if not watch.detector.is_monitor
            ],
            "monitors": [name for name, watch in stage.watches.items() if watch.detector.is_monitor],
        }

    def state(self, stream: str, after_block: int, after_s: float) -> dict[str, Any]:
        """The status, with the scores and one stream's samples that the browser does not have yet."""
        status = self._run.status
        blocks = [entry for entry in self._blocks.copy() if entry[0] > after_block]
        places = {
            group: group.streams.index(stream) for group in {b.group for _, b in blocks} if stream in group.streams
        }
        samples = []
        for _, block in blocks:
            for row in np.flatnonzero(block.stream == places.get(block.group, -1)):
                at_s = int(block.time_ns[row] - self._run.origin_ns) / SECOND_NS
                twins = _plain(block.clean[row]), _plain(block.seen[row]), block.touched[row].tolist()
                samples.append([at_s, block.truth[row], *twins])
        return {key: value for key, value in status.items() if key != "notes"} | {
            "log": log_entries(status["notes"]),
            "scores": [entry for entry in self._scores.copy() if entry[0] > after_s],
            "samples": samples,
            "block": blocks[-1][0] if blocks else after_block,
        }
