"""The two detectors that are made from a grid's case: one names its events, and the other tests for bad data."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import gammainccinv

from gridbench.core.arrays import Complex, Flags, Floats
from gridbench.core.errors import BadInput
from gridbench.core.labels import FALSE_DATA, NORMAL
from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.estimation.equations import Equations, Hypothesis, Known
from gridbench.models.detectors.estimation.fitting import LeastSquares
from gridbench.models.detectors.estimation.phasors import Phasors
from gridbench.models.detectors.estimation.settings import ESTIMATOR, RESIDUAL, Tolerances
from gridbench.models.detectors.estimation.signatures import Signatures
from gridbench.models.detectors.sessions import Assessment
from gridbench.models.functions import expit, softmax
from gridbench.sim.plants.grid.cases.case import Case, listed
from gridbench.sim.plants.grid.cases.network import bridges
from gridbench.sim.plants.grid.events import labels_of
from gridbench.sim.plants.grid.state import Grid, Switching

LEAST_RATE_HZ = 1.0
# Natural logarithms of odds. The first is a calibration, on synthetic runs.
EVENT_PENALTY = 8.0
UNLIKELY_PENALTY = 20.0  # besides that
CLEAR_LEAD = 3.0  # by which an event must win, for the sensors to tell it apart
MOST_RIVALS = 5  # that the card names for one label
FALSE_ALARM_RATE = 0.001


class CaseDetector(Detector):
    """A detector that judges each sample by how well its phasors fit the grid's equations."""

    name: str
    known: Known

    def __init__(self, grid: Grid, channels: Mapping[str, str], tolerances: Tolerances) -> None:
        """It reads those of `channels` that give phasors. Raises BadInput if they are too few."""
        names = list(channels)
        used = sorted({column for columns in Phasors(grid.case, channels).own_columns for column in columns})
        if not used:
            raise BadInput(
                f"{self.name} needs the phasors of a grid, such as bus1_voltage with bus1_angle, "
                f"and finds none among {listed(names)}"
            )
        channels = {names[column]: channels[names[column]] for column in used}
        self.phasors = Phasors(grid.case, channels)
        self._equations = equations = Equations(grid, self.phasors.measured, tolerances, self.known)
        self._fit = LeastSquares(equations)
        self._nothing_hidden = np.zeros((1, len(self.phasors)), bool)
        common = {"name": self.name, "kind": self.name, "window": 1, "rate_hz": LEAST_RATE_HZ, "any_rate": True}
        card = common | {"channels": channels, "settings": {"tolerances": tolerances.model_dump()}}
        super().__init__(Card.model_validate(card | self._own_card(grid)), scale=None)
        rounded = np.log(np.abs(equations.matrix().data) + 1e-3).round(4)  # alike on every machine
        self.sha256 = hashlib.sha256(f"{self.name} {channels}".encode() + rounded.tobytes()).hexdigest()

    def _own_card(self, grid: Grid) -> dict[str, Any]:
        raise NotImplementedError


class Estimator(CaseDetector):
    name = ESTIMATOR
    known = "loads and generators"

    def __init__(self, grid: Grid, channels: Mapping[str, str], tolerances: Tolerances) -> None:
        super().__init__(grid, channels, tolerances)
        hypotheses = self._fit.hypotheses
        self._penalties = np.array([0, *_penalties(grid.case, hypotheses)])
        classes = {name: place for place, name in enumerate(self.card.classes)}
        self._classes = np.array([0, *(classes[one.label] for one in hypotheses)])
        self._first_of_class = np.unique(self._classes, return_index=True)[1]
        self._later_of_class = np.setdiff1d(np.arange(len(self._classes)), self._first_of_class).tolist()
        self._fit_in_faults = LeastSquares(Equations(grid, self.phasors.measured, tolerances, "loads"))
        self._faults = slice(1, 1 + len(grid.case.buses))  # among the hypotheses, and in the same order in both fits
        confusions = self._confusions(grid)
        if confusions:
            examples = listed(f"{label} from {' or '.join(others[:2])}" for label, others in confusions.items())
            self.caveat = f"Its sensors cannot tell {len(confusions)} of its {len(classes)} labels apart: {examples}."
        limits = (self.caveat, *self.card.limits) if confusions else self.card.limits
        self.card = self.card.model_copy(update={"limits": limits, "training": {"cannot_tell_apart": confusions}})

    def _own_card(self, grid: Grid) -> dict[str, Any]:
        named = {NORMAL, *(one.label for one in self._fit.hypotheses)}
        return {
            "about": "Names open lines, faults and tripped generators by linear state estimation. It is not trained.",
            "classes": [label for label in labels_of(grid.case) if label in named],
            "limits": [
                "It takes one event at a time, on the case's network, with loads in roughly the case's proportions.",
                "It judges each sample alone, so it misses a fault that begins and ends between two.",
            ],
        }

    def probabilities(self, windows: Floats) -> Floats:
        return softmax(self.rough_scores(windows), axis=1)

    def rough_scores(self, windows: Floats) -> Floats:
        return self._scores(self.phasors.read(windows[:, -1]), self._nothing_hidden)[:, 0]

    def scores_without(self, windows: Floats, hidden: Flags) -> Floats:
        """Windows by views by classes. `hidden` is views by channels."""
        return self._scores(self.phasors.read(windows[:, -1]), self.phasors.needing(hidden))

    def _scores(self, phasors_pu: Complex, hidden: Flags) -> Floats:
        """The logarithm of each class's marginal likelihood, less that of the best."""
        scores = np.zeros((len(phasors_pu), len(hidden), len(self.card.classes)))
        for samples, fits in self._fit.fits(phasors_pu, hidden):
            of_hypotheses = -(fits.log_widths + self._penalties) - fits.residuals
            of_hypotheses -= of_hypotheses.max(axis=2, keepdims=True)
            self._place_faults(of_hypotheses, phasors_pu[samples], hidden)
            of_classes = of_hypotheses[..., self._first_of_class]
            for hypothesis in self._later_of_class:
                best = of_classes[..., self._classes[hypothesis]]
                np.maximum(best, of_hypotheses[..., hypothesis], out=best)
            scores[samples] = of_classes
        return scores

    def _place_faults(self, scores: Floats, phasors_pu: Complex, hidden: Flags) -> None:
        """Where a fault has won, rank the faults anew with nothing assumed of the generators, which all feed it."""
        has_fault = scores[..., self._faults].max(axis=2) == 0
        faulted = np.flatnonzero(has_fault.any(axis=1))
        for some, fits in self._fit_in_faults.fits(phasors_pu[faulted], hidden):
            ranks = (-fits.log_widths - fits.residuals)[..., self._faults]
            ranks -= ranks.max(axis=2, keepdims=True)
            rows = faulted[some]
            scores[rows, :, self._faults] = np.where(has_fault[rows, :, None], ranks, scores[rows, :, self._faults])

    def _confusions(self, grid: Grid) -> dict[str, list[str]]:
        """For each label that does not clearly win on its own noiseless readings, its rivals, the likeliest first."""
        switchings = [Switching(), *(one.switching for one in self._fit.hypotheses)]
        scores = self._scores(Signatures(grid).read(self.phasors.measured, switchings), self._nothing_hidden)[:, 0]
        classes = self.card.classes
        confusions: dict[str, list[str]] = {}
        for row in np.argsort(self._classes, kind="stable"):
            own = self._classes[row]
            close = np.flatnonzero(scores[row] > scores[row, own] - CLEAR_LEAD)
            if rivals := [classes[one] for one in close[np.argsort(-scores[row, close])] if one != own]:
                confusions.setdefault(classes[own], rivals[:MOST_RIVALS])
        return confusions


def _penalties(case: Case, hypotheses: list[Hypothesis]) -> Iterator[float]:
    """Some events must be plain to be believed, since they look like commoner things.

    The opening of the only line to a generator looks like its trip, and the trip of one of several units like a swing.
    """
    only_ways, around_island = bridges(case), set(case.branches_around(case.island))
    for one in hypotheses:
        opened, _, tripped = one.switching
        is_unlikely = opened != around_island and (len(opened) > 1 or bool(opened & only_ways))
        is_unlikely |= any(len(tripped) < len(case.units[case.generators[unit].bus]) for unit in tripped)
        yield EVENT_PENALTY + UNLIKELY_PENALTY if is_unlikely else EVENT_PENALTY


class BadDataTest(CaseDetector):
    name = RESIDUAL
    known = "nothing"

    def __init__(self, grid: Grid, channels: Mapping[str, str], tolerances: Tolerances) -> None:
        super().__init__(grid, channels, tolerances)
        self._checks = self._fit.count_checks()
        if not self._checks:
            raise BadInput(
                f"{self.name} has nothing to check, since none of these {len(self.phasors)} phasors can be worked out "
                "from the others; add PMUs, or give the plant `currents: true`"
            )
        self.threshold = 1.0
        currents = [(place, one.element) for place, one in enumerate(self.phasors.measured) if one.kind == "current"]
        self._currents = [place for place, _ in currents]
        self._usual_current_pu = self._equations.usual_current_pu[[end for _, end in currents]]

    def _own_card(self, grid: Grid) -> dict[str, Any]:
        return {
            "about": "The chi-squared test on the residual of linear state estimation, under the likeliest event.",
            "classes": [NORMAL, FALSE_DATA],
            "detects": "attacks",
            "limits": [
                "It checks phasors and generators' powers, and no frequency or speed.",
                "No change of the form Hc shows in it, nor readings that fit a state which the grid is not in.",
            ],
        }

    def probabilities(self, windows: Floats) -> Floats:
        return self.assess(windows).probabilities

    def assess(self, windows: Floats) -> Assessment:
        scores = self.scores(windows[:, -1])
        excess = np.log(np.maximum(scores, 1e-9))
        return Assessment(np.stack([expit(-excess), expit(excess)], axis=1), score=scores)

    def scores(self, values: Floats) -> Floats:
        """For each sample, the least sum of squares as a multiple of its limit."""
        phasors_pu = self.phasors.read(values)
        scores = np.zeros(len(values))
        for samples, fits in self._fit.fits(phasors_pu, self._nothing_hidden):
            if self._checks > fits.checks_lost:
                limit = gammainccinv(self._checks - fits.checks_lost, FALSE_ALARM_RATE)
                scores[samples] = np.maximum(fits.residuals[:, 0].min(axis=1), 0) / limit
        # The errors of lines and instruments are shares of the currents, which a fault makes far larger than usual.
        squares = np.nan_to_num(np.abs(phasors_pu[:, self._currents]) / self._usual_current_pu) ** 2
        return scores / np.maximum(squares.sum(axis=1) / max(len(self._currents), 1), 1)


KINDS: Mapping[str, type[Estimator | BadDataTest]] = {ESTIMATOR: Estimator, RESIDUAL: BadDataTest}
