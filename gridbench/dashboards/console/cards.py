"""A detector's card. The charts of the scores are drawn from the cards, so the two always agree."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.occurrences import Entry
from gridbench.bench.running.health import Status
from gridbench.detecting.external import ExternalDetector
from gridbench.reports.words import Lead, lead_of, tone_of
from gridbench.scoring.summary import RollingScores, Shares, Summary, TripCounts


class DetectorCard(NamedTuple):
    scores: Shares
    lead: Lead
    has_failed_attack: bool
    stream: str | None = None  # the worst of several, whose scores these are
    streams_affected: str | None = None
    is_out_of_range: bool = False
    trips: TripCounts | None = None  # of a relay, over the whole run

    def as_json(self) -> dict[str, Any]:
        trips = self.trips and self.trips.model_dump() | {"missed": self.trips.missed}
        return self._asdict() | {"scores": self.scores.model_dump(), "lead": self.lead._asdict(), "trips": trips}


def live_card(name: str, scores: RollingScores, status: Status, equipment: Equipment, failed: set[str]) -> DetectorCard:
    """`failed` names the detectors on which an attack has failed."""
    lead = _lead(scores, _has_clean_twin(name, equipment), name in failed)
    return DetectorCard(scores, lead, name in failed, is_out_of_range=name in status.out_of_range)


def final_card(name: str, summary: Summary, equipment: Equipment, failed: set[str]) -> DetectorCard:
    scores = summary.detectors[name]
    lead = _lead(scores, _has_clean_twin(name, equipment), name in failed)
    passes = summary.trips.get(name)
    trips = (passes.attacked or passes.clean) if passes else None
    if trips and (trips.missed or trips.late or trips.unwanted):  # one is too many, however few samples it spans
        lead = lead._replace(tone="bad")
    return DetectorCard(scores, lead, name in failed, trips=trips)


def with_failed_attacks(entries: Iterable[Entry], equipment: Equipment) -> set[str]:
    """Name the detectors that read a source on which one of these steps is an attack that has failed."""
    selections = [entry.selection for entry in entries if entry.selection and entry.effect.failure]
    sources = {source for selection in selections for source in selection.sources()}
    if selections and not sources:  # it has run in another process, which alone knows what it reached
        return set(equipment.detectors)
    return {name for name, installed in equipment.detectors.items() if sources.intersection(installed.sources)}


def _has_clean_twin(name: str, equipment: Equipment) -> bool:
    """An external device is fed only the attacked readings, so its SOP needs an earlier pass without attacks."""
    detector = equipment.detectors[name].detector
    return not isinstance(detector, ExternalDetector) or bool(detector.record.clean_pass)


def _lead(scores: Shares, has_clean_twin: bool, has_failed_attack: bool) -> Lead:
    lead = lead_of(scores) if has_clean_twin else _accuracy(scores)
    if has_failed_attack and lead.tone == "good":  # the true readings went through, so it has resisted nothing
        return Lead(lead.name, None, "dim")
    return lead


def _accuracy(scores: Shares) -> Lead:
    if scores.misclassification is None:
        return Lead("Accuracy", None, "dim")
    accuracy = 1 - scores.misclassification
    return Lead("Accuracy", accuracy, tone_of(accuracy))
