"""False-data injection on the 14-bus meters."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View
from gridbench.models.detectors.detector import Detector
from gridbench.settings import Duration
from gridbench.sim.plants.ieee14 import dynamics as ieee14
from gridbench.streams import Flags, Floats, Group
from gridbench.wire.maps import IEEE14_UNITS


class FalseData(Attack):
    """Adds size times a cosine times a direction."""

    size: float = Field(ge=0)
    period_s: Duration = Field(2.0, alias="period")
    unit: Literal["channel"] = "channel"
    norm: Literal["l2"] = "l2"  # a budget for each meter would bend the change out of its direction

    def wave(self, view: View) -> Floats:
        phase = view.memory.setdefault("phase", view.rng.uniform(0, math.tau))
        return self.size * np.cos(math.tau * view.elapsed_s[:, None] / self.period_s + phase)


class Unconstrained(FalseData):
    """Normal noise on each meter, which the residual test sees."""

    def propose(self, view: View) -> Floats:
        return view.values + self.wave(view) * view.rng.standard_normal(view.values.shape)


def _held(reach: list[tuple[Group, str]]) -> Flags:
    if any(group.channel_names != list(IEEE14_UNITS) for group, _ in reach):
        raise ValueError("this attack needs the grid's model, so it is for the meters of the `ieee14` map")
    return np.isin(list(IEEE14_UNITS), [channel for _, channel in reach])


class Hidden(FalseData):
    """A change Hc, which moves the state estimate and leaves its residual as it was."""

    form: Literal["dynamic", "smooth", "single"] = "dynamic"
    """A new direction for each sample, one direction throughout, or one constant change with no cosine."""

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        if not ieee14.hidden_directions(_held(reach)).size:
            raise ValueError(
                "these meters allow no hidden attack: every change of the state shows on another meter. "
                "The smallest set that does is inj7, inj8 and flow7-8"
            )

    def propose(self, view: View) -> Floats:
        if "basis" not in view.memory:
            basis = ieee14.hidden_directions(view.targeted[0])
            view.memory["basis"] = basis * math.sqrt(basis.any(axis=1).sum() / basis.shape[1])
        draw = view.rng.standard_normal((len(view.values), view.memory["basis"].shape[1]))
        draw = draw if self.form == "dynamic" else view.memory.setdefault("draw", draw[:1])
        return view.values + (self.size if self.form == "single" else self.wave(view)) * (draw @ view.memory["basis"].T)


class LoadShaped(FalseData):
    """As if all loads moved together by the share `size`. It is hidden, and each sample alone looks plausible."""

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        needed = np.abs(ieee14.readings_pu(ieee14.LOAD_PU)) > 1e-9
        if lacking := np.array(list(IEEE14_UNITS))[needed & ~_held(reach)].tolist():
            raise ValueError(f"these meters allow no hidden attack of this shape: it also needs {', '.join(lacking)}")

    def propose(self, view: View) -> Floats:
        draw = view.rng.standard_normal((len(view.values), 1))
        return view.values + self.wave(view) * draw * ieee14.readings_pu(ieee14.LOAD_PU)
