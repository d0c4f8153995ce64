"""One of gridbench's own nets in torch, which trains it. `layers` gives the same scores."""

import torch
from torch import Tensor, nn

from gridbench.models.card import Card
from gridbench.models.detectors.architecture import SCORE_GAIN, Architecture
from gridbench.models.detectors.branch_powers import LINEAR_UP_TO
from gridbench.models.detectors.detector import Weights

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}


class Network(nn.Module):
    centre: Tensor
    scale: Tensor
    power_centre: Tensor  # only a net that reads powers has these three
    power_scale: Tensor
    least_current: Tensor

    def __init__(self, architecture: Architecture, window: int, channels: int, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        if ends := len(architecture.branch_ends):
            self.register_buffer("power_centre", torch.zeros(ends, 2))
            self.register_buffer("power_scale", torch.ones(ends, 2))
            self.register_buffer("least_current", torch.ones(ends))
        self._input_places = torch.from_numpy(architecture.input_places(window, channels))
        self.classes = classes
        self.layers = nn.ModuleList(nn.Linear(*size) for size in architecture.layer_sizes(window, channels, classes))

    @classmethod
    def of_weights(cls, architecture: Architecture, card: Card, weights: Weights) -> "Network":
        """In double precision, like the net that gives the verdicts."""
        with torch.device("meta"):  # so that no random weights are drawn
            network = cls(architecture, card.window, len(card.channels), len(card.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
        return network.double().requires_grad_(False)

    def scaled(self, windows: Tensor) -> Tensor:
        if self.architecture.branch_ends:
            return self._scaled_with_powers(windows)
        return (windows - self.centre) / self.scale

    def _scaled_with_powers(self, windows: Tensor) -> Tensor:
        """As `PowerScaling` does it. What is missing is put back last, or it would spoil every gradient."""
        ends = torch.tensor(self.architecture.branch_ends)
        missing, filled = windows.isnan(), windows.nan_to_num(0.0)
        voltage, angle_rad, current, current_angle_rad = filled[..., ends].unbind(-1)
        lead_rad = angle_rad - current_angle_rad
        powers = (voltage * current)[..., None] * torch.stack([lead_rad.cos(), lead_rad.sin()], -1)
        scaled = (filled - self.centre) / self.scale
        scaled[..., ends[:, 2:]] = (powers - self.power_centre) / self.power_scale
        scaled[..., ends[:, 1]] = 0
        liveness = 1 - 2 / (1 + (current / self.least_current).square())
        features = torch.cat([LINEAR_UP_TO * (scaled / LINEAR_UP_TO).asinh(), liveness], -1)
        lacks_end = missing[..., ends].any(-1)
        missing[..., ends[:, 2:]] = lacks_end[..., None]
        return features.masked_fill(torch.cat([missing, lacks_end], -1), torch.nan)

    def inputs(self, scaled: Tensor) -> Tensor:
        """A missing value becomes 0 after scaling, the middle of its training range."""
        missing = scaled.isnan()
        filled = scaled.nan_to_num(0.0)
        if self.architecture.angles:
            filled = self._with_angles_from_their_mean(filled, ~missing)
        if self.architecture.relative:
            present = ~missing
            filled = (filled - filled.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)) * present
        inputs = (
            torch.cat([filled.flatten(1), missing.flatten(1)], 1) if self.architecture.masked else filled.flatten(1)
        )
        return inputs.index_select(1, self._input_places) if self.architecture.branch_ends else inputs

    def _with_angles_from_their_mean(self, filled: Tensor, present: Tensor) -> Tensor:
        columns = torch.tensor(self.architecture.angles)
        scale, present = self.scale[columns], present[..., columns]
        angles_rad = filled[..., columns] * scale
        sine, cosine = ((part * present).sum(-1, keepdim=True) for part in (angles_rad.sin(), angles_rad.cos()))
        mean_rad = torch.atan2(sine, torch.where(present.any(-1, keepdim=True), cosine, 1.0))
        relative_rad = (angles_rad - mean_rad + torch.pi) % (2 * torch.pi) - torch.pi
        return filled.index_copy(-1, columns, relative_rad / scale * present)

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
        return SCORE_GAIN * numbers * (2 * outputs - numbers)

    def forward(self, scaled: Tensor) -> Tensor:
        """Class scores from scaled windows."""
        return self.as_scores(self.outputs(self.inputs(scaled)))
