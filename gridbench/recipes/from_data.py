"""A detector from a user's own labelled data."""

from functools import partial
from typing import Any

from gridbench.core.settings import Document
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import held_out_scores
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.robustness import deletion
from gridbench.models.training import defences
from gridbench.models.training.nets import Choices, recorded, train_net
from gridbench.models.training.perturbations import losses_of_sensors, lost_frames
from gridbench.recipes.coverage import with_range

ATTACK_LIMIT_S = 0.02
STREAM_OUTLIERS = 0.005  # at each end; one glitch or bus fault must not set the scale of a whole channel


def choices_for(dataset: Dataset, given: dict[str, Any]) -> Choices:
    """The given choices, with the defaults that suit this data."""
    settings = dict(given)
    # A live stream has gaps, so its detector is told of them.
    settings["masked"] = dataset.is_stream and given.get("optimizer") != "lm"
    # The whole grid moves a frequency's level far more than a local event does.
    if dataset.is_stream and list(dataset.card.channels) == ["frequency"] and dataset.card.window > 1:
        settings.setdefault("relative", True)
    return Document(settings, "options").parse(Choices)


def train_on(
    dataset: Dataset, choices: Choices, defence: str | None, losses: int, seed: int, effort: float
) -> NetworkDetector:
    """Train a net whose card records how it was made, and its scores on the data that was held out."""
    train, test, split = dataset.split()
    card = dataset.card if choices.relative else with_range(dataset.card, train.examples)
    gaps = [lost_frames(0.2, share=0.2)] if choices.masked else []
    if defence:
        net = defences.defend(
            defence,
            card,
            train.examples,
            choices,
            most=losses,
            attack=partial(deletion.exact, limit_s=ATTACK_LIMIT_S),
            seed=seed,
            gaps=gaps,
            scaling=defences.standardised(train.examples),
            effort=effort,
        )
        net = recorded(net, defence=defence, losses=losses)
    else:
        outliers = STREAM_OUTLIERS if dataset.is_stream else 0.0
        losses_met = [*losses_of_sensors(dataset.card.channels), *gaps] if choices.masked else []
        net = train_net(card, train.examples, choices, seed, losses_met, effort=effort, outliers=outliers)
    held_out = held_out_scores(net, test.examples)
    return recorded(net, seed=seed, choices=choices.written(), split=split, held_out=held_out)
