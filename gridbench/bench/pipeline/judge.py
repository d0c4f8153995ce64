"""Cuts the windows that are due from one group's history, and turns one detector's answers into verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.pipeline.due_alarms import DueAlarms
from gridbench.bench.pipeline.gaps import Gaps
from gridbench.bench.pipeline.range_watch import RangeWatch
from gridbench.bench.pipeline.truth import TRUTHS
from gridbench.core.arrays import Flags, Floats, Ints, Labels
from gridbench.core.blocks import OUT_OF_ORDER, Block, Rows
from gridbench.core.history import History, cut
from gridbench.core.joining import INCOMPLETE
from gridbench.core.labels import ABSENT
from gridbench.core.notes import Note
from gridbench.detecting.port import Reply, Wake
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.detectors.sessions import Windows


@dataclass
class Task:
    """A row for each of some samples and gaps. The verdicts are absent until the detector has answered."""

    verdicts: Verdicts
    elapsed_ns: Ints  # from the stream's first sample, at its own pace
    empty: Flags  # the row has none of the detector's channels, or none of one of its streams
    stale: Flags  # its window holds a reading that was too old to move hardware
    asked: Ints  # the row that each of the windows is for
    windows: Windows | None  # None once there is nothing to ask

    def skip(self, skipped: Flags = True) -> None:
        """Give up some of the windows, or all."""
        skipped = np.broadcast_to(skipped, self.asked.shape)
        self.verdicts.skipped[self.asked[skipped]] = True
        self.asked = self.asked[~skipped]
        self.windows = self.windows.take(~skipped) if self.windows and len(self.asked) else None

    @classmethod
    def joined(cls, tasks: Sequence["Task"]) -> "Task":
        if len(tasks) == 1:
            return tasks[0]
        firsts = np.cumsum([0, *(len(task.verdicts) for task in tasks[:-1])])
        windows = [task.windows for task in tasks if task.windows]
        return cls(
            Verdicts.joined([task.verdicts for task in tasks]),
            np.concatenate([task.elapsed_ns for task in tasks]),
            np.concatenate([task.empty for task in tasks]),
            np.concatenate([task.stale for task in tasks]),
            np.concatenate([first + task.asked for first, task in zip(firsts, tasks, strict=True)]),
            Windows.joined(windows) if windows else None,
        )

    def only(self, rows: Flags) -> "Task":
        """Some rows of a task that has been answered."""
        verdicts = self.verdicts.take(rows)
        return Task(verdicts, self.elapsed_ns[rows], self.empty[rows], self.stale[rows], np.zeros(0, np.int64), None)

    def take(self, rows: Ints) -> "Task":
        """These rows, in this order. They must include all that are asked."""
        places = np.zeros(len(self.verdicts), np.int64)
        places[rows] = np.arange(len(rows))
        verdicts, asked = self.verdicts.take(rows), places[self.asked]
        return Task(verdicts, self.elapsed_ns[rows], self.empty[rows], self.stale[rows], asked, self.windows)


class Judge:
    def __init__(
        self,
        name: str,
        installed: InstalledDetector,
        history: History,
        note: Callable[[Note], None],
        wake: Wake,
        due_alarms: DueAlarms | None,
    ) -> None:
        """Raises BadInput if the detector cannot serve the group."""
        card, self.group = installed.detector.card, history.group
        self.name, self.detector = name, installed.detector
        self.rule = card.window_rule(self.group)
        self.columns = card.columns_in(self.group)
        self._history, self._note = history, note
        self._ages_ns = self.rule.ages_ns
        self._truth = TRUTHS[card.detects](card, self.columns)
        self._due_alarms = due_alarms
        self.range_watch = RangeWatch(name, card, self.columns, note)
        self.port = installed.port(name, self.group, wake)
        self._gives_probabilities = self.detector.threshold is None and not self.port.times_itself
        self._labels = np.array([*card.classes, ABSENT], dtype=object)
        self._stale_until_ns: dict[int, int] = {}  # for each stream, the pace up to which a window holds an old reading

    def task_for(self, block: Block, position: Ints, gaps: Gaps | None) -> Task:
        """For these samples and the gaps before them, in time order."""
        task = self._task_for_samples(block, position)
        in_order = block.flag != OUT_OF_ORDER  # a late frame's tick is over, and its label is out of order too
        if not in_order.all():
            task = task.take(np.flatnonzero(in_order))
        if gaps:
            task = Task.joined([self.task_for_gaps(gaps), task])
            task = task.take(np.argsort(task.verdicts.time_ns, kind="stable"))
        return task

    def task_for_gaps(self, gaps: Gaps) -> Task:
        """The verdicts that were due, and are absent."""
        rule = self.rule
        ticks = gaps.samples
        if rule.skips_samples:  # only those of the detector's ticks in which no sample came at all
            first_ns = gaps.elapsed_ns - (gaps.samples - 1) * rule.period_ns
            first_tick = np.maximum(rule.tick_of(first_ns), rule.tick_of(gaps.heard_ns) + 1)
            ticks = np.maximum(rule.tick_of(gaps.elapsed_ns + rule.period_ns) - first_tick, 0)
        verdicts = self._absent(gaps, np.where(rule.has_whole_window(gaps.elapsed_ns), ticks, 0))
        empty, stale = np.ones(len(gaps), bool), np.zeros(len(gaps), bool)
        return Task(verdicts, gaps.elapsed_ns, empty, stale, np.zeros(0, np.int64), None)

    def fill_in(self, task: Task, reply: Reply) -> None:
        verdicts, rows, answers = task.verdicts, task.asked, reply.answers
        if reply.given_ns is not None:
            waited_ms = ((reply.given_ns - verdicts.time_ns[rows]) / 1e6).round(1)
            verdicts.latency_ms[rows] = np.where(reply.given_ns > 0, waited_ms, np.nan)
        if reply.clean_truth is not None:
            is_known = np.array([label is not None for label in reply.clean_truth])
            verdicts.clean_truth = verdicts.clean_truth.copy()  # it may be the very array of the other twin's truth
            verdicts.clean_truth[rows[is_known]] = reply.clean_truth[is_known]
        verdicts.set(rows, answers.columns)
        verdicts.clean[rows], verdicts.clean_confidence[rows] = self._likeliest(answers.clean)
        verdicts.seen[rows], verdicts.seen_confidence[rows] = self._likeliest(answers.seen)
        # A memory can carry an attack beyond its windows.
        verdicts.touched[rows] |= (verdicts.clean[rows] != verdicts.seen[rows]) & ~verdicts.one_twin[rows]
        verdicts.strength[rows] = np.round(answers.strength, 4)
        verdicts.clean_score[rows], verdicts.seen_score[rows] = answers.clean_score, answers.seen_score
        verdicts.failed[rows] = answers.failed
        if answers.remark:
            time_ns = int(verdicts.time_ns[rows[0]])
            self._note(Note(time_ns, answers.remark.kind, self.group.source, answers.remark.text, self.name))

    def _task_for_samples(self, block: Block, position: Ints) -> Task:
        first_ns = self._history.first_ns[block.stream]
        elapsed_ns = block.pace_ns - first_ns
        previous_ns = self._history.pace_at(block.stream, position - 1) - first_ns
        self.range_watch.follow(block, elapsed_ns, previous_ns)
        due = self.rule.is_due(elapsed_ns, previous_ns, is_first=position == 0) & (block.flag != OUT_OF_ORDER)
        empty = np.isnan(block.clean[:, self.columns]).all(axis=1)
        rows = np.flatnonzero(due & (~empty | self._truth.judges_empty_samples))
        lacking = empty | (block.flag == INCOMPLETE)
        task = Task(self._absent(block, due.astype(np.int64)), elapsed_ns, lacking, self._stale(block), rows, None)
        if len(rows):
            task.windows = self._windows(block.stream[rows], position[rows], block.pace_ns[rows])
            task.verdicts.touched[rows] = task.windows.touched
        return task

    def _stale(self, block: Block) -> Flags:
        stale = block.stale.copy()
        if not self._stale_until_ns and not stale.any():
            return stale
        for row, (stream, pace_ns) in enumerate(zip(block.stream.tolist(), block.pace_ns.tolist(), strict=True)):
            if block.stale[row]:
                self._stale_until_ns[stream] = pace_ns + self.rule.span_ns + self.group.period_ns // 2
            elif pace_ns < self._stale_until_ns.get(stream, pace_ns):
                stale[row] = True
            else:
                self._stale_until_ns.pop(stream, None)
        return stale

    def _absent(self, rows: Rows, ticks: Ints) -> Verdicts:
        verdicts = Verdicts.absent(rows, self.name, rows.truth, ticks)
        verdicts.set(slice(None), self.port.unproved)
        (self._due_alarms or self._truth).label(verdicts, rows)
        if not self.port.has_clean_twin:
            verdicts.clean_truth = np.full(len(rows), ABSENT, object)
            verdicts.one_twin[:] = True
        return verdicts

    def _windows(self, stream: Ints, position: Ints, pace_ns: Ints) -> Windows:
        history = self._history
        at = history.locate(stream, position, self._ages_ns)
        touched: Flags = cut(history.touched, at, self.columns).reshape(len(stream), -1).any(axis=1)
        clean = cut(history.clean, at, self.columns)
        seen = cut(history.seen, at, self.columns) if touched.any() else clean
        arrived = ~np.isnan(seen[:, -1]).all(axis=1) | self._truth.judges_empty_samples
        return Windows(clean, seen, touched, arrived, stream, pace_ns)

    def _likeliest(self, probabilities: Floats) -> tuple[Labels, Floats]:
        valid = np.isfinite(probabilities).all(axis=1)
        label = self._labels[np.where(valid, probabilities.argmax(axis=1), -1)]
        has_confidence = valid & self._gives_probabilities
        return label, np.where(has_confidence, probabilities.max(axis=1).round(3), np.nan)
