"""The baseline that a net on a grid has to beat: the estimator, on the same channels and the same runs."""

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.recording import Recording
from gridbench.models.card import Card
from gridbench.models.data.examples import predictions
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.models.detectors.estimation.detectors import Estimator
from gridbench.models.detectors.estimation.settings import Tolerances
from gridbench.sim.plants.description import PlantDescription
from gridbench.sim.plants.grid.description import GridDescription


def estimators_scores(plant: PlantDescription, card: Card, runs: Recording) -> dict[str, float]:
    """Empty unless the net reads a grid's phasors. A label that has no class counts as wrong."""
    if not isinstance(plant, GridDescription):
        return {}
    try:
        estimator = Estimator(plant.grid, card.channels, Tolerances())
    except BadInput:
        return {}
    labels = tuple(dict.fromkeys([*estimator.card.classes, *plant.labels]))
    examples = of_simulated_runs(runs, estimator.card.model_copy(update={"classes": labels})).examples
    wrong = predictions(estimator, examples) != examples.labels
    return {"misclassification_estimator": round(float(np.mean(wrong)), 6)}
