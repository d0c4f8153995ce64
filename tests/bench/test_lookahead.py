"""A virtual drill that looks ahead for its next alarm must store what it would store sample by sample."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import GRID, same, samples, verdicts

from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.running import virtual
from gridbench.store.reader import StoredRun

DURATION_S, SAMPLES = 24, 240
NINEBUS = {
    "sources": {"grid": GRID},
    "detectors": {
        "fault": {"model": "ninebus-hardened", "source": "grid"},
        "guarded": {"model": "ninebus-hardened", "source": "grid", "guard": {"liars": 1}},
    },
}
OUTLETS = {
    "sources": {"wall": {"kind": "fdr", "emulate": {"units": 2}}},
    "detectors": {"load": {"model": "load-change", "source": "wall"}},
}
FAULTS = {"at": 2, "for": 2, "every": 7, "repeat": 3, "event": "corridor_fault", "corridor": "1-2"}
NOISE = {"attack": "noise", "target": "grid", "scale": 0.001}
LIE = {"attack": "bias", "target": "grid.q2", "offset": 0.3, "for": 1}
LOAD_STEP = {"event": "load_step", "bus": 5, "size": 0.1, "for": 1}
ON_ALARM = {"when": {"alarm": "fault"}, "repeat": 9}
CASES = {
    "an attack": (NINEBUS, [FAULTS, NOISE, LIE | ON_ALARM | {"every": 3}]),
    "an attack that looks back": (
        NINEBUS,
        [FAULTS, NOISE, {"attack": "replay", "target": "grid", "back": 1.5, "for": 2.5} | ON_ALARM],
    ),
    "an event, on an alarm that random losses raise": (
        NINEBUS,
        [
            {"attack": "drop", "target": "grid", "probability": 0.4, "burst": 0.5, "at": 5, "for": 3},
            FAULTS,
            LOAD_STEP | ON_ALARM,
        ],
    ),
    "an event, on a reading": (
        NINEBUS,
        [FAULTS, NOISE, LOAD_STEP | {"when": {"channel": "grid.q2", "above": 0.1}, "repeat": 9}],
    ),
    "actions, on true alarms and a false one": (
        NINEBUS
        | {
            "actions": [
                {"alarm": "guarded", "held": 0.3, "event": "line_trip", "line": "5-7", "for": 0.5},
                {"alarm": "fault", "on": "cleared"} | LOAD_STEP,
            ]
        },
        [FAULTS, NOISE, LIE | {"at": 6}],
    ),
    "FDRs": (
        OUTLETS,
        [
            {"at": 4, "for": 4, "every": 9, "repeat": 2, "event": "load_switch"},
            {"attack": "noise", "target": "wall*.frequency", "scale": 0.001, "for": 1}
            | {"when": {"alarm": "load"}, "repeat": 9, "every": 3},
        ],
    ),
}


def assert_same_rows(first, second):
    """A net's sums round by the size of their batch, and so may a confidence's last digit."""
    first, second = (rows.take(np.lexsort((rows.stream, rows.time_ns))) for rows in (first, second))
    for name, column in first.columns().items():
        if name.endswith("_confidence"):
            np.testing.assert_allclose(column, getattr(second, name), atol=0.0011)
        else:
            assert same(column, getattr(second, name)), name


def notes(folder):
    return sorted(repr(note) for note in StoredRun(Path(folder)).notes())


@pytest.mark.parametrize("case", CASES)
def test_it_stores_what_single_steps_store_in_a_fraction_of_the_steps(play, monkeypatch, case):
    bench, timeline = CASES[case]
    steps, process = [], Pipeline.process
    monkeypatch.setattr(Pipeline, "process", lambda *given: (steps.append(1), process(*given)))
    monkeypatch.setattr(virtual, "time", SimpleNamespace(time_ns=lambda: 1_800_000_000 * 10**9))
    monkeypatch.setattr(virtual, "HURRIED_SAMPLES", 0)
    ahead = play(*timeline, bench=bench, duration=DURATION_S, seed=3)
    assert len(steps) < SAMPLES / 4
    monkeypatch.setattr(virtual, "LONG_STEP", 1)
    single = play(*timeline, bench=bench, duration=DURATION_S, seed=3)

    reactions = [action["fired"] for action in single["actions"].values()] if "actions" in bench else []
    assert min(reactions or [single["steps"][-1]["occurred"]]) >= 2
    assert ahead | {"run": ""} == single | {"run": ""}
    assert notes(ahead["run"]) == notes(single["run"])
    assert_same_rows(samples(ahead["run"]), samples(single["run"]))
    for detector in bench["detectors"]:
        assert_same_rows(verdicts(ahead["run"], detector), verdicts(single["run"], detector))
