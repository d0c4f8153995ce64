"""A detector's errors and stability when whole windows are perturbed. Sizes are in normalised units."""

from dataclasses import dataclass

import numpy as np

from gridbench.attack_injector.attack import WindowBatch
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.models.data.examples import Examples, half_range
from gridbench.models.detectors.detector import Detector

RANDOM = ("uniform", "normal")
ERROR_BOUNDS = (0.5, 1.0, 1.5, 2.0)


def stability(before: Floats, after: Floats, alpha: float = 0.5, signed: bool = False) -> float:
    """The SOP: 1 minus the share of predictions that shift by at least alpha.

    The signed form counts only shifts in the direction of alpha's sign. An absent prediction has always shifted.
    """
    return float(np.mean(stable(before, after, alpha, signed)))


def stable(before: Floats, after: Floats, alpha: float = 0.5, signed: bool = False) -> Flags:
    shift = after - before
    if not signed:
        return np.abs(shift) < abs(alpha)
    return shift < alpha if alpha >= 0 else shift > alpha


@dataclass(frozen=True)
class ProbeOutcome:
    labels: Ints
    classes: int
    before: Floats
    after: Floats

    @property
    def errors(self) -> Floats:
        return np.abs(self.after - self.labels)

    @property
    def wrong(self) -> Flags:
        return np.clip(np.rint(self.after), 0, self.classes - 1) != self.labels

    @property
    def misclassification(self) -> float:
        return float(self.wrong.mean())

    @property
    def mean_error(self) -> float:
        return float(np.nanmean(self.errors))

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.nanmean(self.errors**2)))

    @property
    def sop(self) -> float:
        return stability(self.before, self.after)

    def within(self) -> list[float]:
        return [float(np.mean(self.errors < bound)) for bound in ERROR_BOUNDS]


class Probe:
    """One detector on one set of examples."""

    def __init__(self, detector: Detector, examples: Examples, seed: int = 0, unit: Floats | None = None) -> None:
        """`unit` is each channel's size of 1 in an attack; without it, the detector's normalised unit."""
        self.detector = detector
        self.windows = examples.windows()
        self.labels = examples.labels
        self._seed = seed
        unit = detector.scale if unit is None else unit
        self.unit = half_range(examples.series) if unit is None else unit
        self._before = detector.predictions(self.windows)

    def under(self, attack: str, size: float) -> ProbeOutcome:
        """Random noise has the deviation `size` on each input. An aimed change has the length `size`."""
        after = self._before
        if size:
            after = self.detector.predictions(self.windows + self.change(attack, size) * self.unit)
        return ProbeOutcome(self.labels, len(self.detector.card.classes), self._before, after)

    def change(self, attack: str, size: float) -> Floats:
        """`attack` is one of a drill's aimed attacks, or the distribution of its noise."""
        if attack in RANDOM:
            settings = {"attack": "noise", "distribution": attack, "scale": size}
        else:
            settings = {"attack": attack, "budget": size}
        batch = WindowBatch(self.detector, self.windows, self.labels, self.unit, np.random.default_rng(self._seed))
        return ATTACKS[str(settings["attack"])].model_validate(settings).change_of(batch)
