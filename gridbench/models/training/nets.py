"""From labelled windows and a few choices to a trained detector."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from gridbench.core.arrays import Floats
from gridbench.core.settings import Settings
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.architecture import Architecture
from gridbench.models.detectors.branch_powers import BranchEnd
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.detectors.torch_network import Network
from gridbench.models.training import descent
from gridbench.models.training.hard_views import HardViews
from gridbench.models.training.levenberg import fit_levenberg
from gridbench.models.training.perturbations import Perturbation, fixed_noise

SCALING_SAMPLES = 2_000_000  # about the most that are looked at to find a range


def _widths(given: Any) -> Any:
    return str(given).replace("-", ",").split(",") if isinstance(given, str | int) else given


class Choices(Settings):
    net: Literal["pattern", "ffn", "cfn"] = "pattern"
    """A pattern net ends in a softmax. Feed-forward and cascade-forward nets regress the class's number."""
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], BeforeValidator(_widths)] = Field(
        (64, 64), min_length=1, max_length=32
    )
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    optimizer: Literal["adam", "rmsprop", "sgd", "adagrad", "adadelta", "shampoo", "lm"] = "adam"
    epochs: float | None = Field(None, gt=0)
    """Passes over the data; for lm, iterations. Without it, 3,000 batches or 25 iterations."""
    batch: int = Field(512, ge=1, le=100_000)
    rate: float = Field(0.003, gt=0)
    noise: float = Field(0.0, ge=0)
    """The standard deviation of the noise in training, in normalised units."""
    masked: bool = False
    relative: bool = False
    angles: tuple[int, ...] = ()
    branch_ends: tuple[BranchEnd, ...] = ()

    def architecture(self) -> Architecture:
        names = "hidden", "activation", "masked", "relative", "angles", "branch_ends"
        shared = {name: getattr(self, name) for name in names}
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
    steps: int | None = None,
    scaling: tuple[Any, Any] | None = None,
    branch_arrays: Mapping[str, Floats] | None = None,
    outliers: float = 0.0,
    loss_of: Callable[[Tensor, Tensor], Tensor] | None = None,
    rng: np.random.Generator | None = None,
    reviews: int = 0,
    hard_views: HardViews | None = None,
) -> NetworkDetector:
    """Every net is trained here. `scaling` is a centre and a scale; without it, `range_scaling` finds them.

    A net with `branch_ends` also needs `branch_arrays`, which it does not learn.
    """
    torch.manual_seed(seed)
    network = Network(choices.architecture(), card.window, len(card.channels), len(card.classes))
    if scaling is None:
        every = 1 + len(examples) * card.window // SCALING_SAMPLES
        scaling = range_scaling(examples.windows(slice(None, None, every)), choices.relative, outliers)
    network.centre[:], network.scale[:] = map(torch.as_tensor, scaling)
    for name, array in (branch_arrays or {}).items():
        network.get_buffer(name)[:] = torch.as_tensor(array)
    if choices.noise:
        perturbations = [fixed_noise(choices.noise), *perturbations]
    steps = steps or max(2, round(effort * choices.steps(len(examples))))
    if choices.optimizer == "lm":
        fit_levenberg(network, examples, steps, perturbations)
    else:
        descent.fit(
            network,
            examples,
            steps=steps,
            rng=rng or np.random.default_rng(seed),
            perturbations=perturbations,
            batch=choices.batch,
            rate=choices.rate,
            method=choices.optimizer,
            loss_of=loss_of,
            reviews=reviews,
            hard_views=hard_views,
        )
    return finished(network, card)


def range_scaling(windows: Floats, relative: bool = False, outliers: float = 0.0) -> tuple[Floats, Floats]:
    """The centre and the scale that map each channel's range, less a share of outliers at each end, to -1 and 1."""
    if relative:
        means = np.ma.masked_invalid(windows).mean(axis=1, keepdims=True).filled(0)
        windows = windows - means + np.nanmean(windows, axis=(0, 1))
    low, high = np.nanquantile(windows, [outliers, 1 - outliers], axis=(0, 1))
    return np.nan_to_num((low + high) / 2), np.where(high > low, (high - low) / 2, 1)


def finished(network: Network, card: Card) -> NetworkDetector:
    weights = {name: tensor.detach().numpy().copy() for name, tensor in network.state_dict().items()}
    architecture = network.architecture
    unused = {name for name in ("angles", "branch_ends") if not getattr(architecture, name)}
    settings = architecture.model_dump(mode="json", exclude=unused)
    return NetworkDetector(card.model_copy(update={"settings": settings}), weights)


def recorded(detector: NetworkDetector, **record: Any) -> NetworkDetector:
    """The detector, with more in its card's record of training."""
    card = detector.card
    return NetworkDetector(card.model_copy(update={"training": card.training | record}), detector.weights())
