"""An attack as a record, and in words."""

from collections.abc import Sequence

from gridbench.audit.audit_data import AuditData
from gridbench.audit.channels import Channels
from gridbench.audit.episodes import Situation
from gridbench.audit.goals import Goal
from gridbench.audit.result import AuditFinding, FoundAttack
from gridbench.audit.threats import OF_VALUES, Perturbation
from gridbench.core.labels import NORMAL
from gridbench.core.words import listed
from gridbench.reports.words import number

NAMED_SENSORS = 4
AIMS = {"hide": "hide an event", "fake": "fake an event", "misname": "misname an event"}
OPENINGS = {
    "loss": "losing {sensors}",
    "freeze": "freezing {sensors}",
    "replay": "replaying the last {size} of {sensors}",
    "delay": "delaying {sensors} by {size}",
    "noise": "noise of {size} on {channels}",
    "bias": "a bias of {signed} on {channels}",
    "scale": "a gain error of {signed} on {channels}",
    "ramp": "a ramp of {signed} on {channels}",
    "time_shift": "a clock error of {signed} on {sensors}",
    "aimed": "an adversarial change of up to {size} on {sensors}",
    "hidden": "hidden false data of {size} on {sensors}",
}


def attack_of(
    audit_data: AuditData, perturbation: Perturbation, size: float, situation: Situation | None = None
) -> FoundAttack:
    if perturbation.threat == "counterfeit":
        return _counterfeit(audit_data, perturbation, situation)
    own_size, unit = perturbation.size_in_unit(audit_data, size)
    audited, weight = perturbation.leading
    is_of_values = perturbation.threat in OF_VALUES
    times_noise = float(f"{size * abs(weight):.3g}") if is_of_values and audited.noise else None
    sensors, shown = _parts_named(audit_data, perturbation.channels), in_unit(own_size, unit)
    if perturbation.threat == "time_shift":
        sensors = _named(perturbation.sensors)
    channels = audited.target if len(perturbation.channels) == 1 else sensors
    sign = "-" if weight * (audited.sign if perturbation.threat == "scale" else 1) < 0 else "+"
    text = OPENINGS[perturbation.threat].format(sensors=sensors, channels=channels, size=shown, signed=sign + shown)
    if perturbation.lost:
        text = f"losing {_parts_named(audit_data, perturbation.lost)} beside {text}"
    has_several_sizes = is_of_values and len(perturbation.channels) > 1 and perturbation.threat != "time_shift"
    asides = [f"the size is that of {audited.target}"] if has_several_sizes else []
    if perturbation.threat == "bias" and min(perturbation.weights, default=0) < 0 < max(perturbation.weights):
        asides.insert(0, "not all in one direction")
    steps = perturbation.steps(audit_data, size)
    if perturbation.threat == "scale" and len(steps) == 1:
        asides.append(f"a factor of {steps[0]['factor']:.7g}")
    if times_noise and perturbation.threat != "ramp":
        asides.append(f"{times(times_noise)} times its noise")
    return FoundAttack(
        threat=perturbation.threat,
        sensors=list(perturbation.sensors),
        channel=audited.target if is_of_values else None,
        size=own_size,
        unit=unit,
        noise=float(f"{audited.noise:.3g}") if is_of_values else None,
        times_noise=times_noise,
        steps=steps,
        lost=list(perturbation.lost_sensors),
        is_marginal=False,
        prolongs=situation is not None and situation.kind == "aftermath",
        text=f"{text} ({', '.join(asides)})" if asides else text,
    )


def _counterfeit(audit_data: AuditData, perturbation: Perturbation, situation: Situation | None) -> FoundAttack:
    """The event sets its size, which is that of its largest change."""
    episode = audit_data.by_situation[situation][0] if situation else None
    size = audit_data.counterfeit_size(situation, perturbation.channels) if situation else None
    shown = situation.element if situation and situation.kind == "averted" else "the plant with no event"
    aside = f" (up to {times(size)} times the noise)" if size else ""
    return FoundAttack(
        threat="counterfeit",
        sensors=list(perturbation.sensors),
        channel=None,
        size=None,
        unit="",
        noise=None,
        times_noise=float(f"{size:.3g}") if size else None,
        steps=perturbation.steps(audit_data, 1, episode),
        is_marginal=False,
        prolongs=False,
        text=f"a counterfeit of {shown} on {_named(perturbation.sensors)}{aside}",
    )


def in_unit(size: float | None, unit: str) -> str:
    return f"{number(size)} {unit}".strip()


def times(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.2g}"


def _named(sensors: Sequence[str]) -> str:
    return listed(sensors) if len(sensors) <= NAMED_SENSORS else f"{len(sensors)} sensors"


def _parts_named(audit_data: AuditData, channels: Channels) -> str:
    """By their sensors, if they are all the channels of those."""
    sensors = list(dict.fromkeys(channel.sensor for channel in channels))
    is_whole = len(audit_data.channels_of(sensors)) == len(channels)
    return _named(sensors) if is_whole or len(channels) > NAMED_SENSORS else listed([one.target for one in channels])


def some_of(names: Sequence[str], most: int = 5) -> str:
    if len(names) <= most:
        return listed(names) if names else ""
    return f"{', '.join(names[:most])} and {len(names) - most} more"


def effect_of(finding: AuditFinding) -> str:
    return effect(finding.goal, Situation("event", finding.label, finding.element))


def effect(goal: Goal, situation: Situation) -> str:
    name = situation.name
    if goal == "fake":
        return (
            "raises a false alarm"
            if situation.label == NORMAL
            else f"keeps the alarm on after the event {name} has ended"
        )
    return f"makes the detector {'miss' if goal == 'hide' else 'misclassify'} the event {name}"
