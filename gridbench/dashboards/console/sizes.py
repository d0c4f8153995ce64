"""The sizes that the console offers for an attack."""

import math

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.describing import Slider
from gridbench.bench.files.equipment import Equipment
from gridbench.core.streams import LARGEST_READING, Channel

USUAL_SHARE, LEAST_REACH = 0.05, 0.2  # of a slider, for a channel that no detector gives a normalised unit
GRID_UNITS = ("pu", "rad", "Hz")  # an error of 1 is gross in each, whatever the reading


def reach_of(channel: Channel, magnitude: float, normalised_unit: float | None) -> float:
    """How far a slider goes in a channel's own unit. `magnitude` is that of its readings."""
    if normalised_unit:
        return _round_above(2 * normalised_unit)
    if channel.unit == "Hz":
        return LEAST_REACH
    return _round_above(max(USUAL_SHARE * magnitude, LEAST_REACH))


def gross_error_of(channel: Channel, magnitude: float) -> float:
    """An error that no detector takes for noise. It takes as much to trip a relay, or to make a guard name a sensor."""
    return 1.0 if channel.unit in GRID_UNITS else _round_above(magnitude or 1)


def actuator_slider(actuator: Channel) -> Slider:
    slider = Actuator.slider
    assert slider is not None
    low, high = actuator.limits
    if high < LARGEST_READING:  # a float register has no limits
        slider = slider._replace(least=low, most=high, first=min(slider.first, high))
    return slider._replace(unit=actuator.unit)


def slider_of(attack: Attack, equipment: Equipment) -> Slider | None:
    """The slider of an attack that is running."""
    size = attack.slider
    if isinstance(attack, Actuator):
        size = actuator_slider(equipment.actuator_channels[attack.target[0]])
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
