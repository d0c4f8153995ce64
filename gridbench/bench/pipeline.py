"""The one path from a block of samples to scores and the journal, under any clock."""

from collections.abc import Callable

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.injector import inject
from gridbench.bench.judge import Judge
from gridbench.bench.scoreboard import Scoreboard
from gridbench.bench.stage import Stage
from gridbench.bench.timeline import Timeline
from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput
from gridbench.history import MAX_RUN, History
from gridbench.streams import Block, Group, Ints, Note, Verdicts

LEAST_HISTORY_S = 2.0


class Pipeline:
    def __init__(self, stage: Stage, timeline: Timeline, note: Callable[[Note], None]) -> None:
        self._stage, self._timeline, self._note = stage, timeline, note
        self.scoreboard = Scoreboard(stage.watches, timeline, note)
        self.outputs: list[Callable[[Block | Verdicts], None]] = []
        self._lanes: dict[Group, tuple[History, list[Judge]]] = {}

    def process(self, block: Block) -> None:
        ranks = block.ranks()
        if (runs := int(ranks.max()) // MAX_RUN + 1) == 1:
            self._process(block, ranks)
            return
        for run in range(runs):
            rows = ranks // MAX_RUN == run
            self._process(block.take(rows), ranks[rows] % MAX_RUN)

    def _process(self, block: Block, ranks: Ints) -> None:
        history, judges = self._lanes.get(block.group) or self._open_lane(block)
        position = history.append(block, ranks)
        self._timeline.observe(block)
        inject(block, position, ranks, history, self._timeline.strikes())
        self._emit(block)
        for judge in judges:
            if verdicts := judge.verdicts(block, position):
                self.scoreboard.add(verdicts)
                self._emit(verdicts)

    def _emit(self, rows: Block | Verdicts) -> None:
        for output in self.outputs:
            output(rows)

    def _open_lane(self, block: Block) -> tuple[History, list[Judge]]:
        source = block.group.source
        watches = {name: watch for name, watch in self._stage.watches.items() if watch.source == source}
        needs_s = [watch.detector.card.ages_ns(block.group)[0] / SECOND_NS for watch in watches.values()]
        needs_s += [part.step.lookback_s for part in self._timeline.parts if isinstance(part.step, Attack)]
        history = History(block.group, max([LEAST_HISTORY_S, *needs_s]))
        judges = []
        for name, watch in watches.items():
            try:
                judges.append(Judge(name, watch, history, self._note))
            except BadInput as error:  # a device that describes itself only once it is connected
                self._note(Note(int(block.time_ns[0]), "failure", source, f"refuses this stream: {error}", name))
        self._lanes[block.group] = history, judges
        return history, judges
