"""Synthetic streams of the 14-bus meters under a drill's own false-data attacks, to train, validate and test on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.attack_injector.batches import SOURCE, attacked_runs
from gridbench.core.arrays import Flags, Ints
from gridbench.core.labels import FALSE_DATA, NORMAL
from gridbench.core.recording import Recording
from gridbench.models.detectors.fdi.base import Scorer, is_attacked
from gridbench.sim.plants.ieee14.description import IEEE14
from gridbench.sim.plants.ieee14.dynamics import BUSES, INCIDENCE, H, Ieee14

BLOCK, EPISODE = 250, (30, 70)  # samples
METERS = len(IEEE14.channels)


class AttackedStream(NamedTuple):
    recording: Recording
    meters: Ints  # how many the attacker holds, in each sample's block


def make_stream(rng: np.random.Generator, samples: int, kind: str, sizes: Sequence[float]) -> AttackedStream:
    """One episode in each block, with the sizes in turn: per unit, or for `load_shaped` shares of the load."""
    plant, group = Ieee14(rng), IEEE14.group()
    values = np.stack([plant.step().values for _ in range(samples)], axis=1)
    truth = np.full((1, samples), NORMAL, object)
    meters = np.zeros(samples, np.int64)
    for number, block in enumerate(range(0, samples - BLOCK + 1, BLOCK)):
        length = int(rng.integers(EPISODE[0], EPISODE[1] + 1))
        rows = block + rng.integers(BLOCK - length) + np.arange(length)
        target = [f"{SOURCE}.{name}" for name in np.array(group.channel_names)[_held_meters(rng, kind)]]
        attack = ATTACKS[kind].model_validate({"attack": kind, "target": target, "size": sizes[number % len(sizes)]})
        values[:, rows] = attacked_runs(attack, group, values[:, rows], rng)
        truth[:, rows] = FALSE_DATA
        meters[block : block + BLOCK] = len(target)
    return AttackedStream(Recording.evenly_spaced(group, values, truth), meters)


def _held_meters(rng: np.random.Generator, kind: str) -> Flags:
    if kind == "load_shaped":
        return np.ones(METERS, bool)
    if kind == "unconstrained":
        return rng.permutation(METERS) <= rng.integers(METERS)
    return H[:, _region(rng)].any(axis=1)


def _region(rng: np.random.Generator) -> list[int]:
    """A connected set of buses, without bus 1."""
    neighbours = np.abs(INCIDENCE.T @ INCIDENCE)[1:, 1:] > 0
    buses = [int(rng.integers(BUSES - 1))]
    for _ in range(rng.integers(BUSES - 1)):
        buses.append(int(rng.choice(np.setdiff1d(np.flatnonzero(neighbours[buses].any(axis=0)), buses))))
    return buses


def scores_of(alarms: Flags, attacked: Flags) -> dict[str, float]:
    hits = np.sum(alarms & attacked)
    return {
        "accuracy": float(np.mean(alarms == attacked)),
        "f1": float(2 * hits / max(1, alarms.sum() + attacked.sum())),
    }


def tested(detector: Scorer, test: Recording) -> dict[str, float]:
    return scores_of(detector.alarms(test.values[0]), is_attacked(test))
