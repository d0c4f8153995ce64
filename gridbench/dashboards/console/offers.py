"""The attacks that the console offers on a stream: those that suit its plant and its detectors, and only those."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import Attack
from gridbench.bench.files.equipment import Equipment, InstalledDetector
from gridbench.streams import LARGEST_READING, Floats, Group
from gridbench.windows import LEAST_HISTORY_S

LEAST_REACH_SHARE, FREQUENCY_REACH_HZ = 0.05, 0.2  # of a slider, for a channel that no detector gives a unit


class Size(NamedTuple):
    """The setting that a slider moves. With no `unit` it is in the channels' own, as a share of their reach."""

    setting: str
    least: float
    most: float
    step: float
    first: float
    unit: str | None = None


_AIMED = Size("budget", 0, 2, 0.05, 0.6, "of the detector's normalised unit")
_FALSE_DATA = Size("size", 0, 0.3, 0.005, 0.1, "pu")
SIZES = {
    "drop": Size("probability", 0, 1, 0.05, 1, "of the values"),
    "noise": Size("scale", 0, 1, 0.01, 0.1),
    "bias": Size("offset", -1, 1, 0.01, 0.25),
    "delay": Size("by", 0.1, LEAST_HISTORY_S, 0.1, 1, "s"),
    "time_shift": Size("by", -0.005, 0.005, 0.0001, 0.001, "s"),
    "silence": Size("budget", 1, 4, 1, 2, "sensors"),
    "iterated": _AIMED,
    "query": _AIMED,
    "hidden": _FALSE_DATA,
    "unconstrained": _FALSE_DATA,
    "load_shaped": Size("size", 0, 0.5, 0.01, 0.15, "of the loads"),
    "actuator": Size("value", 0, 100, 1, 80, "%"),
}


def offers(equipment: Equipment, group: Group, stream: str) -> Iterator[dict[str, Any]]:
    """Each has its step. One with no `target` takes the chosen channels, which must be among its `channels`."""

    def offer(
        label: str, attack: str, channels: Sequence[str] = group.channel_names, **settings: Any
    ) -> dict[str, Any]:
        size = SIZES.get(attack)
        if size and settings.get("unit") == "channel":
            size = Size(size.setting, 0, 1, 0.01, 0.25)
        step = {"attack": attack, **settings}
        return {"label": label, "step": step, "size": size and size._asdict(), "channels": channels}

    yield from (offer(name.capitalize(), name) for name in ("drop", "noise", "bias", "freeze"))
    if group.period_ns < LEAST_HISTORY_S * 1e9 / 2:
        yield offer("Delay", "delay")
    if any(channel.name == "angle" and channel.unit == "rad" for channel in group.channels):
        yield offer("Spoof its GPS clock", "time_shift", target=stream)
    plant = equipment.plant_of(group)
    if plant and plant.measurement_model:
        yield offer("Hidden false data", "hidden")
        yield offer("Unconstrained false data", "unconstrained")
        yield offer("False data shaped like a load", "load_shaped", target=stream)
    for actuator, source in equipment.actuators.items():
        if source == group.source:
            yield offer(f"Force {actuator}", "actuator", target=actuator)
    for name, installed in equipment.detectors.items():
        detector, read = installed.detector, _read_by(installed, group, stream)
        if read and detector.card.detects == "events" and not detector.has_memory:
            unit = "channel" if installed.scale is None else "model"
            aimed = "iterated" if detector.differentiable else "query"
            yield offer(f"Aimed at {name}", aimed, read, against=name, unit=unit)
            if len(installed.sensors) > 1:
                yield offer(f"The worst loss for {name}", "silence", read, against=name, goal="any")


def _read_by(installed: InstalledDetector, group: Group, stream: str) -> list[str]:
    if installed.taps:
        return [tap.channel for tap in installed.taps if tap.is_of(group, stream)]
    return list(installed.detector.card.channels) if installed.source == group.source else []


def reaches(equipment: Equipment, group: Group, recent: Floats) -> list[float]:
    """For each channel, how far a slider goes in its own unit: twice a detector's normalised unit, if one has that."""
    scales: dict[str, float] = {}
    for installed in equipment.detectors.values():
        if installed.source == group.source and installed.scale is not None and not installed.detector.has_memory:
            scales = dict(zip(installed.detector.card.channels, installed.scale.tolist(), strict=True)) | scales
    sizes = np.abs(np.nan_to_num(recent)).max(axis=0, initial=0).tolist()
    usual = (
        FREQUENCY_REACH_HZ if channel.unit == "Hz" else max(LEAST_REACH_SHARE * size, 0.2)
        for channel, size in zip(group.channels, sizes, strict=True)
    )
    return [
        _round_above(2 * scales[name] if name in scales else other)
        for name, other in zip(group.channel_names, usual, strict=True)
    ]


def size_of(attack: Attack, equipment: Equipment) -> Size | None:
    """The slider of an attack that is running."""
    size = SIZES.get(attack.attack)
    value = attack.written().get(size.setting) if size else None
    if size is None or value is None:
        return None
    if size.unit is None or (size is _AIMED and attack.unit == "channel"):
        reach = _round_above(max(4 * abs(value), 1 / LARGEST_READING) if value else 1)
        reached = targets.reached(attack.target, equipment.groups)
        units = {one.unit for group, name in reached for one in group.channels if one.name == name}
        return Size(
            size.setting, -reach if size.least < 0 else 0, reach, reach / 100, value, " or ".join(sorted(units))
        )
    return size._replace(least=min(size.least, value), most=max(size.most, value), first=value)


def _round_above(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return float(f"{power * next(factor for factor in (1, 2, 5, 10) if factor * power >= value):.1g}")
