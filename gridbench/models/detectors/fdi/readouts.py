"""The two detectors of continuous values: an MLP on single samples, and an echo state network."""

from functools import cached_property

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.recording import Recording
from gridbench.models.detectors.architecture import Architecture
from gridbench.models.detectors.detector import Weights
from gridbench.models.detectors.fdi.base import Scorer, State, is_attacked
from gridbench.models.detectors.layers import Layers

READOUT, HIDDEN = "readout/", (64, 32)
UNITS, DENSITY, RADIUS, LEAK, RIDGE = 200, 0.1, 0.9, 0.5, 10.0


def reservoir(rng: np.random.Generator, units: int, radius: float, density: float = 1.0) -> Floats:
    weights = rng.uniform(-1, 1, (units, units)) * (rng.random((units, units)) < density)
    return weights * radius / np.abs(np.linalg.eigvals(weights)).max()


class Mlp(Scorer):
    kind = "mlp"
    about = "An MLP on each sample alone."
    training_noise = 0.0

    def features(self, standard: Floats, state: State) -> Floats:
        return standard

    @cached_property
    def _readout(self) -> Layers:
        own = {name.removeprefix(READOUT): array for name, array in self.arrays.items() if name.startswith(READOUT)}
        return Layers(Architecture(hidden=HIDDEN), own, window=1, channels=len(own["centre"]), classes=2)

    def score(self, standard: Floats, state: State) -> Floats:
        scores = self._readout.scores(self._readout.sums(self.features(standard, state)[:, None]))
        return scores[:, 1] - scores[:, 0]


class EchoStateNetwork(Scorer):
    kind = "esn"
    about = "An echo state network, with a ridge readout on its states and their squares: the attack has no mean."

    @staticmethod
    def _states(standard: Floats, state: State, inward: Floats, within: Floats) -> Floats:
        states = standard @ inward
        now = state.get("reservoir", np.zeros(UNITS))
        for row in states:
            row[:] = now = (1 - LEAK) * now + LEAK * np.tanh(row + within @ now)
        state["reservoir"] = now
        return np.hstack([states, states**2])

    def learn(self, train: Recording, rng: np.random.Generator, effort: float) -> Weights:
        meters = len(self.card.channels)
        inward = rng.uniform(-1, 1, (meters, UNITS)) * 0.5 / np.sqrt(meters)
        within = reservoir(rng, UNITS, RADIUS, DENSITY).astype(np.float32)
        states = self._states(self.standard(train.values[0], {}), {}, inward, within.astype(np.float64))
        mean = states.mean(axis=0)
        spread = states.std(axis=0)
        states = (states - mean) / spread
        outward = np.linalg.solve(states.T @ states + RIDGE * np.eye(2 * UNITS), states.T @ is_attacked(train)) / spread
        return {"inward": inward, "within": within, "outward": outward, "offset": np.array([mean @ outward])}

    def score(self, standard: Floats, state: State) -> Floats:
        return (
            self._states(standard, state, self.arrays["inward"], self.arrays["within"]) @ self.arrays["outward"]
            - self.arrays["offset"]
        )
