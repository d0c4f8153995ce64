"""What holds for each protocol of single points alike."""

import numpy as np
import pytest
from support import balanced, samples, verdicts

from gridbench import run_drill

KINDS = ["iec104", "dnp3", "goose"]
TIMELINE = [
    {"event": "random"},
    {"at": 10, "for": 10, "attack": "bias", "target": "grid.q2", "offset": 0.1},
    {"at": 30, "for": 10, "attack": "noise", "target": "grid", "scale": 0.3, "unit": "model"},
]


def bench_of(kind, plant="ninebus", **source):
    detectors = {"net": {"model": "ninebus-plain", "source": "grid"}} if plant == "ninebus" else {}
    return {"sources": {"grid": {"kind": kind, "emulate": {"plant": plant}, **source}}, "detectors": detectors}


@pytest.mark.parametrize("kind", KINDS)
def test_a_drill_gives_the_same_results_as_over_modbus(play, kind):
    ours, modbus = (play(*TIMELINE, bench=bench_of(one), duration=60, seed=5) for one in (kind, "modbus"))
    figures = "events", "detected", "false_alarms", "sop", "misclassification"
    assert [ours["detectors"]["net"][one] for one in figures] == [modbus["detectors"]["net"][one] for one in figures]
    assert 0 < ours["detectors"]["net"]["sop"] < 1
    assert np.abs(samples(ours["run"]).clean - samples(modbus["run"]).clean).max() < 1e-4
    assert verdicts(ours["run"], "net").truth.tolist() == verdicts(modbus["run"], "net").truth.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_a_live_run_has_every_sample_of_the_virtual_one(play, kind):
    step = {"at": 0.55, "for": 0.5, "event": "line_trip", "line": "5-7"}
    live = run_drill({"duration": 2, "timeline": [step]}, bench=bench_of(kind), live=True, report=False)
    assert balanced(live)
    ours, virtual = samples(live["run"]), samples(play(step, bench=bench_of(kind), duration=2)["run"])
    assert len(ours) >= 15
    assert ours.clean[:5].tolist() == virtual.clean[:5].tolist()
    assert set(np.diff(ours.device_ns)) == {10**8}
    assert set(ours.truth) == {"normal", "network_fault"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_deadband_leaves_no_gap_and_no_error_beyond_itself(play, kind):
    exact, held = (play({"event": "random"}, bench=bench_of(kind, **more)) for more in ({}, {"deadband": 0.01}))
    assert (held["streams"]["grid"]["stored"], held["streams"]["grid"]["missed"]) == (100, 0)
    assert 0.005 < np.abs(samples(held["run"]).clean - samples(exact["run"]).clean).max() <= 0.01 + 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_an_invalid_value_is_missing_and_is_still_in_the_journal(play, kind):
    steps = [{"at": 0.25, "write": "grid.generator_trip_2", "value": 1}]
    block = samples(play(*steps, bench=bench_of(kind, "kundur", writable=True), duration=1)["run"])
    column = block.group.channel_names.index("gen2_speed")
    assert np.isnan(block.clean[:, column]).tolist() == [False] * 3 + [True] * 7
    assert block.measured[-1, column] == block.clean[2, column]
    assert block.truth[-1] == "tripped_2"
