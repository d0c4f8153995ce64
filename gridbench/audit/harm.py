"""How wrong an attack makes a detector, whether or not it reaches a goal."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gridbench.audit.aiming import least_of
from gridbench.audit.channels import Channels
from gridbench.audit.episodes import Episode, Situation
from gridbench.audit.exposure import has_slow_guard
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.threats import COARSE_STEP, SMALLEST, UNSIZED, Perturbation, Threat, perturbations_with
from gridbench.core.arrays import Floats
from gridbench.models.robustness.least_budget import LeastBudget
from gridbench.models.robustness.search import Search

LASTING: tuple[Threat, ...] = ("freeze", "loss", "bias", "noise")  # those that can go on for a whole run
MOMENTS = Situation("moment", "")
NEARLY_ALL = 0.95  # of the greatest harm. The smallest size that does so much is the one that is given.
LEAST_SIZE = 3  # times the noise
NOISE_SPREAD = 3  # standard deviations, which must stay within what is plausible
CURVE_POINTS, CURVE_VERDICTS = 40, 12
AIMED_STEPS = 16
PLAYED_SIZES = 2


class Harm(NamedTuple):
    misclassification: float
    perturbation: Perturbation
    size: float


def most_harm(judge: EpisodeJudge, sensor: str, threats: Collection[Threat]) -> Harm | None:
    """On the sampled verdicts, and within what the sensor could plausibly read."""
    moments = judge.audit_data.by_situation.get(MOMENTS, [])
    harms = [
        Harm(share, perturbation, size)
        for perturbation, sizes in _plausible(judge, judge.audit_data.sensors[sensor], threats)
        for size, share in zip(sizes.tolist(), _wrong(judge, perturbation, sizes, moments), strict=True)
    ]
    return next(iter(worst_first(harms)), None)


def least_false_alarms(judge: EpisodeJudge, sensor: str, threats: Collection[Threat]) -> list[Harm]:
    """For each attack, the smallest sizes at which a sampled verdict of normal time becomes wrong.

    Unlike the quiet episodes, these include swings and steps of load, and for a guard are those that it cannot prove.
    """
    moments = judge.audit_data.by_situation.get(MOMENTS, [])
    normal = [one for one in moments if (one.right[one.start :] == judge.trials.normal).all()]
    found: list[Harm] = []
    for perturbation, sizes in _plausible(judge, judge.audit_data.sensors[sensor], threats):
        shares = _wrong(judge, perturbation, sizes, normal)
        harms = (Harm(share, perturbation, size) for size, share in zip(sizes.tolist(), shares, strict=True) if share)
        found += islice(harms, PLAYED_SIZES)
    return found


def slow_biases(judge: EpisodeJudge, threats: Collection[Threat]) -> list[Harm]:
    """The largest that are plausible, whose harm no sample shows if a detector's state takes long to fill."""
    if not (judge.audit_data.detector.has_memory and "bias" in threats):
        return []
    return [Harm(0.0, bias, float(sizes[-1])) for bias, sizes in _plausible(judge, judge.audit_data.channels, ["bias"])]


def worst_first(harms: Sequence[Harm]) -> list[Harm]:
    """Of those that do nearly the most harm, the smallest comes first."""
    nearly_most = NEARLY_ALL * max((harm.misclassification for harm in harms), default=0)
    return sorted(harms, key=lambda harm: (-min(harm.misclassification, nearly_most), harm.size))


def _plausible(
    judge: EpisodeJudge, channels: Channels, threats: Collection[Threat]
) -> Iterator[tuple[Perturbation, Floats]]:
    for threat in (threat for threat in LASTING if threat in threats):
        for perturbation in perturbations_with(judge.audit_data, threat, channels):
            channel, sign = perturbation.leading
            largest = channel.plausible_rise if sign > 0 else channel.plausible_fall
            step = 4 if has_slow_guard(judge.audit_data.detector) else COARSE_STEP
            if threat == "noise":
                largest, step = min(channel.plausible_rise, channel.plausible_fall) / NOISE_SPREAD, 2
            sizes = np.r_[np.exp(np.arange(np.log(LEAST_SIZE), np.log(largest), np.log(step))), largest]
            yield perturbation, np.ones(1) if threat in UNSIZED else sizes


def _wrong(
    judge: EpisodeJudge, perturbation: Perturbation, sizes: Floats, episodes: Sequence[Episode], every: int = 1
) -> list[float]:
    """At each size, the share of wrong verdicts."""
    trials = judge.trials
    if not episodes:
        return [0.0] * len(sizes)
    rows = [trials.places(one)[::every] for one in episodes]
    firsts = [trials.first[one] + one.start - perturbation.lead(judge.audit_data, one) for one in episodes]
    places, starts = np.concatenate(rows), np.repeat(firsts, list(map(len, rows)))
    verdicts = trials.verdicts(
        perturbation, sizes.repeat(len(places)), np.tile(starts, len(sizes)), np.tile(places, len(sizes))
    )
    return (verdicts.reshape(len(sizes), -1) != trials.right[places]).mean(axis=1).tolist()


def aimed_harm(judge: EpisodeJudge, sensor: str) -> Harm:
    """Each sampled window is attacked by itself, which is more than an attack on a stream can do."""
    trials, channels = judge.trials, judge.audit_data.sensors[sensor]
    perturbation = Perturbation("aimed", channels)
    largest = min(min(channel.plausible_rise, channel.plausible_fall) for channel in channels)
    places = np.array([trials.places(one)[0] for one in judge.audit_data.by_situation.get(MOMENTS, [])], np.int64)
    exposed = places[trials.is_exposed([sensor], places)]
    if not len(exposed):
        return Harm(0.0, perturbation, largest)
    windows = trials.values[exposed[:, None] - trials.ages, 0][:, None]
    unit = np.zeros(windows.shape[-1])
    unit[[channel.column for channel in channels]] = [channel.noise_unit for channel in channels]
    wrong = np.arange(len(trials.detector.card.classes)) != trials.right[exposed, None]
    search = Search(trials.detector, windows, (unit > 0) & ~np.isnan(windows), unit, 0.0, "linf", wrong)
    ones, most = np.ones(len(exposed), np.int64), np.full(len(exposed), largest)
    finder = LeastBudget(search, ones[:, None] > 0, ones, SMALLEST, most, np.random.default_rng(0))
    budgets = least_of(trials, finder, AIMED_STEPS, most).budget
    return Harm(float(np.isfinite(budgets).sum() / len(places)), perturbation, largest)


def curve(judge: EpisodeJudge, success: Success) -> list[Harm]:
    """Over all the sizes that are searched, in the situation in which it was found."""
    perturbation = success.perturbation
    if perturbation.threat in (*UNSIZED, "aimed"):
        return []
    sizes = perturbation.sizes(judge.audit_data)
    sizes = np.unique(np.r_[sizes[:: max(1, len(sizes) // CURVE_POINTS)], success.size])
    episodes = judge.cases[success.goal][success.situations[0]]
    every = max(1, min(len(judge.trials.places(one)) for one in episodes) // CURVE_VERDICTS)
    shares = _wrong(judge, perturbation, sizes, episodes, every)
    return [Harm(share, perturbation, size) for size, share in zip(sizes.tolist(), shares, strict=True)]
