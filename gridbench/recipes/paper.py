"""The task of Martinsen and others (2022): one second of the three machine speeds, from a five-second trajectory."""

from dataclasses import dataclass

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import Examples, held_out_scores
from gridbench.models.detectors.detector import Detector
from gridbench.models.training.nets import Choices, recorded, train_net
from gridbench.sim.plants.grid.engines.fast import ANGLE
from gridbench.sim.plants.ninebus.description import NINEBUS
from gridbench.sim.plants.ninebus.dynamics import PROFILES, NineBus, Profile
from gridbench.sim.plants.ninebus.events import CORRIDORS, make_event

EXAMPLES, WINDOW, SAMPLES = 18_000, 10, 51
CARD = Card(
    name="paper-ffn",
    about="The 30-input feed-forward net of Martinsen and others (2022), trained with Levenberg-Marquardt.",
    limits=(
        "It knows only isolated windows of the `paper` profile, with any fault there from the start.",
        "On a continuous stream it errs as faults begin and clear, and it takes an open line for a corridor fault.",
    ),
    channels=dict.fromkeys(["omega1", "omega2", "omega3"], "rad/s"),
    window=WINDOW,
    rate_hz=10,
    classes=NINEBUS.labels[:4],
    training={"task": "paper"},
)
FFN = Choices(net="ffn", hidden=(16, 16, 16), activation="tanh", optimizer="lm")


@dataclass(frozen=True)
class PaperData:
    examples: Examples
    angles_rad: Floats  # at each window's start

    def dataset(self) -> Dataset:
        rows = np.arange(len(self.examples))
        return Dataset(CARD, self.examples, rows, rows, rows, "trajectory", held_out=0.5)


def paper_data(
    rng: np.random.Generator,
    count: int = EXAMPLES,
    normal_share: float = 0.5,
    start_rad: Floats | None = None,
    profile: Profile = PROFILES["paper"],
    severity: float = 0.05,
) -> PaperData:
    """Each example is from a trajectory of its own."""
    plant = NineBus(profile, rng, count, start_rad)
    faulted = count - round(normal_share * count)
    labels = rng.permutation(np.r_[np.zeros(count - faulted, int), 1 + np.arange(faulted) % 3])
    faults = [make_event("corridor_fault", corridor=corridor, severity=severity) for corridor in CORRIDORS]
    for trajectory in np.flatnonzero(labels).tolist():
        plant.schedule(faults[labels[trajectory] - 1], 0, trajectory)
    first = rng.integers(SAMPLES - WINDOW + 1, size=count)
    windows = np.zeros((count, WINDOW, 3))
    angles_rad = np.zeros((count, 3))
    for sample in range(SAMPLES):
        speeds = plant.step().values[:, :3]
        inside = np.flatnonzero((first <= sample) & (sample < first + WINDOW))
        windows[inside, sample - first[inside]] = speeds[inside]
        angles_rad[first == sample] = plant.engine.state[ANGLE, first == sample]
    return PaperData(Examples.from_windows(windows, labels), angles_rad)


def remake(seed: int, effort: float) -> Detector:
    rng = np.random.default_rng(seed)
    train, test = (paper_data(rng, max(300, round(EXAMPLES * effort))).examples for _ in range(2))
    net = train_net(CARD, train, FFN, seed)
    return recorded(net, seed=seed, data=f"{len(train)} synthetic windows", held_out=held_out_scores(net, test))
