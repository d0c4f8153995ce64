"""A detector for any emulated plant, from runs of its own random events."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gridbench import __version__
from gridbench.core.arrays import Flags, Floats
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import NORMAL
from gridbench.core.recording import Recording
from gridbench.core.settings import Document
from gridbench.core.streams import sensor_channels, sensors_of
from gridbench.core.threads import allowed_threads
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples, held_out_scores, predictions
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.models.detectors.branch_powers import BranchEnd, branch_ends_of, powers_of
from gridbench.models.detectors.layers import from_their_mean
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.training.hard_views import HardViews
from gridbench.models.training.nets import Choices, recorded, train_net
from gridbench.models.training.perturbations import (
    Perturbation,
    losses_of_sensors,
    lost_frames,
    parties_to_hide,
    random_losses,
)
from gridbench.recipes.coverage import with_loadings, with_range
from gridbench.recipes.estimator_baseline import estimators_scores
from gridbench.sim.plants.description import EmulatedSource, Emulation

RUN_S = 60
RUNS_FOR_EACH_LABEL, LEAST_RUNS = 8, 200
MOST_VALUES = 80_000_000  # in all runs together, which sets the memory
HELD_OUT_SHARE = 0.1
WINDOW_VALUES, LEAST_WINDOW, LONGEST_WINDOW_S = 450, 3, 2.0
FEW_CHANNELS, MANY_SENSORS = 5, 25
ALARM_ODDS = 20  # how many times as likely as `normal` an event must be
OUTLIERS = 0.005
DEAD_SHARE = 0.3  # of a branch's lowest calm current, below which it looks open
MOST_THREADS = 4


class Course(NamedTuple):
    """How a net of some size is trained."""

    shape: dict[str, Any]
    steps: int = 5000
    reviews: int = 3
    normal_share: float = 1.0  # of the normal windows, those that are kept
    least_share: float = 0.0  # of all windows; those of a rarer class are repeated until it has so many
    alarm_odds: float = ALARM_ODDS
    thinning: int = 1  # it learns from so many times the runs, and from only one in so many of their samples


SMALL, MIDDLING = Course({"hidden": (96, 48)}), Course({"hidden": (256, 128)})
# It must name each of many events without any two of many sensors, which takes most of the learning.
LARGE = Course({"hidden": (512, 128), "batch": 1024, "rate": 0.005}, steps=11_000, reviews=0, normal_share=0.35)
# Each line has a witness at both ends, so a smaller net will do. Without both, it needs many examples of each event.
WITH_CURRENTS = Course(
    {"hidden": (256, 128), "batch": 512, "rate": 0.005},
    steps=4500,
    reviews=0,
    normal_share=0.35,
    least_share=0.0005,
    alarm_odds=10,
    thinning=3,
)


def train_for_plant(
    source: EmulatedSource,
    name: str,
    channels: list[str],
    window_s: float | None,
    shape: dict[str, Any],
    seed: int,
    effort: float,
) -> NetworkDetector:
    """`shape` holds the choices of net that the user has made."""
    emulation, rng = source.emulation, np.random.default_rng(seed)
    units = _units(source, channels)
    course, count = _course(units), _count_of_runs(emulation, effort)
    thinning = course.thinning if _has_many_sensors(units) and not window_s else 1  # a window needs all samples
    runs = _thinned_runs(source, rng, count, thinning)
    card = with_loadings(_card(emulation, name, units, window_s, runs), emulation.loadings)
    choices = _choices(card, course.shape | shape)
    calm = runs.values[:, ::5][runs.truth[:, ::5] == NORMAL][:, card.columns_in(runs.group)]
    scaling, branch_arrays = _calm_range(calm, choices), _branch_arrays(calm, choices.branch_ends)
    examples = of_simulated_runs(runs, card).examples
    del runs, calm
    card = card if choices.relative else with_range(card, examples)
    examples = examples.subset((examples.labels > 0) | (rng.random(len(examples)) < course.normal_share))
    examples = _with_rare_ones_repeated(examples, course.least_share)
    is_counted = choices.epochs or choices.optimizer == "lm"
    steps = max(2, choices.steps(len(examples)) if is_counted else round(course.steps * effort))
    losses, hard_views = _losses(card, choices, source.zones, examples, rng)
    with _threads(min(allowed_threads(), MOST_THREADS) if _has_many_sensors(units) else 1):
        net = train_net(
            card,
            examples,
            choices,
            seed,
            losses,
            steps=steps,
            scaling=scaling,
            branch_arrays=branch_arrays,
            rng=rng,
            reviews=course.reviews,
            hard_views=hard_views,
        )
    net = _slow_to_alarm(net, course.alarm_odds / course.normal_share)
    del examples
    held_out_count = max(2, round(HELD_OUT_SHARE * count))
    held_out = source.labelled_runs(rng, held_out_count, RUN_S)
    scores = _scores(net, held_out, rng) | estimators_scores(emulation.description, net.card, held_out)
    if card.window == 1:  # then it can judge every sample, however fast they come
        net = NetworkDetector(net.card.model_copy(update={"any_rate": True}), net.weights())
    return recorded(
        net,
        seed=seed,
        gridbench=__version__,
        plant=emulation.description.name,
        data=f"{count * thinning} synthetic runs of {RUN_S} s",
        steps=steps,
        held_out_runs={"runs": held_out_count} | scores,
    )


def _thinned_runs(source: EmulatedSource, rng: np.random.Generator, count: int, thinning: int) -> Recording:
    """`thinning` times `count` runs, in the memory of `count`. Neighbouring samples teach much the same."""
    if thinning == 1:
        return source.labelled_runs(rng, count, RUN_S)
    values, truth = [], []
    for _ in range(thinning):
        runs = source.labelled_runs(rng, count, RUN_S)
        group = runs.group
        values.append(runs.values[:, ::thinning].copy())
        truth.append(runs.truth[:, ::thinning])
        del runs
    return Recording.evenly_spaced(group, np.hstack(values), np.hstack(truth))


def _has_many_sensors(channels: Collection[str]) -> bool:
    return len(sensors_of(channels)) >= MANY_SENSORS


def _course(units: dict[str, str]) -> Course:
    if branch_ends_of(units):
        return WITH_CURRENTS
    if _has_many_sensors(units):
        return LARGE
    return SMALL if len(units) <= FEW_CHANNELS else MIDDLING


def _losses(
    card: Card, choices: Choices, zones: Sequence[Collection[str]], examples: Examples, rng: np.random.Generator
) -> tuple[list[Perturbation], HardViews | None]:
    """What is hidden from the net while it learns."""
    if not choices.masked:
        return [], None
    of_frames = lost_frames(0.3, share=0.05)
    channels = list(card.channels)
    features = [channels[column] for column in choices.architecture().feature_channels(len(channels))]
    parties = parties_to_hide(features, zones)
    if choices.branch_ends and len(parties) > 2:
        return [*random_losses(features), of_frames], HardViews(features, parties, examples.labels, rng)
    return [*losses_of_sensors(features, zones), of_frames], None


def _with_rare_ones_repeated(examples: Examples, least_share: float) -> Examples:
    counts = np.bincount(examples.labels)[examples.labels]
    repeats = np.maximum(least_share * len(examples) // counts, 1).astype(int)
    return examples.subset(np.arange(len(examples)).repeat(repeats))


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _units(source: EmulatedSource, chosen: list[str]) -> dict[str, str]:
    units = {channel.name: channel.unit for channel in source.channels}
    for name in chosen:
        if name not in units:
            raise BadInput(unknown("channel", name, units))
    units = {name: units[name] for name in chosen or units}
    # One phase angle turns round and round whatever happens. Only its difference from others says anything.
    angles = _angle_channels(units)
    return {name: unit for name, unit in units.items() if chosen or [name] != angles}


def _angle_channels(units: dict[str, str]) -> list[str]:
    return [name for name, unit in units.items() if name.endswith("angle") and unit == "rad"]


def _count_of_runs(emulation: Emulation, effort: float) -> int:
    plant = emulation.description
    wanted = max(LEAST_RUNS, RUNS_FOR_EACH_LABEL * len(plant.labels))
    affordable = MOST_VALUES / (RUN_S * plant.rate_hz * len(plant.channels))
    return max(4, round(effort * min(wanted, affordable)))


def _card(emulation: Emulation, name: str, units: dict[str, str], window_s: float | None, runs: Recording) -> Card:
    plant, rate_hz = emulation.description, runs.group.rate_hz
    happened = set(runs.truth.flat)
    classes = [NORMAL, *(label for label in plant.labels if label in happened and label != NORMAL)]
    if len(classes) < 2:
        raise BadInput(f"the random events of {plant.name} gave no label but `normal`")
    window = max(LEAST_WINDOW, min(WINDOW_VALUES // len(units), round(LONGEST_WINDOW_S * rate_hz)))
    window = 1 if _has_many_sensors(units) else window  # among so many sensors, one sample shows enough
    limits = [f"Trained on simulated runs of {plant.name} only, with one event at a time."]
    if unseen := [label for label in plant.labels if label not in classes]:
        more = f" and {len(unseen) - 12} more" if len(unseen) > 12 else ""
        limits.append(f"It has no class for what did not happen in those runs: {', '.join(unseen[:12])}{more}.")
    card = {
        "name": name,
        "about": f"Finds and names the events of {plant.name}. Trained with lost sensors, and told which are missing.",
        "limits": limits,
        "channels": units,
        "rate_hz": rate_hz,
        "window": max(1, round(window_s * rate_hz)) if window_s else window,
        "classes": classes,
    }
    return Document(card, "the new detector").parse(Card)


def _choices(card: Card, shape: dict[str, Any]) -> Choices:
    names, angles = list(card.channels), _angle_channels(card.channels)
    ends = branch_ends_of(card.channels)
    usual = {
        "optimizer": "shampoo",
        "masked": shape.get("optimizer") != "lm",
        "angles": [names.index(name) for name in angles] if len(angles) > 1 and not ends else [],
        "branch_ends": ends,
    }
    return Document(usual | shape, "options").parse(Choices)


def _calm_range(calm: Floats, choices: Choices) -> tuple[Floats, Floats]:
    """The centre and half the span of each channel, from samples of the normal plant. An event would dwarf all else."""
    ends, still = choices.branch_ends, calm.copy()
    angles = list(choices.angles) or sorted({end.angle for end in ends})
    first_rad = np.nan_to_num(calm[0, angles])
    still[:, angles] = first_rad + from_their_mean(calm[:, angles] - first_rad)
    for end in ends:  # a current turns with its voltage
        still[:, end.current_angle] = from_their_mean(calm[:, end.current_angle] - calm[:, end.angle])
    return _range_of(still)


def _branch_arrays(calm: Floats, ends: Sequence[BranchEnd]) -> dict[str, Floats]:
    """How a net that reads powers scales them."""
    if not ends:
        return {}
    centre, scale = _range_of(powers_of(calm, ends))
    lowest = np.nanquantile(calm[:, [end.current for end in ends]], OUTLIERS, axis=0)
    return {"power_centre": centre, "power_scale": scale, "least_current": np.where(lowest > 0, DEAD_SHARE * lowest, 1)}


def _range_of(values: Floats) -> tuple[Floats, Floats]:
    low, high = np.nan_to_num(np.nanquantile(values, [OUTLIERS, 1 - OUTLIERS], axis=0))
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1)


def _slow_to_alarm(net: NetworkDetector, odds: float) -> NetworkDetector:
    """Rare swings would otherwise cost a false alarm every half hour. The odds are a calibration."""
    if net.regresses:
        return net
    bias = f"layers.{len(net.architecture.hidden)}.bias"
    weights = net.weights() | {bias: net.weights()[bias].copy()}
    weights[bias][net.card.classes.index(NORMAL)] += math.log(odds)
    return NetworkDetector(net.card, weights)


def _scores(net: NetworkDetector, runs: Recording, rng: np.random.Generator) -> dict[str, float]:
    """A label that has no class counts as wrong."""
    labels = tuple(dict.fromkeys([*net.card.classes, *sorted(set(runs.truth.ravel().tolist()))]))
    examples = of_simulated_runs(runs, net.card.model_copy(update={"classes": labels})).examples
    scores = held_out_scores(net, examples)
    sensors = sensor_channels(net.card.channels)
    if lost := min(2, len(sensors) // 3):
        wrong = predictions(net, _with_lost_sensors(examples, len(runs.values), sensors, lost, rng)) != examples.labels
        scores |= {"sensors_lost": lost, "misclassification_with_sensors_lost": round(float(wrong.mean()), 6)}
    return scores


def _with_lost_sensors(examples: Examples, runs: int, sensors: Flags, count: int, rng: np.random.Generator) -> Examples:
    """Each run loses its own, from start to end."""
    is_lost = np.array([rng.choice(sensors, count, replace=False).any(axis=0) for _ in range(runs)])
    series = np.where(is_lost[:, None], np.nan, examples.series.reshape(runs, -1, sensors.shape[1]))
    return replace(examples, series=series.reshape(examples.series.shape))
