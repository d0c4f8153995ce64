"""How the built-in 14-bus detectors are made."""

from collections.abc import Sequence

import numpy as np

from gridbench.models.detectors.fdi.base import Scorer
from gridbench.models.detectors.fdi.readouts import EchoStateNetwork, Mlp
from gridbench.models.detectors.fdi.spiking import DelayedFeedbackReservoir, PsdNetwork
from gridbench.models.detectors.fdi.statistical import InnovationTest, ResidualTest
from gridbench.recipes.ieee14_streams import BLOCK, Stream, make_stream, scores_of
from gridbench.sim.plants.ieee14.dynamics import NOISE_PU

SCORERS: tuple[type[Scorer], ...] = (
    ResidualTest,
    PsdNetwork,
    Mlp,
    DelayedFeedbackReservoir,
    EchoStateNetwork,
    InnovationTest,
)
SAMPLES = (10_000, 5000, 5000)


def three_streams(seed: int, kind: str, sizes: Sequence[float], effort: float = 1.0) -> list[Stream]:
    """Independent ones to train, validate and test on. Shuffling one stream would leak its episodes into the test."""
    rng = np.random.default_rng(seed)
    return [make_stream(rng, max(3 * BLOCK, round(effort * samples)), kind, sizes) for samples in SAMPLES]


def remake(scorer: type[Scorer], seed: int, effort: float) -> Scorer:
    """On hidden attacks of 10 sigma. The innovation test learns only its threshold, from weak ones too."""
    sigmas = (1, 3, 10) if scorer is InnovationTest else (10,)
    train, validation, test = three_streams(seed, "hidden", [NOISE_PU * size for size in sigmas], effort)
    detector = scorer.trained(train, validation, seed, effort)
    held_out = scores_of(detector.alarms(test.values), test.attacked) | {
        "accuracy_never_alarm": 1 - test.attacked.mean()
    }
    record = {
        "seed": seed,
        "data": f"{len(train.values)} synthetic samples",
        "attack_sigmas": sigmas,
        "held_out": held_out,
    }
    return scorer(detector.card.model_copy(update={"training": record}), detector.weights())
