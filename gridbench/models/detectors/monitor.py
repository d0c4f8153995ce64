"""A detector of attacks that needs no clean twin. It names the attack, and estimates its size.

It looks at how several nets' scores move, as Martinsen and others (2022) propose, at how far the readings break the
linear relations that honest readings keep, and at whether any loads on the plant's network could explain them.
"""

from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Complex, Floats
from gridbench.core.labels import NORMAL
from gridbench.models.card import LOST, OTHER, Card
from gridbench.models.detectors.detector import Detector, Weights
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.detectors.sessions import Assessment
from gridbench.models.functions import expit, logsumexp, softmax
from gridbench.sim.plants.description import PlantDescription, plant_with_channels
from gridbench.sim.plants.registry import PLANTS

SIZED = ("noise", "gradient")  # the attacks whose size it estimates
LEARNT = (NORMAL, *SIZED, OTHER)
CLASSES = (*LEARNT, LOST)
LOOKS = 10  # how many successive windows each net judges
SPAN = 9 + LOOKS  # samples from which the features are made
AGREEING = 3  # successive spans that must all show an attack; honest events upset one or two
STACK = 3  # successive samples in one relation
RECENT = 9  # the median over this many samples passes over an honest switching, which breaks a relation only briefly
MISMATCH_NOISE = 0.01  # about what honest meters leave in an implied load
LOADINGS_TRIED = 131
SURE = 0.8  # an attack gets a name only with this share of the belief in some attack


def score_features(nets: Sequence[NetworkDetector], windows: Floats) -> Floats:
    """Each net's scores on each of the last few windows: their level, and how much they jump."""
    length = nets[0].card.window
    looks = windows[:, np.arange(LOOKS)[:, None] + np.arange(length)].reshape(-1, length, windows.shape[2])
    scores = np.stack([net.scores(looks) for net in nets], axis=1)
    scores = (scores - scores.mean(axis=2, keepdims=True)).reshape(len(windows), LOOKS, -1)
    jumps = np.sort(np.abs(np.diff(scores, axis=1)), axis=1)
    levels = np.arcsinh([scores.mean(axis=1), scores[:, -1]])
    unrest = np.log(np.array([jumps.mean(axis=1), jumps[:, (LOOKS - 2) // 2]]) + 0.01)  # the mean and the median
    return np.concatenate([*levels, *unrest], axis=1)


def stacks(values: Floats) -> Floats:
    """Each sample beside the ones before it: runs by samples by STACK times channels."""
    samples = values.shape[1] - STACK + 1
    return np.concatenate([values[:, back : back + samples] for back in range(STACK)], axis=2)


def reading_features(scaled: Floats, relations: Floats, offsets: Floats) -> Floats:
    """From windows in normalised units. Each column of `relations` gives a residual whose honest spread is 1."""
    residuals = stacks(scaled[:, -(RECENT + STACK - 1) :]) @ relations - offsets
    steps = np.abs(np.diff(scaled[:, -(RECENT + 1) :], axis=1))
    features = [
        np.arcsinh(_median(residuals)),
        np.arcsinh(_median(np.abs(residuals))),
        np.arcsinh(_median(scaled[:, -RECENT:])),
        np.log(_median(steps, default=0.01) + 1e-4),  # a frozen meter has none of its usual noise
        np.isnan(scaled).any(axis=2).mean(axis=1, keepdims=True),
    ]
    return np.concatenate(features, axis=1)


def _implied_loads(plant: PlantDescription, windows: Floats, loading: float) -> Complex:
    assert plant.implied_loads is not None
    with np.errstate(all="ignore"):  # readings may be missing, or wild
        loads = plant.implied_loads(windows[:, -RECENT:], loading)
    loads[~np.isfinite(loads)] = complex(np.nan, np.nan)
    return loads


def network_features(plant: PlantDescription, windows: Floats) -> Floats:
    """The part of each implied load that no real load could have, at the case's own loading."""
    loads = _implied_loads(plant, windows, 1.0)
    mismatch = _median(loads.imag) / MISMATCH_NOISE  # windows by networks by loads
    scatter = _median(np.abs(loads.imag)) / MISMATCH_NOISE
    sizes = _median(loads.real, default=1) - 1
    best = np.arange(len(windows)), np.square(scatter).sum(axis=2).argmin(axis=1)
    features = [mismatch.reshape(len(windows), -1), sizes[:, 0], mismatch[best], scatter[best], sizes[best]]
    return np.arcsinh(np.concatenate(features, axis=1))


def loading_features(plant: PlantDescription, windows: Floats, loadings: Floats) -> Floats:
    """The same mismatch at the loading that suits each network best, since the field voltages follow the loading.

    It is worked out at the three `loadings`, and taken to lie on a parabola between them.
    """
    at_loadings = [loading * _implied_loads(plant, windows, loading).imag for loading in loadings.tolist()]
    known = np.stack([_median(one) for one in at_loadings], axis=-1) / MISMATCH_NOISE
    tried = np.linspace(loadings[0], loadings[-1], LOADINGS_TRIED)
    mismatches = known @ (np.vander(tried, 3) @ np.linalg.inv(np.vander(loadings))).T
    errors = np.square(mismatches).sum(axis=2)  # windows by networks by the loadings that were tried
    fitting = errors.argmin(axis=2)
    mismatch = np.take_along_axis(mismatches, fitting[:, :, None, None], axis=3)[..., 0]
    best = np.arange(len(windows)), errors.min(axis=2).argmin(axis=1)
    features = [mismatch.reshape(len(windows), -1), mismatch[best], tried[fitting], tried[fitting][best][:, None]]
    return np.arcsinh(np.concatenate(features, axis=1))


def _median(values: Floats, default: float = 0.0) -> Floats:
    """Over the samples that are present, or `default` where too few are for it to mean much."""
    present = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    middle = np.take_along_axis(np.sort(values, axis=1), np.maximum(present - 1, 0) // 2, axis=1)
    return np.where(present >= STACK, middle, default)[:, 0]


def alarm_odds(scores: Floats) -> Floats:
    """From the learnt classes' scores: the logarithm of the odds that there is some attack."""
    return logsumexp(scores[:, 1:], axis=1) - scores[:, 0]


class Monitor(Detector):
    """The first release's monitors have only the nets' scores to go by, and only the classes `noise` and `gradient`."""

    is_monitor = True

    def __init__(self, card: Card, weights: Weights) -> None:
        def part(name: str) -> NetworkDetector:
            own = {key.removeprefix(f"{name}/"): array for key, array in weights.items() if key.startswith(f"{name}/")}
            return NetworkDetector(Card.model_validate(card.settings[name]), own)

        self._weights = weights
        self._nets = [part(name) for name in card.settings if name != "head"]
        self._head = part("head")
        super().__init__(card.model_copy(update={"detects": "attacks"}), self._nets[0].scale)

    def weights(self) -> Weights:
        return self._weights

    def assess(self, windows: Floats) -> Assessment:
        """Class probabilities, and the size of the noise or of the gradient step, in normalised units."""
        scores, log_sizes = self._outputs(windows[:, -SPAN:])
        probabilities = self._decided(scores, windows) if OTHER in self.card.classes else softmax(scores, axis=1)
        said = probabilities.argmax(axis=1)
        is_sized = [said == self.card.classes.index(name) for name in SIZED]
        return Assessment(probabilities, np.select(is_sized, list(np.exp(np.minimum(log_sizes.T, 10))), 0.0))

    def probabilities(self, windows: Floats) -> Floats:
        return self.assess(windows)[0]

    def _outputs(self, spans: Floats) -> tuple[Floats, Floats]:
        outputs = self._head.scores(features(self._nets, self._weights, spans)[:, None])
        return outputs[:, : -len(SIZED)], outputs[:, -len(SIZED) :]

    def _lowest_odds(self, newest_odds: Floats, windows: Floats) -> Floats:
        """Over the agreeing spans. The earlier ones are asked only where the newest would alarm."""
        odds = newest_odds.copy()
        rows = np.flatnonzero(odds > self._weights["threshold"])
        if len(rows):
            earlier = np.concatenate([windows[rows, first : first + SPAN] for first in range(AGREEING - 1)])
            earlier_odds = alarm_odds(self._outputs(earlier)[0]).reshape(-1, len(rows))
            odds[rows] = np.minimum(odds[rows], earlier_odds.min(axis=0))
        return odds

    def _decided(self, scores: Floats, windows: Floats) -> Floats:
        """All of the belief in an attack goes to one name."""
        odds = self._lowest_odds(alarm_odds(scores), windows) - self._weights["threshold"]
        kinds = softmax(scores[:, 1:], axis=1)
        named = np.where(kinds.max(axis=1) >= SURE, 1 + kinds.argmax(axis=1), CLASSES.index(OTHER))
        lost = np.isnan(windows[:, -1]).any(axis=1)
        odds[lost], named[lost] = np.inf, CLASSES.index(LOST)
        probabilities = np.zeros((len(windows), len(CLASSES)))
        # Not 1 less the other, which is soon 0 and would hide the slope from an attack.
        probabilities[:, 0] = expit(-odds)
        probabilities[np.arange(len(windows)), named] = expit(odds)
        return probabilities


def features(nets: Sequence[NetworkDetector], weights: Weights, windows: Floats) -> Floats:
    from_scores = score_features(nets, windows)
    if "relations" not in weights:
        return from_scores
    scaled = (windows - nets[0].weights()["centre"]) / nets[0].scale
    from_readings = reading_features(scaled, weights["relations"], weights["offsets"])
    plant = plant_with_channels(PLANTS, nets[0].card.channels)
    assert plant is not None
    parts = [from_scores, from_readings, network_features(plant, windows)]
    if "loadings" in weights:  # a monitor without them was trained at one loading
        parts.append(loading_features(plant, windows, weights["loadings"]))
    return np.concatenate(parts, axis=1)
