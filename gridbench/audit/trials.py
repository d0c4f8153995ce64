"""Gives a detector's verdicts under an attack, for many sizes and episodes in one batch.

This is the search's short cut: the plain attacks as operations on arrays. A test holds them to the injector's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from gridbench.attack_injector.attacks.timing import wrapped
from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import NO_CLASS, Episode
from gridbench.audit.exposure import Exposure, has_slow_guard, unknown_exposure
from gridbench.audit.goals import NO_VERDICT, Goal, serving
from gridbench.audit.threats import Perturbation
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.core.labels import NORMAL
from gridbench.models.detectors.sessions import DetectorFailed, Windows
from gridbench.models.robustness.guard import GuardedDetector

SEED = 0
BATCH_VALUES, BATCH_WINDOWS = 250_000, 2048
HALVINGS = 4  # of a batch on which the detector raises, since one wild size must not cost the others their verdicts
HUNG_AFTER_S = 120.0
NEAR_SIZES = 3  # a factor
FIRST_LIARS = 3


class Trials:
    """The episodes lie end to end in `values`, and a verdict is named by the place of its newest sample there."""

    def __init__(self, audit_data: AuditData) -> None:
        self.audit_data, self.detector = audit_data, audit_data.detector
        episodes = audit_data.episodes
        self.values = np.concatenate([one.values for one in episodes])
        self.right = np.concatenate([one.right for one in episodes])
        self.first = dict(zip(episodes, accumulate((len(one.values) for one in episodes), initial=0), strict=False))
        self.normal = self.detector.card.classes.index(NORMAL)
        self.ages = np.array(audit_data.lengths.ages)
        self.count = 0  # of the windows that were judged
        self.failure = ""  # why the detector gave an aimed attack no answer
        self._guard = self.detector if isinstance(self.detector, GuardedDetector) and audit_data.exposures else None
        if self._guard:
            known = audit_data.exposures
            parts = [known.get(one) or unknown_exposure(self._guard, len(one.values)) for one in episodes]
            self._exposure = Exposure(*map(np.concatenate, zip(*parts, strict=True)))
            self._parties = {name: at for at, name in enumerate(audit_data.script.subject.installed.parties)}
        if self.detector.hosted:
            self.detector.hosted.longest_call_s = HUNG_AFTER_S

    @cached_property
    def draws(self) -> NDArray[np.float32]:
        """The same noise serves every size."""
        return np.random.default_rng(SEED).standard_normal(self.values.shape, np.float32)

    @cached_property
    def _counterfeits(self) -> Floats:
        counterfeits = self.values.copy()
        for episode, first in self.first.items():
            if episode.counterfeit is not None:
                counterfeits[first + episode.start : first + len(episode.values)] = episode.counterfeit
        return counterfeits

    @cached_property
    def _of_sources(self) -> NDArray[np.float32]:
        assert self.audit_data.phasors is not None
        values = np.full((len(self.values), len(self.audit_data.phasors.units)), np.nan, np.float32)
        for episode, first in self.first.items():
            if episode.of_sources is not None:
                values[first + episode.start - 1 : first + len(episode.values)] = episode.of_sources
        return values

    def places(self, episode: Episode, lead: int = 0) -> Ints:
        """Those of an episode's verdicts that count, from `lead` samples before its start."""
        lengths = self.audit_data.lengths
        skipped = 1 + lengths.grace if episode.situation.kind == "aftermath" else 0
        first = episode.start + skipped - lead // lengths.tick * lengths.tick
        return self.first[episode] + np.arange(first, len(episode.values), lengths.tick)

    def is_exposed(self, sensors: Sequence[str], places: Ints) -> Flags:
        """False for a verdict that a guard's certificate proves right, whatever these sensors say."""
        if self._guard is None or len(sensors) > self._guard.guard.liars:
            return np.ones(places.shape, bool)
        return self._exposure.exposed[places[..., None], [self._parties[name] for name in sensors]].any(axis=-1)

    def verdicts(
        self, perturbation: Perturbation | None, sizes: Floats, starts: Ints, places: Ints, goal: Goal | None = None
    ) -> Ints:
        """Each verdict has its own size, and the place at which its attack begins.

        With a `goal`, a slow guard's verdicts are only estimated, well enough to tell which serve it.
        """
        if self.detector.has_memory:
            return self._with_memory(perturbation, sizes, starts, places)
        verdicts, sensors = self.right[places], perturbation.sensors if perturbation else ()
        asked = np.flatnonzero(self.is_exposed(sensors, places) if sensors else places >= 0)
        batch = max(1, min(BATCH_VALUES // (len(self.ages) * self.values.shape[2]), BATCH_WINDOWS))
        for rows in (asked[first : first + batch] for first in range(0, len(asked), batch)):
            at = places[rows, None] - self.ages
            windows = self.falsified(perturbation, sizes[rows, None], starts[rows, None], at)[:, :, 0]
            has_arrived = ~np.isnan(windows[:, -1]).all(axis=1)
            verdicts[rows] = NO_VERDICT
            rows, windows = (rows, windows) if has_arrived.all() else (rows[has_arrived], windows[has_arrived])
            if len(rows) and goal and has_slow_guard(self._guard):
                verdicts[rows] = self._of_slow_guard(goal, sensors, windows, sizes[rows], places[rows])
            elif len(rows):
                verdicts[rows] = self._asked(windows)
        return verdicts

    def _of_slow_guard(self, goal: Goal, sensors: Sequence[str], windows: Floats, sizes: Floats, places: Ints) -> Ints:
        """It is asked only where a few of its views show that the liars could win.

        Of near sizes on which those views agree, it is asked only about the smallest.
        """
        try:
            with self.watched(0):
                views, may_win = self._first_views(goal, [self._parties[name] for name in sensors], windows, places)
        except DetectorFailed:
            return self._asked(windows)
        rows = np.flatnonzero(may_win)
        verdicts = np.full(len(places), NO_CLASS if goal == "hide" else self.normal)
        if len(rows):
            kinds = np.column_stack([places, np.log(sizes) // np.log(NEAR_SIZES), views])[rows]
            _, firsts, kind = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
            verdicts[rows] = self._asked(windows[rows[firsts]])[kind]
        return verdicts

    def _first_views(self, goal: Goal, liars: list[int], windows: Floats, places: Ints) -> tuple[Ints, Flags]:
        """One liar must win the vote, or have a view upheld. Several must fool a view that hides one of them."""
        assert self._guard is not None
        right = self.right[places, None]
        if len(liars) > 1:
            views = self._guard.verdicts_without(windows, np.tile(liars[:FIRST_LIARS], (len(windows), 1)))
            return views, serving(goal, views, right, self.normal).any(axis=1)
        views = self._guard.verdicts_without(windows, self._exposure.partners[places, liars[0]])
        unswayed = self._exposure.with_partners[places, liars[0]]
        serves, serve_anyway = (serving(goal, one, right, self.normal) for one in (views, unswayed))
        may_be_upheld = (serves & (views == unswayed)).any(axis=1)
        return views, (2 * serves.sum(axis=1) > serves.shape[1]) | may_be_upheld | serve_anyway.all(axis=1)

    def falsified(self, perturbation: Perturbation | None, sizes: Floats, starts: Ints, at: Ints) -> Floats:
        """The readings at some places, with the streams and the channels as two further axes."""
        values = self.values[at]
        if perturbation is None:
            return values
        streams, columns = np.array([(one.stream, one.column) for one in perturbation.channels]).T
        true = values[..., streams, columns]
        false = self._lies(perturbation, true, sizes[..., None], starts[..., None], (at[..., None], streams, columns))
        for place, column in enumerate(columns):
            wire = self.audit_data.group.channels[column]
            if wire.step and perturbation.threat != "loss":
                false[..., place] = wire.rounded(false[..., place])
        is_sent = (at >= starts)[..., None] & ((perturbation.threat == "counterfeit") | ~np.isnan(true))
        if perturbation.threat not in ("loss", "counterfeit"):
            is_sent &= ~np.isnan(false)
        values[..., streams, columns] = np.where(is_sent, false, true)
        return values

    def _lies(
        self, perturbation: Perturbation, true: Floats, sizes: Floats, starts: Ints, where: tuple[Ints, Ints, Ints]
    ) -> Floats:
        at, *channels = where
        changes = sizes * np.array([weight * one.noise_unit for one, weight in perturbation.weighted])
        back = sizes.astype(np.int64)
        match perturbation.threat:
            case "loss":
                return np.full(true.shape, np.nan)
            case "freeze":
                return self.values[np.minimum(at, starts), *channels]
            case "replay":
                return self.values[starts - back + (at - starts) % back, *channels]
            case "delay":
                return self.values[np.maximum(at, starts) - back, *channels]
            case "counterfeit":
                return self._counterfeits[where]
            case "hidden":
                return true + self._hidden_offsets(perturbation, np.broadcast_to(sizes, at.shape), at)
            case "noise":
                return true + np.abs(changes) * self.draws[where]
            case "scale":
                return true * np.round(1 + changes / [one.typical for one in perturbation.channels], 12)
            case "ramp":
                return true + changes * (at - starts + 0.5) / self.audit_data.lengths.quiet
            case "time_shift":
                wires = [self.audit_data.group.channels[one.column] for one in perturbation.channels]
                return wrapped(true - changes[..., :1], true, wires)
        return true + changes

    def _hidden_offsets(self, perturbation: Perturbation, sizes: Floats, at: Ints) -> Floats:
        data, channels = self.audit_data.phasors, perturbation.channels
        assert data is not None
        change_pu = sizes.reshape(-1, 1) * perturbation.unit_pu * data.change_pu(channels, perturbation.direction)
        return data.offsets(channels, self._of_sources[at.ravel()].astype(float), change_pu).reshape(*at.shape[:-1], -1)

    def _asked(self, windows: Floats, halvings: int = HALVINGS) -> Ints:
        try:
            with self.watched(len(windows)):
                return _likeliest(self.detector.rough_scores(windows))
        except DetectorFailed:
            if not halvings or len(windows) == 1:
                return np.full(len(windows), NO_VERDICT)
            return np.concatenate([self._asked(half, halvings - 1) for half in np.array_split(windows, 2)])

    @contextmanager
    def watched(self, windows: int) -> Iterator[None]:
        """Count the work, and end the audit if a user's detector hangs at it."""
        self.count += windows
        try:
            yield
        finally:
            if self.detector.hosted and self.detector.hosted.has_hung:
                name = self.audit_data.script.subject.name
                raise BadInput(f"{name} hung during the audit: it gave no answer in {HUNG_AFTER_S:g} s")

    def _with_memory(self, perturbation: Perturbation | None, sizes: Floats, starts: Ints, places: Ints) -> Ints:
        verdicts = np.full(len(places), NO_VERDICT)
        for size, start in dict.fromkeys(zip(sizes.tolist(), starts.tolist(), strict=True)):
            rows = np.flatnonzero((sizes == size) & (starts == start))
            verdicts[rows] = self._in_a_new_session(perturbation, size, start, places[rows])
        return verdicts

    def _in_a_new_session(self, perturbation: Perturbation | None, size: float, start: int, places: Ints) -> Ints:
        """Every window is given in turn, from the episode's first. The first stream's verdicts count."""
        group, tick = self.audit_data.group, self.audit_data.lengths.tick
        first = max(place for place in self.first.values() if place <= start) + self.ages[0]
        given = np.arange(places.max(), first - 1, -tick)[::-1]
        values = self.falsified(perturbation, np.array([[size]]), np.array([[start]]), given[:, None] - self.ages)
        windows = values.swapaxes(1, 2).reshape(-1, len(self.ages), values.shape[3])
        stream, place = np.tile(np.arange(values.shape[2]), len(given)), given.repeat(values.shape[2])
        arrived = ~np.isnan(windows[:, -1]).all(axis=1)
        no = np.zeros(len(windows), bool)  # no second twin is to be judged
        verdicts = np.full(len(windows), NO_VERDICT)
        if arrived.any():
            asked = Windows(windows, windows, no, no, stream, place * group.period_ns).take(arrived)
            with self.watched(len(windows)):
                verdicts[arrived] = _likeliest(self.detector.session(group).judge(asked).clean)
        return verdicts[stream == 0][np.searchsorted(given, places)]


def _likeliest(scores: Floats) -> Ints:
    best = scores.argmax(axis=1)  # which is a NaN, if there is one
    return np.where(np.isnan(scores[np.arange(len(scores)), best]), NO_VERDICT, best)
