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
from gridbench.audit.episodes import Episode
from gridbench.audit.goals import NO_VERDICT, Goal, serving
from gridbench.audit.poll import UNDECIDED, Poll, is_worth_polling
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
            self._exposed = np.ones((len(self.values), len(self._guard.parties)), bool)
            for episode, exposed in audit_data.exposures.items():
                self._exposed[self.first[episode] : self.first[episode] + len(exposed)] = exposed
            self._parties = {name: at for at, name in enumerate(audit_data.script.subject.installed.parties)}
        self._polls: dict[tuple[str, ...], Poll] = {}  # by the one liar
        if self._guard and is_worth_polling(self._guard):
            self._polls = {(name,): Poll(self._guard, party) for name, party in self._parties.items()}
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
        return self._exposed[places[..., None], [self._parties[name] for name in sensors]].any(axis=-1)

    def verdicts(self, perturbation: Perturbation | None, sizes: Floats, starts: Ints, places: Ints) -> Ints:
        """Each verdict has its own size, and the place at which its attack begins."""
        if self.detector.has_memory:
            return self._with_memory(perturbation, sizes, starts, places)
        verdicts = self.right[places]
        for rows, windows in self._exposed_windows(perturbation, sizes, starts, places):
            verdicts[rows] = self._asked(windows)
        return verdicts

    def serve(self, goal: Goal, perturbation: Perturbation, sizes: Floats, starts: Ints, places: Ints) -> Flags:
        """Flag the verdicts that serve the goal, which a guard can tell sooner than what they are."""
        right = self.right[places]
        if self._guard is None:
            return serving(goal, self.verdicts(perturbation, sizes, starts, places), right, self.normal)
        serves, poll = serving(goal, right, right, self.normal), self._polls.get(perturbation.sensors)
        answers = np.r_[np.arange(len(self.detector.card.classes)), NO_VERDICT]
        for rows, windows in self._exposed_windows(perturbation, sizes, starts, places):
            with self.watched(len(rows)):
                verdicts = poll.verdicts(goal, windows, places[rows], right[rows]) if poll else UNDECIDED
                verdicts = np.where(_has_arrived(windows), verdicts, NO_VERDICT)
                serves[rows] = serving(goal, verdicts, right[rows], self.normal)
                if len(asked := np.flatnonzero(verdicts == UNDECIDED)):
                    wanted = serving(goal, np.tile(answers, (len(asked), 1)), right[rows[asked], None], self.normal)
                    serves[rows[asked]] = self._guard.gives_one_of(windows[asked], wanted)
        return serves

    def _exposed_windows(
        self, perturbation: Perturbation | None, sizes: Floats, starts: Ints, places: Ints
    ) -> Iterator[tuple[Ints, Floats]]:
        """In batches: the rows of the verdicts that no certificate settles, and their windows under the attack."""
        asked = np.flatnonzero(self.is_exposed(perturbation.sensors, places) if perturbation else places >= 0)
        batch = max(1, min(BATCH_VALUES // (len(self.ages) * self.values.shape[2]), BATCH_WINDOWS))
        for rows in (asked[first : first + batch] for first in range(0, len(asked), batch)):
            at = places[rows, None] - self.ages
            yield rows, self.falsified(perturbation, sizes[rows, None], starts[rows, None], at)[:, :, 0]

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
        for lost in perturbation.lost:
            values[at >= starts, lost.stream, lost.column] = np.nan
        return values

    def false_readings(self, perturbation: Perturbation, sizes: Floats, starts: Ints, places: Ints) -> Floats:
        """What an attack on one channel sends at each place, before the wire rounds it."""
        (channel,) = perturbation.channels
        where = places[:, None], np.array([channel.stream]), np.array([channel.column])
        return self._lies(perturbation, self.values[where], sizes[:, None], starts[:, None], where)[:, 0]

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

    def _asked(self, windows: Floats) -> Ints:
        """There is no verdict on a sample that did not arrive."""
        has_arrived = _has_arrived(windows)
        if has_arrived.all():
            return self._answered(windows)
        verdicts = np.full(len(windows), NO_VERDICT)
        if has_arrived.any():
            verdicts[has_arrived] = self._answered(windows[has_arrived])
        return verdicts

    def _answered(self, windows: Floats, halvings: int = HALVINGS) -> Ints:
        try:
            with self.watched(len(windows)):
                return _likeliest(self.detector.rough_scores(windows))
        except DetectorFailed:
            if not halvings or len(windows) == 1:
                return np.full(len(windows), NO_VERDICT)
            return np.concatenate([self._answered(half, halvings - 1) for half in np.array_split(windows, 2)])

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
        arrived = _has_arrived(windows)
        no = np.zeros(len(windows), bool)  # no second twin is to be judged
        verdicts = np.full(len(windows), NO_VERDICT)
        if arrived.any():
            asked = Windows(windows, windows, no, no, stream, place * group.period_ns).take(arrived)
            with self.watched(len(windows)):
                verdicts[arrived] = _likeliest(self.detector.session(group).judge(asked).clean)
        return verdicts[stream == 0][np.searchsorted(given, places)]


def _has_arrived(windows: Floats) -> Flags:
    return ~np.isnan(windows[:, -1]).all(axis=1)


def _likeliest(scores: Floats) -> Ints:
    best = scores.argmax(axis=1)  # which is a NaN, if there is one
    return np.where(np.isnan(scores[np.arange(len(scores)), best]), NO_VERDICT, best)
