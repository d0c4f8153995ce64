"""What a net can be trained under: noise, and lost sensors and frames."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gridbench.models.detectors.torch_network import Network
from gridbench.streams import Flags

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


def lost_at_random(sensors: Flags, largest_share: float, share: float) -> Perturbation:
    """In a share of the windows, each sensor is lost by a chance up to `largest_share`. For grids with many sensors.

    `sensors` says which channels each reads. Some channels are lost alone, or a net could take that for an event.
    """
    sensor_of_channel = torch.from_numpy(sensors.argmax(axis=0))

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        count, _, channels = windows.shape
        chance = largest_share * torch.rand(count, 1) * (torch.rand(count, 1) < share)
        whole = (torch.rand(count, len(sensors)) < chance)[:, sensor_of_channel]
        return _without(windows, whole | (torch.rand(count, channels) < chance / 20))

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
