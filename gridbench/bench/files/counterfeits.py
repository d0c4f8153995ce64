"""A counterfeit in a drill, checked against the plants that it would copy."""

from gridbench.attack_injector import targets
from gridbench.attack_injector.attacks.counterfeit import Counterfeit
from gridbench.bench.files.equipment import Equipment
from gridbench.core.errors import unknown
from gridbench.core.settings import Document
from gridbench.core.steps import Event

TIMING = {field.alias or name for name, field in Event.model_fields.items()} - {"event", "for"}


def checked_counterfeit(
    attack: Counterfeit, document: Document, equipment: Equipment, holds: tuple[str, ...], *place: str | int
) -> Counterfeit:
    """Return it with the event that it shows. Raises BadInput if a plant that it reaches cannot be copied."""
    reach = targets.reached(equipment.expanded(attack.target), equipment.groups, equipment.expanded(holds))
    first, *others = sources = list(dict.fromkeys(group.source for group, _ in reach))
    for source in sources:
        if why := equipment.why_not_copied(source):
            raise document.error(place, f"a counterfeit needs a second copy of the plant behind {source}, and {why}")
    if not isinstance(attack.shows, dict):
        return attack
    if stranger := next((other for other in others if not equipment.share_a_plant(first, other)), None):
        cause = f"{first} and {stranger} read different plants, so give each a step of its own"
        raise document.error((*place, "target"), cause)
    place, plant, name = (*place, "shows"), equipment.plants[first], str(attack.shows["event"])
    if name not in plant.events:
        raise document.error((*place, "event"), unknown("event", name, plant.events))
    for key in sorted(TIMING & attack.shows.keys()):
        raise document.error((*place, key), "the event begins with the attack, in the plant of its target")
    event = document.parse(plant.events[name], *place)
    with document.blame(*place):
        plant.check_event(event)
    return attack.showing(event)
