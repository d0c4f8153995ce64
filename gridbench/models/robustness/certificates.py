"""Proofs that a verdict would have been the same with more sensors lost, or with its inputs changed a little."""

import itertools
import math
from functools import cache

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.streams import sensor_channels
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.layers import Layers
from gridbench.models.detectors.network import layers_of
from gridbench.models.detectors.sessions import DetectorFailed
from gridbench.models.robustness.deletion import lead
from gridbench.models.robustness.search import Norm

CHUNK_CASES = 1024
CLOSE = 0.01  # a margin this small in single precision is worked out again in double
ROUNDING = 1e-9


@cache
def _cases(window: int, sensors: int, most: int) -> Ints:
    """Each row names up to `most` losses, as onset times sensors plus sensor. The number past the last is none."""
    rows = [
        [onset * sensors + sensor for onset, sensor in zip(onsets, lost, strict=True)]
        + [window * sensors] * (most - size)
        for size in range(1, most + 1)
        for lost in itertools.combinations(range(sensors), size)
        for onsets in itertools.product(range(window), repeat=size)
    ]
    return np.array(rows)


class Certifier:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._layers = layers_of(detector)
        self._additive = layers_of(detector, for_losses=True)
        self._sensors = sensor_channels(detector.card.channels)

    def against_losses(self, windows: Floats, verdicts: Ints, most: int) -> Flags:
        """Exact: every set of sensors and every onset of each is tried."""
        cases = _cases(windows.shape[1], len(self._sensors), most)
        is_present = ~np.isnan(windows[:, -1]) @ self._sensors.T
        held = is_present.sum(axis=1) > most  # or the verdict itself could be lost
        for row in np.flatnonzero(held):
            own = np.arange(len(self._detector.card.classes)) == verdicts[row]
            if self._additive:
                held[row] = _holds_by_sums(self._additive, windows[row : row + 1], own, cases, self._sensors)
            else:
                held[row] = self._holds_by_asking(windows[row], own, cases)
        return held

    def _holds_by_asking(self, window: Floats, own: Flags, cases: Ints) -> bool:
        for start in range(0, len(cases), CHUNK_CASES):
            chunk = cases[start : start + CHUNK_CASES]
            onsets = np.zeros((len(chunk), len(window) * len(self._sensors) + 1), bool)
            np.put_along_axis(onsets, chunk, True, axis=1)
            lost = np.logical_or.accumulate(onsets[:, :-1].reshape(len(chunk), len(window), -1), axis=1) @ self._sensors
            try:
                if not (lead(self._detector.probabilities(np.where(lost, np.nan, window)), own) > 0).all():
                    return False
            except DetectorFailed:
                return False
        return True

    def against_change(
        self, windows: Floats, verdicts: Ints, size: float, norm: Norm = "linf", unit: Floats | None = None
    ) -> Flags:
        """Sound but not complete: a verdict without this certificate may still hold."""
        layers = self._layers
        scale = self._detector.scale if unit is None else unit
        assert layers is not None
        assert scale is not None

        def reach(weights: Floats) -> tuple[Floats, Floats]:
            most = size * np.linalg.norm(weights, 1 if norm == "linf" else 2, axis=1)
            return -most, most

        held = []
        steps = np.eye(math.prod(windows.shape[1:])).reshape(-1, *windows.shape[1:]) * scale
        for window, verdict in zip(windows[:, None], verdicts, strict=True):
            inputs = layers.inputs(np.concatenate([window, window + steps]))  # which are linear in what is present
            sums = inputs @ layers.from_inputs
            bounds = layers.score_bounds(sums[:1], (sums[1:] - sums[0])[None], reach)
            centre, slopes, slack = (part - part[..., verdict, None] for part in bounds)
            held.append(np.delete(centre + reach(slopes)[1] + np.abs(slack).sum(axis=1), verdict).max() < -ROUNDING)
        return np.array(held, dtype=bool)


def _holds_by_sums(layers: Layers, window: Floats, own: Flags, cases: Ints, sensors: Flags) -> bool:
    effects = sensors.astype(float) @ layers.loss_effects(window)[0]
    effects = effects[::-1].cumsum(axis=0)[::-1]  # of a loss from each sample on
    effects = np.concatenate([*effects, np.zeros((1, effects.shape[2]))])  # the last row is no loss
    sums = layers.sums(window)
    quick = effects.astype(np.float32)
    for start in range(0, len(cases), CHUNK_CASES):
        chunk = cases[start : start + CHUNK_CASES]
        scores = layers.scores(sum((quick[column] for column in chunk.T), sums.astype(np.float32)))
        margin = scores[:, own][:, 0] - scores[:, ~own].max(axis=1)
        close = margin < CLOSE * (1 + 0.01 * np.abs(scores).max())
        if close.any() and lead(layers.scores(sums + effects[chunk[close]].sum(axis=1)), own).min() <= ROUNDING:
            return False
    return True
