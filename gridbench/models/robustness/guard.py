"""A guard against lying sensors, by the double masking of Xiang, Mahloujifar and Mittal (PatchCleanser, 2022).

docs/guard.md has the method, and what its proof covers.
"""

import hashlib
import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from pydantic import Field

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.core.settings import Settings
from gridbench.core.streams import sensor_channels
from gridbench.core.zones import Parties, can_be_covered, party_channels, sensors_as_parties
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.functions import softmax
from gridbench.models.robustness.views import CHUNK_VIEWS, LeavesOutChannels, NetViews, OwnViews, Views

MAX_VIEWS = 50_000  # for one certificate
MANY_SENSORS = 24  # from which on compiled views repay their loading
NO_VERDICT = -1
TURNS = slice(0, 1), slice(1, 5), slice(5, None)  # of the second round. Most dissenters fall at the first few masks.
LEAST_LEAD, LEAST_LEAD_SHARE = 1e-3, 1e-4  # of a certified verdict in every view, so that no rounding can undo it


class Guard(Settings):
    liars: int = Field(1, ge=1, le=2)
    """How many sensors or zones may lie at once, by any amount."""

    @property
    def view_sizes(self) -> range:
        """How many parties the views of a certificate hide. Those are all that two masks of `liars` can hide together.

        A view that hides fewer has no part in any verdict, so the proof does not need it.
        """
        return range(self.liars, 2 * self.liars + 1)

    def view_count(self, parties: int) -> int:
        return sum(math.comb(parties, size) for size in self.view_sizes)

    def around(self, detector: Detector, zoned_parties: Parties | None = None) -> "GuardedDetector":
        """Raises BadInput for a detector that it cannot serve. Without `zoned_parties`, each sensor is a party."""
        card = detector.card
        self.check_fits(detector, zoned_parties)
        if isinstance(detector, NetworkDetector) and not (detector.architecture.masked or "defence" in card.training):
            raise BadInput(
                f"{card.name} was not trained with lost sensors, and the guard works by hiding them; "
                "`gridbench harden` puts a filler for them in front of it, and `gridbench train` makes a net that was"
            )
        detector.check_takes_missing()
        return GuardedDetector(detector, self, zoned_parties or sensors_as_parties(card.channels))

    def check_fits(self, detector: Detector, zoned_parties: Parties | None) -> None:
        """Raises BadInput for a detector that no training with lost sensors could fit for this guard."""
        card = detector.card
        parties = zoned_parties or sensors_as_parties(card.channels)
        count, kind = len(parties), "zones and lone sensors" if zoned_parties else "sensors"
        check_can_be_guarded(detector)
        if count <= 2 * self.liars:
            raise BadInput(
                f"`liars: {self.liars}` needs at least {2 * self.liars + 1} {kind}, and {card.name} reads {count}"
            )
        views = self.view_count(count)
        if views > MAX_VIEWS:
            raise BadInput(
                f"`liars: {self.liars}` among {count} {kind} makes {views:,} views of each window, "
                f"and the limit is {MAX_VIEWS:,}"
            )
        channels = party_channels(parties, len(card.channels))
        if can_be_covered(channels.any(axis=0), channels, 2 * self.liars):
            widest = max(parties, key=lambda name: len(parties[name]))
            raise BadInput(
                f"`liars: {self.liars}` hides {2 * self.liars} zones or sensors at once, which can leave {card.name} "
                f"nothing to read: {widest} alone holds {len(parties[widest])} of its {len(card.channels)} channels"
            )


def check_can_be_guarded(detector: Detector) -> None:
    """Raises BadInput for a kind of detector that no guard serves, whatever its sensors."""
    card = detector.card
    if card.detects == "attacks":
        raise BadInput(f"{card.name} detects attacks, and a guard would hide them from it")
    if detector.has_memory:
        raise BadInput(f"{card.name} keeps a state, in which a lie would outlast the hiding of its sensor")


class GuardedPrediction(NamedTuple):
    """For each window."""

    verdicts: Ints
    probabilities: Floats
    suspects: Flags  # windows by parties
    is_firm: Flags  # every view of the first round clearly gave this verdict


class GuardWeakness(NamedTuple):
    holds: Flags  # windows by views: the view is clearly right
    hidden: Flags  # views by parties

    @property
    def exposed(self) -> Flags:
        return exposed_by(self.holds, self.hidden)


def exposed_by(holds: Flags, hidden: Flags) -> Flags:
    """Windows by parties. Where it is false, nothing that the party says can make the verdict wrong."""
    return (~holds).astype(np.float32) @ hidden > 0


class GuardedDetector(Detector):
    def __init__(self, bare: Detector, guard: Guard, parties: Parties) -> None:
        super().__init__(bare.card, bare.scale)
        self.bare, self.guard, self.views = bare, guard, views_of(bare)
        self.differentiable, self.hosted = bare.differentiable, bare.hosted
        zones = "" if parties == sensors_as_parties(bare.card.channels) else f" parties={sorted(parties.items())}"
        self.sha256 = hashlib.sha256(f"{bare.sha256} liars={guard.liars}{zones}".encode()).hexdigest()
        self.parties = party_channels(parties, len(bare.card.channels))  # parties by channels
        self._party_sensors = self.parties @ self.views.sensors.T
        self._zones_overlap = (self._party_sensors.sum(axis=0) > 1).any()
        self._masked_parties = _sets_of(len(parties), [guard.liars])
        self._masks = self._sensors_of(self._masked_parties)
        self._double_masks = self._sensors_of(_sets_of(len(parties), guard.view_sizes[1:]))

    def _sensors_of(self, parties: Flags) -> Flags:
        return parties.astype(np.float32) @ self._party_sensors > 0  # a product of booleans is far slower

    def probabilities(self, windows: Floats) -> Floats:
        return self.rule(windows).probabilities

    def rule(self, windows: Floats) -> GuardedPrediction:
        scores = self.views.scores(windows, self._masks[None])
        first_round = _verdicts(scores)
        verdicts = majority(first_round, scores.shape[-1])
        is_firm = _all_clearly_give(scores, verdicts)
        rows, upheld = self._upheld(windows, scores, first_round, first_round != verdicts[:, None])
        verdicts[rows] = first_round[rows, upheld]  # two that are upheld share a view, and so agree
        suspects = np.zeros((len(windows), len(self.parties)), bool)
        for row in np.unique(rows):
            suspects[row] = self._suspects(upheld[rows == row])
        return GuardedPrediction(verdicts, _probabilities(scores, verdicts), suspects, is_firm)

    def gives_one_of(self, windows: Floats, wanted: Flags) -> Flags:
        """Whether each verdict is `wanted`, which has a row for each window: its classes, and last NO_VERDICT.

        It is quicker than `rule`, since a view that is on the majority's side needs no second round.
        """
        scores = self.views.scores(windows, self._masks[None])
        first_round = _verdicts(scores)
        is_wanted = wanted[np.arange(len(windows)), majority(first_round, scores.shape[-1])]
        dissents = np.take_along_axis(wanted, first_round, axis=1) != is_wanted[:, None]
        rows, upheld = self._upheld(windows, scores, first_round, dissents)
        is_wanted[rows] = wanted[rows, first_round[rows, upheld]]
        return is_wanted

    def _upheld(self, windows: Floats, scores: Floats, first_round: Ints, dissents: Flags) -> tuple[Ints, Ints]:
        """The windows and masks of the views that keep their verdict all through the second round."""
        is_tried = dissents & (first_round != NO_VERDICT)
        if self._zones_overlap:  # so many masks may hide the liar that they are the majority
            is_tried = is_tried.any(axis=1, keepdims=True) & (first_round != NO_VERDICT)
        rows, dissenters = np.nonzero(is_tried)
        oddest_first, is_split = np.zeros_like(first_round), is_tried.any(axis=1)
        oddest_first[is_split] = _oddest_first(scores[is_split])
        for turns in TURNS:
            if len(rows) and turns.start < len(self._masks):
                second_round = self._second_round(windows, rows, dissenters, oddest_first[rows, turns])
                is_upheld = (second_round == first_round[rows, dissenters, None]).all(axis=1)
                rows, dissenters = rows[is_upheld], dissenters[is_upheld]
        return rows, dissenters

    def _suspects(self, upheld: Ints) -> Flags:
        """The parties that every upheld mask hides. Of overlapping zones, it is the smallest that holds the liar."""
        suspects: Flags = np.logical_and.reduce(self._masked_parties[upheld])
        unexplained = self._masks[upheld].all(axis=0) & ~(suspects @ self._party_sensors)
        holders = np.flatnonzero(self._party_sensors[:, unexplained].all(axis=1))
        if unexplained.any() and len(holders):
            suspects[holders[self._party_sensors[holders].sum(axis=1).argmin()]] = True
        return suspects

    def _second_round(self, windows: Floats, rows: Ints, dissenters: Ints, others: Ints) -> Ints:
        """The verdicts with each dissenting mask and each of its `others` together."""
        parts = min(len(rows), math.ceil(others.size / CHUNK_VIEWS))
        chunks = zip(*(np.array_split(array, parts) for array in (rows, dissenters, others)), strict=True)
        scores = (
            self.views.scores(windows[some], self._masks[own, None] | self._masks[other]) for some, own, other in chunks
        )
        return np.concatenate(list(map(_verdicts, scores)))

    def certified(self, windows: Floats, prediction: GuardedPrediction) -> Flags:
        """Whether every view with two masks gives the verdict too. Then no liar can change it."""
        holds = prediction.is_firm.copy()
        for first in range(0, len(self._double_masks), CHUNK_VIEWS):
            masks = self._double_masks[None, first : first + CHUNK_VIEWS]
            holds &= self._shows_a_reading(windows, masks[0]).all(axis=1)
            step = CHUNK_VIEWS // masks.shape[1]
            undecided = np.flatnonzero(holds)
            for rows in (undecided[start : start + step] for start in range(0, len(undecided), step)):
                holds[rows] = _all_clearly_give(self.views.scores(windows[rows], masks), prediction.verdicts[rows])
        return holds

    def _shows_a_reading(self, windows: Floats, masks: Flags) -> Flags:
        """Windows by masks. A view that shows none proves nothing."""
        return ~np.isnan(windows[:, -1]) @ self.views.sensors.T @ ~masks.T

    def weakness(self, windows: Floats, right: Ints) -> GuardWeakness:
        """Say which parties the certificate fails for. `right` is negative where no class is right."""
        hidden = _sets_of(len(self.parties), self.guard.view_sizes)
        holds = []
        for some in np.array_split(hidden, math.ceil(len(hidden) / CHUNK_VIEWS)):
            masks = self._sensors_of(some)
            scores = self.views.scores(windows, masks[None])
            is_right = _clearly_give(scores, np.maximum(right, 0)) & (right >= 0)[:, None]
            holds.append(is_right & self._shows_a_reading(windows, masks))
        return GuardWeakness(np.hstack(holds), hidden)

    def verdicts_without(self, windows: Floats, parties: Flags) -> Ints:
        """Windows by views. `parties` is windows by views by those that are hidden, or one row for all windows."""
        return _verdicts(self.views.scores(windows, self._sensors_of(parties)))

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        """That of the views which resist most: an attack must win those, and they are the ones that hide it."""
        gains = np.einsum("wvc,wc->wv", np.nan_to_num(self.views.scores(windows, self._masks[None])), class_weights)
        resisting = np.argsort(gains, axis=1)[:, : 2 * self.guard.liars + 1]
        views = self.views.cut(windows, self._masks[resisting])
        weights = class_weights.repeat(resisting.shape[1], axis=0)
        return self.bare.gradient(views.reshape(-1, *windows.shape[1:]), weights).reshape(views.shape).mean(axis=1)


def views_of(detector: Detector) -> Views:
    if isinstance(detector, LeavesOutChannels):
        return OwnViews(detector)
    if not isinstance(detector, NetworkDetector) or (detector.architecture.angles and detector.architecture.relative):
        return Views(detector)
    architecture = detector.architecture
    is_plain = architecture.hidden and architecture.activation == "relu" and not architecture.cascade
    if not is_plain or len(sensor_channels(detector.card.channels)) < MANY_SENSORS:
        return NetViews(detector)
    from gridbench.models.robustness.compiled_views import CompiledViews  # it loads numba

    return CompiledViews(detector)


def _sets_of(count: int, sizes: Sequence[int]) -> Flags:
    sets = [chosen for size in sizes for chosen in combinations(range(count), size)]
    flags = np.zeros((len(sets), count), bool)
    for row, chosen in zip(flags, sets, strict=True):
        row[list(chosen)] = True
    return flags


def _verdicts(scores: Floats) -> Ints:
    return np.where(np.isfinite(scores).all(axis=-1), scores.argmax(axis=-1), NO_VERDICT)


def _oddest_first(scores: Floats) -> Ints:
    """Windows by masks. The one that hides a liar gives scores unlike the rest, and is likeliest to refute others."""
    return np.argsort(-np.abs(scores - scores.mean(axis=1, keepdims=True)).sum(axis=2), axis=1)


def majority(verdicts: Ints, classes: int) -> Ints:
    votes = np.zeros((len(verdicts), classes + 1), np.int64)  # NO_VERDICT is counted in the last column
    np.add.at(votes, (np.arange(len(verdicts))[:, None], verdicts), 1)
    votes = votes[:, :classes]
    return np.where(votes.any(axis=1), votes.argmax(axis=1), NO_VERDICT)


def _all_clearly_give(scores: Floats, verdicts: Ints) -> Flags:
    return _clearly_give(scores, verdicts).all(axis=1)


def _clearly_give(scores: Floats, verdicts: Ints) -> Flags:
    own = scores[np.arange(len(scores)), :, verdicts]
    close = own - LEAST_LEAD - LEAST_LEAD_SHARE * np.abs(own)
    return (scores < close[..., None]).sum(axis=2) == scores.shape[2] - 1


def _probabilities(scores: Floats, verdicts: Ints) -> Floats:
    """The views' mean opinion, with the verdict raised above the likeliest other class. Attacks follow this slope."""
    probabilities = softmax(np.nan_to_num(scores).mean(axis=1, dtype=np.float64), axis=1)
    is_verdict = np.arange(probabilities.shape[1]) == verdicts[:, None]
    rival = np.where(is_verdict, 0, probabilities).max(axis=1, keepdims=True)
    probabilities += np.where(is_verdict, rival * (1 + 1e-9), 0)
    probabilities[verdicts == NO_VERDICT] = np.nan
    return probabilities / probabilities.sum(axis=1, keepdims=True)
