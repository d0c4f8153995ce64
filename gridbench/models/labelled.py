"""Detectors trained on a lab's own labelled data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gridbench import __version__
from gridbench.errors import BadInput
from gridbench.models import training
from gridbench.models.card import Card
from gridbench.models.detector import Detector
from gridbench.models.network import Architecture, Network
from gridbench.models.training import Examples
from gridbench.streams import Ints

HELD_OUT = 0.25


@dataclass(frozen=True)
class Dataset:
    """Labelled windows, and for each the part (a run or a file) that it came from."""

    card: Card
    examples: Examples
    parts: Ints
    times: Ints  # each window's place in its part, in samples

    def split(self) -> tuple[Examples, Examples, str]:
        """Never at random: neighbouring windows overlap, and would leak into the test."""
        examples, count = self.examples, int(self.parts.max()) + 1
        if count > 1:
            test = self.parts >= count - max(1, round(HELD_OUT * count))
            return examples.subset(~test), examples.subset(test), "by run: the last quarter of those given"
        late = self.times >= np.quantile(self.times, 1 - HELD_OUT)
        early = self.times < self.times[late].min() - examples.window
        return examples.subset(early), examples.subset(late), "in time: the last quarter, a window apart"


def train_on(
    dataset: Dataset,
    architecture: Architecture,
    seed: int,
    steps: int,
    perturbations: Sequence[training.Perturbation] = (),
) -> Detector:
    card, (train, test, split) = dataset.card, dataset.split()
    if absent := [name for index, name in enumerate(card.classes) if index not in train.labels]:
        raise BadInput(
            f"the part that is trained on ({split} is held out) has no {', '.join(absent)}; record for longer"
        )
    torch.manual_seed(seed)
    network = Network(architecture, card.window, len(card.channels), len(card.classes))
    network.fit_scaling(train.windows(np.linspace(0, len(train) - 1, min(len(train), 5000)).astype(int)))
    training.fit(network, train, steps=steps, rng=np.random.default_rng(seed), perturbations=perturbations)
    scores = training.held_out_scores(training.finished(network, card), test)
    record = card.training | {
        "seed": seed,
        "gridbench": __version__,
        "steps": steps,
        "split": split,
        "held_out": scores,
    }
    return training.finished(network, card.model_copy(update={"training": record}))
