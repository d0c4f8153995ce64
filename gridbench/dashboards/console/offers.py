"""The attacks that the console offers on a stream: those that suit its plant and its detectors, and only those."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Watcher
from gridbench.bench.files.equipment import Equipment, InstalledDetector
from gridbench.core.arrays import Floats
from gridbench.core.streams import LARGEST_READING, Group

LEAST_REACH_SHARE, FREQUENCY_REACH_HZ = 0.05, 0.2  # of a slider, for a channel that no detector gives a unit


def offers(equipment: Equipment, group: Group, stream: str) -> list[dict[str, Any]]:
    """Ask each attack for its buttons. Those that are aimed at one detector come last, and together."""
    plant = equipment.plant_of(group)
    actuators = [actuator for actuator, source in equipment.actuators.items() if source == group.source]
    watchers = list(_watchers(equipment, group, stream))
    has_phasors = equipment.grid_of(group) is not None
    offered = OfferedStream(stream, group, bool(plant and plant.measurement_model), actuators, watchers, has_phasors)
    offered = offered._replace(can_be_copied=not equipment.why_not_copied(group.source))
    buttons = [_button(name, offer, group) for name, kind in ATTACKS.items() for offer in kind.offers(offered)]
    order = [None, *equipment.detectors]
    return sorted(buttons, key=lambda button: order.index(button["step"].get("against")))


def _button(attack: str, offer: Offer, group: Group) -> dict[str, Any]:
    slider = ATTACKS[attack].slider
    if slider and offer.settings.get("unit") == "channel":
        slider = Slider(slider.setting, 0, 1, 0.01, 0.25)
    return {
        "label": offer.label,
        "step": {"attack": attack, **offer.settings},
        "size": slider and slider._asdict(),
        "channels": offer.channels or group.channel_names,
    }


def _watchers(equipment: Equipment, group: Group, stream: str) -> Iterator[Watcher]:
    for name, installed in equipment.detectors.items():
        detector, read = installed.detector, _read_by(installed, group, stream)
        if read and detector.card.detects == "events" and not detector.has_memory:
            yield Watcher(name, read, len(installed.parties), installed.scale is not None, detector.differentiable)


def _read_by(installed: InstalledDetector, group: Group, stream: str) -> list[str]:
    if installed.joined_channels:
        return [
            joined_channel.channel
            for joined_channel in installed.joined_channels
            if joined_channel.is_of(group, stream)
        ]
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


def slider_of(attack: Attack, equipment: Equipment) -> Slider | None:
    """The slider of an attack that is running."""
    size = attack.slider
    value = attack.written().get(size.setting) if size else None
    if size is None or value is None:
        return None
    if size.unit is None or (size.is_normalised and attack.unit == "channel"):
        reach = _round_above(max(4 * abs(value), 1 / LARGEST_READING) if value else 1)
        reached = targets.reached(equipment.expanded(attack.target), equipment.groups)
        units = {one.unit for group, name in reached for one in group.channels if one.name == name}
        return Slider(
            size.setting, -reach if size.least < 0 else 0, reach, reach / 100, value, " or ".join(sorted(units))
        )
    return size._replace(least=min(size.least, value), most=max(size.most, value), first=value)


def _round_above(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return float(f"{power * next(factor for factor in (1, 2, 5, 10) if factor * power >= value):.1g}")
