"""The two detectors of continuous values: an MLP on single samples, and an echo state network."""

import numpy as np

from gridbench.models.card import Card
from gridbench.models.detectors.detector import Weights
from gridbench.models.detectors.fdi.base import Scorer, State
from gridbench.recipes.ieee14_streams import Stream
from gridbench.streams import NORMAL, Floats

READOUT = "readout/"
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

    def learn(self, train: Stream, rng: np.random.Generator, effort: float) -> Weights:
        from gridbench.models.training.defences import standardised
        from gridbench.models.training.descent import Examples
        from gridbench.models.training.nets import Choices, train_net

        features = self.features(self.standard(train.values, {}), {})
        examples = Examples.from_windows(features[:, None], train.attacked.astype(np.int64))
        names = {f"feature{index}": "" for index in range(features.shape[1])}
        card = Card(name="readout", channels=names, window=1, rate_hz=10, classes=(NORMAL, "false_data"))
        choices = Choices(hidden=(64, 32), batch=250, epochs=25, noise=self.training_noise)
        net = train_net(card, examples, choices, int(rng.integers(2**31)), scaling=standardised(examples))
        return {READOUT + name: array for name, array in net.weights().items()}

    def score(self, standard: Floats, state: State) -> Floats:
        signal = (self.features(standard, state) - self.w[f"{READOUT}centre"]) / self.w[f"{READOUT}scale"]
        for layer in range(3):
            signal = np.maximum(signal, 0) if layer else signal
            signal = signal @ self.w[f"{READOUT}layers.{layer}.weight"].T + self.w[f"{READOUT}layers.{layer}.bias"]
        return signal[:, 1] - signal[:, 0]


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

    def learn(self, train: Stream, rng: np.random.Generator, effort: float) -> Weights:
        meters = train.values.shape[1]
        inward = rng.uniform(-1, 1, (meters, UNITS)) * 0.5 / np.sqrt(meters)
        within = reservoir(rng, UNITS, RADIUS, DENSITY).astype(np.float32)
        states = self._states(self.standard(train.values, {}), {}, inward, within.astype(np.float64))
        mean = states.mean(axis=0)
        spread = states.std(axis=0)
        states = (states - mean) / spread
        outward = np.linalg.solve(states.T @ states + RIDGE * np.eye(2 * UNITS), states.T @ train.attacked) / spread
        return {"inward": inward, "within": within, "outward": outward, "offset": np.array([mean @ outward])}

    def score(self, standard: Floats, state: State) -> Floats:
        return self._states(standard, state, self.w["inward"], self.w["within"]) @ self.w["outward"] - self.w["offset"]
