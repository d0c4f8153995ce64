"""Training by stochastic gradient descent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridbench.core.arrays import Ints
from gridbench.core.progress import track
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.torch_network import Network
from gridbench.models.training.hard_views import HardViews
from gridbench.models.training.perturbations import Perturbation
from gridbench.models.training.shampoo import OFTEN, SELDOM, Shampoo

HARD_SHARE, CHUNK_WINDOWS = 0.05, 4096
MOST_REVIEWED = 200_000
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
    reviews: int = 0,
    hard_views: HardViews | None = None,
) -> None:
    """A torch optimizer with a one-cycle rate.

    At each of its `reviews` it finds the examples that it does worst on, and then fills half of every batch from those.
    With `hard_views`, those take the first share of every batch, and the perturbations the rest.
    """
    loss_of = loss_of or (squared_error if network.architecture.regression else torch.nn.functional.cross_entropy)
    scaled = torch.cat(
        [network.scaled(part).float() for part in torch.from_numpy(examples.series).split(CHUNK_WINDOWS)]
    )
    scaled = torch.cat([scaled, torch.full_like(scaled[:1], torch.nan)])  # NOT_FOUND is the last row
    labels = torch.from_numpy(examples.labels)
    optimizers = _optimizers(network, method, rate)
    one_cycle = partial(torch.optim.lr_scheduler.OneCycleLR, total_steps=max(steps, 20), pct_start=0.1)
    schedules = [one_cycle(optimizer, rate, cycle_momentum=method == "adam") for optimizer in optimizers]
    review_steps = {steps * review // (reviews + 1) for review in range(1, reviews + 1)}
    hardest = None
    for step in track(range(steps), "Training"):
        if step in review_steps:
            hardest = _hardest(network, examples, scaled, labels, perturbations)
        rows = rng.integers(len(examples), size=batch)
        if hardest is not None:
            rows[: batch // 2] = rng.choice(hardest, batch // 2)
        hard_rows, hidden = hard_views.draw(batch) if hard_views else (rows[:0], None)
        rows = rows[len(hard_rows) :]
        windows = scaled[examples.positions(rows)]
        for perturb in perturbations:
            windows = perturb(network, windows, labels[rows])
        if hidden is not None:
            windows = torch.cat(
                [scaled[examples.positions(hard_rows)].masked_fill(hidden[:, None], torch.nan), windows]
            )
            rows = np.r_[hard_rows, rows]
        outputs = network.outputs(network.inputs(windows))
        if hard_views:
            hard_views.learn(network.as_scores(outputs[: len(hard_rows)].detach()))
        loss = loss_of(outputs, labels[rows])
        network.zero_grad()
        loss.backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()


def _optimizers(network: Network, method: str, rate: float) -> list[torch.optim.Optimizer]:
    """Shampoo takes the matrices of the hidden layers, and leaves the rest to Adam."""
    if method != "shampoo":
        return [OPTIMIZERS[method](network.parameters(), rate)]
    matrices = [one for one in network.layers[:-1].parameters() if one.ndim == 2]
    others = [one for one in network.parameters() if not any(one is matrix for matrix in matrices)]
    pace = SELDOM if network.architecture.branch_ends else OFTEN
    return [Shampoo(matrices, rate, pace), OPTIMIZERS["adam"](others, rate)]


@torch.no_grad()
def _hardest(
    network: Network, examples: Examples, scaled: Tensor, labels: Tensor, perturbations: Sequence[Perturbation]
) -> Ints:
    """Neighbouring windows are much alike, so of many it looks only at some."""
    looked_at = np.arange(0, len(examples), 1 + len(examples) // MOST_REVIEWED)
    losses = []
    for rows in np.array_split(looked_at, 1 + len(looked_at) // CHUNK_WINDOWS):
        windows = scaled[examples.positions(rows)]
        for perturb in perturbations:
            windows = perturb(network, windows, labels[rows])
        losses.append(torch.nn.functional.cross_entropy(network(windows), labels[rows], reduction="none"))
    return looked_at[torch.cat(losses).topk(1 + round(HARD_SHARE * len(looked_at))).indices.numpy()]
