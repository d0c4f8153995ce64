"""The one path from a block of samples to scores and the journal, under any clock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.injector import inject
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.gaps import GapFinder, Gaps, TruthLookup
from gridbench.bench.pipeline.judge import Judge
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput
from gridbench.history import MAX_RUN, History
from gridbench.scoring.outages import Outages
from gridbench.scoring.scoreboard import Scoreboard
from gridbench.streams import OUT_OF_ORDER, Block, Flags, Floats, Group, Ints, Note, Verdicts
from gridbench.windows import LEAST_HISTORY_S

Output = Callable[[Block | Verdicts], None]
Latency = Callable[[Verdicts], Floats]  # in ms, of verdicts that have just been given


class _Judged(NamedTuple):
    """One group's recent past, and the detectors that read it."""

    history: History
    judges: list[Judge]


class Pipeline:
    def __init__(
        self,
        equipment: Equipment,
        timeline: Timeline,
        note: Callable[[Note], None],
        outputs: Sequence[Output],
        truths: Sequence[TruthLookup] = (),
        latency_ms: Latency | None = None,
    ) -> None:
        self._equipment, self._timeline, self._note = equipment, timeline, note
        self._outputs, self._latency_ms = outputs, latency_ms
        cards = {name: installed.detector.card for name, installed in equipment.detectors.items()}
        self.scoreboard = Scoreboard(cards, timeline.grace_ns, note)
        self.gaps = GapFinder(note, truths, timeline.commanded_truth)
        self.outages = {name: Outages() for name in cards}
        self._groups: dict[Group, _Judged] = {}

    def process(self, block: Block) -> None:
        ranks = block.ranks()
        runs = int(ranks.max()) // MAX_RUN + 1
        if runs == 1:
            self._process(block, ranks)
            return
        for run in range(runs):
            rows = ranks // MAX_RUN == run
            self._process(block.take(rows), ranks[rows] % MAX_RUN)

    def score_silence(self, now_ns: int, closing: bool = False) -> None:
        """Score the verdicts that silent streams owe. All that arrived before `now_ns` must have been processed."""
        for gaps in self.gaps.overdue(now_ns, closing):
            for judge in self._judged(gaps.group, now_ns).judges:
                self._score(judge, judge.on_gaps(gaps), np.ones(len(gaps), bool))
        self._timeline.forget(min(now_ns, self.gaps.settled_until_ns(now_ns)))

    def _process(self, block: Block, ranks: Ints) -> None:
        history, judges = self._judged(block.group, int(block.time_ns[0]))
        gaps = self.gaps.before(block)
        self._timeline.observe(block)
        history.keep_attack_inputs(self._timeline.lookbacks())
        position = history.append(block, ranks)
        inject(block, position, ranks, history, self._timeline.active_attacks())
        self._emit(block)
        for judge in judges:
            self._judge(judge, block, position, gaps)

    def _judge(self, judge: Judge, block: Block, position: Ints, gaps: Gaps | None) -> None:
        verdicts = judge.on_samples(block, position)
        if self._latency_ms:
            verdicts.latency_ms = np.where(verdicts.available, self._latency_ms(verdicts), np.nan)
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
        self.outages[judge.name].follow(verdicts, empty)
        self.scoreboard.add(verdicts, self._timeline.intervals())
        if verdicts.ticks.any():
            self._emit(verdicts.due())

    def _emit(self, rows: Block | Verdicts) -> None:
        for output in self._outputs:
            output(rows)

    def _judged(self, group: Group, time_ns: int) -> _Judged:
        if group not in self._groups:
            self._groups[group] = self._open_group(group, time_ns)
        return self._groups[group]

    def _open_group(self, group: Group, time_ns: int) -> _Judged:
        own = {name: one for name, one in self._equipment.detectors.items() if one.source == group.source}
        needs_s = [installed.detector.card.window_rule(group).span_ns / SECOND_NS for installed in own.values()]
        needs_s += [entry.step.lookback_s for entry in self._timeline.entries if isinstance(entry.step, Attack)]
        history = History(group, max([LEAST_HISTORY_S, *needs_s]))
        judges = []
        for name, installed in own.items():
            try:
                judges.append(Judge(name, installed, history, self._note))
            except BadInput as error:  # a device that describes itself only once it is connected
                self._note(Note(time_ns, "failure", group.source, f"refuses this stream: {error}", name))
        return _Judged(history, judges)
