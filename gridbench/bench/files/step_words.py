"""A step in words, with its sizes in the channels' own units. Every screen names a step by these."""

from collections import defaultdict
from typing import Any

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import Attack
from gridbench.bench.files.equipment import Equipment
from gridbench.reports.words import listed
from gridbench.steps import Event, Step, settings_in_words

MOST_TARGETS, MOST_UNITS = 4, 3
GOALS = {"hide": " to hide events", "fake": " to fake an event", "misname": " to misname events"}


def in_words(step: Step, equipment: Equipment) -> str:
    if isinstance(step, Event):
        is_one_of_several = sum(step.event in plant.event_kinds for plant in equipment.plants.values()) > 1
        return step.in_words() + (f" at {step.source}" if is_one_of_several else "")
    assert isinstance(step, Attack)
    is_limited = step.budget is not None and step.needs == "nothing"
    limit = (
        f"{step.budget:g} sensors at once" if is_limited and step.drops else _sized(step.budget or 0, step, equipment)
    )
    return _of_attack(step, equipment) + (f", limited to {limit}" if is_limited else "")


def _of_attack(attack: Any, equipment: Equipment) -> str:
    on = (
        listed(attack.target)
        if len(attack.target) <= MOST_TARGETS
        else f"{attack.target[0]} and {len(attack.target) - 1} more"
    )

    def sized(size: float, sign: str = "") -> str:
        return _sized(size, attack, equipment, sign)

    match attack.attack:
        case "noise":
            return f"noise of {sized(attack.scale)} on {on}"
        case "bias":
            return f"a bias of {sized(attack.offset, '+')} on {on}"
        case "scale":
            return f"a gain of {attack.factor:g} on {on}"
        case "ramp":
            return f"a ramp of {sized(attack.slope, '+')} a second on {on}"
        case "spike":
            return f"spikes of {sized(attack.size, '+')} on {on}"
        case "freeze":
            return f"a freeze of {on}"
        case "replay":
            return f"a replay of the last {attack.back_s:g} s of {on}"
        case "delay":
            return f"a delay of {attack.by_s:g} s on {on}"
        case "time_shift":
            drift = f" that grows by {1e6 * attack.drift:g} us a second" if attack.drift else ""
            return f"a clock error of {1000 * attack.by_s:g} ms{drift} on {on}"
        case "drop":
            return f"the loss of {'' if attack.probability == 1 else f'{100 * attack.probability:.3g}% of '}{on}"
        case "silence":
            return f"the loss of the {attack.budget:g} sensors of {on} that {attack.against} needs most"
        case "radio":
            return f"jamming of {on}, at {attack.snr_db:g} dB"
        case "gradient" | "iterated" | "query":
            aim = GOALS.get(getattr(attack, "goal", ""), "")
            budget = _sized(attack.budget, attack, equipment, at_most=True)
            return f"a change of up to {budget} on {on}, aimed at {attack.against}{aim} ({attack.attack})"
        case "hidden" | "unconstrained":
            return f"{attack.attack} false data of {sized(attack.size)} on {on}"
        case "load_shaped":
            return f"false data like a load change of {100 * attack.size:.3g}% on {on}"
        case "actuator":
            return f"{on} forced to {attack.value:g}"
    common = {field.alias or name for name, field in Attack.model_fields.items()}
    own = {key: value for key, value in attack.written().items() if key not in common}
    return f"{attack.kind} on {on}{settings_in_words(own)}"


def _sized(size: float, attack: Attack, equipment: Equipment, sign: str = "", at_most: bool = False) -> str:
    """One figure for each unit, or a range where a normalised size differs between the channels that share one."""
    sizes = defaultdict(list)
    for unit, one in _units(attack, equipment):
        sizes[unit].append(size * one)
    words, digits = [], 3 if attack.unit == "model" else 6
    for unit, some in sizes.items():
        ends = [max(some)] if at_most else [min(some), max(some)]
        figures = dict.fromkeys(f"{end:{sign}.{digits}g}" for end in ends)
        words.append(f"{' to '.join(figures)} {unit}".strip())
    if len(words) > MOST_UNITS:
        words[MOST_UNITS:] = ["others"]
    return listed(words) if words else f"{size:{sign}g}"


def _units(attack: Attack, equipment: Equipment) -> list[tuple[str, float]]:
    """For each channel that it reaches: its unit, and the size of 1 in that."""
    scale = {}
    if attack.unit == "model" and attack.against:
        installed = equipment.detectors[attack.against]
        names = [tap.channel for tap in installed.taps] or list(installed.detector.card.channels)
        scale = dict(zip(names, [] if installed.scale is None else installed.scale.tolist(), strict=False))
    reach = targets.reached(attack.target, equipment.groups)
    units = {(group, one.name): one.unit for group in {group for group, _ in reach} for one in group.channels}
    is_aimed = attack.needs != "nothing" and bool(scale)
    return [(units[group, name], scale.get(name, 1.0)) for group, name in reach if name in scale or not is_aimed]
