"""A grid whose readings are linear in its bus angles, as a state estimator sees it."""

from dataclasses import dataclass

import numpy as np

from gridbench.core.arrays import Flags, Floats


@dataclass(frozen=True)
class MeasurementModel:
    matrix: Floats  # H: readings = H @ the angles of every bus but the first
    noise_pu: float
    nominal_pu: Floats  # the readings at nominal load
    smallest_hidden_set: tuple[str, ...]  # the fewest meters that allow a hidden attack

    def estimate(self, readings: Floats) -> tuple[Floats, float, int]:
        """Weighted least squares on the readings that are present: the angles, the residual J, and its freedom."""
        present = ~np.isnan(readings)
        weighted = self.matrix[present] / self.noise_pu
        target = readings[present] / self.noise_pu
        angles_rad, _, rank, _ = np.linalg.lstsq(weighted, target)
        residual = float(np.sum((target - weighted @ angles_rad) ** 2))
        return np.asarray(angles_rad, np.float64), residual, int(present.sum() - rank)

    def hidden_directions(self, held: Flags) -> Floats:
        """An orthonormal basis of the changes Hc that leave every meter outside `held` alone. It may be empty."""
        _, values, vectors = np.linalg.svd(self.matrix * ~held[:, None])
        return np.linalg.qr(self.matrix @ vectors[values < 1e-9].T)[0] * held[:, None]
