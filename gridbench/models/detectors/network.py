"""Neural detectors: a window, scaled and flattened, into dense layers."""

from itertools import accumulate
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from scipy.special import softmax
from torch import Tensor, nn

from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector, Weights
from gridbench.models.detectors.layers import Layers
from gridbench.settings import Settings
from gridbench.streams import Floats

torch.set_num_threads(1)  # nets this small run slower on two threads that compete with the bench

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}


class Architecture(Settings):
    hidden: tuple[int, ...] = Field((64, 64), max_length=32)
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    cascade: bool = False
    """Each layer also sees the input and all earlier layers."""
    regression: bool = False
    """One output, the class's number, which is rounded."""
    masked: bool = False
    """The net is also told which inputs are missing."""
    relative: bool = False
    """Each channel is taken relative to its mean in the window."""


class Network(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, architecture: Architecture, window: int, channels: int, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.classes = classes
        outputs = 1 if architecture.regression else classes
        sizes = [window * channels * (2 if architecture.masked else 1), *architecture.hidden, outputs]
        widths = list(accumulate(sizes[:-1])) if architecture.cascade else sizes[:-1]
        self.layers = nn.ModuleList(map(nn.Linear, widths, sizes[1:]))

    def fit_scaling(self, windows: Floats, outliers: float = 0.0) -> None:
        """Map each channel's range in these windows, less a share of outliers at each end, to -1 and 1."""
        centre = np.nanmean(windows, axis=(0, 1))
        if self.architecture.relative:
            windows = windows - np.ma.masked_invalid(windows).mean(axis=1, keepdims=True).filled(0) + centre
        low, high = np.nanquantile(windows, [outliers, 1 - outliers], axis=(0, 1))
        self.centre[:] = torch.from_numpy(np.nan_to_num((low + high) / 2))
        self.scale[:] = torch.from_numpy(np.where(high > low, (high - low) / 2, 1))

    def scaled(self, windows: Tensor) -> Tensor:
        return (windows - self.centre) / self.scale

    def inputs(self, scaled: Tensor) -> Tensor:
        """A missing value becomes 0 after scaling, the middle of its training range."""
        missing = scaled.isnan()
        filled = scaled.nan_to_num(0.0)
        if self.architecture.relative:
            present = ~missing
            filled = (filled - filled.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)) * present
        return torch.cat([filled.flatten(1), missing.flatten(1)], 1) if self.architecture.masked else filled.flatten(1)

    def outputs(self, inputs: Tensor) -> Tensor:
        signal = inputs
        activation = ACTIVATIONS[self.architecture.activation]
        *hidden, last = self.layers
        for layer in hidden:
            active = activation(layer(signal))
            signal = torch.cat([signal, active], 1) if self.architecture.cascade else active
        return last(signal)

    def as_scores(self, outputs: Tensor) -> Tensor:
        """For a regression, lines in the output, of which the nearest class's is the highest."""
        if not self.architecture.regression:
            return outputs
        numbers = torch.arange(self.classes, dtype=outputs.dtype)
        return 4 * numbers * (2 * outputs - numbers)

    def forward(self, scaled: Tensor) -> Tensor:
        """Class scores from scaled windows."""
        return self.as_scores(self.outputs(self.inputs(scaled)))


class NetworkDetector(Detector):
    differentiable = True
    scale: Floats

    def __init__(self, card: Card, weights: Weights) -> None:
        architecture = Architecture.model_validate(card.settings)
        with torch.device("meta"):  # the file's own arrays decide how much memory is taken
            network = Network(architecture, card.window, len(card.channels), len(card.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
        # In double precision a verdict does not depend on how many windows share its batch.
        self.network = network.double().requires_grad_(False)
        self.layers = Layers(self.network)
        self._weights = weights
        super().__init__(card, self.network.scale.numpy())

    def weights(self) -> Weights:
        return self._weights

    def scores(self, windows: Floats) -> Floats:
        return self.layers.scores(self.layers.sums(windows))

    def probabilities(self, windows: Floats) -> Floats:
        return softmax(self.scores(windows), axis=1)

    @property
    def regresses(self) -> bool:
        return self.network.architecture.regression

    def predictions(self, windows: Floats) -> Floats:
        if not self.regresses:
            return super().predictions(windows)
        network = self.network
        return network.outputs(network.inputs(network.scaled(torch.from_numpy(windows))))[:, 0].numpy()

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        inputs = torch.from_numpy(windows).requires_grad_()
        total = (self.network(self.network.scaled(inputs)) * torch.from_numpy(class_weights)).sum()
        return np.nan_to_num(torch.autograd.grad(total, inputs)[0].numpy())


def layers_of(detector: Detector, for_losses: bool = False) -> Layers | None:
    """None for any other model. In a net that subtracts the window's mean, losses do not simply add up."""
    if not isinstance(detector, NetworkDetector) or (for_losses and detector.network.architecture.relative):
        return None
    return detector.layers
