"""Continuous synthetic runs with random events, for training and testing detectors."""

from collections.abc import Iterator, Sequence

import numpy as np

from gridbench.core.recording import Recording
from gridbench.core.steps import Event
from gridbench.core.streams import Group
from gridbench.sim.plants.description import Scenario
from gridbench.sim.plants.grid.loadings import workable_loadings
from gridbench.sim.plants.grid.runs import played
from gridbench.sim.plants.grid.simulation import RATE_HZ
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.ninebus.dynamics import CHANNELS, PROFILES, NineBus, Profile
from gridbench.sim.plants.ninebus.events import CORRIDORS, make_event
from gridbench.sim.plants.ninebus.network import CASE, GRID, LINES

LOAD_BUSES = CASE.load_buses
LOAD_STEP_EVERY_S, LARGEST_LOAD_STEP = 30, 0.3
# For each run at one of the other loadings. The ends have neighbours on one side only, and most benches run at 1.
RUNS_AT_LEAST, RUNS_AT_OWN, RUNS_AT_MOST = 7, 30, 4


def loadings_of_a_day() -> list[float]:
    """The loadings at which the built-in detectors are trained, each as often as it is to come up."""
    least, *between, most = workable_loadings(GRID, OperatingPoint())
    between.remove(1.0)
    return sorted([*between, *[least] * RUNS_AT_LEAST, *[1.0] * RUNS_AT_OWN, *[most] * RUNS_AT_MOST])


def random_events(
    rng: np.random.Generator, duration_s: float, severity: float = 0.05, network_share: float = 0.25
) -> Iterator[Event]:
    """Faults with quiet time between them, at times off the sampling grid."""
    at_s = rng.uniform(1, 6)
    while at_s < duration_s:
        for_s = rng.uniform(1, 8)
        line = str(rng.choice(LINES))
        if rng.random() >= network_share:
            corridor = str(rng.choice(CORRIDORS))
            yield make_event("corridor_fault", at=at_s, for_s=for_s, corridor=corridor, severity=severity)
        elif rng.random() < 0.3:
            yield make_event("line_trip", at=at_s, for_s=for_s, line=line)
        else:
            bus = int(rng.choice(line.split("-")))
            yield make_event("bus_fault", at=at_s, for_s=rng.uniform(3, 6) / 60, bus=bus, trip=line)
            yield make_event("reclose", at=at_s + for_s, line=line)
        at_s += for_s + rng.uniform(1.5, 12)


def ninebus_runs(
    rng: np.random.Generator,
    runs: int,
    duration_s: float,
    profile: Profile = PROFILES["bench"],
    severity: float = 0.05,
    varied: bool = False,
    scattered: bool = False,
    points: Sequence[OperatingPoint] = (),
) -> Recording:
    """With `varied`, some runs have harsher faults and further load steps than the profile's own."""

    def events(rng: np.random.Generator, duration_s: float) -> Iterator[Event]:
        harsher = rng.uniform(1, 3) if varied and rng.random() < 0.15 else 1
        yield from random_events(rng, duration_s, severity * harsher)
        if varied and rng.random() < 0.5:
            for bus in LOAD_BUSES:
                at_s = rng.uniform(0, 0.7 * duration_s)
                size = rng.uniform(-0.12, 0.12)
                yield make_event("load_step", at=at_s, for_s=duration_s / 2, bus=bus, size=size)

    return ninebus_runs_of(events, rng, runs, duration_s, profile, scattered, points)


def busy_events(rng: np.random.Generator, duration_s: float) -> Iterator[Event]:
    """The faults of `random_events`, with load steps among them."""
    yield from random_events(rng, duration_s)
    for at_s in rng.uniform(0, duration_s, rng.poisson(duration_s / LOAD_STEP_EVERY_S)):
        size = rng.uniform(-LARGEST_LOAD_STEP, LARGEST_LOAD_STEP)
        yield make_event("load_step", at=at_s, for_s=rng.uniform(2, 20), bus=int(rng.choice(LOAD_BUSES)), size=size)


def harsh_events(rng: np.random.Generator, duration_s: float) -> Iterator[Event]:
    """Events of every kind and of widely varied sizes, which may overlap."""
    at_s = rng.uniform(0, 6)
    while at_s < duration_s:
        for_s = rng.uniform(0.2, 8)
        line = str(rng.choice(LINES))
        kind = rng.choice(["corridor_fault", "load_step", "line_trip", "bus_fault"], p=[0.3, 0.25, 0.15, 0.3])
        if kind == "corridor_fault":
            severity = 0.02 * 50 ** rng.random()
            yield make_event(kind, at=at_s, for_s=for_s, corridor=str(rng.choice(CORRIDORS)), severity=severity)
        elif kind == "load_step":
            size = max(-0.9, rng.choice([-1, 1]) * 0.05 * 24 ** rng.random())
            yield make_event(kind, at=at_s, for_s=2 * for_s, bus=int(rng.choice(LOAD_BUSES)), size=size)
        elif kind == "line_trip":
            yield make_event(kind, at=at_s, for_s=for_s, line=line)
        elif rng.random() < 0.5:
            yield make_event(kind, at=at_s, for_s=rng.uniform(2, 9) / 60, bus=int(rng.integers(1, 10)))
        else:
            bus = int(rng.choice(line.split("-")))
            yield make_event(kind, at=at_s, for_s=rng.uniform(2, 7) / 60, bus=bus, trip=line)
            yield make_event("reclose", at=at_s + for_s, line=line)
        at_s += rng.uniform(0.5, 12)


def ninebus_runs_of(
    events: Scenario,
    rng: np.random.Generator,
    runs: int,
    duration_s: float,
    profile: Profile = PROFILES["bench"],
    scattered: bool = False,
    points: Sequence[OperatingPoint] = (),
) -> Recording:
    """One stream for each run. If they are `scattered`, most begin with the loads away from their nominal sizes.

    With `points`, each run has its own in place of the profile's.
    """
    simulation = NineBus(profile, rng, runs, points=points)
    if scattered:
        simulation.scatter_loads()
    values, truth = played(simulation, events, rng, duration_s)
    return Recording.evenly_spaced(Group("the plant", CHANNELS, RATE_HZ), values, truth)
