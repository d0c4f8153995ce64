"""An attack as a record, and in words."""

from collections.abc import Sequence

from gridbench.audit.audit_data import AuditData
from gridbench.audit.result import FoundAttack
from gridbench.audit.threats import TIMED, UNSIZED, Goal, Perturbation
from gridbench.core.labels import NORMAL
from gridbench.core.words import listed
from gridbench.reports.words import number

NAMED_SENSORS = 4
OPENINGS = {
    "loss": "losing {sensors}",
    "freeze": "freezing {sensors}",
    "replay": "replaying the last {size} of {sensors}",
    "delay": "delaying {sensors} by {size}",
    "noise": "noise of {size} on {channels}",
    "bias": "a bias of {signed} on {channels}",
    "scale": "a gain error of {signed} on {channels}",
    "ramp": "a ramp of {signed} on {channels}",
    "aimed": "an aimed change of up to {size} on {sensors}",
}


def attack_of(audit_data: AuditData, perturbation: Perturbation, size: float) -> FoundAttack:
    own_size, unit = perturbation.size_in_unit(audit_data, size)
    audited, weight = perturbation.leading
    is_of_values = perturbation.threat not in (*UNSIZED, *TIMED)
    times_noise = float(f"{size * abs(weight):.3g}") if is_of_values and audited.noise else None
    sensors, shown = _named(perturbation.sensors), in_unit(own_size, unit)
    channels = audited.target if len(perturbation.audited_channels) == 1 else sensors
    sign = "-" if weight * (audited.sign if perturbation.threat == "scale" else 1) < 0 else "+"
    text = OPENINGS[perturbation.threat].format(sensors=sensors, channels=channels, size=shown, signed=sign + shown)
    asides = (
        [f"the size is that of {audited.target}"] if is_of_values and len(perturbation.audited_channels) > 1 else []
    )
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
        steps=perturbation.steps(audit_data, size, lambda one: one.target),
        text=f"{text} ({', '.join(asides)})" if asides else text,
    )


def in_unit(size: float | None, unit: str) -> str:
    return f"{number(size)} {unit}".strip()


def times(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.2g}"


def _named(sensors: Sequence[str]) -> str:
    return listed(sensors) if len(sensors) <= NAMED_SENSORS else f"{len(sensors)} sensors"


def effect(goal: Goal, label: str) -> str:
    if goal == "fake":
        return "raises a false alarm" if label == NORMAL else f"raises a false alarm after {label}"
    return f"hides {label}" if goal == "hide" else f"has {label} taken for another event"
