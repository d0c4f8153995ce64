"""The one path from a block of samples to scores and the journal, under any clock."""

from collections.abc import Callable

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.injector import inject
from gridbench.bench.files.equipment import Stage
from gridbench.bench.pipeline.gaps import GapFinder, Gaps
from gridbench.bench.pipeline.judge import Judge
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput
from gridbench.history import MAX_RUN, History
from gridbench.scoring.outages import Outages
from gridbench.scoring.scoreboard import Scoreboard
from gridbench.streams import OUT_OF_ORDER, Block, Flags, Floats, Group, Ints, Note, Verdicts

LEAST_HISTORY_S = 2.0


class Pipeline:
    def __init__(self, stage: Stage, timeline: Timeline, note: Callable[[Note], None]) -> None:
        self._stage, self._timeline, self._note = stage, timeline, note
        self.scoreboard = Scoreboard(stage.watches, timeline, note)
        self.gaps = GapFinder(note, timeline.commanded_truth)
        self.outages = {name: Outages() for name in stage.watches}
        self.outputs: list[Callable[[Block | Verdicts], None]] = []
        self.latency_ms: Callable[[Verdicts], Floats] | None = None  # of verdicts that have just been given
        self._lanes: dict[Group, tuple[History, list[Judge]]] = {}

    def process(self, block: Block) -> None:
        ranks = block.ranks()
        if (runs := int(ranks.max()) // MAX_RUN + 1) == 1:
            self._process(block, ranks)
            return
        for run in range(runs):
            rows = ranks // MAX_RUN == run
            self._process(block.take(rows), ranks[rows] % MAX_RUN)

    def score_silence(self, now_ns: int, closing: bool = False) -> None:
        """Score the verdicts that silent streams owe. All that arrived before `now_ns` must have been processed."""
        for gaps in self.gaps.overdue(now_ns, closing):
            for judge in self._lane(gaps.group, now_ns)[1]:
                self._score(judge, judge.on_gaps(gaps), np.ones(len(gaps), bool))
        self._timeline.forget(min(now_ns, self.gaps.settled_until_ns(now_ns)))

    def _process(self, block: Block, ranks: Ints) -> None:
        history, judges = self._lane(block.group, int(block.time_ns[0]))
        gaps = self.gaps.before(block)
        self._timeline.observe(block)
        history.keep_attack_inputs(self._timeline.lookbacks())
        position = history.append(block, ranks)
        inject(block, position, ranks, history, self._timeline.strikes())
        self._emit(block)
        for judge in judges:
            self._judge(judge, block, position, gaps)

    def _judge(self, judge: Judge, block: Block, position: Ints, gaps: Gaps | None) -> None:
        verdicts = judge.on_samples(block, position)
        if self.latency_ms:
            verdicts.latency_ms = np.where(verdicts.available, self.latency_ms(verdicts), np.nan)
        empty: Flags = np.isnan(block.clean[:, judge.columns]).all(axis=1)
        in_order = block.flag != OUT_OF_ORDER  # a late frame's tick is over, and its label is out of order too
        if gaps or not in_order.all():
            missing = [judge.on_gaps(gaps)] if gaps else []
            verdicts = Verdicts.joined([*missing, verdicts.take(in_order)])
            empty = np.r_[np.ones(len(gaps or ()), bool), empty[in_order]]
            order = np.argsort(verdicts.time_ns, kind="stable")
            verdicts, empty = verdicts.take(order), empty[order]
        self._score(judge, verdicts, empty)

    def _score(self, judge: Judge, verdicts: Verdicts, empty: Flags) -> None:
        judge.deny_certificates(verdicts)
        self.outages[judge.name].follow(verdicts, empty)
        self.scoreboard.add(verdicts)
        if verdicts.ticks.any():
            self._emit(verdicts.due())

    def _emit(self, rows: Block | Verdicts) -> None:
        for output in self.outputs:
            output(rows)

    def _lane(self, group: Group, time_ns: int) -> tuple[History, list[Judge]]:
        if group not in self._lanes:
            self._lanes[group] = self._open_lane(group, time_ns)
        return self._lanes[group]

    def _open_lane(self, group: Group, time_ns: int) -> tuple[History, list[Judge]]:
        watches = {name: watch for name, watch in self._stage.watches.items() if watch.source == group.source}
        needs_s = [watch.detector.card.ages_ns(group)[0] / SECOND_NS for watch in watches.values()]
        needs_s += [part.step.lookback_s for part in self._timeline.parts if isinstance(part.step, Attack)]
        history = History(group, max([LEAST_HISTORY_S, *needs_s]))
        judges = []
        for name, watch in watches.items():
            try:
                judges.append(Judge(name, watch, history, self._note))
            except BadInput as error:  # a device that describes itself only once it is connected
                self._note(Note(time_ns, "failure", group.source, f"refuses this stream: {error}", name))
        return history, judges
