"""An attack as a record, and in words."""

from collections.abc import Sequence

from gridbench.audit.audit_data import Material
from gridbench.audit.result import Attack
from gridbench.audit.threats import TIMED, UNSIZED, Goal, Lie
from gridbench.reports.words import number
from gridbench.streams import NORMAL
from gridbench.words import listed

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


def attack_of(material: Material, lie: Lie, size: float) -> Attack:
    own_size, unit = lie.size_in_unit(material, size)
    dial, weight = lie.leading
    is_of_values = lie.threat not in (*UNSIZED, *TIMED)
    times_noise = float(f"{size * abs(weight):.3g}") if is_of_values and dial.noise else None
    sensors, shown = _named(lie.sensors), in_unit(own_size, unit)
    channels = dial.target if len(lie.dials) == 1 else sensors
    sign = "-" if weight * (dial.sign if lie.threat == "scale" else 1) < 0 else "+"
    text = OPENINGS[lie.threat].format(sensors=sensors, channels=channels, size=shown, signed=sign + shown)
    asides = [f"the size is that of {dial.target}"] if is_of_values and len(lie.dials) > 1 else []
    if times_noise and lie.threat != "ramp":
        asides.append(f"{times(times_noise)} times its noise")
    return Attack(
        threat=lie.threat,
        sensors=list(lie.sensors),
        channel=dial.target if is_of_values else None,
        size=own_size,
        unit=unit,
        noise=float(f"{dial.noise:.3g}") if is_of_values else None,
        times_noise=times_noise,
        steps=lie.steps(material, size, lambda one: one.target),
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
