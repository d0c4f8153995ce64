"""Every detector's scores: for the run, for each step and phase, and rolling."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.core.clock import NEVER_NS
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.card import Card
from gridbench.scoring.episodes import Episodes, RowOutcome, pause_ns_for
from gridbench.scoring.summary import RollingScores, Scores, Shares, TripCounts
from gridbench.scoring.tallies import Rolling, Tally, count_rows, within_reach

S = TypeVar("S", bound=Shares)


class Interval(NamedTuple):
    """One occurrence of a step or a phase."""

    step: Hashable
    start_ns: int
    end_ns: int
    reached: Flags | None = None  # for an attack, the verdicts among whose inputs it has a target


class _News:
    """Most outcomes only repeat the one before, and would add nothing to a tally that has had that."""

    def __init__(self, outcomes: list[RowOutcome], in_normal_time: Flags) -> None:
        self._outcomes, self._rows = outcomes, [outcome.row for outcome in outcomes]
        meanings = [(one.event, one.detects, one.identifies, one.alarm, in_normal_time[one.row]) for one in outcomes]
        self._is_repeat = np.array([before == meaning for before, meaning in pairwise(meanings)], bool)

    def among(self, rows: Flags) -> list[RowOutcome]:
        if not self._outcomes:
            return []
        is_inside = rows[self._rows]
        is_new = is_inside.copy()
        is_new[1:] &= ~(self._is_repeat & is_inside[:-1])
        return [self._outcomes[index] for index in np.flatnonzero(is_new).tolist()]


class Scoreboard:
    """Episodes are found once, over the whole run. A step or a phase counts those that reach into it."""

    def __init__(
        self,
        cards: Mapping[str, Card],
        grace_ns: int,
        note: Callable[[Note], None],
        relays: Container[str] = (),
        is_unarmed: bool = False,
    ) -> None:
        """`relays` are the detectors whose alarms count as trips.

        Scores are always of the attacked twin. But where that `is_unarmed`, its alarms are noted as no real ones.
        """
        self._cards, self._note = cards, note
        self._episodes, self._real_episodes = {}, {}
        for name, card in cards.items():
            rules = grace_ns, pause_ns_for(card.detects), name in relays
            self._episodes[name] = Episodes(name, self._note_unarmed if is_unarmed else note, *rules)
            if is_unarmed:
                self._real_episodes[name] = Episodes(name, self._note_alarm, *rules)
        self._run = {name: Tally(card.rate_for) for name, card in cards.items()}
        self._rolling = {name: Rolling() for name in cards}
        self._steps: dict[tuple[Hashable, str], Tally] = {}
        # For each attack and detector, the other attacks that touched some of the same windows.
        self.overlaps: defaultdict[tuple[Hashable, str], set[Hashable]] = defaultdict(set)

    def _note_unarmed(self, note: Note) -> None:
        self._note(replace(note, kind="unarmed_alarm") if note.kind == "alarm" else note)

    def _note_alarm(self, note: Note) -> None:
        if note.kind == "alarm":
            self._note(note)

    def add(
        self, verdicts: Verdicts, elapsed_ns: Ints, intervals: Sequence[Interval] = (), in_steps: Flags | bool = True
    ) -> None:
        """`elapsed_ns` is each row's time at its stream's own pace. Rows that are not `in_steps` count for no step."""
        name = verdicts.detector
        outcomes, in_normal_time = self._episodes[name].follow(verdicts, elapsed_ns)
        if name in self._real_episodes:
            self._real_episodes[name].follow(verdicts.as_acted_on(), elapsed_ns)
        counts = count_rows(verdicts, in_normal_time)
        total = counts.sum(axis=1)
        if verdicts.ticks.any():
            self._rolling[name].add(verdicts, total)
        self._run[name].add_counts(verdicts, total)
        news = _News(outcomes, in_normal_time)
        for outcome in news.among(np.ones(len(verdicts), bool)):
            self._run[name].add_outcome(outcome, in_normal_time[outcome.row])
        reached = {one.step: one.reached for one in intervals if one.reached is not None}
        if len(reached) > 1:
            self._find_overlaps(verdicts, [one for one in intervals if one.reached is not None])
        for step, since_ns in _starts(intervals, verdicts.time_ns).items():
            tally = self._tally(step, name)
            inside = (since_ns < NEVER_NS) & in_steps
            own = within_reach(counts, reached[step]) if step in reached else counts
            tally.add_counts(verdicts, own @ inside, inside)
            for outcome in news.among(inside):
                tally.add_outcome(outcome, in_normal_time[outcome.row], int(since_ns[outcome.row]))

    def _find_overlaps(self, verdicts: Verdicts, attacks: Sequence[Interval]) -> None:
        """An attack stays in a detector's windows for their span after it has ended."""
        group, time_ns = verdicts.group, verdicts.time_ns
        span_ns = round(self._cards[verdicts.detector].window_rule(group).span_ns / group.speed)
        reached = np.array([one.reached for one in attacks])
        begun = verdicts.touched & reached & (time_ns >= np.array([one.start_ns for one in attacks])[:, None])
        ends_ns = np.array([one.end_ns for one in attacks])[:, None]
        is_shared = (begun & (time_ns < ends_ns)) @ (begun & (time_ns - span_ns < ends_ns)).T
        for own, other in zip(*np.nonzero(is_shared), strict=True):
            if attacks[own].step != attacks[other].step:
                self.overlaps[attacks[own].step, verdicts.detector].add(attacks[other].step)

    def close(self) -> None:
        for episodes in (*self._episodes.values(), *self._real_episodes.values()):
            episodes.close()

    def open_alarms(self) -> list[Note]:
        return [note for episodes in self._episodes.values() for note in episodes.open_alarms()]

    def rolling(self, now_ns: int) -> dict[str, RollingScores]:
        return {name: self._of_its_kind(name, rolling.scores(now_ns)) for name, rolling in self._rolling.items()}

    def run_scores(self) -> dict[str, Scores]:
        return {name: self._of_its_kind(name, tally.scores()) for name, tally in self._run.items()}

    def trips(self, detector: str, within_s: float | None) -> TripCounts:
        return self._run[detector].trips(within_s)

    def step_scores(self, step: Hashable) -> dict[str, Scores]:
        return {name: self._of_its_kind(name, self._tally(step, name).scores()) for name in self._run}

    def _of_its_kind(self, detector: str, scores: S) -> S:
        """What is good for a detector of attacks is bad for one of events, so its scores say which it is."""
        scores.detects = self._cards[detector].detects
        return scores

    def _tally(self, step: Hashable, detector: str) -> Tally:
        if (step, detector) not in self._steps:
            self._steps[step, detector] = Tally(self._cards[detector].rate_for)
        return self._steps[step, detector]


def _starts(intervals: Iterable[Interval], time_ns: Ints) -> dict[Hashable, Ints]:
    """For each step and row, the start of the earliest occurrence that holds the row, or NEVER_NS."""
    starts: dict[Hashable, Ints] = {}
    for step, start_ns, end_ns, _ in intervals:
        inside = (time_ns >= start_ns) & (time_ns < end_ns)
        if inside.any():
            own = np.where(inside, start_ns, NEVER_NS)
            starts[step] = np.minimum(own, starts.get(step, own))
    return starts
