"""What a net can be trained under: noise, and lost sensors and frames."""

from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gridbench.core.arrays import Flags
from gridbench.core.streams import sensor_channels
from gridbench.core.zones import can_be_covered, with_zones
from gridbench.models.detectors.torch_network import Network

FIRST_ERROR = 0.02
STAGGERED_SHARE = 0.25
MOST_PAIRS = 2000  # to choose from for one batch
LOST_SHARE, LEAST_LOST = 0.15, 3  # of the sensors, in the windows that lose most

# Changes a batch of scaled windows before the net learns from it. It may look at the net and the labels.
Perturbation = Callable[[Network, Tensor, Tensor], Tensor]


def noise(largest: float, share: float = 1.0) -> Perturbation:
    """Normal noise on a share of the windows, each with its own size up to `largest`."""

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        size = largest * torch.rand(len(windows), 1, 1) * (torch.rand(len(windows), 1, 1) < share)
        return windows + size * torch.randn_like(windows)

    return perturb


def fixed_noise(size: float, uniform: bool = False) -> Perturbation:
    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        return windows + size * (3**0.5 * (2 * torch.rand_like(windows) - 1) if uniform else torch.randn_like(windows))

    return perturb


def lost_sensors(chances: Sequence[float], untouched_only: bool = False) -> Perturbation:
    """Lose k sensors with chances[k]."""

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        count, _, channels = windows.shape
        lost = torch.multinomial(torch.tensor(chances), count, replacement=True)
        sensors = torch.rand(count, channels).argsort(1) < lost[:, None]
        if untouched_only:
            sensors &= ~windows.isnan().flatten(1).any(1, keepdim=True)
        return _without(windows, sensors)

    return perturb


def losses_of_sensors(channels: Collection[str], zones: Sequence[Collection[str]] = ()) -> list[Perturbation]:
    """What a net needs in order to do without some sensors, and so to be guarded. Each zone is some of the channels."""
    at_random, parties = random_losses(channels), parties_to_hide(channels, zones)
    if len(parties) <= 2:
        return at_random
    focus = MILD if len(parties) <= MILD_UP_TO_SENSORS else SHARP
    return [either(at_random[0], HardPairs(parties, focus))]


def random_losses(channels: Collection[str]) -> list[Perturbation]:
    """None for a lone sensor."""
    sensors = sensor_channels(channels)
    largest_share = min(max(LOST_SHARE, LEAST_LOST / len(sensors)), 1 / 3)
    return [_lost_at_random(channels, largest_share, share=0.6)] if len(sensors) > 1 else []


def parties_to_hide(channels: Collection[str], zones: Sequence[Collection[str]]) -> Flags:
    """The zones and the lone sensors, by channels. Where no guard could hide two of those, the sensors."""
    sensors = sensor_channels(channels)
    if not zones:
        return sensors
    parties = with_zones(sensors, np.array([[name in zone for name in channels] for zone in zones]))
    return sensors if can_be_covered(parties.any(axis=0), parties, 2) else parties


def _lost_at_random(channels: Collection[str], largest_share: float, share: float) -> Perturbation:
    """In a share of the windows, each sensor is lost by a chance up to `largest_share`. For grids with many sensors.

    Some channels are lost alone, or a net could take that for an event. Columns of one name are lost together.
    """
    sensors = sensor_channels(channels)
    places = {name: place for place, name in enumerate(dict.fromkeys(channels))}
    place_of_channel = torch.tensor([places[name] for name in channels])
    sensor_of_channel = torch.from_numpy(sensors.argmax(axis=0))

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        count = len(windows)
        chance = largest_share * torch.rand(count, 1) * (torch.rand(count, 1) < share)
        whole = (torch.rand(count, len(sensors)) < chance)[:, sensor_of_channel]
        alone = (torch.rand(count, len(places)) < chance / 20)[:, place_of_channel]
        return _without(windows, whole | alone)

    return perturb


class Focus(NamedTuple):
    """A pair's chance is its error, plus the least, to this power."""

    power: float
    least_error: float
    update: float  # the weight of the newest error


# Among many pairs the few hard ones would hardly ever be drawn, unless they are favoured sharply.
MILD, SHARP, MILD_UP_TO_SENSORS = Focus(0.5, 1e-4, 0.3), Focus(1.25, 1e-3, 0.5), 16


class HardPairs:
    """Hides two sensors or zones throughout a window, as a guard does: most often those that a class can least spare.

    It learns which those are from the net's errors on the windows that it has made.
    """

    def __init__(self, sensors: Flags, focus: Focus) -> None:
        self._pairs = torch.from_numpy(np.array([first | second for first, second in combinations(sensors, 2)]))
        self._focus = focus
        self._sensor_count, self._sensor_of_channel = len(sensors), torch.from_numpy(sensors.argmax(axis=0))
        self._errors = self._chances = torch.zeros(0)  # classes by pairs; each error is a running mean

    @torch.no_grad()
    def __call__(self, network: Network, windows: Tensor, labels: Tensor) -> Tensor:
        focus = self._focus
        if not len(self._errors):
            self._errors = torch.full((network.classes, len(self._pairs)), FIRST_ERROR)
            self._chances = (self._errors + focus.least_error) ** focus.power
        offered = torch.randperm(len(self._pairs))[:MOST_PAIRS]
        chances = self._chances[:, offered].cumsum(1)[labels]
        pairs = offered[torch.searchsorted(chances, torch.rand(len(labels), 1) * chances[:, -1:])[:, 0]]
        hidden = self._pairs[pairs][:, None]
        errors = 1 - network(windows.masked_fill(hidden, torch.nan)).softmax(1).gather(1, labels[:, None])[:, 0]
        errors = self._errors[labels, pairs] = torch.lerp(self._errors[labels, pairs], errors, focus.update)
        self._chances[labels, pairs] = (errors + focus.least_error) ** focus.power
        return windows.masked_fill(hidden & self._after_onsets(*windows.shape[:2]), torch.nan)

    def _after_onsets(self, count: int, length: int) -> Tensor:
        """Some sensors go only inside the window, as they do when an attacker silences them."""
        if length == 1:
            return torch.tensor(True)
        onsets = torch.randint(length, (count, 1, self._sensor_count)) * (torch.rand(count, 1, 1) < STAGGERED_SHARE)
        return torch.arange(length)[:, None] >= onsets[:, :, self._sensor_of_channel]


def either(first: Perturbation, second: Perturbation) -> Perturbation:
    """Each takes every other window."""

    def perturb(network: Network, windows: Tensor, labels: Tensor) -> Tensor:
        for start, one in enumerate((first, second)):
            windows[start::2] = one(network, windows[start::2], labels[start::2])
        return windows

    return perturb


def _without(windows: Tensor, channels: Tensor) -> Tensor:
    """Half the losses begin or end inside the window, as they do live."""
    count, length, _ = windows.shape
    kind = torch.rand(count, 1)
    edge = torch.randint(length, (count, 1))
    after = torch.arange(length) >= edge
    when = torch.where(kind < 0.5, True, torch.where(kind < 0.85, after, ~after))
    return windows.masked_fill(when[:, :, None] & channels[:, None, :], torch.nan)


def lost_frames(chance: float, share: float) -> Perturbation:
    """In a share of the windows, lose earlier samples at random. Without the newest there is no verdict to learn."""

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        lost = (torch.rand(windows.shape[:2]) < chance) & (torch.rand(len(windows), 1) < share)
        lost[:, -1] = False
        return windows.masked_fill(lost[:, :, None], torch.nan)

    return perturb
