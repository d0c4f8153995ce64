"""The session of a guarded detector, which adds the certificates and the suspects to its verdicts."""

from collections.abc import Sequence
from types import MappingProxyType

import numpy as np

from gridbench.core.arrays import Flags
from gridbench.core.labels import ABSENT, BETWEEN_SUSPECTS
from gridbench.models.detectors.sessions import Answers, BothTwins, Columns, TwinSession, Windows
from gridbench.models.robustness.guard import NO_VERDICT, GuardedDetector


class GuardedSession(TwinSession):
    unproved = MappingProxyType({"certified_liars": 0.0, "clean_certified_liars": 0.0})

    def __init__(self, detector: GuardedDetector, parties: Sequence[str]) -> None:
        """`parties` are the guard's zones and sensors, named as targets are."""
        self._detector, self._parties = detector, np.array(parties, object)

    def answer(self, windows: Windows) -> tuple[Answers, str]:
        both = BothTwins.of(windows)
        prediction = self._detector.rule(both.windows)
        certified = self._detector.certified(both.windows, prediction)
        failed = (prediction.verdicts[both.clean] == NO_VERDICT) | (prediction.verdicts[both.seen] == NO_VERDICT)
        columns = {
            "certified_liars": certified[both.seen] & windows.arrived,
            "clean_certified_liars": certified[both.clean],
            **self._suspects(prediction.suspects[both.seen] & windows.arrived[:, None], windows),
        }
        clean, seen = prediction.probabilities[both.clean], prediction.probabilities[both.seen]
        failure = self._detector.views.failure or "it returned NaN"
        return Answers(clean, seen, failed=failed, columns=columns), failure if failed.any() else ""

    def _suspects(self, named: Flags, windows: Windows) -> Columns:
        names, lied = np.full(len(named), ABSENT, object), np.full(len(named), np.nan)
        for row in np.flatnonzero(named.any(axis=1)):
            is_falsified = (windows.seen[row] != windows.clean[row]) & ~np.isnan(windows.clean[row])
            names[row] = BETWEEN_SUSPECTS.join(self._parties[named[row]])
            lied[row] = (self._detector.parties[named[row]] @ is_falsified.any(axis=0)).all()
        return {"suspect": names, "suspect_lied": lied}
