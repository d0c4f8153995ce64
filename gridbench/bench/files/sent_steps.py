"""The steps `write` and `publish` in a drill, checked against the source that is to send them."""

from gridbench.bench.files.equipment import Equipment
from gridbench.core.errors import BadInput, unknown
from gridbench.core.sent_steps import SENT_STEPS, PublishStep, SentStep, WriteStep
from gridbench.core.settings import Document
from gridbench.links.link import source_and_point
from gridbench.links.write_output import WriteOutput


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
        if isinstance(step, PublishStep):
            _check_publishes(step.publish.source, equipment)
            return step.model_copy(update={"source": step.publish.source})
        assert isinstance(step, WriteStep)
        source, point = source_and_point(step.target, equipment.writables)
        check_value = equipment.writables[source].check_for(source, point)
        _check_is_no_actions(step, equipment)
    for key, value in (("value", step.value), ("after", step.after)):
        with document.blame(*place, key):
            if value is not None:
                check_value(value)
    return step.model_copy(update={"source": source})


def _check_is_no_actions(step: WriteStep, equipment: Equipment) -> None:
    """Each would undo the other: a step's `after` could close a breaker under a standing trip."""
    for name, action in equipment.actions.items():
        if isinstance(action.output, WriteOutput) and action.output.point == step.target:
            raise BadInput(f"the action {name} writes {step.target} too, and each would undo the other")


def _check_publishes(source: str, equipment: Equipment) -> None:
    if source not in equipment.writables:
        raise BadInput(unknown("source", source, equipment.writables))
    if not equipment.writables[source].has_topics:
        raise BadInput(f"{source} cannot publish: that needs an MQTT source with a `url`, and no `emulate`")
    equipment.writables[source].check_allowed(source)
