"""The rule by which an attack succeeds, and the smallest size at which it does. See docs/audit-method.md."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import Episode, Situation
from gridbench.audit.goals import Goal, needed, serving
from gridbench.audit.offsets import Offsets
from gridbench.audit.threats import FINE_STEP, OF_VALUES, SMALLEST, TIMED, UNSIZED, Perturbation, is_small, step_of
from gridbench.audit.trials import Trials
from gridbench.core.arrays import Flags, Floats, Ints

PRECISION = 1.02  # of a size
SIZES_AT_ONCE = 24
WIDE_FIRST_LOOK = 7  # since three verdicts may all fall on one side of a swing
NEAR_VERDICTS = 5
EXTREMES = np.array([3, 10, 1e2, 1e3, 1e6])  # times the largest size
AROUND = np.linspace(-0.75, 0.75, 7)  # in steps, from a size that nearly succeeded
FIRST_LOOK, SECOND_LOOK = 3, 10  # an episode's verdicts that are judged before the rest, which most attacks never need

# Usually, misnaming is given up in an episode if the first look shows none. So is a steady attack's faking.
# Neither is given up for a goal on which a rule depends.
Care = Literal["steady", "usual", "exact"]
Situations = dict[Situation, list[Episode]]
Cases = dict[Goal, Situations]  # for each goal, the episodes in which it is not reached with no attack


@dataclass(frozen=True)
class Success:
    goal: Goal
    perturbation: Perturbation
    size: float
    situations: tuple[Situation, ...]  # in which it succeeds, the surest first
    share: float  # of the first one's episodes
    is_marginal: bool = False  # it reaches its goal in fewer than half of them, or only at an extreme size

    @property
    def cost(self) -> tuple[int, float, float, int]:
        return len(self.perturbation.sensors), self.size, -self.share, -len(self.situations)


def cheapest(successes: Collection[Success]) -> Success:
    return min(successes, key=lambda success: success.cost)


def frontier_of(successes: Collection[Success]) -> list[Success]:
    """The changes of values that are clearly smaller than any with as few sensors."""
    frontier: list[Success] = []
    sized = (
        one for one in successes if one.perturbation.threat in OF_VALUES and len(one.perturbation.lost_sensors) < 2
    )
    for success in sorted(sized, key=lambda one: one.cost):
        if not frontier or success.size * PRECISION < frontier[-1].size:
            frontier.append(success)
    return frontier


def enough(episodes: int) -> int:
    """An attack succeeds if it reaches its goal in at least half the episodes of some situation."""
    return math.ceil(episodes / 2)


class _Table(NamedTuple):
    """The verdicts that decide one goal, with a row for each episode."""

    situations: list[Situation]
    belongs: Floats  # episodes by situations
    starts: Ints  # of the attack
    places: Ints  # in the order in which they are judged, and then -1
    counts: Ints

    def after_a_success(self, succeeds: Flags, in_each: bool) -> Flags:
        """Sizes by episodes: a smaller size has succeeded, in any situation or `in_each` episode's own."""
        is_later = np.cumsum(succeeds, axis=0) > succeeds
        return is_later @ self.belongs.T > 0 if in_each else is_later.any(axis=1, keepdims=True)


class _Swept(NamedTuple):
    """What one perturbation did at some sizes."""

    perturbation: Perturbation
    goal: Goal
    sizes: Floats
    situations: list[Situation]
    shares: Floats  # sizes by situations: of the episodes in which it reached the goal, or 0 where those are too few
    is_near: Flags  # it won several verdicts of some episode

    def first_success(self, only: Situation | None = None) -> Success | None:
        shares = self.shares if only is None else self.shares * [one == only for one in self.situations]
        if not shares.any():
            return None
        first = int(shares.any(axis=1).argmax())
        surest_first = [place for place in np.argsort(-shares[first], kind="stable") if shares[first, place]]
        situations = tuple(self.situations[place] for place in surest_first)
        return Success(self.goal, self.perturbation, float(self.sizes[first]), situations, float(shares[first].max()))


def _in_batches(sizes: Floats) -> Iterator[Floats]:
    return (sizes[first : first + SIZES_AT_ONCE] for first in range(0, len(sizes), SIZES_AT_ONCE))


def _smallest_first(is_open: Flags) -> Iterator[Flags]:
    """Pick the sizes that are open, in groups that double."""
    rank = np.cumsum(is_open.any(axis=1))[:, None]
    for power in range(int(rank.max()).bit_length()):
        yield (2**power <= rank) & (rank < 2 ** (power + 1))


class EpisodeJudge:
    def __init__(self, audit_data: AuditData, cases: Cases, ruled_goals: Collection[Goal] = ()) -> None:
        self.audit_data, self.cases, self.trials = audit_data, cases, Trials(audit_data)
        self.ruled_goals = ruled_goals
        self.largest = math.inf  # of the sizes that are swept
        self._offsets = Offsets(self.trials)
        self._enough: Callable[[int], int] = enough
        self._tables: dict[tuple[Goal, str], _Table | None] = {}

    def marginal(self, perturbations: Sequence[Perturbation], goal: Goal) -> Success | None:
        """For a sensor that does not succeed by the rule: one episode is enough, and a bias may be extreme."""
        lenient = copy(self)
        lenient._enough = lambda _episodes: 1
        found = lenient.smallest(perturbations, goal)
        for perturbation in (one for one in perturbations if one.threat == "bias" and not found):
            sizes = perturbation.largest(self.audit_data) * EXTREMES
            if extreme := lenient._swept(perturbation, sizes, goal).first_success():
                found = lenient.narrowed(extreme)
        return replace(found, is_marginal=True) if found else None

    def without(self, targets: Collection[str]) -> "EpisodeJudge":
        """For an attacker who cannot have these channels."""
        other = copy(self)
        other.audit_data = self.audit_data.without(targets)
        return other

    def sampling(self) -> "EpisodeJudge":
        """For so many attacks that each must be given up after its first look, even where there is a rule."""
        other = copy(self)
        other.ruled_goals = ()
        return other

    def up_to(self, size: float) -> "EpisodeJudge":
        """For a search in which larger sizes are of no interest."""
        other = copy(self)
        other.largest = size
        return other

    def smallest(
        self,
        perturbations: Sequence[Perturbation],
        goal: Goal,
        among: Collection[Situation] | None = None,
        is_steady: bool = False,
    ) -> Success | None:
        return self.narrowest(self.roughly_smallest(perturbations, goal, among, is_steady), among)

    def roughly_smallest(
        self,
        perturbations: Sequence[Perturbation],
        goal: Goal,
        among: Collection[Situation] | None = None,
        is_steady: bool = False,
    ) -> list[Success]:
        """To within one step. The perturbations take turns, so that none is swept far beyond another's success."""
        successes: list[Success] = []
        care: Care = "steady" if is_steady else "usual"
        untried = {one: np.unique(np.minimum(one.sizes(self.audit_data), self.largest)) for one in perturbations}
        reached = dict.fromkeys(perturbations, 0.0)
        while due := [one for one, sizes in untried.items() if len(sizes)]:
            for perturbation in due:
                some, untried[perturbation] = np.split(untried[perturbation], [SIZES_AT_ONCE])
                if not len(some):
                    continue
                reached[perturbation] = some[-1]
                swept = self._swept(perturbation, some, goal, among, care)
                if found := self._between_near_misses(swept) or swept.first_success():
                    successes.append(found)
                    del untried[perturbation]
                    # The others go on up to this size, even if it is beyond their own largest.
                    untried = {
                        one: np.r_[sizes[sizes < found.size], found.size] if reached[one] < found.size else sizes[:0]
                        for one, sizes in untried.items()
                    }
        return successes

    def narrowest(self, successes: Sequence[Success], among: Collection[Situation] | None = None) -> Success | None:
        """Narrow those that may turn out the cheapest, and return the one that does."""
        if not successes:
            return None
        fewest, least = cheapest(successes).cost[:2]
        limit = least * step_of(self.audit_data) / PRECISION
        return cheapest([self.narrowed(one, among) for one in successes if one.cost[0] == fewest and one.size < limit])

    def smallest_in_each(self, perturbations: Sequence[Perturbation], goal: Goal) -> dict[Situation, Success]:
        """To within one step of the sizes."""
        best: dict[Situation, Success] = {}
        for perturbation in perturbations:
            for some in _in_batches(perturbation.sizes(self.audit_data)):
                among = [one for one in self.cases[goal] if one not in best or best[one].size > some[0]]
                swept = self._swept(perturbation, some, goal, among, in_each=True)
                found = [
                    swept.first_success(swept.situations[place]) for place in np.flatnonzero(swept.shares.any(axis=0))
                ]
                if not best or some[0] < cheapest(best.values()).size:
                    found.append(self._between_near_misses(swept))
                for success in filter(None, found):
                    situation = success.situations[0]
                    best[situation] = cheapest([success, best.get(situation, success)])
        return best

    def _between_near_misses(self, swept: _Swept) -> Success | None:
        """Try closer sizes around those that nearly succeeded, below the first that did."""
        first = swept.first_success()
        is_near = swept.is_near & (swept.sizes < (first.size if first else math.inf))[:, None]
        if swept.perturbation.threat not in OF_VALUES or not is_small(self.audit_data) or not is_near.any():
            return None
        near = swept.sizes[is_near.any(axis=1)]
        logs: Floats = np.unique(np.round(np.log(near[:, None] * FINE_STEP**AROUND), 6))
        among = [swept.situations[place] for place in np.flatnonzero(is_near.any(axis=0))]
        sizes = np.minimum(np.exp(logs), swept.perturbation.largest(self.audit_data))
        for some in _in_batches(sizes):
            if found := self._swept(swept.perturbation, some, swept.goal, among, "exact").first_success():
                return found
        return None

    def narrowed(self, success: Success, among: Collection[Situation] | None = None) -> Success:
        """Try finer sizes below it, for as long as they succeed."""
        perturbation = success.perturbation
        if perturbation.threat in UNSIZED:
            return success
        while success.size > SMALLEST * PRECISION:
            steps = 8 if success.size <= 1 else 2 if is_small(self.audit_data) else 1
            lowest = max(success.size / step_of(self.audit_data) ** steps, SMALLEST)
            sizes = success.size / PRECISION ** np.arange(math.ceil(math.log(success.size / lowest, PRECISION)), -1, -1)
            if perturbation.threat in TIMED:
                sizes = np.unique(np.maximum(sizes.round(), 1))
            found = self._swept(perturbation, sizes, success.goal, among).first_success() or success
            if found.size > sizes[0] or found.size == success.size:
                return found
            success = found
        return success

    def _swept(
        self,
        perturbation: Perturbation,
        sizes: Floats,
        goal: Goal,
        among: Collection[Situation] | None = None,
        care: Care = "usual",
        in_each: bool = False,
    ) -> _Swept:
        """The sizes ascend. They are given up after the first success, or after the first `in_each` situation."""
        gives_up = goal not in self.ruled_goals and (care == "steady" or (care == "usual" and goal == "misname"))
        table = self._table(perturbation, goal)
        if table is None:
            return _Swept(perturbation, goal, sizes, [], np.zeros((len(sizes), 0)), np.zeros((len(sizes), 0), bool))
        episodes = table.belongs.sum(axis=0)
        fewest = np.array([self._enough(count) for count in episodes.tolist()])
        is_wanted = table.belongs @ [among is None or one in among for one in table.situations] > 0
        wanted = needed(goal, table.counts)
        is_wanted &= self._may_serve(perturbation, goal, table) >= wanted
        served = np.zeros((len(sizes), len(wanted)), np.int64)
        is_open = np.tile(is_wanted, (len(sizes), 1))
        for first, end in self._looks(goal, table.places.shape[1]):
            is_last = end >= table.places.shape[1]
            for is_due in _smallest_first(is_open) if is_last else [is_open]:
                if (is_judged := is_open & is_due).any():
                    served += self._served(perturbation, sizes, goal, table, is_judged, slice(first, end))
                    is_open &= ~table.after_a_success((served >= wanted) @ table.belongs >= fewest, in_each)
            is_reached = served >= wanted
            is_open &= ~is_reached & (served + table.counts - end >= wanted)
            if gives_up and not first:
                is_open &= served > 0
            is_open &= ((is_open | is_reached) @ table.belongs >= fewest) @ table.belongs.T > 0
            if not is_open.any():
                break
        reached = (served >= wanted) @ table.belongs
        shares = np.where(reached >= fewest, reached / episodes, 0)
        is_near = (served >= np.minimum(wanted, NEAR_VERDICTS)) @ table.belongs > 0
        return _Swept(perturbation, goal, sizes, table.situations, shares, is_near)

    def _may_serve(self, perturbation: Perturbation, goal: Goal, table: _Table) -> Ints:
        """How many of each episode's verdicts could serve the goal, for all that a guard proves."""
        right = self.trials.right[table.places]
        serves_anyway = serving(goal, right, right, self.trials.normal)
        is_open = self.trials.is_exposed(perturbation.sensors, table.places) | serves_anyway
        return (is_open & (table.places >= 0)).sum(axis=1)

    def _looks(self, goal: Goal, most: int) -> list[tuple[int, int]]:
        if self.audit_data.detector.has_memory:
            return [(0, most)]
        first = WIDE_FIRST_LOOK if goal == "misname" and is_small(self.audit_data) else FIRST_LOOK
        ends = [1, first] if goal == "hide" else [first]  # one alarm is enough to spoil the hiding
        ends.append(SECOND_LOOK)
        if goal == "misname" and most // 2 > SECOND_LOOK:  # half of the verdicts can settle it
            ends.append(most // 2 + 1)
        return list(pairwise([0, *ends, max(most, SECOND_LOOK)]))

    def _served(
        self,
        perturbation: Perturbation,
        sizes: Floats,
        goal: Goal,
        table: _Table,
        is_open: Flags,
        look: slice,
    ) -> Ints:
        size, episode, turn = np.nonzero(is_open[:, :, None] & (table.places[:, look] >= 0))
        places = table.places[:, look][episode, turn]
        serves = self._offsets.serve(goal, perturbation, sizes[size], table.starts[episode], places)
        return np.bincount((size * is_open.shape[1] + episode)[serves], minlength=is_open.size).reshape(is_open.shape)

    def _table(self, perturbation: Perturbation, goal: Goal) -> _Table | None:
        key = goal, perturbation.threat
        if key not in self._tables:
            situations = [one for one in self.cases[goal] if one.kind in perturbation.kinds_for(goal)]
            self._tables[key] = self._new_table(perturbation, goal, situations) if situations else None
        return self._tables[key]

    def _new_table(self, perturbation: Perturbation, goal: Goal, situations: list[Situation]) -> _Table:
        episodes = [episode for situation in situations for episode in self.cases[goal][situation]]
        leads = [perturbation.lead(self.audit_data, episode) for episode in episodes]
        # An alarm that a ramp raises before the event spoils its hiding.
        rows = [
            self.trials.places(one, lead if goal == "hide" else 0) for one, lead in zip(episodes, leads, strict=True)
        ]
        places = np.full((len(rows), max(map(len, rows))), -1)
        for padded, row, episode in zip(places, rows, episodes, strict=True):
            early, own = np.split(row, [len(row) - len(self.trials.places(episode))])
            padded[: len(row)] = np.r_[own[_spread_first(len(own))], early]
        return _Table(
            situations,
            np.array([[episode.situation == situation for situation in situations] for episode in episodes], float),
            np.array([self.trials.first[one] + one.start for one in episodes]) - leads,
            places,
            np.array([len(row) for row in rows]),
        )


@cache
def _spread_first(count: int) -> Ints:
    """An order in which any first few lie far apart, beginning with the middle."""
    shares = np.r_[0.5, 0.2, 0.8, 0, 1, np.arange(count) * (5**0.5 - 1) / 2 % 1]
    return np.array(list(dict.fromkeys([*np.rint(shares * (count - 1)).astype(int).tolist(), *range(count)])))
