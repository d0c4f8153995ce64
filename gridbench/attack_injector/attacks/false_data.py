"""False-data injection on a grid whose readings are linear in its state."""

import math
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.arrays import Flags, Floats
from gridbench.core.settings import Duration
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector
from gridbench.sim.plants.description import plant_with_channels
from gridbench.sim.plants.measurement_model import MeasurementModel
from gridbench.sim.plants.registry import PLANTS


class FalseData(Attack):
    """Adds size times a cosine times a direction."""

    slider: ClassVar[Slider | None] = Slider("size", 0, 0.3, 0.005, 0.1, "pu")
    size: float = Field(ge=0)
    period_s: Duration = Field(2.0, alias="period")
    unit: Literal["channel"] = "channel"
    norm: Literal["l2"] = "l2"  # a budget for each meter would bend the change out of its direction

    def wave(self, view: View) -> Floats:
        phase = view.memory.setdefault("phase", view.rng.uniform(0, math.tau))
        return self.size * np.cos(math.tau * view.elapsed_s[:, None] / self.period_s + phase)

    def in_words(self, wording: Wording) -> str:
        return f"{self.attack} false data of {wording.sized(self.size)} on {wording.on}"


class Unconstrained(FalseData):
    """Normal noise on each meter, which the residual test sees."""

    def propose(self, view: View) -> Floats:
        return view.values + self.wave(view) * view.rng.standard_normal(view.values.shape)

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.has_measurement_model:
            yield Offer("Unconstrained false data")


def _model_of(group: Group) -> MeasurementModel:
    plant = plant_with_channels(PLANTS, group.channel_names)
    if plant is None or plant.measurement_model is None:
        able = " or ".join(f"`{name}`" for name, plant in PLANTS.items() if plant.measurement_model)
        raise ValueError(f"this attack needs the grid's model, so it is for the meters of the {able} map")
    return plant.measurement_model


def _held(reach: list[tuple[Group, str]]) -> Iterator[tuple[Group, Flags]]:
    """Each group that the attack reaches, and which of its meters."""
    for group in dict.fromkeys(group for group, _ in reach):
        yield group, np.isin(group.channel_names, [channel for other, channel in reach if other is group])


class Hidden(FalseData):
    """A change Hc, which moves the state estimate and leaves its residual as it was."""

    form: Literal["dynamic", "smooth", "single"] = "dynamic"
    """A new direction for each sample, one direction throughout, or one constant change with no cosine."""

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        for group, held in _held(reach):
            model = _model_of(group)
            if not model.hidden_directions(held).size:
                *first, last = model.smallest_hidden_set
                raise ValueError(
                    "these meters allow no hidden attack: every change of the state shows on another meter. "
                    f"The smallest set that does is {', '.join(first)} and {last}"
                )

    def propose(self, view: View) -> Floats:
        if "basis" not in view.memory:
            basis = _model_of(view.group).hidden_directions(view.targeted[0])
            view.memory["basis"] = basis * math.sqrt(basis.any(axis=1).sum() / basis.shape[1])
        draw = view.rng.standard_normal((len(view.values), view.memory["basis"].shape[1]))
        draw = draw if self.form == "dynamic" else view.memory.setdefault("draw", draw[:1])
        return view.values + (self.size if self.form == "single" else self.wave(view)) * (draw @ view.memory["basis"].T)

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.has_measurement_model:
            yield Offer("Hidden false data")


class LoadShaped(FalseData):
    """As if all loads moved together by the share `size`. It is hidden, and each sample alone looks plausible."""

    slider: ClassVar[Slider | None] = Slider("size", 0, 0.5, 0.01, 0.15, "of the loads")

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        for group, held in _held(reach):
            needed = np.abs(_model_of(group).nominal_pu) > 1e-9
            lacking = ", ".join(np.array(group.channel_names)[needed & ~held])
            if lacking:
                raise ValueError(f"these meters allow no hidden attack of this shape: it also needs {lacking}")

    def propose(self, view: View) -> Floats:
        draw = view.rng.standard_normal((len(view.values), 1))
        return view.values + self.wave(view) * draw * _model_of(view.group).nominal_pu

    def in_words(self, wording: Wording) -> str:
        return f"false data like a load change of {100 * self.size:.3g}% on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.has_measurement_model:
            yield Offer("False data shaped like a load", {"target": stream.name})
