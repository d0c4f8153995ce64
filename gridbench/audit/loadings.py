"""Scores a detector with no attack, with more and with less load on its grid."""

from typing import Any, NamedTuple

from gridbench.audit.evidence import played
from gridbench.audit.scripts import Script
from gridbench.bench.api import check_drill
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.scoring.summary import Scores

LOADINGS = (0.6, 0.8, 1.0, 1.1, 1.25)  # as multiples of the bench's own
DURATION_S = 300.0


class AtLoading(NamedTuple):
    loading: float
    drill: dict[str, Any]
    scores: Scores | None
    why: str = ""  # it has none


def loadings_of(script: Script) -> list[float]:
    emulation = script.emulation
    if emulation is None or "loading" not in emulation.plant_settings:
        return []
    return [round(factor * dict(emulation)["loading"], 4) for factor in LOADINGS]


def at_loading(script: Script, loading: float, seed: int) -> AtLoading:
    """Every loading meets the same random events."""
    assert script.plant is not None
    plants = {script.plant.name: {"loading": loading}}
    drill = script.drill(seed + 1, DURATION_S, plants=plants, timeline=script.random_events())
    try:
        check_drill(Document(drill, "audit"), live=False)
    except BadInput as refusal:
        return AtLoading(loading, drill, None, str(refusal).partition("loading: ")[2] or str(refusal))
    return AtLoading(loading, drill, played(drill, script.subject, is_proving=True).detectors[script.subject.name])
