"""Scores of one detector: over a run, over a part of one, and rolling."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gridbench.bench.episodes import Episodes
from gridbench.clock import SECOND_NS
from gridbench.streams import NORMAL, Group, Ints, Note, Verdicts, finite, share

ROLLING_NS = 3 * SECOND_NS
METRICS = (
    "sop", "misclassification", "misclassification_clean", "misclassification_always_normal", "availability",
    "events", "detected", "identified", "missed_events", "delay_s.median", "delay_s.max",
    "alarms", "false_alarms", "false_alarms_per_hour", "windows", "touched", "failures",
    "certified_losses", "certified_change",
)  # fmt: skip


class Counts(NamedTuple):
    windows: int = 0
    available: int = 0
    touched: int = 0
    changed: int = 0
    changed_touched: int = 0
    labelled: int = 0
    abnormal: int = 0
    wrong: int = 0
    wrong_clean: int = 0
    failures: int = 0
    asked_losses: int = 0
    certified_losses: int = 0
    asked_change: int = 0
    certified_change: int = 0


def count(verdicts: Verdicts) -> Ints:
    """The fields of Counts, as an array that can be added up."""
    changed, labelled, touched = verdicts.changed, verdicts.labelled, verdicts.touched
    abnormal = labelled & (verdicts.truth != NORMAL)
    flags = [verdicts.available, touched, changed, changed & touched, labelled, abnormal]
    flags += [verdicts.wrong, verdicts.wrong_clean, verdicts.failed]
    flags += [verdicts.certified_losses >= 0, verdicts.certified_losses == 1]
    flags += [verdicts.certified_change >= 0, verdicts.certified_change == 1]
    return np.array([len(verdicts), *map(np.count_nonzero, flags)])


def _shares(counts: Counts) -> dict[str, float | None]:
    return {
        "misclassification": share(counts.wrong, counts.labelled),
        "misclassification_clean": share(counts.wrong_clean, counts.labelled),
        "availability": share(counts.available, counts.windows),
        "certified_losses": share(counts.certified_losses, counts.asked_losses),
        "certified_change": share(counts.certified_change, counts.asked_change),
    }


class Tally:
    def __init__(
        self, detector: str, rate_for: Callable[[Group], float], note: Callable[[Note], None] | None = None
    ) -> None:
        self._rate_for, self._labelled_ns = rate_for, 0
        self._counts = np.array(Counts())
        self.episodes = Episodes(detector, note)
        self._since_ns = 0

    def add(self, verdicts: Verdicts, counts: Ints, since_ns: int = 0) -> None:
        """A new `since_ns` starts a new stretch: episodes do not run on from the one before."""
        if since_ns != self._since_ns:
            self.episodes.close()
            self._since_ns = since_ns
        self._counts += counts
        self._labelled_ns += int(Counts(*counts).labelled) * round(SECOND_NS / self._rate_for(verdicts.group))
        self.episodes.add(verdicts, since_ns)

    def scores(self) -> dict[str, Any]:
        counts = Counts(*self._counts.tolist())
        episodes = self.episodes
        detected = episodes.delays_ms.total()
        with_truth = {
            "events": episodes.events,
            "detected": detected,
            "identified": episodes.identified,
            "missed_events": episodes.events - detected,
            "false_alarms": episodes.false_alarms,
        }
        return {
            "sop": share(counts.touched - counts.changed_touched, counts.touched),
            **_shares(counts),
            "misclassification_always_normal": share(counts.abnormal, counts.labelled),
            **(with_truth if counts.labelled else dict.fromkeys(with_truth)),
            "false_alarms_per_hour": share(episodes.false_alarms * 3600 * SECOND_NS, self._labelled_ns),
            "delay_s": _delays(episodes.delays_ms),
            "alarms": episodes.alarms if counts.windows else None,
            "windows": counts.windows,
            "touched": counts.touched,
            "failures": counts.failures,
        }


def _delays(delays_ms: Counter[int]) -> dict[str, float | None]:
    if not delays_ms:
        return {"median": None, "max": None}
    values = sorted(delays_ms)
    reached = np.cumsum([delays_ms[value] for value in values])
    middle = np.searchsorted(reached, [(reached[-1] + 1) // 2, reached[-1] // 2 + 1])
    return {"median": (values[middle[0]] + values[middle[1]]) / 2000, "max": values[-1] / 1000}


class Rolling:
    """The last few seconds, attacked or not, so that it recovers when an attack ends."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Ints]] = deque()
        self._counts = np.array(Counts())
        self.strength: float | None = None
        self.latest: dict[str, str | None] = {"truth": None, "clean": None, "seen": None}

    def add(self, verdicts: Verdicts, counts: Ints) -> None:
        time_ns = int(verdicts.time_ns[-1])
        self._recent.append((time_ns, counts))
        self._counts += counts
        self._forget(time_ns)
        self.latest = {name: getattr(verdicts, name)[-1] or None for name in self.latest}
        self.strength = finite(verdicts.strength[-1])

    def scores(self, now_ns: int) -> dict[str, Any]:
        self._forget(now_ns)
        counts = Counts(*self._counts.tolist())
        latest = (self.latest if counts.windows else dict.fromkeys(self.latest)) | {"strength": self.strength}
        return {"sop": share(counts.windows - counts.changed, counts.windows), **_shares(counts), **latest}

    def _forget(self, now_ns: int) -> None:
        while self._recent and self._recent[0][0] <= now_ns - ROLLING_NS:
            self._counts -= self._recent.popleft()[1]
