"""A step in words, with its sizes in the channels' own units. Every screen names a step by these."""

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.describing import Wording
from gridbench.bench.files.equipment import Equipment
from gridbench.core.steps import Event, Step
from gridbench.core.words import listed

MOST_TARGETS = 4


def in_words(step: Step, equipment: Equipment) -> str:
    if isinstance(step, Event):
        is_one_of_several = sum(step.event in plant.event_kinds for plant in equipment.plants.values()) > 1
        return step.in_words() + (f" at {step.source}" if is_one_of_several else "")
    assert isinstance(step, Attack)
    on = listed(step.target)
    if len(step.target) > MOST_TARGETS:
        on = f"{step.target[0]} and {len(step.target) - 1} more"
    wording = Wording(on, _units(step, equipment), digits=3 if step.unit == "model" else 6)
    if step.budget is None or step.needs != "nothing":
        return step.in_words(wording)
    limit = f"{step.budget:g} sensors at once" if step.drops else wording.sized(step.budget)
    return f"{step.in_words(wording)}, limited to {limit}"


def _units(attack: Attack, equipment: Equipment) -> list[tuple[str, float]]:
    """For each channel that it reaches: its unit, and the size of 1 in that."""
    scale = {}
    if attack.unit == "model" and attack.against:
        installed = equipment.detectors[attack.against]
        names = [joined_channel.channel for joined_channel in installed.joined_channels] or list(
            installed.detector.card.channels
        )
        scale = dict(zip(names, [] if installed.scale is None else installed.scale.tolist(), strict=False))
    reach = targets.reached(equipment.expanded(attack.target), equipment.groups)
    units = {(group, one.name): one.unit for group in {group for group, _ in reach} for one in group.channels}
    is_aimed = attack.needs != "nothing" and bool(scale)
    return [(units[group, name], scale.get(name, 1.0)) for group, name in reach if name in scale or not is_aimed]
