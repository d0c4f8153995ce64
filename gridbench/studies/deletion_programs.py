"""The attack of Ozdagli, Barreto and Koutsoukos (2020): one mixed-integer program for each activation pattern."""

import itertools

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from gridbench.core.arrays import Flags, Floats
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.models.detectors.layers import Layers
from gridbench.models.detectors.network import NetworkDetector, layers_of
from gridbench.models.robustness.deletion import BROKEN, SAFE, UNDECIDED, Deletions, lead


def by_clauses(
    detector: NetworkDetector, windows: Floats, wanted: Flags, most: int, cap: int | None = None
) -> Deletions:
    """Stops at the first pattern that works. With fewer patterns than there are, a failure is undecided."""
    layers = layers_of(detector, for_losses=True)
    architecture = detector.architecture
    if (
        layers is None
        or len(architecture.hidden) != 1
        or architecture.activation != "relu"
        or architecture.cascade
        or wanted.shape[1] != 2
    ):
        raise BadInput("the paper's attack is for one layer of ReLU units and two classes")
    patterns = 2 ** architecture.hidden[0]
    status = np.full(len(windows), SAFE if cap is None or cap >= patterns else UNDECIDED)
    deleted = np.zeros((len(windows), windows.shape[2]), bool)
    for row in track(range(len(windows)), "The paper's attack"):
        sums = layers.sums(windows[row : row + 1])
        effects = layers.loss_effects(windows[row : row + 1])[0].sum(axis=0)
        if lead(layers.scores(sums), wanted[row])[0] > 0:
            status[row] = BROKEN
            continue
        for pattern in itertools.islice(itertools.product((1.0, 0.0), repeat=architecture.hidden[0]), cap):
            chosen = _best_within(layers, sums[0], effects, np.array(pattern), wanted[row], most)
            if chosen is not None and lead(layers.scores(sums + chosen @ effects), wanted[row])[0] > 0:
                status[row], deleted[row] = BROKEN, chosen
                break
    return Deletions(status, deleted)


def _best_within(layers: Layers, sums: Floats, effects: Floats, on: Floats, wanted: Flags, most: int) -> Flags | None:
    """With each unit held on or off the net is linear. None if no deletion gives that pattern."""
    side = 2 * on - 1
    gain = on * (layers.onward[0] @ np.where(wanted, 1.0, -1.0))
    constraints = [
        LinearConstraint((effects * side).T, lb=-side * (sums + layers.biases[0])),
        LinearConstraint(np.ones(len(effects)), ub=most),
    ]
    result = milp(
        -effects @ gain, constraints=constraints, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 0}
    )
    return None if result.x is None else result.x > 0.5
