"""Labels over time, as a report's lanes show them: the truth, and each twin's verdicts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats, Labels
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports.traces import Json

MOST_CHANGES = 12_000  # in one lane


class Stretch(NamedTuple):
    start_s: float
    end_s: float
    label: str
    tone: str  # calm, event, right, wrong or absent


class Lane:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._changes: list[tuple[float, str, str]] = []
        self._end_s = 0.0
        self.is_cut = False
        self._is_unlabelled = False

    def add(self, at_s: Floats, labels: Labels, tones: Labels) -> None:
        if self.is_cut:
            return
        is_new = np.r_[True, (labels[1:] != labels[:-1]) | (tones[1:] != tones[:-1])]
        for change in zip(at_s[is_new].tolist(), labels[is_new], tones[is_new].tolist(), strict=True):
            if not self._changes or change[1:] != self._changes[-1][1:]:
                self._changes.append(change)
        self._end_s = float(at_s[-1]) + self._period_s
        self.is_cut = len(self._changes) > MOST_CHANGES
        if self.is_cut:
            self._end_s = self._changes[MOST_CHANGES][0]
            del self._changes[MOST_CHANGES:]

    def add_truth(self, at_s: Floats, truth: Labels) -> None:
        self._is_unlabelled = (self._is_unlabelled or not self._changes) and bool((truth == ABSENT).all())
        self.add(at_s, truth, np.where(np.isin(truth, [NORMAL, ABSENT]), "calm", "event"))

    def stretches(self) -> Iterator[Stretch]:
        ends_s = [*(change[0] for change in self._changes[1:]), self._end_s]
        return (Stretch(start_s, end_s, *rest) for (start_s, *rest), end_s in zip(self._changes, ends_s, strict=False))

    def row(self, title: str) -> Json:
        cut = f" (only its first {MOST_CHANGES:,} changes are drawn)" if self.is_cut else ""
        unknown = " (unknown, since there are no labels)" if self._is_unlabelled else ""
        return lane_row(title + unknown + cut, (one for one in self.stretches() if one.tone != "calm"))


def lane_row(title: str, stretches: Iterator[Stretch]) -> Json:
    kinds: dict[tuple[str, str], int] = {}
    spans = [
        [
            round(one.start_s, 3),
            round(one.end_s, 3),
            kinds.setdefault((one.label or "no verdict", one.tone), len(kinds)),
        ]
        for one in stretches
    ]
    return {"title": title, "spans": spans, "kinds": list(kinds)}


class VerdictLanes:
    """The lanes that show one detector's verdicts on one stream."""

    def __init__(self, period_s: float) -> None:
        self.truth, self.clean, self.seen = Lane(period_s), Lane(period_s), Lane(period_s)
        self.suspect = Lane(period_s)

    def add(self, verdicts: Verdicts, at_s: Floats) -> None:
        self.truth.add_truth(at_s, verdicts.truth)
        self.clean.add(at_s, verdicts.clean, _tones(verdicts.clean, verdicts.clean_truth, verdicts.clean))
        self.seen.add(at_s, verdicts.seen, _tones(verdicts.seen, verdicts.truth, verdicts.clean))
        self.suspect.add(at_s, verdicts.suspect, np.where(verdicts.suspect == ABSENT, "calm", "suspect"))

    def rows(self, of: str) -> list[Json]:
        lanes = {
            "Truth": self.truth,
            "Verdict on the clean twin": self.clean,
            "Verdict on the attacked twin": self.seen,
        }
        suspect = self.suspect.row(f"The guard's suspect{of}")
        return [*(lane.row(title + of) for title, lane in lanes.items()), *([suspect] if suspect["spans"] else [])]


def _tones(said: Labels, truth: Labels, clean: Labels) -> Labels:
    """Where the truth is unknown, a verdict is held against the clean twin's."""
    is_wrong = said != np.where(truth == ABSENT, clean, truth)
    cases = [said == ABSENT, is_wrong, said == NORMAL, truth == ABSENT]
    return np.select(cases, ["absent", "wrong", "calm", "event"], "right")
