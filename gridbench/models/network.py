"""Neural detectors: a window, scaled and flattened, into dense layers."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from gridbench.models.card import Card
from gridbench.models.detector import Detector, Weights
from gridbench.settings import Settings
from gridbench.streams import Floats

torch.set_num_threads(1)  # nets this small run slower on two threads that compete with the bench

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}


class Architecture(Settings):
    hidden: tuple[int, ...] = Field((64, 64), max_length=32)
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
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
        sizes = [window * channels * (2 if architecture.masked else 1), *architecture.hidden, classes]
        self.layers = nn.ModuleList(map(nn.Linear, sizes[:-1], sizes[1:]))

    def fit_scaling(self, windows: Floats) -> None:
        """Map each channel's range in these windows, outliers aside, to -1 and 1."""
        centre = np.nanmean(windows, axis=(0, 1))
        if self.architecture.relative:
            windows = windows - np.ma.masked_invalid(windows).mean(axis=1, keepdims=True).filled(0) + centre
        low, high = np.nanpercentile(windows, [0.5, 99.5], axis=(0, 1))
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

    def forward(self, scaled: Tensor) -> Tensor:
        """Class scores from scaled windows."""
        signal, activation = self.inputs(scaled), ACTIVATIONS[self.architecture.activation]
        *hidden, last = self.layers
        for layer in hidden:
            signal = activation(layer(signal))
        return last(signal)


class NetworkDetector(Detector):
    differentiable = True

    def __init__(self, card: Card, weights: Weights) -> None:
        architecture = Architecture.model_validate(card.settings)
        with torch.device("meta"):  # the file's own arrays decide how much memory is taken
            network = Network(architecture, card.window, len(card.channels), len(card.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
        # In double precision a verdict does not depend on how many windows share its batch.
        self.network = network.double().requires_grad_(False)
        self._weights = weights
        super().__init__(card, self.network.scale.numpy())

    def weights(self) -> Weights:
        return self._weights

    def probabilities(self, windows: Floats) -> Floats:
        with torch.inference_mode():
            return self.network(self.network.scaled(torch.from_numpy(windows))).softmax(1).numpy()

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        inputs = torch.from_numpy(windows).requires_grad_()
        total = (self.network(self.network.scaled(inputs)) * torch.from_numpy(class_weights)).sum()
        return np.nan_to_num(torch.autograd.grad(total, inputs)[0].numpy())
