"""One of our own nets as plain arrays: the scores that its verdicts come from, their slopes, and sound bounds."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.models.detectors.architecture import SCORE_GAIN, Architecture
from gridbench.models.detectors.branch_powers import PowerScaling
from gridbench.models.detectors.detector import Weights
from gridbench.models.functions import expit

# The lowest and highest of weights @ perturbation. The weights are cases by perturbed inputs by units.
Reach = Callable[[Floats], tuple[Floats, Floats]]

LARGEST_INPUT = 1e12  # in normalised units, so that no sum overflows in single precision


def _rectified(sums: Floats) -> Floats:
    """In place, which changes no slope. Against a row of zeros, NumPy is several times as fast as against one 0."""
    return np.maximum(sums, np.zeros(sums.shape[-1], sums.dtype), out=sums)


_FUNCTIONS: dict[str, Any] = {"relu": _rectified, "tanh": np.tanh, "sigmoid": expit}
_SLOPES: dict[str, Any] = {
    "relu": lambda sums: sums > 0,
    "tanh": lambda sums: 1 - np.tanh(sums) ** 2,
    "sigmoid": lambda sums: expit(sums) * expit(-sums),
}


class Layers:
    """`sums` are what the inputs add to the layers that see them: the first, or in a cascade all, side by side."""

    def __init__(self, architecture: Architecture, stored: Weights, window: int, channels: int, classes: int) -> None:
        """Raises ValueError if the stored arrays are not those of such a net."""
        ends = architecture.branch_ends
        if max(map(max, ends), default=0) >= channels:
            raise ValueError("its `branch_ends` are not all among its channels")
        sizes = architecture.layer_sizes(window, channels, classes)
        _check_shapes(stored, sizes, channels, len(ends))
        if max(architecture.angles, default=0) >= channels:
            raise ValueError("its `angles` are not all among its channels")
        # In double precision a verdict does not depend on how many windows share its batch.
        arrays = {name: array.astype(np.float64) for name, array in stored.items()}
        self._architecture = architecture
        self._centre, self.scale = arrays["centre"], arrays["scale"]
        self._powers = PowerScaling(ends, arrays) if ends else None
        self._cascade, self.activation = architecture.cascade, architecture.activation
        weights = [arrays[f"layers.{index}.weight"].T for index in range(len(sizes))]
        biases = [arrays[f"layers.{index}.bias"] for index in range(len(sizes))]
        if architecture.regression:  # its scores are lines in its output, of which the nearest class's is the highest
            numbers = np.arange(classes)
            weights[-1] = weights[-1] * (2 * SCORE_GAIN * numbers)
            biases[-1] = biases[-1] * (2 * SCORE_GAIN * numbers) - SCORE_GAIN * numbers**2
        inputs = len(weights[0])
        direct = len(weights) if self._cascade else 1  # the layers that see the inputs
        used = np.concatenate([weight[:inputs] for weight in weights[:direct]], axis=1)
        values = window * len(architecture.feature_channels(channels))
        # It has a row for every value and every mark, and 0 for those that the net has no use for.
        self.from_inputs = np.zeros((values * (2 if architecture.masked else 1), used.shape[1]))
        self.from_inputs[architecture.input_places(window, channels)] = used
        self.onward = [weight[inputs:] if self._cascade else weight for weight in weights[1:]]
        self.biases = biases
        edges = [0, *accumulate(len(bias) for bias in biases[:direct])]
        self._own = [slice(*edges[index : index + 2]) if index < direct else None for index in range(len(biases))]
        self._single = [[array.astype(np.float32) for array in arrays] for arrays in (self.onward, biases)]
        self._single_from_values = self.from_inputs[:values].astype(np.float32)
        self._single_from_marks = self.from_inputs[values:].astype(np.float32)

    def scaled(self, windows: Floats) -> Floats:
        return self._powers.scaled(windows) if self._powers else (windows - self._centre) / self.scale

    def filled(self, scaled: Floats) -> Floats:
        """A new array, with 0 for what is missing. A relative net takes each channel from its mean in the window."""
        missing = np.isnan(scaled)
        if not missing.any():
            return scaled - scaled.mean(axis=1, keepdims=True) if self._architecture.relative else scaled.copy()
        filled = np.where(missing, 0.0, scaled)
        if not self._architecture.relative:
            return filled
        present = ~missing
        counts = np.maximum(present.sum(axis=1, keepdims=True, dtype=scaled.dtype), 1)
        return (filled - filled.sum(axis=1, keepdims=True) / counts) * present

    def inputs(self, windows: Floats) -> Floats:
        """As `Network.inputs` makes them, but with those that the net has no use for."""
        scaled = self._turned(self.scaled(windows))
        inputs = self.filled(scaled)
        if self._architecture.masked:
            inputs = np.concatenate([inputs, np.isnan(scaled)], axis=1)
        return inputs.reshape(len(windows), len(self.from_inputs))

    def _turned(self, scaled: Floats) -> Floats:
        """Take the angles from their mean, in place."""
        if angles := list(self._architecture.angles):
            unit_rad = self.scale[angles].astype(scaled.dtype)
            scaled[..., angles] = from_their_mean(scaled[..., angles] * unit_rad) / unit_rad
        return scaled

    def sums(self, windows: Floats) -> Floats:
        if not len(windows) or not np.isfinite(windows).all():
            return self.inputs(windows) @ self.from_inputs
        values = self.filled(self._turned(self.scaled(windows))).reshape(len(windows), -1)
        return values @ self.from_inputs[: values.shape[1]]  # the marks of what is missing are all 0

    def rough_scores(self, windows: Floats) -> Floats:
        """In single precision."""
        return self.scores(self.single_sums(self.single_inputs(windows)))

    def single_inputs(self, windows: Floats) -> Any:
        """Scaled, with the angles taken from their mean, and NaN for what is missing."""
        if self._powers:
            return np.clip(self._powers.scaled(windows), -LARGEST_INPUT, LARGEST_INPUT).astype(np.float32)
        scaled: Any = np.empty(windows.shape, np.float32)
        with np.errstate(over="ignore"):
            np.subtract(windows, self._centre, out=scaled, casting="unsafe")
            scaled /= self.scale.astype(np.float32)
        return self._turned(np.clip(scaled, -LARGEST_INPUT, LARGEST_INPUT, out=scaled))

    def single_sums(self, turned: Any) -> Any:
        sums = self.filled(turned).reshape(len(turned), -1) @ self._single_from_values
        if self._architecture.masked and (missing := np.isnan(turned)).any():
            marks = missing.reshape(len(turned), -1)
            rows = np.flatnonzero(marks.any(axis=1))
            sums[rows] += marks[rows].astype(np.float32) @ self._single_from_marks
        return sums

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        """The slope of each window's weighted sum of scores, in channel units and in single precision."""
        turned = self.single_inputs(windows)
        of_sums = self._slopes_of_sums(self.single_sums(turned), class_weights.astype(np.float32))
        slopes = (of_sums @ self._single_from_values.T).reshape(turned.shape)
        slopes = np.nan_to_num(self.filled(np.where(np.isnan(turned), turned, slopes)))
        if self._powers:
            return self._powers.slopes(windows, slopes)
        slopes = slopes / self.scale
        if angles := list(self._architecture.angles):  # each angle also moves the mean that all are taken from
            pulls = np.nan_to_num(np.cos(turned[..., angles] * self.scale[angles].astype(np.float32)))
            shares = pulls / np.maximum(pulls.sum(axis=-1, keepdims=True), 1e-6)
            slopes[..., angles] -= shares * slopes[..., angles].sum(axis=-1, keepdims=True)
        return slopes

    def _slopes_of_sums(self, sums: Any, class_weights: Any) -> Any:
        """By backpropagation."""
        signals = self._signals(sums)
        of_signals = [class_weights]
        of_active: Any = 0
        for weight, signal in zip(self._single[0][::-1], signals[-2::-1], strict=True):
            of_active = of_active + of_signals[0] @ weight.T
            width = signal.shape[1]
            of_signals.insert(0, of_active[:, -width:] * _SLOPES[self.activation](signal))
            of_active = of_active[:, :-width] if self._cascade else 0
        return np.concatenate(of_signals, axis=1) if self._cascade else of_signals[0]

    def loss_effects(self, windows: Floats) -> Floats:
        """What losing each value would add to the sums: windows by samples by channels by sums."""
        scaled = self.scaled(windows)
        by_value = self.from_inputs.reshape(-1, *windows.shape[1:], self.from_inputs.shape[1])
        effects = -np.where(np.isnan(scaled), 0.0, scaled)[..., None] * by_value[0]
        return effects + ~np.isnan(scaled)[..., None] * by_value[1] if len(by_value) > 1 else effects

    def scores(self, sums: Floats) -> Floats:
        """In the precision of `sums`."""
        return self._signals(sums)[-1]

    def _signals(self, sums: Floats) -> list[Floats]:
        """What enters each layer's activation, or leaves a rectifier, and last of all the scores."""
        biases = self._single[1] if sums.dtype == np.float32 else self.biases
        first = sums[:, self._own[0]] + biases[0]
        return [first, *self.later_signals(_FUNCTIONS[self.activation](first), sums)] if self.onward else [first]

    def later_signals(self, active: Floats, sums: Floats) -> list[Floats]:
        """The same, from what leaves the first layer. Only a cascade reads the `sums`."""
        onward, biases = self._single if active.dtype == np.float32 else (self.onward, self.biases)
        signals: list[Floats] = []
        for weight, bias, own in zip(onward, biases[1:], self._own[1:], strict=True):
            if signals:
                newest = _FUNCTIONS[self.activation](signals[-1])
                active = np.concatenate([active, newest], axis=1) if self._cascade else newest
            signal = active @ weight
            signal += bias if own is None else bias + sums[:, own]
            signals.append(signal)
        return signals

    def score_bounds(self, sums: Floats, effects: Floats, reach: Reach) -> tuple[Floats, Floats, Floats]:
        """Scores = centre + perturbation @ slopes + error @ slack, for some error with every entry within 1.

        Each unit is replaced by a line with an error term of its own (a zonotope), so the bounds hold for certain.
        """
        count = effects.shape[1]
        # Along the second axis: the centre, the perturbed inputs, then the error terms.
        start = np.concatenate([sums[:, None], effects], axis=1)
        signal = start[:, :, self._own[0]].copy()
        active = start[:, :, :0]
        signal[:, 0] += self.biases[0]
        for weight, bias, own in zip(self.onward, self.biases[1:], self._own[1:], strict=True):
            low, high = reach(signal[:, 1 : 1 + count])
            error = np.abs(signal[:, 1 + count :]).sum(axis=1)
            slope, under, over = self._line(signal[:, 0] + low - error, signal[:, 0] + high + error)
            loose = np.flatnonzero((over > under).any(axis=0))
            errors = (over - under)[:, None] / 2 * np.eye(slope.shape[1])[loose]
            newest = np.concatenate([signal * slope[:, None], errors], axis=1)
            newest[:, 0] += (over + under) / 2
            if self._cascade:
                newest = np.concatenate([np.pad(active, ((0, 0), (0, len(loose)), (0, 0))), newest], axis=2)
            active, signal = newest, newest @ weight
            signal[:, 0] += bias
            if own is not None:
                signal[:, : 1 + count] += start[:, :, own]
        return signal[:, 0], signal[:, 1 : 1 + count], signal[:, 1 + count :]

    def _line(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """A slope, and the least and the most that the activation differs from that line between low and high."""
        if self.activation == "relu":
            slope = np.where(low >= 0, 1.0, np.maximum(high, 0) / np.maximum(high - low, 1e-300))
            return slope, np.zeros_like(low), -slope * np.minimum(low, 0)
        function = _FUNCTIONS[self.activation]
        slope = np.minimum(*map(_SLOPES[self.activation], (low, high)))
        return slope, function(low) - slope * low, function(high) - slope * high


def from_their_mean(angles_rad: Floats) -> Floats:
    """Along the last axis. All of a grid's angles turn together whenever its frequency is off the nominal."""
    total = np.nansum if np.isnan(angles_rad).any() else np.sum
    mean_rad = np.arctan2(total(np.sin(angles_rad), axis=-1), total(np.cos(angles_rad), axis=-1))
    turned_rad = angles_rad - mean_rad[..., None]
    wraps = np.abs(turned_rad) >= np.pi  # few do, and a remainder is slow
    turned_rad[wraps] = (turned_rad[wraps] + np.pi) % (2 * np.pi) - np.pi
    return turned_rad


def _check_shapes(stored: Weights, sizes: list[tuple[int, int]], channels: int, ends: int) -> None:
    shapes: dict[str, tuple[int, ...]] = {"centre": (channels,), "scale": (channels,)}
    if ends:
        shapes |= {"power_centre": (ends, 2), "power_scale": (ends, 2), "least_current": (ends,)}
    for index, (inputs, outputs) in enumerate(sizes):
        shapes[f"layers.{index}.weight"] = outputs, inputs
        shapes[f"layers.{index}.bias"] = (outputs,)
    for name in sorted(shapes.keys() | stored.keys()):
        found = stored[name].shape if name in stored else None
        if found != shapes.get(name):
            raise ValueError(f"{name} has the shape {found}, not {shapes.get(name)}")
