"""Training a network on windows cut from continuous runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridbench.models.card import Card
from gridbench.models.detector import Detector
from gridbench.models.network import Network, NetworkDetector
from gridbench.progress import track
from gridbench.sim.runs import Runs
from gridbench.streams import Floats, Ints

# Changes a batch of scaled windows before the net learns from it. It may look at the net and the labels.
Perturbation = Callable[[Network, Tensor, Tensor], Tensor]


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


def fit(
    network: Network,
    examples: Examples,
    *,
    steps: int,
    rng: np.random.Generator,
    perturbations: Sequence[Perturbation] = (),
    batch: int = 512,
    rate: float = 0.003,
) -> None:
    """Adam with a one-cycle rate."""
    scaled = network.scaled(torch.from_numpy(examples.series)).float()
    ends, labels = torch.from_numpy(examples.ends), torch.from_numpy(examples.labels)
    back = torch.arange(1 - examples.window, 1)
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps, pct_start=0.1)
    for _ in track(range(steps), "Training"):
        rows = torch.from_numpy(rng.integers(len(ends), size=batch))
        windows = scaled[ends[rows, None] + back]
        for perturb in perturbations:
            windows = perturb(network, windows, labels[rows])
        loss = torch.nn.functional.cross_entropy(network(windows), labels[rows])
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


def lost_sensors(chances: Sequence[float]) -> Perturbation:
    """Lose k sensors with chances[k]. Half the losses begin or end inside the window, as they do live."""

    def perturb(_network: Network, windows: Tensor, _labels: Tensor) -> Tensor:
        count, length, channels = windows.shape
        lost = torch.multinomial(torch.tensor(chances), count, replacement=True)
        sensors = torch.rand(count, channels).argsort(1) < lost[:, None]
        kind, edge = torch.rand(count, 1), torch.randint(length, (count, 1))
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
