"""Events in a lab's own plant, and a source of the user's own."""

import struct
from pathlib import Path

import numpy as np
import pytest
from fakes import Switchgear
from support import LiveBench, Subscriber, problems, same, samples, until, write_yaml

import gridbench
from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.drill_file import parse_drill
from gridbench.core.settings import Document
from gridbench.dashboards.console.operator import Operator

POINTS = {
    "volts": {"address": 0, "unit": "V"},
    "breaker": {"address": 4, "table": "coil"},
    "tap": {"address": 7, "table": "holding", "type": "int16", "scale": 0.1},
}


def modbus(port=1, **more):
    layout = write_yaml(Path("map.yaml"), {"points": POINTS, "commands": 100})
    return {"kind": "modbus", "url": f"tcp://127.0.0.1:{port}", "map": str(layout), "writable": True} | more


def parsed(step, **sources):
    equipment = parse_bench(Document({"sources": sources}, "bench")).equipment
    return parse_drill(Document({"timeline": [step]}, "drill"), equipment).steps[0]


@pytest.mark.parametrize(
    ("step", "label"),
    [
        ({"event": "line_trip", "line": "16-17"}, "open_16-17"),
        ({"event": "bus_fault", "bus": 116, "trip": "116-117", "circuit": 2}, "fault_116"),
        ({"event": "generator_trip", "bus": 30}, "tripped_30"),
        ({"event": "reclose", "line": "16-17"}, None),
        ({"event": "load_step", "bus": 20, "size": 0.1}, None),
        ({"event": "island"}, "islanded"),
    ],
)
def test_a_real_grids_events_are_checked_only_against_a_grid_that_it_names(step, label):
    assert parsed(step, rts=modbus()).label == label
    with pytest.raises(gridbench.BadInput):
        parsed(step, rts=modbus(map="ninebus"))


def test_a_recording_may_be_of_any_grid():
    drill = {"timeline": [{"at": 0.5, "event": "line_trip", "line": "116-117"}]}
    run = gridbench.run_drill({"bench": "ninebus", "duration": 2}, report=False)["run"]
    assert gridbench.replay(run, drill=drill, report=False)["steps"][0]["words"] == "line 116-117 opens"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"write": "shut.breaker", "value": 1}, "marked `writable: true`"),
        ({"write": "rts.volts", "value": 1}, "unknown writable point 'volts'"),
        ({"write": "rts.breaker", "value": 2}, "takes 0 to 1"),
        ({"write": "rts.tap", "value": 1, "after": 0.05}, "after: .*steps of 0.1"),
        ({"write": "breaker", "value": 1}, "name a source"),
        ({"write": "rts.tap", "value": 1, "seen_by": "x"}, "unknown source"),
        ({"publish": {"source": "plugs", "topic": "a", "payload": "ON"}}, "marked `writable: true`"),
        ({"publish": {"source": "plugs", "topic": "a/#", "payload": "ON"}}, r"no \+ or #"),
        ({"publish": {"source": "rts", "topic": "a", "payload": "ON"}}, "cannot publish"),
    ],
)
def test_a_step_that_cannot_be_sent_is_refused(step, cause):
    with pytest.raises(gridbench.BadInput, match=cause):
        parsed(step, rts=modbus(), shut=modbus(writable=False), plugs={"kind": "mqtt", "url": "mqtt://127.0.0.1:1"})


def test_modbus_points_are_written_and_a_refused_after_fails_the_drill(tmp_path):
    timeline = [
        {"at": 0.1, "for": 0.2, "write": "rts.tap", "value": -1.5, "after": 0},
        {"at": 0.5, "write": "rts.breaker", "value": 1, "after": 0, "label": "closed"},
    ]
    with (
        Switchgear({0: 230, 7: 0}) as device,
        LiveBench({"sources": {"rts": modbus(device.port)}}, tmp_path / "run", {"timeline": timeline}) as bench,
    ):
        until(lambda: device.switched)
        device.is_refusing = True
    assert device.commands == [struct.pack(">h", -15), struct.pack(">h", 0)]
    assert device.switched == [(4, True)]
    assert "rts.breaker may be left set" in problems(bench.summary)["step"]


def test_the_console_writes_only_to_a_writable_source(tmp_path):
    with Switchgear({0: 230, 7: 0}) as device:
        sources = {"rts": modbus(device.port), "shut": modbus(device.port, writable=False)}
        with LiveBench({"sources": sources}, tmp_path / "run") as bench:
            operator = Operator(bench.run)
            with pytest.raises(gridbench.BadInput, match="writable: true"):
                operator.start({"write": "shut.breaker", "value": 1})
            operator.start({"write": "rts.breaker", "value": 1, "after": 0})
    assert device.switched == [(4, True), (4, False)]


def test_a_write_moves_an_emulated_plant_in_virtual_time():
    source = {"kind": "packed", "emulate": {"plant": "pressurizer", "controller": False}, "writable": True}

    def play(*timeline):
        drill = {"duration": 60, "timeline": list(timeline)}
        return samples(gridbench.run_drill(drill, bench={"sources": {"p": source}}, report=False)["run"])

    calm, sprayed = play(), play({"at": 30, "for": 5, "write": "p.spray", "value": 100, "after": 0, "label": "spray"})
    assert same(calm.clean[:30], sprayed.clean[:30])
    assert not same(calm.clean[32:], sprayed.clean[32:])
    assert np.flatnonzero(sprayed.truth == "spray").tolist() == [30, 31, 32, 33, 34]


OWN = """
import sys, time, gridbench
class Source(gridbench.OwnSource):
    channels, rate_hz, tries = {"power": "W", "volts": "V"}, 20, []
    def __init__(self, watts, is_flaky=False):
        self.watts, self.is_flaky = watts, is_flaky
    def readings(self):
        self.tries.append(1)
        if self.is_flaky and len(self.tries) == 1:
            yield from [{"power": 1, "truth": "Kettle"}, {"powr": 1}, {"power": "x"}, {"time": -1}, None]
            sys.exit(3)
        while True:
            time.sleep(0.05)
            yield {"power": self.watts, "time": time.time()}
"""


def own(**settings):
    Path("mine.py").write_text(OWN)
    return {"kind": "python", "python": "mine:Source", "settings": settings}


def test_a_source_of_ones_own_is_retried_and_its_bad_samples_are_counted(tmp_path):
    with LiveBench({"sources": {"mine": own(watts=7, is_flaky=True)}}, tmp_path / "run") as bench:
        until(lambda: bench.received("mine") >= 7)
    rejected = dict.fromkeys(["bad_name", "bad_number", "bad_time", "no_values"], 1)
    assert bench.summary["streams"]["mine"]["rejected"] == rejected
    assert bench.summary["links"]["mine"] == {"error": 1}
    stored = samples(tmp_path / "run")
    assert same(stored.clean[:2], [[1, np.nan], [7, np.nan]])
    assert stored.truth[0] == "kettle"


def test_settings_that_a_class_does_not_take_are_refused():
    with pytest.raises(gridbench.BadInput, match="takes watts, is_flaky"):
        parse_bench(Document({"sources": {"mine": own(wats=7)}}, "bench"))


def test_a_publication_labels_the_other_real_sources_and_starts_a_condition(broker):
    publish = {"source": "plugs", "topic": "lab/plug", "payload": "1"}
    timeline = [
        {"at": 0.4, "for": 0.4, "publish": publish, "after": "0", "label": "load_change"},
        {"when": {"event": "load_change"}, "attack": "bias", "target": "mine.power", "offset": 1},
    ]
    sources = {"plugs": {"kind": "mqtt", "url": broker.url, "writable": True}, "mine": own(watts=7)}
    with Subscriber(broker) as plug:
        drill = {"duration": 1.5, "timeline": timeline}
        summary = gridbench.run_drill(drill, bench={"sources": sources}, live=True, report=False)
        assert [payload for _, payload in plug.heard()] == [1, 0]
    assert [step["occurred"] for step in summary["steps"]] == [1, 1]
    truth = samples(summary["run"], "mine").truth
    assert (truth[0], truth[-1]) == ("normal", "normal")
    assert "load_change" in truth
