"""A net that fills the missing sensors of a window in from the others.

`xp` is NumPy for verdicts, and torch for training and gradients, so that both run the same lines.
"""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.streams import Channel, sensor_channels
from gridbench.models.detectors.detector import Weights

Array = Any  # of NumPy or of torch
LARGEST_VALUE = 1e15  # so that nothing overflows in single precision
LARGEST_OUTPUT = 12.0  # which stands for some 80,000 times a channel's calm range
TINY = 1e-9  # keeps the slope of an angle finite where there is no phasor


class Columns(NamedTuple):
    """The channels of a window by their kind. Features come in this order."""

    plain: Ints
    angles: Ints  # phase angles, which all turn together whenever the frequency is off the nominal
    currents: Ints  # their magnitudes
    current_angles: Ints

    @classmethod
    def of(cls, channels: Mapping[str, str]) -> "Columns":
        places = {name: place for place, name in enumerate(channels)}
        phases = [name for name, unit in channels.items() if Channel(name, unit).is_phase_angle]
        of_currents = [name for name in phases if name.endswith("_angle") and name.removesuffix("_angle") in places]
        if len(of_currents) == len(phases):  # with no voltage's angle, they are each other's reference
            of_currents = []
        currents = [name.removesuffix("_angle") for name in of_currents]
        angles = [name for name in phases if name not in of_currents]
        plain = [name for name in channels if name not in {*phases, *currents}]
        kinds = plain, angles, currents, of_currents
        return cls(*(np.array([places[name] for name in kind], np.int64) for kind in kinds))


class Encoded(NamedTuple):
    features: Array  # windows by samples by features, and 0 where missing
    is_missing: Array
    reference_rad: Array  # of each sample


class Encoding(NamedTuple):
    """Turns readings into features of about the size 1, and back.

    Each sample's angles are taken from the mean of those that are present, so a hidden one has no part in it. A current
    becomes its two components, since the angle of a small one is noise. Large swings are compressed by asinh.
    """

    columns: Columns
    centre: Array  # of each feature
    scale: Array

    def encode(self, xp: ModuleType, windows: Array, reference_rad: Array = None) -> Encoded:
        """With `reference_rad`, angles are taken from that, as those of another view of these windows were."""
        offsets, is_missing, reference_rad = self.offsets(xp, windows, reference_rad)
        return Encoded(xp.arcsinh(offsets / self.scale), is_missing, reference_rad)

    def offsets(self, xp: ModuleType, windows: Array, reference_rad: Array = None) -> Encoded:
        """Return the features as they are before scaling: their distances from their centres."""
        is_missing = xp.isnan(windows)
        values = xp.clip(xp.where(is_missing, 0.0, windows), -LARGEST_VALUE, LARGEST_VALUE)
        if not len(self.columns.angles):
            return Encoded(xp.where(is_missing, 0.0, values - self.centre), is_missing, None)
        plain, angles_rad, sizes, phases_rad = (values[..., kind] for kind in self.columns)
        no_plain, no_angle, no_size, no_phase = (is_missing[..., kind] for kind in self.columns)
        of_plain, of_angles, of_real, of_imaginary = self._by_kind(self.centre)
        angles_rad = angles_rad - of_angles
        if reference_rad is None:
            sine, cosine = (xp.where(no_angle, 0.0, part(angles_rad)).sum(-1)[..., None] for part in (xp.sin, xp.cos))
            reference_rad = xp.arctan2(sine, cosine + TINY)
        phases_rad = phases_rad - reference_rad
        offsets = [
            plain - of_plain,
            _wrapped(angles_rad - reference_rad),
            sizes * xp.cos(phases_rad) - of_real,
            sizes * xp.sin(phases_rad) - of_imaginary,
        ]
        is_missing = xp.concatenate([no_plain, no_angle, no_size | no_phase, no_size | no_phase], axis=-1)
        return Encoded(xp.where(is_missing, 0.0, xp.concatenate(offsets, axis=-1)), is_missing, reference_rad)

    def decode(self, xp: ModuleType, features: Array, reference_rad: Array) -> Array:
        values = self.centre + self.scale * xp.sinh(xp.clip(features, -LARGEST_OUTPUT, LARGEST_OUTPUT))
        if not len(self.columns.angles):
            return values
        plain, angles_rad, real, imaginary = self._by_kind(values)
        readings = [
            plain,
            _wrapped(angles_rad + reference_rad),
            xp.sqrt(real**2 + imaginary**2 + TINY**2),
            _wrapped(xp.arctan2(imaginary, real + TINY) + reference_rad),
        ]
        return xp.concatenate(readings, axis=-1)[..., np.argsort(self.channels)]

    @property
    def channels(self) -> Ints:
        """The channel that each feature stands for."""
        return np.concatenate(self.columns)

    def _by_kind(self, features: Array) -> list[Array]:
        ends = np.cumsum([len(kind) for kind in self.columns]).tolist()
        return [features[..., start:end] for start, end in zip([0, *ends], ends, strict=False)]


class Filler:
    def __init__(self, channels: Mapping[str, str], weights: Mapping[str, Array], fills_gaps: bool) -> None:
        """A gap is a missing value of a sensor that sends others, such as the angle of a dead bus."""
        self.channels, self.weights, self.fills_gaps = channels, weights, fills_gaps
        self.encoding = Encoding(Columns.of(channels), weights["centre"], weights["scale"])
        self._siblings = _siblings(channels)

    def in_torch(self) -> "Filler":
        import torch  # so that a run with no gradient attack does not load it

        weights = {name: torch.tensor(array) for name, array in self.weights.items()}
        return Filler(self.channels, weights, self.fills_gaps)

    def filled(self, windows: Floats) -> Floats:
        """Return the windows with their missing sensors filled in. Every other value stays exactly as it is."""
        rows = np.flatnonzero(np.isnan(windows).any(axis=(1, 2)))
        if not len(rows):
            return windows
        filled = windows.copy()
        filled[rows] = self.fill(np, windows[rows])
        return filled

    def fill(self, xp: ModuleType, windows: Array) -> Array:
        encoded = self.encoding.encode(xp, windows)
        return self.completed(xp, windows, self.guess(xp, encoded), encoded.reference_rad)

    def guess(self, xp: ModuleType, encoded: Encoded) -> Array:
        """Return the net's own value for every feature."""
        return dense(xp, self.weights, encoded).reshape(encoded.features.shape)

    def completed(self, xp: ModuleType, windows: Array, guess: Array, reference_rad: Array) -> Array:
        is_filled = xp.isnan(windows)
        if not self.fills_gaps:
            is_filled = is_filled[..., self._siblings].all(-1)
        return xp.where(is_filled, self.encoding.decode(xp, guess, reference_rad), windows)


def dense(xp: ModuleType, weights: Mapping[str, Array], encoded: Encoded) -> Array:
    """Pass the features, and the marks of those that are missing, through three dense layers."""
    signal = xp.concatenate([encoded.features, encoded.is_missing], axis=1).reshape(len(encoded.features), -1)
    for layer in ("first", "second"):
        signal = xp.clip(signal @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"], 0, None)
    return signal @ weights["last.weight"].T + weights["last.bias"]


def layer_shapes(window: int, channels: int, width: int, outputs: int) -> dict[str, tuple[int, ...]]:
    sizes = {"first": (width, 2 * window * channels), "second": (width, width), "last": (outputs, width)}
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, size in sizes.items():
        shapes[f"{layer}.weight"], shapes[f"{layer}.bias"] = size, size[:1]
    return shapes


def checked(stored: Weights, window: int, channels: int, width: int) -> Weights:
    """Return a filler's arrays in double precision, in which a verdict does not depend on the rest of its batch.

    Raises ValueError or KeyError if they are not those of such a filler.
    """
    shapes = layer_shapes(window, channels, width, window * channels) | {"centre": (channels,), "scale": (channels,)}
    for name, shape in shapes.items():
        if stored[name].shape != shape:
            raise ValueError(f"{name} has the shape {stored[name].shape}, not {shape}")
        if not np.isfinite(stored[name]).all():
            raise ValueError(f"{name} is not all numbers")
    return {name: stored[name].astype(np.float64) for name in shapes}


def _siblings(channels: Mapping[str, str]) -> Ints:
    """Channels by the channels of the same sensor, which are repeated up to the count of the widest."""
    sensors = sensor_channels(channels)
    widest = sensors.sum(axis=1).max()
    return np.array([np.resize(np.flatnonzero(sensor), widest) for sensor in sensors])[sensors.argmax(axis=0)]


def _wrapped(angles_rad: Array) -> Array:
    return (angles_rad + math.pi) % math.tau - math.pi
