"""Synthetic streams of the 14-bus meters with episodes of false data, to train, validate and test on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridbench.sim.plants.ieee14 import dynamics as ieee14
from gridbench.streams import Flags, Floats, Ints

BLOCK, EPISODE, PERIOD = 250, (30, 70), 20  # samples
METERS = len(ieee14.H)


class Stream(NamedTuple):
    values: Floats
    attacked: Flags
    meters: Ints  # how many the attacker holds, in each sample's block


def _region(rng: np.random.Generator) -> list[int]:
    """A connected set of buses, without bus 1."""
    neighbours = np.abs(ieee14.INCIDENCE.T @ ieee14.INCIDENCE)[1:, 1:] > 0
    buses = [int(rng.integers(13))]
    for _ in range(rng.integers(13)):
        buses.append(int(rng.choice(np.setdiff1d(np.flatnonzero(neighbours[buses].any(axis=0)), buses))))
    return buses


def _directions(rng: np.random.Generator, kind: str, samples: int) -> tuple[Floats, int]:
    if kind == "load_shaped":
        return rng.standard_normal((samples, 1)) * ieee14.readings_pu(ieee14.LOAD_PU), METERS
    if kind == "unconstrained":
        held = rng.permutation(METERS) <= rng.integers(METERS)
        return rng.standard_normal((samples, METERS)) * held, int(held.sum())
    columns = ieee14.H[:, _region(rng)]
    meters = int(columns.any(axis=1).sum())
    size = columns.shape[1]
    draw = rng.standard_normal((1 if kind == "smooth" else samples, size))
    return math.sqrt(meters / size) * draw @ np.linalg.qr(columns)[0].T, meters


def make_stream(rng: np.random.Generator, samples: int, kind: str, sizes: Sequence[float]) -> Stream:
    """One episode in each block, with the sizes in turn: per unit, or for `load_shaped` shares of the load."""
    plant = ieee14.Ieee14(rng)
    values = np.concatenate([plant.step().values for _ in range(samples)])
    attacked = np.zeros(samples, bool)
    meters = np.zeros(samples, np.int64)
    for number, block in enumerate(range(0, samples - BLOCK + 1, BLOCK)):
        length = int(rng.integers(EPISODE[0], EPISODE[1] + 1))
        rows = block + rng.integers(BLOCK - length) + np.arange(length)
        directions, meters[block : block + BLOCK] = _directions(rng, kind, length)
        wave = sizes[number % len(sizes)] * np.cos(math.tau * rows / PERIOD + rng.uniform(0, math.tau))
        values[rows] += wave[:, None] * directions
        attacked[rows] = True
    return Stream(values, attacked, meters)


def scores_of(alarms: Flags, attacked: Flags) -> dict[str, float]:
    hits = np.sum(alarms & attacked)
    return {
        "accuracy": float(np.mean(alarms == attacked)),
        "f1": float(2 * hits / max(1, alarms.sum() + attacked.sum())),
    }
