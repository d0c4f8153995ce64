"""A detector's class scores for views of a window. A view is the window with some sensors hidden throughout."""

import math
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gridbench.core.arrays import Flags, Floats
from gridbench.core.streams import sensor_channels
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.layers import LARGEST_INPUT
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.detectors.sessions import DetectorFailed

CHUNK_VIEWS = 2048
CHUNK_VALUES = 2_000_000
FEW_VIEWS = 8  # of one window, which cost less than the parts that they would share


class Views:
    """For any detector, which is asked about each view."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.sensors = sensor_channels(detector.card.channels)
        self._sensor_of_channel = self.sensors.argmax(axis=0)
        self.failure = ""  # the cause, the last time that the detector raised

    def cut(self, windows: Floats, hidden: Flags) -> Floats:
        """Windows by views by samples by channels. `hidden` is windows by views by sensors."""
        return np.where(hidden[:, :, None, self._sensor_of_channel], np.nan, windows[:, None])

    def scores(self, windows: Floats, hidden: Flags) -> Floats:
        """Windows by views by classes, and NaN where it gave no answer. One row of `hidden` may serve all windows."""
        step = max(1, CHUNK_VIEWS // hidden.shape[1])
        hidden = np.broadcast_to(hidden, (len(windows), *hidden.shape[1:]))
        chunks = (slice(first, first + step) for first in range(0, len(windows), step))
        return np.concatenate([self._scores(windows[rows], hidden[rows]) for rows in chunks])

    def _scores(self, windows: Floats, hidden: Flags) -> Floats:
        parts = min(hidden.shape[1], math.ceil(hidden.shape[1] * windows.size / CHUNK_VALUES))
        answers = []
        for some in np.array_split(hidden, parts, axis=1):
            views = self.cut(windows, some).reshape(-1, *windows.shape[1:])
            answers.append(self._probabilities(views).reshape(*some.shape[:2], -1))
        return np.log(np.maximum(np.concatenate(answers, axis=1), 1e-300))

    def _probabilities(self, views: Floats) -> Floats:
        """A wild value that makes the detector raise must not cost the views that hide it their answers."""
        try:
            return self.detector.probabilities(views)
        except DetectorFailed as failure:
            self.failure = str(failure)
            if len(views) == 1:
                return np.full((1, len(self.detector.card.classes)), np.nan)
            return np.concatenate([self._probabilities(half) for half in np.array_split(views, 2)])


class NetViews(Views):
    """For gridbench's own nets, whose first sums are made of one part from each sensor.

    The parts of the shown sensors are added up. Taking a hidden one off the total would leave its rounding behind.
    """

    def __init__(self, net: NetworkDetector) -> None:
        super().__init__(net)
        self._layers = net.layers
        card = net.card
        weights: Floats = net.layers.from_inputs
        sensors = self.sensors[:, net.architecture.feature_channels(len(card.channels))]  # sensors by features
        weights = weights.reshape(-1, card.window, sensors.shape[1], weights.shape[1])
        of_values = weights[0]
        of_absence = weights[1] if net.architecture.masked else np.zeros_like(of_values)
        self._all_hidden = of_absence.sum(axis=(0, 1)).astype(np.float32)
        self._angles = list(net.architecture.angles)
        self._sensor_of_angle = self._sensor_of_channel[self._angles]
        per_rad = of_values[:, self._angles] / net.scale[self._angles, None]
        self._of_angles = per_rad.reshape(-1, weights.shape[-1]).astype(np.float32)
        # Each sensor's channels, filled up to the widest sensor's with others that get no weight.
        self._channels = np.argsort(~sensors, axis=1, kind="stable")[:, : sensors.sum(axis=1).max()]
        is_own = np.take_along_axis(sensors, self._channels, axis=1)
        self._is_own = is_own[:, None, None]
        by_sensor = np.concatenate([of_values, -of_absence])[:, self._channels].swapaxes(0, 1)
        self._of_sensors = by_sensor.reshape(len(self.sensors), -1, weights.shape[-1]).astype(np.float32)

    def _scores(self, windows: Floats, hidden: Flags) -> Floats:
        scaled = np.clip(self._layers.scaled(windows), -LARGEST_INPUT, LARGEST_INPUT)
        shown = (~hidden).astype(np.float32)
        sums = self._sums_of_sensors(scaled, shown)
        if self._angles:
            sums += self._sums_of_angles(scaled, shown)
        sums += self._all_hidden
        return self._layers.scores(sums.reshape(-1, sums.shape[-1])).reshape(*hidden.shape[:2], -1)

    def _sums_of_sensors(self, scaled: Floats, shown: Any) -> Any:
        """What the shown sensors add, but for the values of their angles: windows by views by sums."""
        values = self._layers.filled(scaled)
        values[..., self._angles] = 0
        inputs = np.concatenate([values, ~np.isnan(scaled)], axis=1).astype(np.float32)
        by_sensor = np.where(self._is_own, inputs[:, :, self._channels].transpose(2, 0, 1, 3), np.float32(0))
        by_sensor = by_sensor.reshape(*by_sensor.shape[:2], -1)
        if shown.shape[1] > FEW_VIEWS:
            return shown @ (by_sensor @ self._of_sensors).swapaxes(0, 1)
        weights = self._of_sensors.reshape(-1, self._of_sensors.shape[2])
        by_view = shown[..., None] * by_sensor.swapaxes(0, 1)[:, None]
        return (by_view.reshape(-1, len(weights)) @ weights).reshape(*shown.shape[:2], -1)

    def _sums_of_angles(self, scaled: Floats, shown: Any) -> Any:
        """Each view takes them from the mean of those that it shows."""
        angles_rad = scaled[..., self._angles] * self._layers.scale[self._angles]
        present = (~np.isnan(angles_rad)).astype(np.float32)
        angles_rad = (np.nan_to_num(angles_rad) % math.tau).astype(np.float32)
        shown = shown[..., self._sensor_of_angle]
        sine, cosine = (shown @ (part(angles_rad) * present).swapaxes(1, 2) for part in (np.sin, np.cos))
        relative_rad = angles_rad[:, None] - np.arctan2(sine, cosine)[..., None]
        relative_rad -= np.rint(relative_rad / np.float32(math.tau)) * np.float32(math.tau)
        relative_rad *= present[:, None]
        relative_rad *= shown[:, :, None]
        return (relative_rad.reshape(-1, len(self._of_angles)) @ self._of_angles).reshape(*shown.shape[:2], -1)


@runtime_checkable
class LeavesOutChannels(Protocol):
    def scores_without(self, windows: Floats, hidden: Flags) -> Floats:
        """Windows by views by classes. `hidden` is views by channels."""


VIEWS_FOR_A_CALL = 100  # that a detector works out in the time that one more call takes


class OwnViews(Views):
    """For a detector that works out many views of a window at once."""

    def _scores(self, windows: Floats, hidden: Flags) -> Floats:
        assert isinstance(self.detector, LeavesOutChannels)
        scores_without, sensor_of_channel = self.detector.scores_without, self._sensor_of_channel
        if (hidden == hidden[:1]).all():
            return scores_without(windows, hidden[0][:, sensor_of_channel])
        # A guard asks about each window several times, with much the same views.
        distinct, of_row = _distinct(windows)
        views, of_view = _distinct(hidden.reshape(-1, hidden.shape[2]))
        if len(distinct) * len(views) <= VIEWS_FOR_A_CALL * len(windows):
            scores = scores_without(distinct, views[:, sensor_of_channel])
            return scores[of_row[:, None], of_view.reshape(hidden.shape[:2])]
        each = zip(windows[:, None], hidden, strict=True)
        return np.concatenate([scores_without(window, own[:, sensor_of_channel]) for window, own in each])


def _distinct(rows: Any) -> tuple[Any, Any]:
    """Return the rows that differ, in a fixed order, and the place of each row among those."""
    as_bytes = np.ascontiguousarray(rows).reshape(len(rows), -1).view(f"V{rows[0].nbytes}")
    _, firsts, places = np.unique(as_bytes.ravel(), return_index=True, return_inverse=True)
    return rows[firsts], places
