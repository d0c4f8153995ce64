"""Training of the detectors of false data."""

import numpy as np

from gridbench.core.labels import FALSE_DATA, NORMAL
from gridbench.core.recording import Recording
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.detector import Weights
from gridbench.models.detectors.fdi.base import Scorer, is_attacked
from gridbench.models.detectors.fdi.readouts import HIDDEN, READOUT, Mlp
from gridbench.models.training.defences import standardised
from gridbench.models.training.nets import Choices, train_net


def train_scorer(
    kind: type[Scorer], card: Card, train: Recording, validation: Recording, seed: int, effort: float = 1.0
) -> Scorer:
    """Each recording is one stream."""
    rng = np.random.default_rng(seed)
    clean = train.values[0, ~is_attacked(train)]
    weights = {"centre": clean.mean(axis=0), "spread": clean.std(axis=0), "threshold": np.zeros(1)}
    blank = kind(card, weights)
    weights = weights | (_readout(blank, train, rng) if isinstance(blank, Mlp) else blank.learn(train, rng, effort))
    threshold = kind(card, weights).choose_threshold(validation)
    return kind(card, weights | {"threshold": np.array([threshold])})


def _readout(scorer: Mlp, train: Recording, rng: np.random.Generator) -> Weights:
    features = scorer.features(scorer.standard(train.values[0], {}), {})
    examples = Examples.from_windows(features[:, None], is_attacked(train).astype(np.int64))
    names = {f"feature{index}": "" for index in range(features.shape[1])}
    card = Card(name="readout", channels=names, window=1, rate_hz=10, classes=(NORMAL, FALSE_DATA))
    choices = Choices(hidden=HIDDEN, batch=250, epochs=25, noise=scorer.training_noise)
    net = train_net(card, examples, choices, int(rng.integers(2**31)), scaling=standardised(examples))
    return {READOUT + name: array for name, array in net.weights().items()}
