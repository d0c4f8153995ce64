"""Training by stochastic gradient descent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridbench.models.data.examples import Examples
from gridbench.models.detectors.torch_network import Network
from gridbench.models.training.perturbations import Perturbation
from gridbench.progress import track

OPTIMIZERS: dict[str, Callable[[Any, float], torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.AdamW, weight_decay=0.01, fused=True),
    "rmsprop": torch.optim.RMSprop,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
}


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs[:, 0] - labels).square().mean()


def fit(
    network: Network,
    examples: Examples,
    *,
    steps: int,
    rng: np.random.Generator,
    perturbations: Sequence[Perturbation] = (),
    batch: int = 512,
    rate: float = 0.003,
    method: str = "adam",
    loss_of: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> None:
    """A torch optimizer with a one-cycle rate."""
    loss_of = loss_of or (squared_error if network.architecture.regression else torch.nn.functional.cross_entropy)
    scaled = network.scaled(torch.from_numpy(examples.series)).float()
    scaled = torch.cat([scaled, torch.full_like(scaled[:1], torch.nan)])  # NOT_FOUND is the last row
    labels = torch.from_numpy(examples.labels)
    optimizer = OPTIMIZERS[method](network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, total_steps=max(steps, 20), pct_start=0.1, cycle_momentum=method == "adam"
    )
    for _ in track(range(steps), "Training"):
        rows = rng.integers(len(examples), size=batch)
        windows = scaled[examples.positions(rows)]
        for perturb in perturbations:
            windows = perturb(network, windows, labels[rows])
        loss = loss_of(network.outputs(network.inputs(windows)), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
