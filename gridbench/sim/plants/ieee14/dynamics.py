"""The IEEE 14-bus grid as a DC power flow on 100 MVA: its 34 meters and its moving loads."""

import math

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.labels import NORMAL
from gridbench.sim.plants.simulation import Sample, Simulation

BUSES = 14
NOISE_PU = 0.01
DAY_SAMPLES = 1440  # one sample is a minute of the grid's time
BRANCHES = (
    (1, 2), (1, 5), (2, 3), (2, 4), (2, 5), (3, 4), (4, 5), (4, 7), (4, 9), (5, 6),
    (6, 11), (6, 12), (6, 13), (7, 8), (7, 9), (9, 10), (9, 14), (10, 11), (12, 13), (13, 14),
)  # fmt: skip
# In the order of BRANCHES. A transformer's is multiplied by its tap ratio.
REACTANCE_PU = np.array([
    0.05917, 0.22304, 0.19797, 0.17632, 0.17388, 0.17103, 0.04211, 0.20912 * 0.978, 0.55618 * 0.969, 0.25202 * 0.932,
    0.1989, 0.25581, 0.13027, 0.17615, 0.11001, 0.0845, 0.27038, 0.19207, 0.19988, 0.34802,
])  # fmt: skip
LOAD_PU = np.array([0, 21.7, 94.2, 47.8, 7.6, 11.2, 0, 0, 29.5, 9.0, 3.5, 6.1, 13.5, 14.9]) / 100
BUS_2_SHARE = 40 / 259  # of the total load; bus 1 supplies the rest

INCIDENCE = np.array([np.eye(BUSES)[first - 1] - np.eye(BUSES)[second - 1] for first, second in BRANCHES])
_FLOWS = INCIDENCE / REACTANCE_PU[:, None]
H = np.vstack([INCIDENCE.T @ _FLOWS, _FLOWS])[:, 1:]  # readings = H @ the angles of buses 2 to 14
_ANGLES = np.linalg.inv(H[1:BUSES])


def readings_pu(load_pu: Floats) -> Floats:
    """Without noise: 14 injections, then 20 flows."""
    injection = -load_pu + np.eye(BUSES)[1] * BUS_2_SHARE * load_pu.sum()
    return H @ (_ANGLES @ injection[1:])


class Ieee14(Simulation):
    """Loads follow a daily wave, a drift that they share, and one of their own each."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._phase = rng.uniform(0, math.tau)
        self._index = 0
        self._spread = np.r_[0.03, np.full(BUSES, 0.02)]
        self._keep = np.exp(-1 / np.r_[60, np.full(BUSES, 30)])
        self._drift = self._spread * rng.standard_normal(1 + BUSES)

    def step(self) -> Sample:
        kick = self._spread * np.sqrt(1 - self._keep**2) * self._rng.standard_normal(1 + BUSES)
        self._drift, self._index = self._keep * self._drift + kick, self._index + 1
        wave = 0.15 * math.sin(math.tau * self._index / DAY_SAMPLES + self._phase)
        load_pu = LOAD_PU * (1 + wave + self._drift[0] + self._drift[1:])
        values = readings_pu(load_pu) + self._rng.normal(0, NOISE_PU, len(H))
        return Sample(values[None], np.array([NORMAL], dtype=object), np.zeros(1))
