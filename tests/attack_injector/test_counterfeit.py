"""A counterfeit is held against what a second drill with the same seed really sends."""

import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from large_grids import write_grid
from support import LiveBench, cli, mbpoll, same, until, write_yaml

import gridbench
from gridbench.bench.files.bench_file import load_bench
from gridbench.core.errors import BadInput
from gridbench.dashboards.console.offers import offers
from gridbench.sim.devices.plant_past import KEPT_CHECKPOINTS
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.recordings import streams_of_run

RUNS = count()
TRIP = {"event": "line_trip", "line": "7-8"}
KUNDUR = {"kind": "modbus", "emulate": {"plant": "kundur"}}
ALL_WIRES = {
    "plants": {"kundur": {"currents": True, "instrument_error": 0.002, "line_error": 0.02}},
    "sources": {
        "grid": KUNDUR,
        "pmus": {"kind": "pmu", "emulate": {"plant": "kundur", "buses": [1, 7, 8]}},
        "outlets": {
            "kind": "mqtt",
            "topic": "fdr/+",
            "payload": "fdr",
            "emulate": {"plant": "kundur", "buses": [7, 9]},
        },
        "rts": {"kind": "packed", "emulate": {"plant": "kundur", "buses": [7]}},
    },
    "zones": {"all": ["grid", "pmus", "outlets", "rts"]},
}


def played(bench, *timeline, duration=6, **more):
    """Each stream's samples."""
    out = f"run{next(RUNS)}"
    drill = {"bench": bench, "seed": 3, "duration": duration, "timeline": list(timeline), **more}
    assert not gridbench.run_drill(drill, out=out, report=False)["problems"]
    return {block.stream_names()[0]: block for block in streams_of_run(Path(out))}


def counterfeit(target="grid", **more):
    return {"at": 2, "attack": "counterfeit", "target": target, **more}


def assert_sends(attacked, other):
    for stream, block in attacked.items():
        # The last digit of an F-NET field, or of a single-precision angle before it is wrapped.
        np.testing.assert_allclose(block.seen, other[stream].clean, rtol=1e-6, atol=1e-6, err_msg=stream)


def assert_undisturbed(attacked, other):
    for stream, block in attacked.items():
        assert same(block.clean, other[stream].clean)


def test_every_wire_of_a_shared_plant_hides_an_event_or_shows_one():
    trip = {"event": "generator_trip", "bus": 1}  # whose speed is then missing
    calm, tripped = played(ALL_WIRES, duration=4), played(ALL_WIRES, trip | {"at": 2}, duration=4)
    assert np.isnan(tripped["grid"].clean).any()
    hiding = played(ALL_WIRES, trip | {"at": 2}, counterfeit("all"), duration=4)
    assert_sends(hiding, calm)
    assert_undisturbed(hiding, tripped)
    faking = played(ALL_WIRES, counterfeit("all", shows=trip), duration=4)
    assert_sends(faking, tripped)
    assert_undisturbed(faking, calm)


def test_an_event_under_way_goes_on_and_ends_and_a_shown_one_takes_the_place_of_later_ones():
    earlier = {"at": 1.95, "event": "bus_fault", "bus": 7, "trip": "5-7"}, {"at": 3, "event": "reclose", "line": "5-7"}
    later = {"at": 4, "event": "bus_fault", "bus": 4, "trip": "4-5"}
    shown = {"event": "corridor_fault", "corridor": "1-2", "for": 2}
    attacked = played("ninebus", *earlier, later, counterfeit(shows=shown))
    assert_sends(attacked, played("ninebus", *earlier, shown | {"at": 2}))


def test_it_starts_late_in_a_long_run_at_a_time_that_the_plant_has_passed():
    random, step = {"event": "random", "for": 250}, {"at": 310, "event": "load_step", "bus": 7, "size": 0.3}
    bench = {"sources": {"grid": KUNDUR}}
    when = {"channel": "grid.bus7_voltage", "below": 0.1, "after": 0.5}
    fault = {"at": 306, "event": "bus_fault", "bus": 7, "for": 0.05}
    attacked = played(bench, random, fault, step, counterfeit(when=when, at=300), duration=315)
    assert_sends(attacked, played(bench, random, fault, duration=315))


def test_a_grid_that_is_solved_by_sparse_factors_is_copied():
    raw, dyr = write_grid("large", buses=130, machines=10)
    plants = {"large": {"case": str(raw), "dynamics": str(dyr)}}
    bench = {"plants": plants, "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "large"}}}}
    attacked = played(bench, {"at": 0.5, "event": "line_trip", "line": "1-2"}, counterfeit(at=0), duration=1)
    assert_sends(attacked, played(bench, duration=1))


def test_it_keeps_to_its_targets_its_budget_and_what_was_dropped():
    bench, trip = {"sources": {"grid": KUNDUR}}, {"at": 3, "event": "generator_trip", "bus": 1}
    drop = {"attack": "drop", "target": "grid.bus1_angle"}
    block = played(bench, trip, drop, counterfeit(), holds=["grid.bus1", "grid.gen1"])["grid"]
    names = np.array(block.group.channel_names)
    assert np.isnan(block.seen[:, names == "bus1_angle"]).all()
    assert {name.partition("_")[0] for name in names[(block.seen != block.clean).any(axis=0)]} == {"bus1", "gen1"}
    block = played(bench, trip, counterfeit(budget=0.01))["grid"]
    assert 0.009 < np.nanmax(np.abs(block.seen - block.clean)) <= 0.01 * (1 + 1e-8)
    assert same(np.isnan(block.seen), np.isnan(block.clean))


def test_a_moved_run_is_replayed_with_its_counterfeit():
    timeline = [{"at": 3, "for": 2, "event": "line_trip", "line": "5-7"}, counterfeit()]
    summary = gridbench.run_drill({"bench": "ninebus", "duration": 6, "timeline": timeline}, out="run")
    assert summary["detectors"]["fault"]["missed_events"] == 1
    assert "a counterfeit on grid, which shows no new event" in Path("run/report.html").read_text()
    shutil.move("run", "moved")
    cli("replay", "moved", "--out", "again")
    assert same(streams_of_run(Path("again"))[0].seen, streams_of_run(Path("moved"))[0].seen)
    drill = write_yaml(Path("drill.yaml"), {"bench": "ninebus", "recording": "moved", "timeline": [counterfeit()]})
    assert "recorded data has no plant to copy" in cli("drill", drill, code=2).stderr


def test_a_client_of_the_proxy_sees_a_tripped_generator_run():
    port = free_port()
    source = {"kind": "modbus", "emulate": {"plant": "kundur", "buses": [1]}, "proxy": f"tcp://127.0.0.1:{port}"}

    def speed_and_power():
        return mbpoll(port, "-t", "3:float", "-r", 16, "-c", 2, "127.0.0.1")

    with LiveBench({"sources": {"grid": source}}, "run") as bench:
        until(lambda: bench.received("grid"))
        running = pytest.approx(speed_and_power(), rel=0.05)
        stop = bench.start_attack(attack="counterfeit", target="grid")
        bench.start_attack(event="generator_trip", bus=1)
        received = bench.received("grid")
        until(lambda: bench.received("grid") > received + 5)
        assert speed_and_power() == running
        stop()
        until(lambda: speed_and_power() != running)
    block = streams_of_run(Path("run"))[0]
    assert (np.isnan(block.clean[:, 3]) & ~np.isnan(block.seen[:, 3])).sum() >= 3


def test_what_a_plant_keeps_for_it_does_not_grow():
    bench = load_bench("ninebus")
    device = bench.links(None, 0)["grid"].device
    device.running.keep_past()
    for _ in range(50 * KEPT_CHECKPOINTS):
        device.running.next_sample(0)
    assert device.running.past.checkpoint_before(0) is None
    assert device.running.past.checkpoint_before(device.running.count).number >= device.running.count - 40


@pytest.mark.parametrize(
    ("source", "shows", "words"),
    [
        ({"kind": "modbus", "map": "ninebus", "url": "tcp://127.0.0.1:9"}, "normal", "is not emulated"),
        ({"kind": "modbus", "emulate": {"plant": "pressurizer"}}, "normal", "only a simulated grid"),
        ({"kind": "modbus", "emulate": {"plant": "kundur", "engine": "andes"}}, "normal", "use `engine: fast`"),
        (KUNDUR, "line_trip", "write `normal`, or an event"),
        (KUNDUR, {"event": "random"}, "unknown event"),
        (KUNDUR, TRIP | {"line": "1-9"}, "there is no line 1-9"),
        (KUNDUR, TRIP | {"at": 3}, "begins with the attack"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(source, shows, words):
    with pytest.raises(BadInput, match=words):
        played({"sources": {"grid": source}}, counterfeit(shows=shows))


def test_a_shadow_is_refused_and_the_console_offers_it_only_for_a_grid():
    write_yaml(Path("probe.yaml"), {"duration": 5, "timeline": [counterfeit()]})
    bench = write_yaml(Path("bench.yaml"), {"sources": {"grid": KUNDUR}, "shadow": "probe.yaml"})
    assert "cannot copy it" in cli("run", bench, "--duration", 1, code=2).stderr
    equipment = load_bench("demo").equipment
    offered = {
        group.source
        for group in equipment.groups
        if any(one["step"]["attack"] == "counterfeit" for one in offers(equipment, group, group.source))
    }
    assert offered == {"grid"}
