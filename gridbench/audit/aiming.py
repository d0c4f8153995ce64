"""The search for the least budget of an aimed attack, on many sets of channels at once.

It plans all of an episode's changes together, and so foresees the readings. The drill that confirms it does not.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from gridbench.audit.channels import Channels
from gridbench.audit.episodes import Episode, Situation
from gridbench.audit.exposure import has_slow_guard
from gridbench.audit.goals import Goal, needed, serving
from gridbench.audit.rule import EpisodeJudge, Success, cheapest, enough
from gridbench.audit.threats import SMALLEST, Perturbation, is_small
from gridbench.audit.trials import Trials
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.sessions import DetectorFailed
from gridbench.models.robustness.least_budget import FASTEST, Least, LeastBudget
from gridbench.models.robustness.search import Search

Key = TypeVar("Key", bound=Hashable)

FIRST_BUDGET = 30.0  # times the noise
SCREENING_STEPS, STEPS, REFINING_STEPS = 20, 30, 40
REFINING_SPEED = math.log(1.15)
SPEED = math.log(1.6)  # of a budget that starts from that of the screening
NEAREST_RIVALS = 3  # wrong names that are tried for each kind of event
FEW_AIMS = 2
SLACK = 1.3  # since the screening is rough
BATCH_VALUES = 600_000
SEED = 0


class Aim(NamedTuple):
    situation: Situation
    rival: int | None  # the class that the detector is to give, or any that serves the goal


class Attempt(NamedTuple):
    channels: Channels
    aim: Aim


class _Case(NamedTuple):
    attempt: Attempt
    episode: Episode
    ends: Ints  # of the windows, in samples from the episode's start
    first_budget: float


class Aiming:
    """For one goal."""

    def __init__(self, judge: EpisodeJudge, goal: Goal) -> None:
        self._judge, self._trials, self._goal = judge, judge.trials, goal
        self._cases = {key: some for key, some in judge.cases[goal].items() if key.kind in ("event", "quiet")}
        self._unit = np.ones(len(judge.audit_data.group.channels))
        for channel in judge.audit_data.channels:
            self._unit[channel.column] = channel.noise_unit
        self._rng = np.random.default_rng(SEED)
        self.aims = [Aim(situation, rival) for situation in self._cases for rival in self._rivals(situation)]

    def _rivals(self, situation: Situation) -> list[int]:
        trials, episode = self._trials, self._cases[situation][0]
        if self._goal == "hide":
            return [trials.normal]
        place = trials.first[episode] + episode.start + episode.length // 2
        scores = np.zeros(len(trials.detector.card.classes))
        with trials.watched(1), suppress(DetectorFailed):
            scores = trials.detector.rough_scores(trials.values[None, place - trials.ages, 0])[0]
        rivals = [one for one in np.argsort(-scores).tolist() if one not in (trials.normal, trials.right[place])]
        return rivals if self._goal == "fake" else rivals[:NEAREST_RIVALS]

    def may_succeed(self, attempt: Attempt) -> bool:
        """False where a guard's certificates rule it out."""
        episodes = self._cases[attempt.aim.situation]
        return sum(self._exposed_ends(attempt, one) is not None for one in episodes) >= enough(len(episodes))

    def _exposed_ends(self, attempt: Attempt, episode: Episode) -> Ints | None:
        places = self._trials.places(episode)
        is_exposed = self._trials.is_exposed(Perturbation("aimed", attempt.channels).sensors, places)
        if is_exposed.sum() < needed(self._goal, np.array(len(places))):
            return None
        return places[is_exposed] - places[0]

    def screened(self, attempts: Sequence[Attempt]) -> Least:
        """On one window each. An attempt that cannot win that is unlikely to win an episode."""
        cases = []
        for attempt in attempts:
            for episode in self._cases[attempt.aim.situation]:
                if (ends := self._exposed_ends(attempt, episode)) is not None:
                    cases.append(_Case(attempt, episode, ends[[len(ends) // 2]], FIRST_BUDGET))
                    break
        detector = self._trials.detector
        if has_slow_guard(detector):  # the bare net's budgets rank the attempts well enough
            detector = self._judge.audit_data.script.subject.installed.bare
        return self._least(cases, SCREENING_STEPS, FASTEST, detector)

    def best_of_each(
        self, attempts: Mapping[Key, Sequence[Attempt]], kept: int, known: Mapping[Key, Success]
    ) -> dict[Key, Success]:
        """Screen each key's attempts, and search whole episodes with the `kept` most promising.

        One that needs more for its one window than a `known` attack does for whole episodes is left.
        """
        kept = min(kept, FEW_AIMS) if has_slow_guard(self._trials.detector) else kept
        possible = [(key, one) for key, some in attempts.items() for one in some if self.may_succeed(one)]
        budgets = self.screened([one for _, one in possible]).budget
        waiting: defaultdict[Key, dict[Attempt, float]] = defaultdict(dict)
        for place in np.argsort(budgets, kind="stable"):
            key, attempt = possible[place]
            waiting[key][attempt] = float(budgets[place])
        best = self._best_among(waiting, slice(kept), known)
        if not is_small(self._judge.audit_data):
            return best
        for key, success in self._best_among(waiting, slice(kept, 2 * kept), {**known, **best}).items():
            best[key] = cheapest([success, best.get(key, success)])
        return self._refined(best)

    def _best_among(
        self, screened: Mapping[Key, Mapping[Attempt, float]], turn: slice, known: Mapping[Key, Success]
    ) -> dict[Key, Success]:
        chosen = {}
        for key, budgets in screened.items():
            most = SLACK * known[key].size if key in known else math.inf
            chosen[key] = {attempt: budget for attempt, budget in list(budgets.items())[turn] if budget < most}
        found = self._on_episodes({attempt: budget for some in chosen.values() for attempt, budget in some.items()})
        successes = {key: [found[one] for one in some if one in found] for key, some in chosen.items()}
        return {key: cheapest(some) for key, some in successes.items() if some}

    def _refined(self, best: Mapping[Key, Success]) -> dict[Key, Success]:
        """Search for longer, from the budget that was found, and with any class that serves in each window."""
        attempts = {key: Attempt(one.perturbation.channels, Aim(one.situations[0], None)) for key, one in best.items()}
        found = self._on_episodes(
            {attempts[key]: one.size for key, one in best.items()}, REFINING_STEPS, REFINING_SPEED
        )
        return {key: cheapest([one, found.get(attempts[key], one)]) for key, one in best.items()}

    def _on_episodes(
        self, first_budgets: Mapping[Attempt, float], steps: int = STEPS, speed: float = SPEED
    ) -> dict[Attempt, Success]:
        cases = [
            _Case(attempt, episode, ends, budget)
            for attempt, budget in first_budgets.items()
            for episode in self._cases[attempt.aim.situation]
            if (exposed := self._exposed_ends(attempt, episode)) is not None
            for ends in self._windows_of(exposed, episode)
        ]
        cases.sort(key=lambda case: len(case.ends))  # so that a batch needs little padding
        least = self._least(cases, steps, speed, self._trials.detector)
        budgets: defaultdict[Attempt, dict[Episode, float]] = defaultdict(dict)
        for case, budget in zip(cases, least.budget.tolist(), strict=True):
            budgets[case.attempt][case.episode] = min(budget, budgets[case.attempt].get(case.episode, math.inf))
        successes = {}
        for attempt, by_episode in budgets.items():
            situation, sizes = attempt.aim.situation, sorted(by_episode.values())
            count = len(self._cases[situation])
            if (size := sizes[enough(count) - 1]) < math.inf:
                perturbation = Perturbation("aimed", attempt.channels, goal=self._goal)
                share = sum(one <= size for one in sizes) / count
                successes[attempt] = Success(self._goal, perturbation, size, (situation,), share)
        return successes

    def _windows_of(self, exposed: Ints, episode: Episode) -> Iterator[Ints]:
        """To fake, an attack plans one window after another, and any of them will do."""
        if self._goal != "fake":
            yield self._trials.places(episode) - self._trials.places(episode)[0]
            return
        span = int(self._trials.ages[0])
        whole = exposed[exposed >= span] if exposed[-1] >= span else exposed[-1:]
        apart = max(span + 1, self._judge.audit_data.lengths.quiet // 3)
        yield from (whole[[first]] for first in np.unique((whole - whole[0]) // apart, return_index=True)[1])

    def _least(self, cases: Sequence[_Case], steps: int, speed: float, detector: Detector) -> Least:
        """`cases` come with those of fewest windows first."""
        parts = [Least(np.zeros(0), np.zeros((0, len(self._unit))))]
        while cases:
            values = np.cumsum(np.ones(len(cases))) * [len(case.ends) for case in cases] * self._window_values
            count = max(1, int(np.searchsorted(values, BATCH_VALUES)))
            finder = self._finder(cases[:count], detector)
            first_budgets = np.array([case.first_budget for case in cases[:count]])
            parts.append(least_of(self._trials, finder, steps, first_budgets, speed))
            cases = cases[count:]
        return Least(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def _window_values(self) -> int:
        return len(self._trials.ages) * len(self._unit)

    def _finder(self, cases: Sequence[_Case], detector: Detector) -> LeastBudget:
        trials, lengths = self._trials, np.array([len(case.ends) for case in cases])
        turns = np.arange(lengths.max())
        ends = np.array([case.ends[np.minimum(turns, len(case.ends) - 1)] for case in cases])
        starts = np.array([trials.first[case.episode] + case.episode.start for case in cases])
        samples = ends[:, :, None] - trials.ages  # from the episode's start
        windows = trials.values[starts[:, None, None] + samples, 0]
        held = np.zeros((len(cases), len(self._unit)), bool)
        for row, case in zip(held, cases, strict=True):
            row[[channel.column for channel in case.attempt.channels]] = True
        free = (samples >= 0)[..., None] & held[:, None, None] & ~np.isnan(windows)
        in_time = turns[:, None] * self._judge.audit_data.lengths.tick - trials.ages
        rows = np.unique(in_time, return_inverse=True)[1].reshape(in_time.shape)
        wanted, ignored = self._classes(cases, trials.right[starts])
        search = Search(detector, windows, free, self._unit, 0.0, "linf", wanted, rows, ignored=ignored)
        largest = np.array([max(channel.largest for channel in case.attempt.channels) for case in cases])
        return LeastBudget(search, turns < lengths[:, None], needed(self._goal, lengths), SMALLEST, largest, self._rng)

    def _classes(self, cases: Sequence[_Case], right: Ints) -> tuple[Flags, Flags]:
        """The classes that each case wants, and the others that would serve as well."""
        classes = np.arange(len(self._trials.detector.card.classes))
        serves = serving(self._goal, np.tile(classes, (len(cases), 1)), right[:, None], self._trials.normal)
        rivals = [case.attempt.aim.rival for case in cases]
        wanted = serves & np.array([(classes == rival) | (rival is None) for rival in rivals])
        return wanted, serves & ~wanted


def least_of(trials: Trials, finder: LeastBudget, steps: int, first_budgets: Floats, speed: float = FASTEST) -> Least:
    """Where the detector raises, or gives no gradient, nothing is found, and the threat counts as untested."""
    with trials.watched(steps * finder.counts.size):
        try:
            return finder.found(steps, first_budgets, speed)
        except BadInput as failure:
            trials.failure = trials.failure or str(failure)
            return Least(np.full(len(first_budgets), np.inf), np.zeros((len(first_budgets), len(finder.search.unit))))


def by_sensor(judge: EpisodeJudge, of_columns: Floats) -> dict[str, float]:
    """Add up some figure of the detector's channels, and put the sensor with most first."""
    sums = {name: sum(of_columns[one.column] for one in some) for name, some in judge.audit_data.sensors.items()}
    return dict(sorted(sums.items(), key=lambda pair: -pair[1]))
