"""The steps `write` and `publish` in a drill, checked against the source that is to send them."""

from gridbench.bench.files.equipment import Equipment
from gridbench.core.errors import BadInput, unknown
from gridbench.core.sent_steps import SENT_STEPS, PublishStep, SentStep, WriteStep
from gridbench.core.settings import Document
from gridbench.links.link import Writable


def parse_sent_step(document: Document, equipment: Equipment, kind: str, *place: str | int) -> SentStep:
    if "source" in document.at(place):
        raise document.error((*place, "source"), f"the source is named within `{kind}`")
    step = document.parse(SENT_STEPS[kind], *place)
    if equipment.recorded_s is not None:  # it only marks a stretch of the data
        return step
    for name in step.seen_by or ():
        if name not in equipment.writables:
            raise document.error((*place, "seen_by"), unknown("source", name, equipment.writables))
    with document.blame(*place, kind):
        source = _source_of(step, equipment)
        step = step.model_copy(update={"source": source})
        _check_takes(step, equipment.writables[source])
    if isinstance(step, WriteStep):
        for key, value in (("value", step.value), ("after", step.after)):
            with document.blame(*place, key):
                if value is not None:
                    equipment.writables[source].points[step.point](value)
    return step


def _source_of(step: SentStep, equipment: Equipment) -> str:
    if isinstance(step, PublishStep):
        name = step.publish.source
    elif "." in step.target:
        fitting = [name for name in equipment.writables if step.target.startswith(f"{name}.")]
        name = max(fitting, key=len, default=step.target.partition(".")[0])
    else:
        raise BadInput("name a source and one of its points, as in rts.breaker1")
    if name not in equipment.writables:
        raise BadInput(unknown("source", name, equipment.writables))
    return name


def _check_takes(step: SentStep, writable: Writable) -> None:
    if isinstance(step, PublishStep) and not writable.has_topics:
        raise BadInput(f"{step.source} cannot publish: that needs an MQTT source with a `url`, and no `emulate`")
    if isinstance(step, WriteStep) and not writable.points:
        raise BadInput(f"{step.source} has no point that can be written: {writable.if_no_points}")
    if not writable.is_allowed:
        raise BadInput(f"the bench sends nothing to {step.source} unless that source is marked `writable: true`")
    if isinstance(step, WriteStep) and step.point not in writable.points:
        raise BadInput(unknown("writable point", step.point, writable.points))
