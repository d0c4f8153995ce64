"""Trains a filler: to restore the hidden values, and above all to leave the model's verdict right."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gridbench.core.labels import NORMAL
from gridbench.core.progress import track
from gridbench.hardening.critics import Critic, Imitator, OwnGradients, has_gradients
from gridbench.hardening.dense_net import DenseNet
from gridbench.hardening.hiding import SensorHider
from gridbench.hardening.missed_views import MissedViews
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.detector import Detector, Weights
from gridbench.models.detectors.filler import Columns, Encoding, Filler

STEPS, BATCH = 4000, 512
NARROW, WIDE, NARROW_UP_TO_INPUTS = 128, 256, 128
SCALING_WINDOWS, OUTLIERS = 20_000, 0.005
RESTORING_WEIGHT = 0.003  # beside the pull of one wrong verdict
LEAST_ERROR, HARD_ERROR = 1e-3, 0.1  # in the probability of the right class
USUAL_LEAD = 6.0  # of the best score over the next


class Trained(NamedTuple):
    weights: Weights
    is_imitated: bool


def encoding_for(channels: Mapping[str, str], examples: Examples, normal: int) -> Encoding:
    """Centre and scale each feature by its range while the plant is normal. An event would dwarf all else."""
    calm = examples.ends[examples.labels == normal]
    samples = examples.series[calm[:: 1 + len(calm) // SCALING_WINDOWS]]
    columns = Columns.of(channels)
    centre = np.zeros(len(channels))
    fullest = samples[np.isnan(samples[:, columns.angles]).sum(axis=1).argmin()]
    centre[len(columns.plain) :][: len(columns.angles)] = np.nan_to_num(fullest[columns.angles])
    offsets, is_missing, _ = Encoding(columns, centre, None).offsets(np, samples)
    offsets = np.where(is_missing & ~is_missing.all(axis=0), np.nan, offsets)
    low, high = np.nanquantile(offsets, [OUTLIERS, 1 - OUTLIERS], axis=0)
    return Encoding(columns, centre + (low + high) / 2, np.where(high - low > 1e-12, (high - low) / 2, 1))


def width_for(card: Card) -> int:
    return NARROW if card.window * len(card.channels) <= NARROW_UP_TO_INPUTS else WIDE


def train_filler(
    model: Detector,
    examples: Examples,
    zones: Collection[Collection[str]],
    fills_gaps: bool,
    effort: float,
    rng: np.random.Generator,
) -> Trained:
    card, steps = model.card, max(2, round(effort * STEPS))
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    encoding = encoding_for(card.channels, examples, card.classes.index(NORMAL))
    scaling = {"centre": encoding.centre, "scale": encoding.scale}
    net = DenseNet(card, width_for(card), card.window * len(card.channels), steps, generator)
    in_torch = {name: torch.tensor(array).float() for name, array in scaling.items()}
    filler = Filler(card.channels, net.weights | in_torch, fills_gaps)

    some = torch.from_numpy(examples.windows(rng.integers(len(examples), size=BATCH))).float()
    some = filler.fill(torch, some).detach()
    is_imitated = not has_gradients(model, some.double().numpy())
    critic: Critic = Imitator(model, filler.encoding, steps, generator) if is_imitated else OwnGradients(model)
    lessons = _Lessons(filler, critic, 1.0 if is_imitated else _temperature(critic.scores(some)))
    hide = SensorHider(card.channels, card.classes, zones, int(rng.integers(2**63)))
    hard = MissedViews(examples)
    for _ in track(range(steps), "Training the filler"):
        hard_rows, hard_masks = hard.draw(BATCH // 2, rng)
        new = BATCH - len(hard_rows)
        rows = np.r_[rng.integers(len(examples), size=new), hard_rows]
        whole, labels = torch.from_numpy(examples.windows(rows)).float(), torch.from_numpy(examples.labels[rows])
        new_views = hide(whole[:new], labels[:new], lessons.scores)
        hard_views = whole[new:].masked_fill(torch.from_numpy(hard_masks), torch.nan)
        errors = lessons.learn(whole, torch.cat([new_views, hard_views]), labels)
        net.step()
        is_hard = (errors[:new] > HARD_ERROR).numpy()
        hard.add(rows[:new][is_hard], new_views.isnan().numpy()[is_hard])
    return Trained({name: array.detach().numpy() for name, array in net.weights.items()} | scaling, is_imitated)


def _temperature(scores: Tensor) -> float:
    """A model that is very sure of itself would stop teaching as soon as a window is barely right."""
    best = scores.topk(2).values
    return max(1.0, float((best[:, 0] - best[:, 1]).median()) / USUAL_LEAD)


class _Lessons(NamedTuple):
    filler: Filler
    critic: Critic
    temperature: float

    def scores(self, views: Tensor) -> Tensor:
        return self.critic.scores(self.filler.fill(torch, views))

    def learn(self, whole: Tensor, views: Tensor, labels: Tensor) -> Tensor:
        """Leave one batch's gradients on the filler's weights, and return how wrong each view was, from 0 to 1."""
        encoding = self.filler.encoding
        encoded = encoding.encode(torch, views)
        guess = self.filler.guess(torch, encoded)
        filled = self.filler.completed(torch, views, guess, encoded.reference_rad)
        errors, of_filled = self._criticised(filled.detach(), labels)
        (slopes,) = torch.autograd.grad(filled, guess, of_filled)
        # Each view pulls by how wrong it is. The steepness of a slope differs by far more, from model to model.
        directions = torch.nn.functional.normalize(slopes.nan_to_num(0, 0, 0).flatten(1), eps=1e-20)
        pulls = (directions * errors[:, None]).reshape(slopes.shape)
        truth = encoding.encode(torch, whole, encoded.reference_rad)
        misses = torch.where(encoded.is_missing & ~truth.is_missing, guess.detach() - truth.features, 0.0)
        guess.backward((pulls + RESTORING_WEIGHT * misses.clip(-1, 1)) / len(labels))
        self.critic.observe(filled.detach())
        return errors

    def _criticised(self, filled: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's error, and the gradient of the cross-entropy where that error is worth the work."""
        with torch.no_grad():
            of_scores = (self.critic.scores(filled) / self.temperature).softmax(1)
        of_scores[torch.arange(len(labels)), labels] -= 1
        errors = of_scores.abs().amax(1)
        is_doubtful, gradient = errors > LEAST_ERROR, torch.zeros_like(filled)
        if is_doubtful.any():
            gradient[is_doubtful] = self.critic.gradient(filled[is_doubtful], of_scores[is_doubtful])
        return errors, gradient
