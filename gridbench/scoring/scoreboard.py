"""Every detector's scores: for the run, for each step and phase, and rolling."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gridbench.clock import NEVER_NS
from gridbench.models.card import Card
from gridbench.scoring.episodes import HOLD_OFF_NS, Episodes, RowOutcome
from gridbench.scoring.summary import RollingScores, Scores, Shares
from gridbench.scoring.tallies import Rolling, Tally, count_rows
from gridbench.streams import Flags, Ints, Note, Verdicts

S = TypeVar("S", bound=Shares)


class Interval(NamedTuple):
    """One occurrence of a step or a phase."""

    step: Hashable
    start_ns: int
    end_ns: int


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

    def __init__(self, cards: Mapping[str, Card], grace_ns: int, note: Callable[[Note], None]) -> None:
        self._cards = cards
        self._episodes = {}
        for name, card in cards.items():
            # An attack that strikes on and off, or passes through zero, is still one attack.
            pause_ns = HOLD_OFF_NS if card.detects == "attacks" else 0
            self._episodes[name] = Episodes(name, note, grace_ns, pause_ns)
        self._run = {name: Tally(card.rate_for) for name, card in cards.items()}
        self._rolling = {name: Rolling() for name in cards}
        self._steps: dict[tuple[Hashable, str], Tally] = {}

    def add(self, verdicts: Verdicts, elapsed_ns: Ints, intervals: Iterable[Interval] = ()) -> None:
        """`elapsed_ns` is each row's time at its stream's own pace."""
        name = verdicts.detector
        outcomes, in_normal_time = self._episodes[name].follow(verdicts, elapsed_ns)
        counts = count_rows(verdicts, in_normal_time)
        total = counts.sum(axis=1)
        if verdicts.ticks.any():
            self._rolling[name].add(verdicts, total)
        self._run[name].add_counts(verdicts, total)
        news = _News(outcomes, in_normal_time)
        for outcome in news.among(np.ones(len(verdicts), bool)):
            self._run[name].add_outcome(outcome, in_normal_time[outcome.row])
        for step, since_ns in _starts(intervals, verdicts.time_ns).items():
            tally = self._tally(step, name)
            inside = since_ns < NEVER_NS
            tally.add_counts(verdicts, counts @ inside, inside)
            for outcome in news.among(inside):
                tally.add_outcome(outcome, in_normal_time[outcome.row], int(since_ns[outcome.row]))

    def close(self) -> None:
        for episodes in self._episodes.values():
            episodes.close()

    def rolling(self, now_ns: int) -> dict[str, RollingScores]:
        return {name: self._of_its_kind(name, rolling.scores(now_ns)) for name, rolling in self._rolling.items()}

    def run_scores(self) -> dict[str, Scores]:
        return {name: self._of_its_kind(name, tally.scores()) for name, tally in self._run.items()}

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
    for step, start_ns, end_ns in intervals:
        inside = (time_ns >= start_ns) & (time_ns < end_ns)
        if inside.any():
            own = np.where(inside, start_ns, NEVER_NS)
            starts[step] = np.minimum(own, starts.get(step, own))
    return starts
