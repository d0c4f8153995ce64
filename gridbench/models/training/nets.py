"""From labelled windows and a few choices to a trained detector."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from gridbench.models.card import Card
from gridbench.models.detectors.network import Architecture, Network, NetworkDetector
from gridbench.models.training import descent as training
from gridbench.models.training.descent import Examples, Perturbation
from gridbench.models.training.levenberg import fit_levenberg
from gridbench.settings import Settings

SCALING_WINDOWS = 200_000


def _widths(given: Any) -> Any:
    return str(given).replace("-", ",").split(",") if isinstance(given, str | int) else given


class Choices(Settings):
    net: Literal["pattern", "ffn", "cfn"] = "pattern"
    """A pattern net ends in a softmax. Feed-forward and cascade-forward nets regress the class's number."""
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], BeforeValidator(_widths)] = Field(
        (64, 64), min_length=1, max_length=32
    )
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    optimizer: Literal["adam", "rmsprop", "sgd", "adagrad", "adadelta", "lm"] = "adam"
    epochs: float | None = Field(None, gt=0)
    """Passes over the data; for lm, iterations. Without it, 3,000 batches or 25 iterations."""
    batch: int = Field(512, ge=1, le=100_000)
    rate: float = Field(0.003, gt=0)
    noise: float = Field(0.0, ge=0)
    """Its standard deviation in training, in normalised units."""
    masked: bool = False
    relative: bool = False

    def architecture(self) -> Architecture:
        shared = {name: getattr(self, name) for name in ("hidden", "activation", "masked", "relative")}
        return Architecture(cascade=self.net == "cfn", regression=self.net != "pattern", **shared)

    def steps(self, examples: int) -> int:
        if self.optimizer == "lm":
            return math.ceil(self.epochs or 25)
        return math.ceil(self.epochs * examples / self.batch) if self.epochs else 3000


def train_net(
    card: Card,
    examples: Examples,
    choices: Choices,
    seed: int,
    perturbations: Sequence[Perturbation] = (),
    *,
    effort: float = 1.0,
    scaling: tuple[Any, Any] | None = None,
    outliers: float = 0.0,
    loss_of: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> NetworkDetector:
    """Without `scaling`, a centre and a scale, each channel's range, less a share of `outliers`, becomes -1 to 1."""
    torch.manual_seed(seed)
    network = Network(choices.architecture(), card.window, len(card.channels), len(card.classes))
    if scaling:
        network.centre[:], network.scale[:] = map(torch.as_tensor, scaling)
    else:
        every = 1 + len(examples) * card.window // (10 * SCALING_WINDOWS)
        network.fit_scaling(examples.windows(slice(None, None, every)), outliers)
    if choices.noise:
        perturbations = [training.fixed_noise(choices.noise), *perturbations]
    steps = max(2, round(effort * choices.steps(len(examples))))
    if choices.optimizer == "lm":
        fit_levenberg(network, examples, steps, perturbations)
    else:
        settings: dict[str, Any] = {
            "batch": choices.batch,
            "rate": choices.rate,
            "method": choices.optimizer,
            "loss_of": loss_of,
        }
        training.fit(
            network, examples, steps=steps, rng=np.random.default_rng(seed), perturbations=perturbations, **settings
        )
    return training.finished(network, card)


def recorded(detector: NetworkDetector, **record: Any) -> NetworkDetector:
    """The detector, with more in its card's record of training."""
    card = detector.card
    return NetworkDetector(card.model_copy(update={"training": card.training | record}), detector.weights())
