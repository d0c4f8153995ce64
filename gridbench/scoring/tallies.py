"""Scores of one detector: over a run, over a part of one, and rolling."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from gridbench.core.arrays import Flags, Ints, finite, share
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import BETWEEN_SUSPECTS, NORMAL
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.episodes import Alarm, RowOutcome, TrueEvent
from gridbench.scoring.summary import RATIOS, Delays, Latencies, RollingScores, Scores, TripCounts

ROLLING_NS = 3 * SECOND_NS
METRICS = (
    "sop", "misclassification", "misclassification_clean", "misclassification_always_normal", "availability",
    "events", "detected", "identified", "missed_events", "delay_s.median", "delay_s.max",
    "alarms", "false_alarms", "false_alarms_per_hour", "normal_time_in_alarm", "caught", "windows", "touched",
    "failures", "skipped", "latency_ms.p50", "latency_ms.p99", "latency_ms.max", *RATIOS,
)  # fmt: skip


class Counts(NamedTuple):
    """Counts of the verdicts that were due. In an array, the part and the whole of each of RATIOS follow them."""

    windows: int = 0
    available: int = 0
    touched: int = 0
    touched_compared: int = 0
    compared: int = 0
    changed: int = 0
    labelled: int = 0
    labelled_clean: int = 0
    labelled_available: int = 0
    abnormal: int = 0
    abnormal_alarmed: int = 0
    normal_available: int = 0
    normal_alarmed: int = 0
    wrong: int = 0
    wrong_clean: int = 0
    failures: int = 0
    skipped: int = 0
    with_suspects: int = 0

    @classmethod
    def among(cls, totals: Ints) -> "Counts":
        return cls(*totals[: len(cls._fields)].tolist())


# The metrics that are one of these counts over another.
SHARES = {
    "misclassification": ("wrong", "labelled"),
    "misclassification_clean": ("wrong_clean", "labelled_clean"),
    "misclassification_always_normal": ("abnormal", "labelled"),
    "availability": ("available", "windows"),
    "normal_time_in_alarm": ("normal_alarmed", "normal_available"),
    "caught": ("abnormal_alarmed", "abnormal"),
}
_COUNTED = len(Counts._fields) + 2 * len(RATIOS)
_ROLLING_SHARES = [name for name in (*SHARES, *RATIOS) if name in RollingScores.model_fields]
_OF_AN_ATTACK = [Counts._fields.index(name) for name in ("touched", "touched_compared", "changed")]


def count_rows(verdicts: Verdicts, in_normal_time: Flags) -> Ints:
    """What each row adds to the fields of Counts: fields by rows."""
    available, changed, labelled = verdicts.available, verdicts.changed, verdicts.labelled
    flags = {
        "windows": np.ones(len(verdicts), bool),
        "available": available,
        "touched": verdicts.touched,
        "touched_compared": verdicts.touched & verdicts.compared,
        "changed": changed,
        "compared": verdicts.compared,
        "labelled": labelled,
        "labelled_clean": verdicts.labelled_clean,
        "labelled_available": labelled & available,
        "abnormal": verdicts.in_event,
        "abnormal_alarmed": verdicts.in_event & available & (verdicts.seen != NORMAL),
        "normal_available": in_normal_time & available,
        "normal_alarmed": in_normal_time & available & (verdicts.seen != NORMAL),
        "wrong": verdicts.wrong,
        "wrong_clean": verdicts.wrong_clean,
        "failures": verdicts.failed,
        "skipped": verdicts.skipped,
        "with_suspects": verdicts.suspect_lied >= 0,
    }
    of_ratios = [count(verdicts) for ratio in RATIOS.values() for count in (ratio.part, ratio.whole)]
    return np.where([flags[name] for name in Counts._fields] + of_ratios, verdicts.ticks, 0)


def within_reach(counts: Ints, reached: Flags) -> Ints:
    """Return the counts of some rows for one attack, which touched and changed only those that it reached."""
    own = counts.copy()
    own[_OF_AN_ATTACK] *= reached
    return own


def count_of(counts: Ints, name: str) -> Ints:
    """Pick one of the fields of Counts, out of totals or out of fields by rows."""
    return counts[Counts._fields.index(name)]


def part_and_whole(counts: Ints, metric: str) -> tuple[Ints, Ints]:
    """Pick the two counts of a share, out of totals or out of fields by rows."""
    if metric == "sop":
        compared = count_of(counts, "touched_compared")
        return compared - count_of(counts, "changed"), compared
    if metric in SHARES:
        part, whole = SHARES[metric]
        return count_of(counts, part), count_of(counts, whole)
    place = len(Counts._fields) + 2 * list(RATIOS).index(metric)
    return counts[place], counts[place + 1]


def _shares(totals: Ints, metrics: Iterable[str]) -> dict[str, float | None]:
    return {metric: share(*map(int, part_and_whole(totals, metric))) for metric in metrics}


class Distinct:
    """Counts each episode once, and keeps none alive."""

    def __init__(self) -> None:
        self.count = 0
        self._counted: WeakSet[TrueEvent | Alarm] = WeakSet()

    def add(self, episode: TrueEvent | Alarm) -> bool:
        """Whether it is new."""
        if episode in self._counted:
            return False
        self._counted.add(episode)
        self.count += 1
        return True


class Tally:
    """Over the run, or over the rows of one step or phase."""

    def __init__(self, rate_for: Callable[[Group], float]) -> None:
        self._rate_for = rate_for
        self._counts = np.zeros(_COUNTED, np.int64)
        self._watched_s = 0.0  # labelled time in which verdicts came
        self._events, self._detected, self._identified = Distinct(), Distinct(), Distinct()
        self._alarms, self._false_alarms = Distinct(), Distinct()
        self._delays_ms: Counter[float] = Counter()  # one count for each detected event
        self._latencies_ms: Counter[float] = Counter()
        self._suspects: Counter[str] = Counter()

    def add_counts(self, verdicts: Verdicts, counts: Ints, rows: Flags | slice = slice(None)) -> None:
        """`counts` are the totals of these rows."""
        self._counts += counts
        totals, latency_ms = Counts.among(counts), verdicts.latency_ms[rows]
        self._watched_s += totals.labelled_available / self._rate_for(verdicts.group)
        if totals.with_suspects:
            self._suspects.update(
                name for names in verdicts.suspect[rows] if names for name in names.split(BETWEEN_SUSPECTS)
            )
        self._latencies_ms.update(latency_ms[latency_ms >= 0].tolist())

    def add_outcome(self, outcome: RowOutcome, in_normal_time: bool, since_ns: int = 0) -> None:
        """For an event that began before the step or phase did, the delay runs from `since_ns`."""
        if event := outcome.event:
            self._events.add(event)
            if outcome.detects and self._detected.add(event):
                self._delays_ms[round((outcome.given_ns - max(event.onset_ns, since_ns)) / 1e6)] += 1
            if outcome.identifies:
                self._identified.add(event)
        if outcome.alarm:
            self._alarms.add(outcome.alarm)
            if in_normal_time:
                self._false_alarms.add(outcome.alarm)

    def trips(self, within_s: float | None) -> TripCounts:
        scores, delays_ms = self.scores(), self._delays_ms
        return TripCounts(
            due=scores.events,
            in_time=sum(count for delay_ms, count in delays_ms.items() if delay_ms <= 1000 * (within_s or math.inf)),
            late=sum(count for delay_ms, count in delays_ms.items() if delay_ms > 1000 * (within_s or math.inf)),
            unwanted=scores.false_alarms,
            least_s=min(delays_ms) / 1000 if delays_ms else None,
            median_s=scores.delay_s.median,
            greatest_s=scores.delay_s.max,
        )

    def scores(self) -> Scores:
        """A detector that gave no verdict has not shown that it is quiet, so those figures are then unknown."""
        counts = Counts.among(self._counts)
        events, detected = self._events.count, self._detected.count
        has_truth = counts.labelled or events
        return Scores(
            **_shares(self._counts, ("sop", *SHARES, *RATIOS)),
            events=events if has_truth else None,
            detected=detected if has_truth else None,
            identified=self._identified.count if has_truth else None,
            missed_events=events - detected if events or counts.labelled_available else None,
            false_alarms=self._false_alarms.count if counts.labelled_available else None,
            false_alarms_per_hour=share(self._false_alarms.count * 3600, round(self._watched_s, 6)),
            delay_s=_delays(self._delays_ms),
            latency_ms=percentiles(self._latencies_ms),
            alarms=self._alarms.count if counts.available else None,
            windows=counts.windows,
            touched=counts.touched,
            failures=counts.failures,
            skipped=counts.skipped,
            suspects=dict(self._suspects.most_common()),
        )


def _ranked(counts: Counter[float], ranks: Iterable[int]) -> list[float]:
    """The values that stand at these places, from 1, when all are put in order."""
    values = sorted(counts)
    reached = np.cumsum([counts[value] for value in values])
    return [values[index] for index in np.searchsorted(reached, list(ranks))]


def _delays(delays_ms: Counter[float]) -> Delays:
    total = delays_ms.total()
    if not total:
        return Delays(median=None, max=None)
    low, high, longest = _ranked(delays_ms, [(total + 1) // 2, total // 2 + 1, total])
    return Delays(median=(low + high) / 2000, max=longest / 1000)


def percentiles(latencies_ms: Counter[float]) -> Latencies:
    total = latencies_ms.total()
    if not total:
        return Latencies(p50=None, p99=None, max=None)
    median, high, longest = _ranked(latencies_ms, (math.ceil(part * total) for part in (0.5, 0.99, 1)))
    return Latencies(p50=median, p99=high, max=longest)


class Rolling:
    """The last few seconds, attacked or not, so that it recovers when an attack ends."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Ints]] = deque()
        self._counts = np.zeros(_COUNTED, np.int64)
        self.strength: float | None = None
        self.latest: dict[str, str | None] = dict.fromkeys(("truth", "clean", "seen", "suspect"))

    def add(self, verdicts: Verdicts, counts: Ints) -> None:
        newest = np.flatnonzero(verdicts.ticks)[-1]
        time_ns = int(verdicts.time_ns[newest])
        self._recent.append((time_ns, counts))
        self._counts += counts
        self._forget(time_ns)
        self.latest = {name: getattr(verdicts, name)[newest] or None for name in self.latest}
        self.strength = finite(verdicts.strength[newest])

    def scores(self, now_ns: int) -> RollingScores:
        self._forget(now_ns)
        counts = Counts.among(self._counts)
        latest = self.latest if counts.windows else dict.fromkeys(self.latest)
        sop = share(counts.compared - counts.changed, counts.compared)
        shares = _shares(self._counts, _ROLLING_SHARES)
        return RollingScores(sop=sop, **shares, **latest, strength=self.strength)

    def _forget(self, now_ns: int) -> None:
        while self._recent and self._recent[0][0] <= now_ns - ROLLING_NS:
            self._counts -= self._recent.popleft()[1]
