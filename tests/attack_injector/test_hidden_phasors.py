"""False data that the test for bad data cannot see, on any grid."""

from pathlib import Path

import numpy as np
import pytest
from support import samples, verdicts

from gridbench.core.errors import BadInput
from gridbench.store.reader import StoredRun


def bench_of(kind="modbus", case="kundur", **plant):
    return {
        "plants": {"town": {"case": case, "currents": True, "line_error": 0.02, "instrument_error": 0.002} | plant},
        "sources": {"grid": {"kind": kind, "emulate": {"plant": "town"}}},
        "detectors": {"residual": {"model": "estimator-residual", "source": "grid"}},
    }


def alarms(summary, detector):
    return (verdicts(summary["run"], detector).seen != "normal").mean()


@pytest.mark.parametrize("kind", ["modbus", "pmu"])
@pytest.mark.parametrize("form", ["dynamic", "smooth", "single"])
def test_it_changes_every_current_and_raises_no_alarm_of_bad_data(play, kind, form):
    summary = play({"attack": "hidden", "target": "grid", "size": 0.3, "form": form}, bench=bench_of(kind), duration=2)
    assert alarms(summary, "residual") == 0
    for record in StoredRun(Path(summary["run"])).records(kind="samples"):
        block = record.content
        currents = ["current" in name for name in block.group.channel_names]
        assert (block.seen != block.clean)[:, currents].all()


def test_it_hides_a_generators_trip(play):
    bench = bench_of(case="ieee39")
    bench["detectors"]["physics"] = {"model": "estimator", "source": "grid"}
    trip = {"event": "generator_trip", "bus": 30}
    lie = {"attack": "hidden", "target": "grid", "size": 0.08, "form": "single", "direction": {30: [0, 1]}}
    summary = play(trip, lie, bench=bench, duration=1)
    assert set(verdicts(summary["run"], "physics").clean) == {"tripped_30"}
    assert alarms(summary, "physics") == alarms(summary, "residual") == 0


@pytest.mark.parametrize("currents", [True, False])
def test_a_bias_of_the_same_size_is_seen(play, currents):
    bench, step = bench_of(currents=currents), {"target": "grid.bus*_voltage", "attack": "bias", "offset": 0.1}
    hidden = play({"attack": "hidden", "target": "grid", "size": 0.1, "form": "single"}, bench=bench, duration=1)
    block = samples(hidden["run"])
    names = block.group.channel_names
    sizes = [place for place, name in enumerate(names) if name.endswith("voltage")]
    clean, seen = (one[:, sizes] * np.exp(1j * one[:, np.add(sizes, 1)]) for one in (block.clean, block.seen))
    assert np.abs(seen - clean).max(axis=1) == pytest.approx(0.1, rel=1e-4)
    scores = verdicts(hidden["run"], "residual")
    assert (scores.seen_score < 1.01 * scores.clean_score).all()
    assert alarms(play(step | {"target": "grid.bus7_voltage"}, bench=bench, duration=1), "residual") == 1


def test_it_stays_hidden_while_a_line_is_open(play):
    trip = {"at": 0.5, "for": 1, "event": "line_trip", "line": "7-8"}
    summary = play(trip, {"attack": "hidden", "target": "grid", "size": 0.1}, bench=bench_of(), duration=2)
    assert alarms(summary, "residual") == 0


def test_too_few_sensors_are_refused_with_those_that_would_do(play):
    bench = bench_of(case="ieee39")
    step = {"attack": "hidden", "target": ["grid.bus28", "grid.bus29"], "size": 0.03, "form": "single"}
    with pytest.raises(BadInput, match=r"would be possible with grid\.bus26 as well"):
        play(step, bench=bench)
    step = step | {"target": [*step["target"], "grid.bus26"], "direction": {28: [0, 1]}}
    summary = play(step, bench=bench, duration=1)
    block = samples(summary["run"])
    change = dict(zip(block.group.channel_names, (block.seen - block.clean)[0], strict=True))
    assert change["bus28_angle"] == pytest.approx(0.03, abs=0.003)
    assert {name.partition("_")[0] for name, size in change.items() if size} == {"bus26", "bus28", "bus29"}
    assert alarms(summary, "residual") == 0
    with pytest.raises(BadInput, match="cannot move the voltages of those buses"):
        play(step | {"direction": {3: [1, 0]}}, bench=bench)


def test_a_plant_without_phasors_is_refused(play):
    with pytest.raises(BadInput, match="or for the phasors of one grid"):
        play({"attack": "hidden", "target": "grid", "size": 0.1})
