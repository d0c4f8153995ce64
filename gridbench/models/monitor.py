"""Tells from several nets' scores, with no clean twin, whether a stream is clean, noisy or under a gradient attack."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from gridbench.models import training
from gridbench.models.card import Card
from gridbench.models.detector import Detector, Weights
from gridbench.models.network import Architecture, Network, NetworkDetector
from gridbench.models.perturbing import Search, other_classes
from gridbench.models.training import Examples
from gridbench.progress import track
from gridbench.streams import NORMAL, Floats

CLASSES = (NORMAL, "noise", "gradient")
LOOKS = 10  # how many successive windows each net judges
NOISE_SIZES, GRADIENT_SIZES = (0.02, 0.3), (0.05, 0.8)
HEAD = Architecture(hidden=(96, 64))


def _features(nets: Sequence[NetworkDetector], windows: Floats) -> Floats:
    """Each net's scores on each of the last few windows: their level, and how much they jump."""
    length = nets[0].card.window
    looks = windows[:, np.arange(LOOKS)[:, None] + np.arange(length)].reshape(-1, length, windows.shape[2])
    scores = np.stack([net.scores(looks) for net in nets], axis=1)
    scores = (scores - scores.mean(axis=2, keepdims=True)).reshape(len(windows), LOOKS, -1)
    jumps = np.sort(np.abs(np.diff(scores, axis=1)), axis=1)
    levels = np.arcsinh([scores.mean(axis=1), scores[:, -1]])
    unrest = np.log(np.array([jumps.mean(axis=1), jumps[:, (LOOKS - 2) // 2]]) + 0.01)  # the mean and the median
    return np.concatenate([*levels, *unrest], axis=1)


class Monitor(Detector):
    is_monitor = True

    def __init__(self, card: Card, weights: Weights) -> None:
        super().__init__(card, None)
        self._weights = weights

        def part(name: str) -> NetworkDetector:
            own = {key.removeprefix(f"{name}/"): array for key, array in weights.items() if key.startswith(f"{name}/")}
            return NetworkDetector(Card.model_validate(card.settings[name]), own)

        self._nets = [part(name) for name in card.settings if name != "head"]
        self._head = part("head")

    def weights(self) -> Weights:
        return self._weights

    def assess(self, windows: Floats) -> tuple[Floats, Floats]:
        """Class probabilities, and the size of the noise or of the gradient step, in normalised units."""
        outputs = self._head.scores(_features(self._nets, windows)[:, None])
        probabilities = softmax(outputs[:, :3], axis=1)
        kind = probabilities.argmax(1)
        return probabilities, np.where(kind == 0, 0, np.exp(outputs[np.arange(len(kind)), 2 + kind]))

    def probabilities(self, windows: Floats) -> Floats:
        return self.assess(windows)[0]


def _attacked(values: Floats, nets: Sequence[NetworkDetector], rng: np.random.Generator) -> tuple[Floats, Any, Floats]:
    """Each run left clean, or attacked sample by sample as the injector would, on all channels or on some."""
    runs, samples, channels = values.shape
    kind = rng.integers(3, size=runs)
    seen = values.copy()
    length = nets[0].card.window
    size = np.exp(rng.uniform(*np.log(np.array([(1, 1), NOISE_SIZES, GRADIENT_SIZES])[kind].T)))
    held = (rng.random((runs, channels)) < 0.7) | (rng.random((runs, 1)) < 0.7)
    seen += ((kind == 1) * size)[:, None, None] * held[:, None] * nets[0].scale * rng.standard_normal(values.shape)
    target = rng.integers(len(nets), size=runs)
    for now in track(range(length, samples + 1), "Attacking"):
        for index, net in enumerate(nets):
            if len(rows := np.flatnonzero((kind == 2) & (target == index))) and net.scale is not None:
                free = (np.arange(length) == length - 1)[:, None] & held[rows, None, None]
                wanted = other_classes(net.probabilities(values[rows, now - length : now]))
                search = Search(
                    net, seen[rows, None, now - length : now], free, net.scale, 1.0, "l2", wanted, tied=True
                )
                seen[rows, now - 1] += size[rows, None] * search.single_step()[:, 0] * net.scale
    return seen, kind, size


def train_monitor(card: Card, nets: Sequence[NetworkDetector], values: Floats, seed: int, steps: int) -> Monitor:
    rng = np.random.default_rng(seed)
    seen, kind, size = _attacked(values, nets, rng)
    ends = range(card.window + nets[0].card.window, seen.shape[1] + 1, 4)
    features = np.concatenate([_features(nets, seen[:, end - card.window : end]) for end in track(ends, "Scoring")])
    kinds, log_sizes = (torch.from_numpy(np.tile(column, len(ends))) for column in (kind, np.log(size)))

    def loss_of(outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        error = outputs[:, 2:].gather(1, kinds[rows, None])[:, 0] - log_sizes[rows].float()
        return (
            torch.nn.functional.cross_entropy(outputs[:, :3], kinds[rows]) + (error.square() * (kinds[rows] > 0)).mean()
        )

    # Its five outputs are the three classes' scores, and the logarithms of the two sizes.
    torch.manual_seed(seed)
    head = Network(HEAD, 1, features.shape[1], 5)
    examples = Examples.from_windows(features[:, None], np.arange(len(features)))
    head.fit_scaling(features[:, None], outliers=0.005)
    training.fit(head, examples, steps=steps, rng=rng, loss_of=loss_of)
    channels = {f"feature{index}": "" for index in range(features.shape[1])}
    head_card = Card(
        name="head", channels=channels, window=1, rate_hz=card.rate_hz, classes=(*CLASSES, "size1", "size2")
    )
    parts = {f"net{index}": net for index, net in enumerate(nets)} | {"head": training.finished(head, head_card)}
    kept: Any = {"name", "channels", "window", "rate_hz", "classes", "settings"}
    settings = {name: part.card.model_dump(mode="json", include=kept) for name, part in parts.items()}
    weights = {f"{name}/{key}": array for name, part in parts.items() for key, array in part.weights().items()}
    return Monitor(card.model_copy(update={"settings": settings}), weights)
