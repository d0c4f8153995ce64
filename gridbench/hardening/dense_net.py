"""The weights of a small net in training, with their optimizers."""

import torch

from gridbench.models.card import Card
from gridbench.models.detectors.filler import layer_shapes
from gridbench.models.training.descent import OPTIMIZERS
from gridbench.models.training.shampoo import OFTEN, Shampoo

RATE = 0.006


class DenseNet:
    def __init__(self, card: Card, width: int, outputs: int, steps: int, generator: torch.Generator) -> None:
        self.weights = {
            name: _first_values(shape, generator).requires_grad_()
            for name, shape in layer_shapes(card.window, len(card.channels), width, outputs).items()
        }
        whitened = ("first.weight", "second.weight")
        self._optimizers = [
            Shampoo([self.weights[name] for name in whitened], RATE, OFTEN),
            OPTIMIZERS["adam"]([array for name, array in self.weights.items() if name not in whitened], RATE),
        ]
        self._schedules = [
            torch.optim.lr_scheduler.OneCycleLR(one, RATE, max(steps, 20), pct_start=0.1, cycle_momentum=False)
            for one in self._optimizers
        ]

    def step(self) -> None:
        for optimizer, schedule in zip(self._optimizers, self._schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


def _first_values(shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    if len(shape) == 1:
        return torch.zeros(shape)
    return torch.randn(shape, generator=generator) / (3 * shape[1]) ** 0.5
