"""The attacks that the console offers on a stream: those that suit its plant and its detectors, and only those."""

from collections.abc import Iterator
from typing import Any

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Watcher
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.installed import InstalledDetector
from gridbench.core.streams import Group
from gridbench.dashboards.console.sizes import actuator_slider


def offers(equipment: Equipment, group: Group, stream: str) -> list[dict[str, Any]]:
    """Ask each attack for its buttons. Those that are aimed at one detector come last, and together."""
    plant = equipment.plant_of(group)
    actuators = [actuator for actuator, source in equipment.actuators.items() if source == group.source]
    watchers = list(_watchers(equipment, group, stream))
    has_phasors = equipment.grid_of(group) is not None
    offered = OfferedStream(stream, group, bool(plant and plant.measurement_model), actuators, watchers, has_phasors)
    offered = offered._replace(can_be_copied=not equipment.why_not_copied(group.source))
    buttons = [_button(name, offer, equipment) for name, kind in ATTACKS.items() for offer in kind.offers(offered)]
    order = [None, *equipment.detectors]
    return sorted(buttons, key=lambda button: order.index(button["step"].get("against")))


def _button(attack: str, offer: Offer, equipment: Equipment) -> dict[str, Any]:
    slider = ATTACKS[attack].slider
    if slider and offer.settings.get("unit") == "channel":
        slider = Slider(slider.setting, 0, 1, 0.01, 0.25)
    if actuator := equipment.actuator_channels.get(offer.settings.get("target", "")):
        slider = actuator_slider(actuator)
    return {
        "label": offer.label,
        "step": {"attack": attack, **offer.settings},
        "size": slider and slider._asdict(),
        "channels": offer.channels,  # those that may be chosen; by default all
    }


def _watchers(equipment: Equipment, group: Group, stream: str) -> Iterator[Watcher]:
    for name, installed in equipment.detectors.items():
        detector, read = installed.detector, read_by(installed, group, stream)
        if read and detector.card.detects == "events" and not detector.has_memory:
            yield Watcher(name, read, len(installed.parties), installed.scale is not None, detector.differentiable)


def read_by(installed: InstalledDetector, group: Group, stream: str) -> list[str]:
    """The channels of a stream that a detector reads."""
    if installed.joined_channels:
        return [
            joined_channel.channel
            for joined_channel in installed.joined_channels
            if joined_channel.is_of(group, stream)
        ]
    return list(installed.detector.card.channels) if installed.source == group.source else []
