"""All the built-in detectors' recipes. The monitor's stands apart from the rest, because it plays attacks."""

from gridbench.recipes import monitor as monitor_training
from gridbench.recipes import simulated as recipes

RECIPES = recipes.RECIPES | {monitor_training.CARD.name: monitor_training.train_monitor}
CARDS = recipes.CARDS | {monitor_training.CARD.name: monitor_training.CARD}
