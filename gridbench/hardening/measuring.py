"""Measures a model and its hardened detector on the same held-out windows."""

from collections import Counter
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.labels import NORMAL
from gridbench.core.zones import Parties
from gridbench.hardening.additions import twins, unread_sensors
from gridbench.hardening.material import Material
from gridbench.hardening.proofs import Proofs
from gridbench.hardening.result import Addition, Figures, UnprovedLabel, UnprovedPair
from gridbench.hardening.worst_attack import OneSensorSearch
from gridbench.models.detectors.hardened import HardenedDetector
from gridbench.models.robustness.guard import Guard, GuardedDetector

VIEWS, LEAST_WINDOWS, MOST_WINDOWS = 400_000, 600, 5000
LEAST_QUICK_WINDOWS = 60
ATTACKED_BARE, ATTACKED_VIEWS, LEAST_ATTACKED = 100, 350, 6  # a guarded verdict costs a view for each party
NAMED_PAIRS = 5
SMALLEST_GAIN = 0.001  # for which a sensor is worth naming
CURRENT_ANGLE_UNIT_RAD = 0.05


class HeldOutTest:
    def __init__(
        self,
        detector: HardenedDetector,
        parties: Parties,
        material: Material,
        effort: float,
        rng: np.random.Generator,
    ) -> None:
        self._detector, self._material, self._effort, self._rng = detector, material, effort, rng
        self._parties, self._names = parties, list(parties)
        self._guarded = GuardedDetector(detector, Guard(), parties)
        wanted = np.clip(VIEWS // Guard().view_count(len(parties)), LEAST_WINDOWS, MOST_WINDOWS)
        rows = np.sort(rng.permutation(len(material.held_out))[: max(LEAST_QUICK_WINDOWS, round(effort * wanted))])
        self._wide_windows, self._labels = material.held_out.windows(rows), material.held_out.labels[rows]
        self._windows: Floats = self._wide_windows[..., : len(detector.card.channels)]
        self._proofs = Proofs.of(self._guarded, self._windows, self._labels, "Proving")

    def figures(self, takes_missing: bool, is_steered: bool) -> dict[str, Any]:
        """`takes_missing` says that the model answers with a sensor missing. If not, nothing of it can be proved."""
        classes = self._detector.card.classes
        return {
            "windows": len(self._labels),
            "misclassification_always_normal": np.mean(self._labels != classes.index(NORMAL)),
            "before": self._before(takes_missing, is_steered),
            "after": self._after(is_steered),
            "unproved_labels": self._unproved_labels(),
            "unproved_pairs": [self._unproved_pair(view) for view in self._proofs.weakest_pairs(NAMED_PAIRS)],
            "untested_classes": [name for place, name in enumerate(classes) if place not in self._labels],
            "best_addition": self._best_addition(),
        }

    def _before(self, takes_missing: bool, is_steered: bool) -> Figures:
        model, proved_right = self._detector.model, 0.0
        if takes_missing:
            guarded = GuardedDetector(model, Guard(), self._parties)
            proved_right = Proofs.of(
                guarded, self._windows, self._labels, "Proving the model as it is"
            ).is_proved.mean()
        search = OneSensorSearch(model, self._windows, self._labels, self._unit(), is_steered, self._rng)
        worst = search.worst(self._guarded.parties, max(LEAST_ATTACKED, round(self._effort * ATTACKED_BARE)))
        return Figures(
            misclassification=search.is_wrong.mean(),
            proved_right=proved_right,
            misclassification_under_attack=worst.wrong,
            attacked=self._names[worst.party],
        )

    def _after(self, is_steered: bool) -> Figures:
        search = OneSensorSearch(self._guarded, self._windows, self._labels, self._unit(), is_steered, self._rng)
        count = max(LEAST_ATTACKED, round(self._effort * ATTACKED_VIEWS / len(self._names)))
        worst = search.worst(self._guarded.parties, count, self._proofs.exposed)
        return Figures(
            misclassification=search.is_wrong.mean(),
            proved_right=self._proofs.is_proved.mean(),
            misclassification_under_attack=worst.wrong,
            attacked=self._names[worst.party],
        )

    def _unit(self) -> Floats:
        """Half of each channel's range while the plant is normal."""
        encoding = self._detector.filler.encoding
        unit: Floats = encoding.scale[np.argsort(encoding.channels)]
        unit[encoding.columns.current_angles] = CURRENT_ANGLE_UNIT_RAD
        return unit

    def _unproved_labels(self) -> list[UnprovedLabel]:
        """Those with the most unproved windows come first."""
        classes, totals = self._detector.card.classes, Counter(self._labels.tolist())
        return [
            UnprovedLabel(label=classes[place], windows=totals[place], unproved=count / totals[place])
            for place, count in Counter(self._labels[~self._proofs.is_proved].tolist()).most_common()
        ]

    def _unproved_pair(self, view: int) -> UnprovedPair:
        failed: Ints = self._labels[~self._proofs.holds[:, view]]
        return UnprovedPair(
            hidden=[self._names[party] for party in np.flatnonzero(self._proofs.hidden[view])],
            unproved=len(failed) / len(self._labels),
            mostly=self._detector.card.classes[np.bincount(failed).argmax()],
        )

    def _best_addition(self) -> Addition | None:
        proofs = self._proofs
        unread = unread_sensors(
            self._detector, self._guarded.parties, proofs, self._material, self._wide_windows, self._labels
        )
        # Among equals, a sensor that the plant already has comes first.
        best = max([*unread, *twins(proofs, self._names)], key=lambda addition: addition.proved_right)
        return best if best.proved_right >= proofs.is_proved.mean() + SMALLEST_GAIN else None
