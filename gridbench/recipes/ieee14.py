"""How the built-in 14-bus detectors are made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridbench.core.labels import FALSE_DATA, NORMAL
from gridbench.models.card import Card
from gridbench.models.detectors.fdi.base import Scorer, is_attacked
from gridbench.models.detectors.fdi.readouts import EchoStateNetwork, Mlp
from gridbench.models.detectors.fdi.spiking import DelayedFeedbackReservoir, PsdNetwork
from gridbench.models.detectors.fdi.statistical import InnovationTest, ResidualTest
from gridbench.models.training.scorers import train_scorer
from gridbench.recipes.ieee14_streams import BLOCK, AttackedStream, make_stream, tested
from gridbench.sim.plants.ieee14.description import IEEE14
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


def card_of(scorer: type[Scorer], **settings: Any) -> Card:
    return Card(
        name=f"ieee14-{scorer.kind}",
        kind=scorer.kind,
        about=f"Finds false data in the 14-bus meters. {scorer.about}",
        limits=("It knows only the synthetic 14-bus plant, and no attacker who adapts to it.",),
        channels=IEEE14.units,
        window=1,
        rate_hz=IEEE14.rate_hz,
        classes=(NORMAL, FALSE_DATA),
        detects="attacks",
        settings=settings,
    )


def three_streams(seed: int, kind: str, sizes: Sequence[float], effort: float = 1.0) -> list[AttackedStream]:
    """Independent ones to train, validate and test on. Shuffling one stream would leak its episodes into the test."""
    rng = np.random.default_rng(seed)
    return [make_stream(rng, max(3 * BLOCK, round(effort * samples)), kind, sizes) for samples in SAMPLES]


def remake(scorer: type[Scorer], seed: int, effort: float) -> Scorer:
    """On hidden attacks of 10 sigma. The innovation test learns only its threshold, from weak ones too."""
    sigmas = (1, 3, 10) if scorer is InnovationTest else (10,)
    streams = three_streams(seed, "hidden", [NOISE_PU * size for size in sigmas], effort)
    train, validation, test = (stream.recording for stream in streams)
    detector = train_scorer(scorer, card_of(scorer), train, validation, seed, effort)
    held_out = tested(detector, test) | {"accuracy_never_alarm": 1 - is_attacked(test).mean()}
    record = {
        "seed": seed,
        "data": f"{len(train)} synthetic samples",
        "attack_sigmas": sigmas,
        "held_out": held_out,
    }
    return scorer(detector.card.model_copy(update={"training": record}), detector.weights())
