"""Training a network on windows cut from continuous runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.network import Network, NetworkDetector
from gridbench.progress import track
from gridbench.sim.plants.ninebus.scenarios import Runs
from gridbench.streams import Floats, Ints

# Changes a batch of scaled windows before the net learns from it. It may look at the net and the labels.
Perturbation = Callable[[Network, Tensor, Tensor], Tensor]

OPTIMIZERS: dict[str, Callable[[Any, float], torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.AdamW, weight_decay=0.01, fused=True),
    "rmsprop": torch.optim.RMSprop,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
}


@dataclass(frozen=True)
class Examples:
    """Labelled windows, kept as positions in a series so that overlapping ones share their memory."""

    series: Floats  # samples by channels
    ends: Ints  # each window's newest sample
    labels: Ints
    window: int

    @classmethod
    def from_runs(cls, runs: Runs, window: int) -> "Examples":
        usable = (runs.labels >= 0) & (np.arange(runs.labels.shape[1]) >= window - 1)
        return cls(runs.values.reshape(-1, runs.values.shape[2]), np.flatnonzero(usable), runs.labels[usable], window)

    @classmethod
    def from_windows(cls, windows: Floats, labels: Ints) -> "Examples":
        count, window, channels = windows.shape
        return cls(windows.reshape(-1, channels), np.arange(1, count + 1) * window - 1, labels, window)

    def __len__(self) -> int:
        return len(self.ends)

    def subset(self, rows: Any) -> "Examples":
        return Examples(self.series, self.ends[rows], self.labels[rows], self.window)

    def windows(self, rows: Any = slice(None)) -> Floats:
        return self.series[self.ends[rows, None] + np.arange(1 - self.window, 1)]


def predictions(detector: Detector, examples: Examples) -> Ints:
    chunks = range(0, len(examples), 20_000)
    return np.concatenate([detector.probabilities(examples.windows(slice(i, i + 20_000))).argmax(1) for i in chunks])


def held_out_scores(detector: Detector, examples: Examples) -> dict[str, float]:
    """Misclassification, beside that of always answering "normal"."""
    normal = detector.card.classes.index("normal")
    return {
        "windows": len(examples),
        "misclassification": round(float(np.mean(predictions(detector, examples) != examples.labels)), 6),
        "misclassification_always_normal": round(float(np.mean(examples.labels != normal)), 6),
    }


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs[:, 0] - labels).square().mean()


def fit(
    network: Network,
    examples: Examples,
    *,
    steps: int,
    rng: np.random.Generator,
    perturbations: Sequence[Perturbation] = (),
    batch: int = 512,
    rate: float = 0.003,
    method: str = "adam",
    loss_of: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> None:
    """A torch optimizer with a one-cycle rate."""
    loss_of = loss_of or (squared_error if network.architecture.regression else torch.nn.functional.cross_entropy)
    scaled = network.scaled(torch.from_numpy(examples.series)).float()
    ends = torch.from_numpy(examples.ends)
    labels = torch.from_numpy(examples.labels)
    back = torch.arange(1 - examples.window, 1)
    optimizer = OPTIMIZERS[method](network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, total_steps=max(steps, 20), pct_start=0.1, cycle_momentum=method == "adam"
    )
    for _ in track(range(steps), "Training"):
        rows = torch.from_numpy(rng.integers(len(ends), size=batch))
        windows = scaled[ends[rows, None] + back]
        for perturb in perturbations:
            windows = perturb(network, windows, labels[rows])
        loss = loss_of(network.outputs(network.inputs(windows)), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def finished(network: Network, card: Card) -> NetworkDetector:
    weights = {name: tensor.detach().numpy().copy() for name, tensor in network.state_dict().items()}
    return NetworkDetector(card.model_copy(update={"settings": network.architecture.model_dump(mode="json")}), weights)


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
    """Lose k sensors with chances[k]. Half the losses begin or end inside the window, as they do live."""

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        count, length, channels = windows.shape
        lost = torch.multinomial(torch.tensor(chances), count, replacement=True)
        sensors = torch.rand(count, channels).argsort(1) < lost[:, None]
        if untouched_only:
            sensors &= ~windows.isnan().flatten(1).any(1, keepdim=True)
        kind = torch.rand(count, 1)
        edge = torch.randint(length, (count, 1))
        after = torch.arange(length) >= edge
        when = torch.where(kind < 0.5, True, torch.where(kind < 0.85, after, ~after))
        return windows.masked_fill(when[:, :, None] & sensors[:, None, :], torch.nan)

    return perturb


def lost_frames(chance: float, share: float) -> Perturbation:
    """In a share of the windows, lose earlier samples at random. Without the newest there is no verdict to learn."""

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        lost = (torch.rand(windows.shape[:2]) < chance) & (torch.rand(len(windows), 1) < share)
        lost[:, -1] = False
        return windows.masked_fill(lost[:, :, None], torch.nan)

    return perturb
