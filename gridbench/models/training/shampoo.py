"""A one-sided form of Shampoo (Gupta, Koren and Singer, 2018), for a net's weight matrices.

A grid's channels move together, and what tells one event from another lies in their faint differences. Whitening the
gradient lets those be learnt as fast as the rest.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

MOMENTUM, MEMORY, WEIGHT_DECAY = 0.95, 0.9, 0.01
STEP_RMS = 0.2  # about that of Adam, so that one rate suits both
MOST_INPUTS = 600  # a layer with more is whitened along its outputs
LEAST_VARIANCE = 1e-7  # as a share of the largest


class Pace(NamedTuple):
    """Every how many steps the gradient is observed, and the whitening is made anew."""

    observe: int
    refresh: int


OFTEN, SELDOM = Pace(2, 10), Pace(5, 40)  # with the many inputs of currents, the first would cost as much as the net


class Shampoo(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], rate: float, pace: Pace) -> None:
        super().__init__(matrices, {"lr": rate})
        self._pace = pace

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in group["params"]:
                is_too_wide = matrix.shape[1] > max(MOST_INPUTS, matrix.shape[0])
                weights, gradient = (matrix.T, matrix.grad.T) if is_too_wide else (matrix, matrix.grad)
                direction = _direction(self.state[matrix], gradient, self._pace)
                size = STEP_RMS / (direction.square().mean().sqrt().item() + 1e-30)
                weights.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(direction, alpha=group["lr"] * size)


def _direction(state: dict[str, Any], gradient: Tensor, pace: Pace) -> Tensor:
    if not state:
        state |= {"steps": 0, "momentum": torch.zeros_like(gradient), "squares": gradient.T @ gradient}
    if state["steps"] % pace.observe == 0:
        state["squares"].lerp_(gradient.T @ gradient, 1 - MEMORY)
    if state["steps"] % pace.refresh == 0:
        variances, axes = torch.linalg.eigh(state["squares"].double())
        variances = variances.clamp(min=0) + LEAST_VARIANCE * variances[-1] + 1e-30
        state["whitening"] = (axes * variances.rsqrt() @ axes.T).float()
    state["steps"] += 1
    state["momentum"].lerp_(gradient, 1 - MOMENTUM)
    return gradient.lerp(state["momentum"], MOMENTUM) @ state["whitening"]
