"""False-data injection on a grid whose readings are linear in its state."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from gridbench.attack_injector.attack import Attack, HeldChannels, View
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.arrays import Complex, Flags, Floats
from gridbench.core.settings import Duration
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector
from gridbench.sim.plants.description import plant_with_channels
from gridbench.sim.plants.grid.cases.case import Case, buses_in_words
from gridbench.sim.plants.measurement_model import MeasurementModel
from gridbench.sim.plants.registry import PLANTS

if TYPE_CHECKING:
    from gridbench.attack_injector.attacks.hidden_phasors import HiddenPhasors


class FalseData(Attack):
    """Adds size times a cosine times a direction."""

    slider: ClassVar[Slider | None] = Slider("size", 0, 0.3, 0.005, 0.1, "pu")
    size: float = Field(ge=0)
    """The amplitude of the change, in pu. For `load_shaped`, it is a share of the loads."""
    period_s: Duration = Field(2.0, alias="period")
    """The period of the cosine."""
    unit: Literal["channel"] = "channel"
    """Its size and its budget are in each channel's own unit."""
    norm: Literal["l2"] = "l2"  # a budget for each meter would bend the change out of its direction
    """A budget holds for the length of the change over all channels."""

    def wave(self, view: View) -> Floats:
        phase = view.shared.setdefault("phase", view.rng.uniform(0, math.tau))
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


def _model_of(group: Group, other_plants: str = "") -> MeasurementModel:
    plant = plant_with_channels(PLANTS, group.channel_names)
    if plant is None or plant.measurement_model is None:
        able = " or ".join(f"`{name}`" for name, plant in PLANTS.items() if plant.measurement_model)
        raise ValueError(f"this attack needs the grid's model, so it is for the meters of the {able} map{other_plants}")
    return plant.measurement_model


def _held(reach: list[tuple[Group, str]]) -> Iterator[tuple[Group, Flags]]:
    """Each group that the attack reaches, and which of its meters."""
    for group in dict.fromkeys(group for group, _ in reach):
        yield group, np.isin(group.channel_names, [channel for other, channel in reach if other is group])


class Hidden(FalseData):
    """A change Hc, which moves the state estimate and leaves its residual as it was."""

    knows_grids: ClassVar[bool] = True
    form: Literal["dynamic", "smooth", "single"] = "dynamic"
    """A new direction for each sample, one direction throughout, or one constant change with no cosine."""
    direction: dict[int, tuple[FiniteFloat, FiniteFloat]] | None = None
    """On a grid with phasors: for some buses, how far the voltage is to move in magnitude and in angle."""

    _phasors: "HiddenPhasors | None" = None

    def on_grid(self, case: Case, reached: HeldChannels) -> "Hidden":
        from gridbench.attack_injector.attacks.hidden_phasors import HiddenPhasors  # it loads much of SciPy

        prepared = self.model_copy()
        prepared._phasors = phasors = HiddenPhasors(case, reached)
        if strangers := set(self.direction or ()) - set(case.rows):
            raise ValueError(f"direction: there is no bus {strangers.pop()}; the grid has {buses_in_words(case.rows)}")
        if self.direction is not None and not phasors.changes.nearest(self._wanted(phasors)).any():
            raise ValueError("direction: these sensors cannot move the voltages of those buses unseen")
        return prepared

    def _wanted(self, phasors: "HiddenPhasors") -> Complex:
        assert self.direction is not None
        wanted = np.array([complex(*self.direction.get(number, (0, 0))) for number in phasors.case.rows])
        return wanted * np.exp(1j * np.angle(phasors.changes.voltage_pu))

    def _on_phasors(self, phasors: "HiddenPhasors", view: View) -> Floats:
        def drawn() -> Complex:
            real, imaginary = view.rng.standard_normal((2, len(phasors.case.buses)))
            return real + 1j * imaginary

        if "wanted" not in view.shared:
            view.shared["wanted"] = drawn() if self.direction is None else self._wanted(phasors)
        sizes_pu = np.full(len(view.values), self.size) if self.form == "single" else self.wave(view)[:, 0]
        is_drawn_anew = self.form == "dynamic" and self.direction is None
        return phasors.sent(view, lambda row: (drawn() if is_drawn_anew else view.shared["wanted"], sizes_pu[row]))

    def in_words(self, wording: Wording) -> str:
        if self._phasors:
            return f"hidden false data on {wording.on}, which move the estimated voltages by {self.size:.3g} pu"
        return super().in_words(wording)

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        if self._phasors:
            return
        if self.direction is not None:
            raise ValueError("`direction` is for a grid with phasors")
        for group, held in _held(reach):
            model = _model_of(group, ", or for the phasors of one grid whose case the bench has")
            if not model.hidden_directions(held).size:
                *first, last = model.smallest_hidden_set
                raise ValueError(
                    "these meters allow no hidden attack: every change of the state shows on another meter. "
                    f"The smallest set that does is {', '.join(first)} and {last}"
                )

    def propose(self, view: View) -> Floats:
        if self._phasors:
            return self._on_phasors(self._phasors, view)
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
        elif stream.has_phasors_of_a_grid:
            yield Offer("Hidden false data", {"target": stream.group.source, "form": "smooth"})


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
