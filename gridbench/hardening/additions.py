"""What one more sensor would add to the share of verdicts that are proved right."""

from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.labels import NORMAL
from gridbench.core.progress import track
from gridbench.core.streams import sensor_channels, sensors_of
from gridbench.hardening.answers import Answering
from gridbench.hardening.material import Material
from gridbench.hardening.proofs import Proofs
from gridbench.hardening.result import Addition
from gridbench.hardening.training import encoding_for
from gridbench.models.detectors.hardened import HardenedDetector

WEAKEST_PAIRS, TRIED_SENSORS = 6, 3
FITTED_SAMPLES = 10_000
RIDGE = 1e-6


def twins(proofs: Proofs, names: Sequence[str]) -> list[Addition]:
    """With a second sensor that reads the same, a view that hides one of the two loses nothing by that.

    So the pairs with that party drop out. Hiding both is the view that hides the party alone, which stays.
    """
    is_single = proofs.hidden.sum(axis=1) == 1
    shares = [proofs.holds[:, is_single | ~hides].all(axis=1).mean() for hides in proofs.hidden.T]
    return [Addition(sensor=name, kind="second", proved_right=share) for name, share in zip(names, shares, strict=True)]


def unread_sensors(
    detector: HardenedDetector, parties: Flags, proofs: Proofs, material: Material, windows: Floats, labels: Ints
) -> list[Addition]:
    """Judge the weakest pairs again, with their values fitted by least squares to the rest and one more sensor.

    `windows` are the held-out ones, with all the material's channels. A trained filler would do better than this fit.
    """
    own = len(detector.card.channels)
    read = set(sensors_of(detector.card.channels))
    sensors = zip(sensors_of(material.channels), sensor_channels(material.channels), strict=True)
    unread = {name: channels for name, channels in sensors if name not in read}
    views = proofs.weakest_pairs(WEAKEST_PAIRS)
    if not unread or not len(views):
        return []
    fit, judge = _LinearFit(material, detector.card.classes.index(NORMAL)), Answering(detector)
    is_own = np.arange(len(material.channels)) < own
    hidden = np.pad(proofs.hidden[views] @ parties, ((0, 0), (0, len(is_own) - own)))
    misses = {name: fit.miss(is_own & ~hidden[0] | channels, hidden[0]) for name, channels in unread.items()}
    additions = []
    for name in track(sorted(unread, key=misses.__getitem__)[:TRIED_SENSORS], "Trying other sensors"):
        holds = proofs.holds.copy()
        for view, lost in zip(views, hidden, strict=True):
            answers = judge.probabilities(fit.filled(windows, is_own & ~lost | unread[name], lost)[..., :own])
            is_right = (answers.argmax(axis=1) == labels) & np.isfinite(answers).all(axis=1)
            if is_right.sum() > holds[:, view].sum():  # one way of filling must serve all windows
                holds[:, view] = is_right
        additions.append(Addition(sensor=name, kind="unread", proved_right=holds.all(axis=1).mean()))
    return additions


class _LinearFit:
    """Fits some channels of a sample to some others, in the features that a filler uses."""

    def __init__(self, material: Material, normal: int) -> None:
        learnt = material.learnt
        self._encoding = encoding_for(material.channels, learnt, normal)
        self._samples = learnt.series[learnt.ends[:: 1 + len(learnt) // FITTED_SAMPLES]]

    def miss(self, shown: Flags, lost: Flags) -> float:
        return self._solved(shown, lost)[1]

    def filled(self, windows: Floats, shown: Flags, lost: Flags) -> Floats:
        encoding = self._encoding
        inputs, reference_rad = self._inputs(windows, shown)
        features = np.zeros(windows.shape)
        features[..., lost[encoding.channels]] = inputs @ self._solved(shown, lost)[0]
        return np.where(lost, encoding.decode(np, features, reference_rad), windows)

    def _solved(self, shown: Flags, lost: Flags) -> tuple[Floats, float]:
        """Return the weights, and the mean squared error that they leave."""
        inputs, reference_rad = self._inputs(self._samples, shown)
        wanted = self._encoding.encode(np, self._samples, reference_rad).features[:, lost[self._encoding.channels]]
        squares = inputs.T @ inputs + RIDGE * len(inputs) * np.eye(inputs.shape[1])
        weights = np.linalg.solve(squares, inputs.T @ wanted)
        return weights, float(np.mean((inputs @ weights - wanted) ** 2))

    def _inputs(self, readings: Floats, shown: Flags) -> tuple[Floats, Floats]:
        encoded = self._encoding.encode(np, np.where(shown, readings, np.nan))
        features = encoded.features[..., shown[self._encoding.channels]]
        return np.concatenate([features, np.ones((*features.shape[:-1], 1))], axis=-1), encoded.reference_rad
