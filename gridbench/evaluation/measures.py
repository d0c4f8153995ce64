"""What `evaluate` measures of one detector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gridbench.attack_injector.probe import ERROR_BOUNDS, RANDOM, Probe, ProbeOutcome, stable
from gridbench.core.arrays import Floats
from gridbench.core.progress import track
from gridbench.models.data.dataset import Dataset
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.network import layers_of
from gridbench.models.robustness import deletion
from gridbench.models.robustness.certificates import Certifier
from gridbench.scoring.intervals import interval

SIZES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)
LEAST_CLUSTERS = 20
SLACK = 0.01
LOSS_LIMIT_S = 0.05
BOUNDLESS = 30.0

Results = dict[str, dict[str, Any]]  # what `Evaluation.result` gives, by model


class Evaluation:
    """One detector under every attack, at every size."""

    def __init__(
        self,
        name: str,
        detector: Detector,
        dataset: Dataset,
        unit: Floats,
        sizes: Sequence[float],
        count: int,
        seed: int,
        alpha: float,
        signed: bool,
    ) -> None:
        rows = np.sort(np.random.default_rng(seed).permutation(len(dataset.examples))[:count])
        self.name = name
        self.rows = rows
        self.sizes = [0.0, *sorted(set(sizes) - {0})]
        self._shift = (alpha, signed)
        dataset = dataset.subset(rows)
        few_parts = dataset.parts.max() + 1 < LEAST_CLUSTERS
        self._clusters = np.arange(len(rows)) * LEAST_CLUSTERS // len(rows) if few_parts else dataset.parts
        self.probe = Probe(detector, dataset.examples, seed, unit)
        self.attacks = [*RANDOM, *(("gradient", "iterated") if detector.differentiable else ()), "query"]
        cases = [(attack, size) for attack in self.attacks for size in self.sizes]
        self.outcomes = {case: self.probe.under(*case) for case in track(cases, f"Attacking {name}")}
        self.baseline = float(np.mean(self.probe.labels != np.bincount(self.probe.labels).argmax()))

    def worst(self, size: float) -> Any:
        """The examples that any aimed attack, up to this size, gets wrong."""
        aimed = [o.wrong for (attack, at), o in self.outcomes.items() if at <= size and attack not in RANDOM]
        return np.any(aimed, axis=0)

    def measures(self, outcome: ProbeOutcome) -> dict[str, Any]:
        steady = stable(outcome.before, outcome.after, *self._shift)
        return {
            "misclassification": outcome.misclassification,
            "misclassification_95": interval(outcome.wrong, self._clusters),
            "sop": steady.mean(),
            "sop_95": interval(steady, self._clusters),
            "mean_error": outcome.mean_error,
            "rmse": outcome.rmse,
            "errors_within": dict(zip(ERROR_BOUNDS, outcome.within(), strict=True)),
        }

    def sanity(self) -> dict[str, bool]:
        """Signs that the gradients show the way. If one fails, they are masked, and the aimed figures are too kind."""
        if not self.probe.detector.differentiable:
            return {}
        harm = {a: np.array([self.outcomes[a, size].misclassification for size in self.sizes]) for a in self.attacks}
        inputs = math.sqrt(self.probe.windows[0].size)
        random = np.array([self.probe.under("normal", size / inputs).misclassification for size in self.sizes])
        return {
            "Iterating does no less harm than one step": all(harm["iterated"] >= harm["gradient"] - SLACK),
            "Gradients do no less harm than queries": all(harm["iterated"] >= harm["query"] - SLACK),
            "Gradients do no less harm than noise of the same length": all(harm["iterated"] >= random - SLACK),
            "A larger size does no less harm": all(np.diff(harm["iterated"]) >= -SLACK),
            "An unbounded attack always succeeds": self.probe.under("iterated", BOUNDLESS).misclassification > 0.95,
            "The gradient is not zero": bool(self.probe.change("gradient", 1).any(axis=(1, 2)).mean() > 0.95),
        }

    def certified(self) -> list[float] | None:
        """The accuracy that no change of each length can lower."""
        probe = self.probe
        right = ~self.outcomes["normal", 0.0].wrong
        if layers_of(probe.detector) is None:
            return None
        certifier = Certifier(probe.detector)
        rows = np.flatnonzero(right)
        shares = []
        for size in track(self.sizes, "Certifying"):
            if size:
                rows = rows[certifier.against_change(probe.windows[rows], probe.labels[rows], size, "l2", probe.unit)]
            shares.append(len(rows) / len(right))
        return shares

    def under_losses(self, most: int) -> list[float]:
        """The accuracy with the worst channels deleted: what is proved, and what was not broken."""
        probe = self.probe
        wanted = np.arange(len(probe.detector.card.classes)) != probe.labels[:, None]
        status = deletion.exact(probe.detector, probe.windows, wanted, most, LOSS_LIMIT_S).status
        return [float(np.mean(status == deletion.SAFE)), float(np.mean(status != deletion.BROKEN))]

    def result(self) -> dict[str, Any]:
        return {
            "examples": len(self.rows),
            "has_gradients": self.probe.detector.differentiable,
            "sizes": self.sizes,
            "unit": dict(zip(self.probe.detector.card.channels, self.probe.unit, strict=True)),
            "baseline_misclassification": self.baseline,
            "attacks": {a: [self.measures(self.outcomes[a, size]) for size in self.sizes] for a in self.attacks},
            "worst_misclassification": [self.worst(size).mean() for size in self.sizes],
            "certified_accuracy": self.certified(),
            "accuracy_with_losses": {k: self.under_losses(k) for k in (1, 2) if k < self.probe.windows.shape[2]},
            "sanity": self.sanity(),
        }

    def weakest_points(self) -> list[list[Any]]:
        """For each example, the smallest size at which an attack made it wrong, and that attack."""
        cases = sorted(self.outcomes, key=lambda case: case[1])
        wrong: Any = np.array([self.outcomes[case].wrong for case in cases])
        classes = self.probe.detector.card.classes
        rows = []
        for row, label, first, broken in zip(self.rows, self.probe.labels, wrong.argmax(0), wrong.any(0), strict=True):
            attack, size = cases[first] if broken else ("", "")
            rows.append([self.name, row, classes[label], "none" if size == 0 else attack, size])
        return rows
