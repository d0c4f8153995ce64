"""The two detectors that an audit sets beside a grid's own: `estimator`, and the test for bad data."""

from typing import Any, NamedTuple

from gridbench.audit.scripts import Script
from gridbench.bench.api import check_drill
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.jobs.job import Job, play

NO_PHASORS = "its sources have no phasors of a grid"
TRIAL_S = 1.0


class CaseModel(NamedTuple):
    name: str  # in the drills to which it is added
    entry: dict[str, Any] | None  # as a bench file holds it
    why: str = ""  # there is none

    def added_to(self, drill: dict[str, Any]) -> dict[str, Any]:
        if self.entry is None:
            return drill
        bench = drill["bench"]
        return drill | {"bench": bench | {"detectors": bench["detectors"] | {self.name: self.entry}}}


def has_phasors(script: Script) -> bool:
    equipment = script.subject.loaded().equipment
    return any(map(equipment.grid_of, equipment.groups))


def case_model(script: Script, model: str) -> CaseModel:
    """On the sources of the audited detector, and with the settings that the bench gives its own, if it has one."""
    subject = script.subject
    name = f"{model}-2" if subject.name == model else model
    if not has_phasors(script):
        return CaseModel(name, None, NO_PHASORS)
    found = CaseModel(name, {"model": model, "source": subject.installed.reads} | subject.estimating.get(model, {}))
    why = refusal_of(script, found.added_to(script.drill(0, TRIAL_S)))
    return CaseModel(name, None, why) if why else found


def refusal_of(script: Script, drill: dict[str, Any]) -> str:
    """Why a drill cannot be played, if it cannot. A recording shows what it lacks only once it is read."""
    document = Document(drill, "the audit's drill")
    if script.recording:
        return play(Job(document)).error.removeprefix(f"{BadInput.__name__}: ")
    try:
        check_drill(document, live=False)
    except BadInput as refusal:
        return str(refusal)
    return ""
