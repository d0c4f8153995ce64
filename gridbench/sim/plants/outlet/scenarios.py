"""Synthetic frequency with switchings, for training and testing detectors."""

from collections.abc import Iterator

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.labels import NORMAL
from gridbench.core.recording import Recording
from gridbench.core.steps import Event
from gridbench.core.streams import Channel, Group
from gridbench.sim.plants.outlet.dynamics import LOAD_CHANGE, LOAD_CHANGE_S, AmbientMovement, LoadSwitch, SyntheticTrace
from gridbench.sim.plants.scenarios import one_at_a_time

RATE_HZ = 10.0


def switchings(rng: np.random.Generator, duration_s: float) -> Iterator[Event]:
    appliances = [LoadSwitch(event="load_switch", watts=watts) for watts in (1000, 1500, 2000, 3000)]
    return one_at_a_time(appliances, rng, duration_s)


def outlet_runs(rng: np.random.Generator, runs: int, duration_s: float) -> Recording:
    """Frequency on grids from calm to restless. Spikes of 9 mHz or more are switchings; smaller ones are glitches."""
    samples = round(duration_s * RATE_HZ)
    ambient = AmbientMovement(
        rng.uniform(0.003, 0.025, runs), rng.uniform(0, 0.012, runs), rng.uniform(0.0001, 0.0009, runs)
    )
    trace = SyntheticTrace(rng, runs, RATE_HZ, 60.0, ambient, grids=runs)
    frequency_hz = np.stack([row[0][:, 0] for _ in range(samples) if (row := trace.next())], axis=1)
    shape = frequency_hz.shape

    def impulses(every_s: float, sizes_hz: Floats) -> Floats:
        return (rng.random(shape) < 1 / (every_s * RATE_HZ)) * rng.choice([-1, 1], shape) * sizes_hz

    small = rng.random(shape) < 0.6
    switchings = impulses(5, np.where(small, rng.uniform(0.009, 0.014, shape), 0.014 * 8 ** rng.random(shape)))
    frequency_hz += np.where(switchings != 0, switchings, impulses(6, rng.uniform(0, 0.006, shape)))
    frequency_hz += np.cumsum(impulses(15, rng.uniform(0, 0.005, shape)), axis=1)
    count = np.cumsum(switchings != 0, axis=1)
    held = round(LOAD_CHANGE_S * RATE_HZ)
    is_recent = count > np.pad(count, ((0, 0), (held, 0)))[:, :-held]
    truth = np.array([NORMAL, LOAD_CHANGE], object)[is_recent.astype(int)]
    group = Group("the plant", (Channel("frequency", "Hz"),), RATE_HZ)
    return Recording.evenly_spaced(group, frequency_hz[:, :, None], truth)
