"""Finds which action of a reloaded bench goes on from which earlier one. Names cannot tell, since they count places."""

from collections.abc import Mapping
from typing import NamedTuple

from gridbench.bench.files.actions import Action
from gridbench.bench.files.loaded_bench import Bench
from gridbench.links.link import source_and_point
from gridbench.links.modbus.actions import CoilOutput
from gridbench.links.write_output import WriteOutput


class Predecessor(NamedTuple):
    name: str
    is_same_action: bool  # it does the same thing to the same receiver
    is_same_alarm: bool  # its detector, or one that takes its place, reads the same streams


def predecessors(earlier: Bench, later: Bench) -> dict[str, Predecessor]:
    """By the later action's name."""
    found = {}
    for name, action in later.equipment.actions.items():
        reads = later.equipment.detectors[action.alarm].source
        fitting = []
        for old in earlier.equipment.actions.values():
            is_same_action = _effect(old, earlier) == _effect(action, later)
            is_same_alarm = earlier.equipment.detectors[old.alarm].source == reads
            is_same_cause = (old.alarm, old.label) == (action.alarm, action.label)
            keeps_a_coil = is_same_action and isinstance(action.output, CoilOutput | WriteOutput)
            goes_on = is_same_cause and is_same_alarm and (is_same_action or action.on == "cleared")
            if old.on == action.on and (goes_on or keeps_a_coil):
                likeness = is_same_action, is_same_cause, old.held_s == action.held_s, old.name == name
                fitting.append((likeness, Predecessor(old.name, is_same_action, is_same_alarm)))
        if fitting:
            found[name] = max(fitting)[1]
    return _one_heir_each(found, earlier, later)


def heirs(found: Mapping[str, Predecessor]) -> dict[str, str]:
    """For each earlier action that goes on, its later name."""
    return {one.name: name for name, one in found.items() if one.is_same_action}


def _one_heir_each(found: dict[str, Predecessor], earlier: Bench, later: Bench) -> dict[str, Predecessor]:
    """An action that is added beside a like one, such as a reminder after ten minutes, has not fired yet."""

    def unlikeness(name: str) -> tuple[bool, bool]:
        action, old = later.equipment.actions[name], earlier.equipment.actions[found[name].name]
        return (action.alarm, action.label) != (old.alarm, old.label), action.held_s != old.held_s

    kept: dict[str, Predecessor] = {}
    for name in sorted(found, key=unlikeness):
        if not found[name].is_same_action or found[name].name not in heirs(kept):
            kept[name] = found[name]
    return kept


def _effect(action: Action, bench: Bench) -> object:
    output = action.output
    if isinstance(output, CoilOutput):
        return output.switch.name, output.state, bench.sources[output.source].url if output.source else None
    if isinstance(output, WriteOutput):
        source, _ = source_and_point(output.point, bench.sources)
        return output.point, output.value, bench.sources[source].url
    return action.event.written() | {"name": None} if action.event else output
