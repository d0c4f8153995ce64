"""A long run in virtual time takes short cuts, and must give what the plain way gives."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GRID, same, samples

import gridbench
from gridbench.bench.running import replay, virtual
from gridbench.core.clock import to_ns
from gridbench.core.history import History
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.plants.registry import PLANTS
from gridbench.sim.plants.simulation import Sample


def emulation_of(plant):
    return PLANTS[plant].emulation.model_validate({"plant": plant}, context={"plant": PLANTS[plant], "plants": PLANTS})


def readings(plant, events, is_hurried):
    simulation = emulation_of(plant).simulate(np.random.default_rng(1), None, None)
    for event in events:
        simulation.schedule(event, to_ns(event.at_s))
    if is_hurried:
        simulation.hurry()
    made = []
    for number in range(400):
        if number % 100 == 0:
            simulation.leave_undisturbed(100)
        made.append(simulation.step())
    return [np.concatenate(part) for part in list(zip(*made, strict=True))[:3]], [one.notices for one in made]


@pytest.mark.parametrize(
    ("plant", "fault_s"), [("ninebus", 0), ("kundur", 0), ("ieee39", 0), ("microgrid", 0), ("ninebus", 0.6)]
)
def test_the_compiled_engine_gives_the_readings_of_the_plain_one(plant, fault_s):
    events = list(PLANTS[plant].scenario(np.random.default_rng(2), 40))
    if fault_s:  # so long that a machine loses step
        events = [
            PLANTS[plant].events["bus_fault"].model_validate({"event": "bus_fault", "at": 5, "bus": 7, "for": fault_s})
        ]
    ((values, labels, ages_s), notices), (plain, plain_notices) = (
        readings(plant, events, how) for how in (True, False)
    )
    assert len(set(labels)) > 1
    assert notices == plain_notices
    assert not fault_s or any(notices)
    np.testing.assert_allclose(values, plain[0], rtol=1e-7, atol=1e-7)
    assert same(labels, plain[1])
    assert same(ages_s, plain[2])


@pytest.mark.parametrize("plant", ["ninebus", "ieee14"])
@given(
    value=st.floats(-1e38, 1e38) | st.sampled_from([math.nan, math.inf]),
    age_s=st.floats(0, 1e7),
    is_known=st.booleans(),
)
def test_a_snapshot_is_what_the_registers_would_carry(plant, value, age_s, is_known):
    device = Device(emulation_of(plant), np.random.default_rng(0))
    bank, stamp_ns = RegisterBank(device), 1_700_000_000_033_333_333
    label = device.plant.labels[-1] if is_known else ""
    sample = Sample(np.full((1, len(device.channels)), value), np.array([label], object), np.array([age_s]))
    device.send(stamp_ns, sample)
    (values, *rest), (decoded, *decoded_rest) = bank.snapshot(stamp_ns, sample), bank.map.decode(bank.inputs)
    assert same(values, decoded)
    assert rest == decoded_rest


BIAS = {"attack": "bias", "target": "grid.q2", "offset": 0.3, "for": 0.7, "repeat": 3}


@pytest.mark.parametrize(
    "step",
    [
        BIAS | {"when": {"event": "corridor_fault"}},
        BIAS | {"when": {"channel": "grid.q2", "above": 0.1, "after": 0.25}},
        BIAS | {"when": {"alarm": "fault"}, "every": 4},
        {
            "when": {"event": "corridor_fault", "after": 1},
            "event": "load_step",
            "bus": 5,
            "size": 0.1,
            "for": 1,
            "repeat": 2,
        },
        {"when": {"alarm": "fault"}, "at": 6, "event": "line_trip", "line": "5-7", "for": 1},
    ],
)
def test_a_condition_acts_at_the_same_samples_whatever_the_size_of_the_steps(play, monkeypatch, step):
    faults = {"at": 2, "for": 2, "every": 5, "repeat": 3, "event": "corridor_fault", "corridor": "1-2"}
    timeline = faults, {"attack": "noise", "target": "grid", "scale": 0.001}, step
    monkeypatch.setattr(virtual, "HURRIED_SAMPLES", 0)
    hurried = play(*timeline, duration=16)
    monkeypatch.setattr(virtual, "LONG_STEP", 1)
    plain = play(*timeline, duration=16)
    assert hurried["steps"] == plain["steps"]
    assert hurried["steps"][2]["occurred"] == step.get("repeat", 1)
    assert same(samples(hurried["run"]).seen, samples(plain["run"]).seen)


def test_a_delay_lengthens_only_the_history_that_it_reaches(play, monkeypatch):
    spans_s, make = {}, History.__init__
    monkeypatch.setattr(
        History, "__init__", lambda self, *given: (spans_s.update({given[0].source: given[1]}), make(self, *given))[1]
    )
    bench = {"sources": {"grid": GRID, "outlet": {"kind": "fdr", "emulate": {}}}}
    play({"attack": "delay", "target": "out*.frequency", "by": 100}, bench=bench, duration=1)
    assert spans_s == {"grid": 2, "outlet": 100}


def test_a_live_run_loads_no_heavy_library():
    run = "gridbench.run_drill(None, bench='demo', live=True, duration_s=1.5, report=False)"
    code = f"import sys, gridbench; {run}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded
    assert not {"torch", "numba", "pandas", "scipy", "pyarrow", "matplotlib"} & set(loaded)


def test_a_virtual_drill_loads_no_web_server():
    run = "gridbench.run_drill({'bench': 'ninebus', 'duration': 1}, report=False)"
    code = f"import sys, gridbench; {run}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pymodbus" in loaded
    assert "aiohttp" not in loaded


def test_a_file_is_replayed_alike_in_long_and_short_blocks(monkeypatch):
    readings = np.random.default_rng(0).normal(60, 0.003, 1000).round(4)
    Path("trace.csv").write_text("time,frequency\n" + "".join(f"{n / 10},{hz}\n" for n, hz in enumerate(readings)))
    drill = {"timeline": [{"at": 30, "for": 40, "attack": "noise", "target": "*.frequency", "scale": 0.01}]}

    def replayed():
        return gridbench.replay("trace.csv", detectors=["load-change"], drill=drill, seed=1, report=False)

    long = replayed()
    monkeypatch.setattr(replay, "LONG_RUN", 7)
    short = replayed()
    assert long["detectors"]["load-change"]["sop"] < 1
    assert long["detectors"] == short["detectors"]
    assert same(samples(long["run"]).seen, samples(short["run"]).seen)
