"""Training against deleted channels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridbench.core.arrays import Flags, Floats
from gridbench.core.labels import NORMAL
from gridbench.core.progress import track
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.detectors.torch_network import Network
from gridbench.models.robustness.deletion import Deletions
from gridbench.models.training.nets import Choices, train_net
from gridbench.models.training.perturbations import Perturbation, lost_sensors

DeletionAttack = Callable[[Detector, Floats, Flags, int], Deletions]
MINIMAX_ROUNDS = 6


def hinge(outputs: Tensor, labels: Tensor) -> Tensor:
    return torch.nn.functional.multi_margin_loss(outputs, labels)


def standardised(examples: Examples) -> tuple[Floats, Floats]:
    """A centre and a scale with which a deleted value, 0 after scaling, is the mean."""
    values = examples.series[examples.ends]
    spread = np.nanstd(values, axis=0)
    return np.nanmean(values, axis=0), np.where(spread > 0, spread, 1)


def hiding(card: Card, count: int) -> Flags:
    return np.tile(np.array(card.classes) == NORMAL, (count, 1))


def defend(
    defence: str,
    card: Card,
    examples: Examples,
    choices: Choices,
    most: int,
    attack: DeletionAttack,
    seed: int,
    gaps: Sequence[Perturbation] = (),
    **fitting: Any,
) -> NetworkDetector:
    """`oneshot` retrains once on the attacked examples. `minimax` goes on, keeping every round's."""
    if defence == "mask-aware":
        chances = np.r_[1.0, np.full(most, 2.0 / most)]
        losses = [worst_losses(most, share=0.5), lost_sensors(chances.tolist(), untouched_only=True)]
        return train_net(card, examples, choices.model_copy(update={"masked": True}), seed, [*losses, *gaps], **fitting)
    net = train_net(card, examples, choices, seed, gaps, **fitting)
    windows = examples.windows()
    fitting = fitting | {"scaling": (net.weights()["centre"], net.weights()["scale"])}
    abnormal = examples.labels != card.classes.index(NORMAL)
    kept = [] if defence == "oneshot" else [windows]
    for _ in track(range(1 if defence == "oneshot" else MINIMAX_ROUNDS), "Attacking and retraining"):
        attacked = windows.copy()
        attacked[abnormal] = attack(net, windows[abnormal], hiding(card, abnormal.sum()), most).applied(
            windows[abnormal]
        )
        kept.append(attacked)
        net = train_net(
            card,
            Examples.from_windows(np.concatenate(kept), np.tile(examples.labels, len(kept))),
            choices,
            seed,
            gaps,
            **fitting,
        )
    return net


def worst_losses(most: int, share: float) -> Perturbation:
    """In a share of the windows of every class, lose up to `most` channels: each the worst, to first order."""

    def perturb(network: Network, windows: Tensor, labels: Tensor) -> Tensor:
        count = round(share * len(windows))
        attacked = windows[:count]
        budget = torch.randint(1, most + 1, (count, 1))
        for turn in range(most):
            inputs = network.inputs(attacked).requires_grad_()
            scores = network.as_scores(network.outputs(inputs))
            own = torch.eye(network.classes, dtype=torch.bool)[labels[:count]]
            (slope,) = torch.autograd.grad((scores.masked_fill(own, -torch.inf).amax(1) - scores[own]).sum(), inputs)
            by_value, by_mask = slope.unflatten(1, (2, *attacked.shape[1:])).unbind(1)
            gain = (by_mask - by_value * attacked).nan_to_num(-1e9).sum(1)
            worst = (gain == gain.amax(1, keepdim=True)) & (budget > turn)
            attacked = attacked.masked_fill(worst[:, None], torch.nan)
        return torch.cat([attacked, windows[count:]])

    return perturb
