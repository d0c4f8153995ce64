"""The session of a guarded detector, which adds the certificates and the suspects to its verdicts."""

from collections.abc import Sequence

import numpy as np

from gridbench.models.detectors.sessions import Answers, Certificates, Remark, Session, Suspects, Windows
from gridbench.models.robustness.guard import NO_VERDICT, GuardedDetector
from gridbench.streams import ABSENT, BETWEEN_SUSPECTS, Flags


class GuardedSession(Session):
    unproved = Certificates(liars=0.0, clean_liars=0.0)

    def __init__(self, detector: GuardedDetector, sensors: Sequence[str]) -> None:
        """`sensors` are the detector's, named as targets are."""
        self._detector, self._sensors = detector, np.array(sensors, object)
        self._is_failing = False

    def judge(self, windows: Windows) -> Answers:
        count = len(windows.clean)
        differs = windows.touched & windows.arrived
        both = np.concatenate([windows.clean, windows.seen[differs]])
        of_attacked = np.arange(count)
        of_attacked[differs] = np.arange(count, len(both))
        ruling = self._detector.rule(both)
        certified = self._detector.certified(both, ruling)
        seen = np.where(windows.arrived[:, None], ruling.probabilities[of_attacked], np.nan)
        failed = (ruling.verdicts[:count] == NO_VERDICT) | (ruling.verdicts[of_attacked] == NO_VERDICT)
        proofs = certified[of_attacked] & windows.arrived, certified[:count]
        return Answers(
            ruling.probabilities[:count],
            seen,
            failed=failed,
            certificates=Certificates(liars=proofs[0].astype(float), clean_liars=proofs[1].astype(float)),
            suspects=self._suspects(ruling.suspects[of_attacked] & windows.arrived[:, None], windows),
            remark=self._remark(bool(failed.any())),
        )

    def _suspects(self, named: Flags, windows: Windows) -> Suspects:
        names, lied = np.full(len(named), ABSENT, object), np.full(len(named), np.nan)
        for row in np.flatnonzero(named.any(axis=1)):
            is_falsified = (windows.seen[row] != windows.clean[row]) & ~np.isnan(windows.clean[row])
            names[row] = BETWEEN_SUSPECTS.join(self._sensors[named[row]])
            lied[row] = (self._detector.views.sensors[named[row]] @ is_falsified.any(axis=0)).all()
        return Suspects(names, lied)

    def _remark(self, is_failing: bool) -> Remark | None:
        is_news = is_failing and not self._is_failing
        self._is_failing = is_failing
        return Remark("failure", self._detector.views.failure or "it returned NaN") if is_news else None
