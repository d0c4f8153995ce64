"""Which session a detector gets, by what its bench file asks of it. The same holds in the bench and in a child."""

from typing import NamedTuple

from gridbench.core.streams import Group
from gridbench.core.zones import Parties
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.sessions import Columns, Session
from gridbench.models.robustness.certified_session import CertifiedSession, Certify
from gridbench.models.robustness.guard import Guard, GuardedDetector
from gridbench.models.robustness.guarded_session import GuardedSession


class SessionRecipe(NamedTuple):
    group: Group
    guard: Guard | None
    is_proving: bool  # the guard's certificates are wanted
    certify: Certify | None
    parties: Parties

    @property
    def unproved(self) -> Columns:
        if self.guard and self.is_proving:
            return GuardedSession.unproved
        return self.certify.unproved if self.certify else Session.unproved

    def of(self, detector: Detector) -> Session:
        """Open the session of a detector that already has its guard."""
        if isinstance(detector, GuardedDetector) and self.is_proving:
            return GuardedSession(detector, list(self.parties))
        session = detector.session(self.group)
        return CertifiedSession(session, detector, self.certify) if self.certify else session

    def around(self, bare: Detector) -> Session:
        return self.of(GuardedDetector(bare, self.guard, self.parties) if self.guard else bare)
