"""Every built-in detector's card, and what remakes it from a seed and a share of the full effort."""

from collections.abc import Callable
from functools import partial

from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.disturbance import DisturbanceDetector
from gridbench.recipes import ieee14, monitor, paper
from gridbench.recipes.simulated import DISTURBANCE, NETS

_RECIPES: list[tuple[Card, Callable[[int, float], Detector]]] = [
    *((recipe.card, recipe.train) for recipe in NETS),
    (DISTURBANCE, lambda _seed, _effort: DisturbanceDetector(DISTURBANCE, {})),
    (paper.CARD, paper.remake),
    *((ieee14.card_of(scorer), partial(ieee14.remake, scorer)) for scorer in ieee14.SCORERS),
    (monitor.CARD, monitor.train_monitor),
]
CARDS = {card.name: card for card, _ in _RECIPES}
RECIPES = {card.name: remake for card, remake in _RECIPES}
