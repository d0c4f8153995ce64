"""How the 9-bus monitor is made: from honest runs with harsh events, and from the drills' own attacks on such runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.attack_injector.batches import SOURCE, attacked_runs
from gridbench.core.arrays import Floats, Ints, Labels
from gridbench.core.labels import NORMAL
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.core.streams import Group
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.detectors import monitor
from gridbench.models.detectors.detector import Weights
from gridbench.models.detectors.monitor import LEARNT, SIZED, SPAN, Monitor
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.training.nets import Choices, range_scaling, train_net
from gridbench.recipes.coverage import with_loadings, with_range
from gridbench.recipes.simulated import monitor_nets
from gridbench.sim.plants.description import Scenario
from gridbench.sim.plants.grid.loadings import OVER_A_DAY
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.ninebus.description import NINEBUS
from gridbench.sim.plants.ninebus.dynamics import METER_NOISE
from gridbench.sim.plants.ninebus.events import NETWORK_FAULT
from gridbench.sim.plants.ninebus.scenarios import busy_events, harsh_events, loadings_of_a_day, ninebus_runs_of

RATE_HZ = round(NINEBUS.rate_hz)
CARD = with_loadings(
    Card(
        name="ninebus-monitor",
        kind="monitor",
        about="Tells, with no clean twin, whether the 9-bus stream is honest, noisy, under a gradient attack, short "
        "of a sensor, or falsified in some other way.",
        limits=(
            "Trained on the simulated `bench` profile only. It takes any other grid for an attack.",
            "It cannot see a replay or a delay of all channels, nor any other lie that an honest grid could have told.",
            "It knows gradient attacks on the built-in nets. One on another net, or on few channels, may be `other`.",
        ),
        channels=NINEBUS.units,
        window=SPAN + monitor.AGREEING - 1,
        rate_hz=RATE_HZ,
        classes=monitor.CLASSES,
        detects="attacks",
    ),
    OVER_A_DAY,
)
HEAD = Choices(hidden=(256, 128))
HONEST_RUNS, RUN_S, ATTACKS_PLAYED, RUNS_IN_EACH, STEPS = 6000, 40, 1800, 8, 30_000
ATTACK_AT_S, ATTACKED_RUN_S = 2, 7
CALIBRATION_RUNS, ALARMS_PER_HOUR = 2000, 0.2
LOST_FRAMES, LOST_SENSORS = 0.08, 0.04  # shares of the runs
QUANTITIES = ("delta", "omega", "p", "q")
FELT = 6  # times a meter's noise
CHUNK_WINDOWS = 5000


@dataclass
class FeatureRows:
    features: Floats
    classes: Ints  # indices into LEARNT
    sizes: Floats  # of a noise or a gradient step, and otherwise 1


def train_monitor(seed: int, effort: float = 1.0) -> Monitor:
    rng = np.random.default_rng(seed)
    nets = monitor_nets(seed, effort)
    runs = max(30, round(HONEST_RUNS * effort))
    everyday = _runs(busy_events, rng, runs // 2)
    harsh = _runs(harsh_events, rng, runs // 2).values
    harsh = harsh[~np.isnan(harsh).any(axis=(1, 2))]  # without the runs in which a machine was tripped
    weights = _relations(nets[0], everyday.values, everyday.truth, harsh)
    weights["loadings"] = np.linspace(*OVER_A_DAY, 3)
    honest = np.concatenate([everyday.values, harsh])
    parts = [_honest_examples(nets, weights, honest, rng)]
    for _ in track(range(max(20, round(ATTACKS_PLAYED * effort))), "Attacking"):
        if examples := _attacked_examples(nets, weights, honest, rng):
            parts.append(examples)
    head = _trained_head(parts, seed, max(20, round(STEPS * effort)), rng)
    unseen = _runs(busy_events, rng, max(10, round(CALIBRATION_RUNS * effort))).values
    weights["threshold"] = np.array([_threshold(nets, weights, head, unseen)])
    record = {"seed": seed, "data": f"{runs} synthetic runs of {RUN_S} s, and {len(parts) - 1} attacks on them"}
    card = CARD.model_copy(update={"training": CARD.training | record})
    calm = everyday.values[everyday.truth == NORMAL]
    card = with_range(card, Examples.from_windows(calm[:, None], np.zeros(len(calm), np.int64)))
    return _assembled(card, nets, head, weights)


def _runs(events: Scenario, rng: np.random.Generator, count: int) -> Recording:
    """Over a day's loadings. The inertia stays, since the swing equation is among the relations that it watches."""
    points = [OperatingPoint(loading) for loading in rng.choice(loadings_of_a_day(), count).tolist()]
    return ninebus_runs_of(events, rng, count, RUN_S, points=points)


def _relations(net: NetworkDetector, everyday: Floats, truth: Labels, harsh: Floats) -> Weights:
    """Those that hold whatever the network does, such as the swing equation, and those of the intact network."""
    centre = net.weights()["centre"]
    intact = np.cumsum(truth == NETWORK_FAULT, axis=1)[:, monitor.STACK - 1 :] == 0
    always = monitor.stacks((harsh - centre) / net.scale)
    usually = monitor.stacks((everyday - centre) / net.scale)[intact]
    found = [_whitening(always.reshape(-1, always.shape[2])), _whitening(usually)]
    return {
        "relations": np.concatenate([relations for relations, _ in found], axis=1),
        "offsets": np.concatenate([offsets for _, offsets in found]),
    }


def _whitening(rows: Floats) -> tuple[Floats, Floats]:
    """Principal components of spread 1. Rows in which something switched are trimmed away, round after round."""
    kept = rows
    for _ in range(12):
        variances, directions = np.linalg.eigh(np.cov(kept.T))
        relations = directions / np.sqrt(variances)
        offsets = kept.mean(axis=0) @ relations
        tightest = (rows @ relations - offsets)[:, : rows.shape[1] // 3]
        distance = np.square(tightest).sum(axis=1)
        kept = rows[distance <= np.quantile(distance, 0.9)]
    return relations, offsets


def _features(nets: Sequence[NetworkDetector], weights: Weights, values: Floats, run: Ints, end: Ints) -> Floats:
    """Compute the features of the windows of these runs that end at these samples."""
    windows = sliding_window_view(values, SPAN, axis=1).swapaxes(2, 3)
    chunks = (slice(first, first + CHUNK_WINDOWS) for first in track(range(0, len(run), CHUNK_WINDOWS), "Scoring"))
    parts = (monitor.features(nets, weights, windows[run[rows], end[rows] - SPAN + 1]) for rows in chunks)
    return np.concatenate([part.astype(np.float32) for part in parts])


def _with_holes(values: Floats, rng: np.random.Generator) -> Floats:
    """A loss is named by a rule, but the net must stay right while one is still in its window."""
    runs, samples, channels = values.shape
    frames = rng.random((runs, samples, 1)) < rng.uniform(0, 0.3, (runs, 1, 1))
    frames &= rng.random((runs, 1, 1)) < LOST_FRAMES
    spells = np.cumsum(rng.random((runs, samples, 1)) < 0.06, axis=1) % 2 == 1
    sensors = spells & (rng.random((runs, 1, channels)) < rng.random((runs, 1, 1)))
    sensors &= rng.random((runs, 1, 1)) < LOST_SENSORS
    return np.where(frames | sensors, np.nan, values)


def _whole_samples(values: Floats, first: int, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """A share of the samples from `first` on that have all their channels, as runs and places in them."""
    chosen = ~np.isnan(values).any(axis=2) & (rng.random(values.shape[:2]) < share)
    chosen[:, :first] = False
    run, end = np.nonzero(chosen)
    return run, end


def _honest_examples(
    nets: Sequence[NetworkDetector], weights: Weights, honest: Floats, rng: np.random.Generator
) -> FeatureRows:
    values = _with_holes(honest, rng)
    run, end = _whole_samples(values, SPAN - 1, 0.3, rng)
    return FeatureRows(_features(nets, weights, values, run, end), np.zeros(len(run), np.int64), np.ones(len(run)))


def _attacked_examples(
    nets: Sequence[NetworkDetector], weights: Weights, honest: Floats, rng: np.random.Generator
) -> FeatureRows | None:
    samples = ATTACKED_RUN_S * RATE_HZ
    first = rng.integers(honest.shape[1] - samples, size=(RUNS_IN_EACH, 1))
    clean = honest[rng.integers(len(honest), size=(RUNS_IN_EACH, 1)), first + np.arange(samples)]
    name, size, attack = _random_attack(rng)
    runs = Group(SOURCE, NINEBUS.channels, RATE_HZ)
    seen = attacked_runs(attack, runs, clean, rng, nets[int(rng.integers(len(nets)))])
    values = _with_holes(seen, rng)
    # In its first samples an attack looks like an honest switching.
    run, end = _whole_samples(values, ATTACK_AT_S * RATE_HZ + monitor.STACK, 0.5, rng)
    # Nor can anything be learnt from a lie that is lost in the meters' noise, such as old values of a grid at rest.
    is_felt = (np.abs(seen - clean) > FELT * METER_NOISE).any(axis=2)
    recent = end[:, None] - np.arange(monitor.RECENT)
    kept = (is_felt[run[:, None], recent].sum(axis=1) >= monitor.STACK) | (attack.attack in ("freeze", *SIZED))
    run, end = run[kept], end[kept]
    if not len(run):
        return None
    features = _features(nets, weights, values, run, end)
    return FeatureRows(features, np.full(len(run), LEARNT.index(name)), np.full(len(run), size))


def _random_attack(rng: np.random.Generator) -> tuple[str, float, Attack]:
    """Draw an attack, and return its class, its size if that class has one, and the attack itself."""

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def some_channels(most: int) -> list[str]:
        return [f"{SOURCE}.{name}" for name in rng.permutation(list(NINEBUS.units))[: rng.integers(1, most + 1)]]

    name = str(rng.choice(LEARNT[1:], p=[0.2, 0.35, 0.45]))
    sign = float(rng.choice([-1, 1]))
    channels = len(NINEBUS.units)
    size = 1.0
    settings: dict[str, Any]
    if name == "noise":
        size = between(0.03, 2)
        distribution = str(rng.choice(["normal", "uniform"]))
        target = some_channels(channels) if rng.random() < 0.5 else []
        settings = {"attack": "noise", "scale": size, "distribution": distribution, "target": target}
    elif name == "gradient":
        norm = "l2" if rng.random() < 0.8 else "linf"
        size = between(0.08, 1.5)
        budget = size if norm == "l2" else size / np.sqrt(channels)
        settings = {"attack": "gradient", "budget": budget, "norm": norm}
        if rng.random() < 0.3:
            settings |= {"attack": "iterated", "steps": 4, "goal": str(rng.choice(["any", "hide", "fake"]))}
    else:
        others: list[dict[str, Any]] = [
            {"attack": "bias", "offset": sign * between(0.15, 5), "target": some_channels(2)},
            {"attack": "bias", "offset": sign * between(0.1, 5), "target": some_channels(channels)},
            {"attack": "ramp", "slope": sign * between(0.2, 2), "target": some_channels(4)},
            {"attack": "scale", "factor": between(1.1, 2) ** sign, "target": some_channels(channels)},
            {
                "attack": "spike",
                "size": sign * between(0.2, 5),
                "period": between(0.15, 0.4),
                "target": some_channels(4),
            },
            {"attack": "freeze", "target": some_channels(channels)},
            {"attack": "delay", "by": between(0.3, ATTACK_AT_S), "target": some_channels(channels - 3)},
            {"attack": "replay", "back": between(0.5, ATTACK_AT_S), "target": some_channels(channels - 3)},
            # Late readings of one quantity are the easiest to take for noise.
            {"attack": "delay", "by": between(0.3, ATTACK_AT_S), "target": f"{SOURCE}.{rng.choice(QUANTITIES)}*"},
        ]
        settings = others[rng.integers(len(others))]
    return name, size, ATTACKS[settings["attack"]].model_validate(settings | {"at": ATTACK_AT_S, "unit": "model"})


def _trained_head(parts: list[FeatureRows], seed: int, steps: int, rng: np.random.Generator) -> NetworkDetector:
    """Train the last net. Its outputs are the learnt classes' scores, and then the logarithms of the sizes."""
    features = np.concatenate([part.features for part in parts])
    classes = torch.from_numpy(np.concatenate([part.classes for part in parts]))
    log_sizes = torch.from_numpy(np.concatenate([part.sizes for part in parts])).log().float()
    is_sized = torch.stack([classes == LEARNT.index(name) for name in SIZED], dim=1)

    def loss_of(outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        scores, estimates = outputs.split([len(LEARNT), len(SIZED)], dim=1)
        errors = (estimates - log_sizes[rows, None]) * is_sized[rows]
        return torch.nn.functional.cross_entropy(scores, classes[rows]) + 0.2 * errors.square().sum(dim=1).mean()

    channels = {f"feature{index}": "" for index in range(features.shape[1])}
    outputs = (*LEARNT, *(f"size of {name}" for name in SIZED))
    card = Card(name="head", channels=channels, window=1, rate_hz=RATE_HZ, classes=outputs)
    examples = Examples.from_windows(features[:, None], np.arange(len(features)))  # the loss looks each row up
    scaling = range_scaling(features[:: 1 + len(features) // 100_000, None], outliers=0.005)
    return train_net(card, examples, HEAD, seed, steps=steps, scaling=scaling, loss_of=loss_of, rng=rng)


def _threshold(nets: Sequence[NetworkDetector], weights: Weights, head: NetworkDetector, honest: Floats) -> float:
    """A calibration: the odds that only a few of these honest runs ever reach."""
    ends = np.arange(SPAN - 1, honest.shape[1])
    peaks = []
    for run in track(range(len(honest)), "Calibrating"):
        features = _features(nets, weights, honest, np.full(len(ends), run), ends)
        odds = monitor.alarm_odds(head.scores(features[:, None])[:, : len(LEARNT)])
        peaks.append(sliding_window_view(odds, monitor.AGREEING).min(axis=1).max())
    return max(0.0, float(np.quantile(peaks, 1 - ALARMS_PER_HOUR * RUN_S / 3600)))


def _assembled(card: Card, nets: Sequence[NetworkDetector], head: NetworkDetector, weights: Weights) -> Monitor:
    parts = {f"net{index}": net for index, net in enumerate(nets)} | {"head": head}
    kept: Any = {"name", "channels", "window", "rate_hz", "classes", "settings"}
    settings = {name: part.card.model_dump(mode="json", include=kept) for name, part in parts.items()}
    of_parts = {f"{name}/{key}": array for name, part in parts.items() for key, array in part.weights().items()}
    return Monitor(card.model_copy(update={"settings": settings}), weights | of_parts)
