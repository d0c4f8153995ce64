"""An event in a drill or a bench file, read in the terms of the plant that takes it."""

from gridbench.bench.files.equipment import Equipment
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document, plain_spaces
from gridbench.core.steps import Event
from gridbench.sim.plants.grid.unknown_grid import events_of_any


def parse_event(document: Document, equipment: Equipment, *place: str | int) -> Event:
    entry = document.at(place)
    name, kinds = str(entry["event"]), equipment.event_kinds
    if name not in kinds:
        raise document.error((*place, "event"), unknown("event", name, kinds))
    with document.blame(*place):
        source = equipment.source_for(name, None if entry.get("source") is None else plain_spaces(str(entry["source"])))
    if source not in equipment.plants:
        return _recorded_event(document, equipment, name, *place).model_copy(update={"source": source})
    event = document.parse(equipment.plants[source].event_kinds[name], *place)
    with document.blame(*place):
        equipment.plants[source].check_event(event)
    return event.model_copy(update={"source": source})


def _recorded_event(document: Document, equipment: Equipment, name: str, *place: str | int) -> Event:
    """Read an event that only marks a stretch of the data, which may be of any plant that takes such an event."""
    refusals = []
    for plant in equipment.known_plants.values():
        if name in plant.event_kinds:
            try:
                return document.parse(plant.event_kinds[name], *place)
            except BadInput as refusal:
                refusals.append(refusal)
    kinds = events_of_any(equipment.known_plants)
    if name in kinds:  # the data may be of a grid that the bench does not know
        return document.parse(kinds[name], *place)
    raise refusals[0]
