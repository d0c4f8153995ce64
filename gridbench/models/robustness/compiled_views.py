"""The views of a net with many sensors, each as the whole window's sums less what its few hidden sensors added.

That leaves a hidden sensor's rounding behind. So a view whose verdict this could touch is worked out by `NetViews`.
"""

from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.compiling import compiled
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.robustness.views import NetViews

LARGEST_TAME = 100  # input of a hidden sensor, in normalised units
UNWRAPPED_RAD = 3.1  # a little less than half a turn
CLEAR_LEAD, CLEAR_LEAD_SHARE = 0.1, 0.01  # a hundred times what a certificate allows for rounding


class _Net(NamedTuple):
    """The last axis of each weight is the first layer's units."""

    sensor_of_feature: Any
    sensor_of_angle: Any
    of_values: Any  # samples by features
    of_absence: Any  # likewise
    of_angles: Any  # samples by angles, for each rad
    of_a_turn: Any  # of all the angles of each sample, likewise


class CompiledViews(NetViews):
    """For a net of rectifiers that is no cascade."""

    def __init__(self, net: NetworkDetector) -> None:
        super().__init__(net)
        card, units = net.card, len(self._all_hidden)
        features = net.architecture.feature_channels(len(card.channels))
        weights = net.layers.from_inputs.astype(np.float32).reshape(-1, card.window, len(features), units)
        of_angles = self._of_angles.reshape(card.window, len(self._angles), units)
        self._net = _Net(
            self._sensor_of_channel[features],
            self._sensor_of_angle,
            weights[0],
            weights[1] if net.architecture.masked else np.zeros_like(weights[0]),
            of_angles,
            of_angles.sum(axis=1),
        )
        self._bias = net.layers.biases[0].astype(np.float32)
        self._unit_rad = net.scale[self._angles].astype(np.float32)
        # It is compiled now, so that no live verdict waits for that.
        self.scores(np.zeros((1, card.window, len(card.channels))), np.zeros((1, 1, len(self.sensors)), bool))

    def _scores(self, windows: Floats, hidden: Flags) -> Floats:
        readings = np.ascontiguousarray(windows).reshape(len(windows), -1)
        as_bytes = readings.view(f"V{readings[0].nbytes}")[:, 0]
        is_new = np.r_[True, as_bytes[1:] != as_bytes[:-1]]  # a second round repeats its windows
        distinct, hidden = np.cumsum(is_new) - 1, np.array(hidden, order="C")
        inputs = np.ascontiguousarray(self._layers.single_inputs(windows[is_new]))
        wholes = self._layers.single_sums(inputs) + self._bias
        values = np.where(np.isnan(inputs), inputs, self._layers.filled(inputs))
        angles_rad = np.ascontiguousarray(inputs[..., self._angles] * self._unit_rad)
        turns_rad, is_doubtful = _turns_rad(angles_rad, distinct, hidden[..., self._sensor_of_angle])
        active = np.empty((hidden.shape[0] * hidden.shape[1], len(self._bias)), np.float32)
        is_doubtful |= _fill(active, self._net, distinct, wholes, values, hidden, turns_rad, np.isnan(angles_rad))
        scores = self._layers.later_signals(active, active)[-1].reshape(*hidden.shape[:2], -1)
        is_doubtful |= _is_close(scores)
        rows, views = np.nonzero(is_doubtful)
        if len(rows):
            scores[rows, views] = super()._scores(windows[rows], hidden[rows, views, None])[:, 0]
        return scores


def _turns_rad(angles_rad: Any, distinct: Ints, hidden: Flags) -> tuple[Any, Flags]:
    """Windows by views by samples: the mean of the shown angles. Flag the views where it is vague, or may wrap one."""
    shown = (~hidden).astype(np.float32)
    parts = (np.where(np.isnan(angles_rad), np.float32(0), part(angles_rad)) for part in (np.sin, np.cos))
    sine, cosine = (shown @ part[distinct].swapaxes(1, 2) for part in parts)
    turns_rad = np.arctan2(sine, cosine)
    widest_rad = np.fmax.reduce(np.abs(angles_rad), axis=2, initial=0)[distinct, None]
    is_vague = (cosine < 0.5) & bool(angles_rad.size)
    return turns_rad, (is_vague | (widest_rad + np.abs(turns_rad) > UNWRAPPED_RAD)).any(axis=2)


@compiled
def _is_close(scores: Any) -> Any:
    """Windows by views: no class clearly leads."""
    is_close = np.empty(scores.shape[:2], np.bool_)
    for window, view in np.ndindex(is_close.shape):
        own, best, rivals = scores[window, view], np.float32(-np.inf), 0
        for place in range(len(own)):
            best = own[place] if own[place] > best else best
        close = np.float32(best - CLEAR_LEAD - CLEAR_LEAD_SHARE * abs(best))
        for place in range(len(own)):
            rivals += not own[place] <= close
        is_close[window, view] = rivals != 1
    return is_close


@compiled
def _fill(
    active: Any, net: Any, distinct: Any, wholes: Any, values: Any, hidden: Any, turns_rad: Any, lacks_angle: Any
) -> Any:
    """Fill in what leaves the first layer, and flag the views that hide a wild sensor."""
    windows, views, sensors = hidden.shape
    samples, angles, units = net.of_angles.shape
    hides_wild = np.zeros((windows, views), np.bool_)
    parts, sums = np.empty((sensors, units), np.float32), np.empty(units, np.float32)
    part_is_for, is_wild = np.full(sensors, -1), np.zeros(sensors, np.bool_)
    for window in range(windows):
        own = distinct[window]
        for view in range(views):
            for unit in range(units):
                sums[unit] = wholes[own, unit]
            for sensor in range(sensors):
                if hidden[window, view, sensor]:
                    if part_is_for[sensor] != own:
                        part_is_for[sensor], is_wild[sensor] = own, _fill_part(parts[sensor], net, values[own], sensor)
                    hides_wild[window, view] |= is_wild[sensor]
                    for unit in range(units):
                        sums[unit] -= parts[sensor, unit]
            for sample in range(samples):  # all angles are turned, and then those that are not shown are turned back
                turn_rad = turns_rad[window, view, sample]
                for unit in range(units):
                    sums[unit] -= turn_rad * net.of_a_turn[sample, unit]
                for angle in range(angles):
                    if hidden[window, view, net.sensor_of_angle[angle]] or lacks_angle[own, sample, angle]:
                        for unit in range(units):
                            sums[unit] += turn_rad * net.of_angles[sample, angle, unit]
            for unit in range(units):
                active[window * views + view, unit] = max(sums[unit], np.float32(0))
    return hides_wild


@compiled
def _fill_part(part: Any, net: Any, values: Any, sensor: int) -> bool:
    """Fill in what a sensor adds by being shown, and say whether its inputs are wild."""
    part[:], is_wild = 0, False
    for sample in range(values.shape[0]):
        for feature in range(values.shape[1]):
            value = values[sample, feature]
            if net.sensor_of_feature[feature] == sensor and not np.isnan(value):
                is_wild |= abs(value) > LARGEST_TAME
                for unit in range(len(part)):
                    part[unit] += value * net.of_values[sample, feature, unit] - net.of_absence[sample, feature, unit]
    return is_wild
