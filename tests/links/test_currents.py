"""A grid's branch currents on every wire. tshark and mbpoll are the judges."""

import json
import math
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from grids import pmu_frames
from support import GRIDBENCH, LiveBench, cli, cli_json, mbpoll, program, until, write_yaml
from tshark import as_capture, by_tshark

import gridbench
from gridbench.bench.files.bench_file import load_bench
from gridbench.bench.files.for_models import source_to_learn
from gridbench.core.errors import BadInput
from gridbench.ingest.files.table_reader import read_table
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.recordings import streams_of_run
from gridbench.wire import c37118
from gridbench.wire.synchrophasors import Configuration, Phasor, Pmu, SentPmu, encode_configuration

KUNDUR = {"two": {"case": "kundur", "currents": True}}
IEEE39 = {"big": {"case": "ieee39", "currents": True}}
AT_BUS_7 = ["current_to6", "current_to8", "current_to8-2"]
AMPERES_AT_230_KV, AMPERES_AT_20_KV = 251.022, 2886.75  # of 1 pu on 100 MVA


def source(kind, plant="two", **emulation):
    return {"kind": kind, "emulate": {"plant": plant, **emulation}}


def streams(run):
    """For each stream, its channels' clean values by name."""
    blocks = {block.group.streams[block.stream[0]]: block for block in streams_of_run(Path(run))}
    return {name: dict(zip(one.group.channel_names, one.clean.T, strict=True)) for name, one in blocks.items()}


def with_angles(names):
    return [channel for name in names for channel in (name, f"{name}_angle")]


@contextmanager
def emulator(*arguments):
    """Yields its URLs."""
    command = [*GRIDBENCH, "emulate", *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


def port_of(url):
    return int(url.rpartition(":")[2])


def test_every_wire_carries_the_same_currents():
    sources = {
        "meter": source("modbus"),
        "structs": source("packed"),
        "json": source("mqtt", channels=["bus7_current_to8-2", "bus7_current_to8-2_angle"]),
        "pmus": source("pmu", buses=[1, 7]) | {"rate_hz": 10},
        "fdrs": source("fdr", buses=[7]),
        "part": source("modbus", buses=[7]),
    }
    drill = {"duration": 2, "timeline": [{"at": 1, "event": "line_trip", "line": "7-8"}]}
    read = streams(gridbench.run_drill(drill, bench={"plants": KUNDUR, "sources": sources}, report=False)["run"])
    meter, pmu = read["meter"], read["pmus/7"]
    assert list(pmu) == ["frequency", "rocof", "voltage", "angle", *with_angles(AT_BUS_7)]
    assert list(read["pmus/1"])[4:] == with_angles(["current_to5"])
    assert list(read["fdrs/7"]) == ["frequency", "voltage", "angle"]
    assert list(read["part"])[3:] == with_angles(f"bus7_{name}" for name in AT_BUS_7)
    for name in AT_BUS_7:
        assert pmu[name] == pytest.approx(meter[f"bus7_{name}"] * AMPERES_AT_230_KV, rel=1e-5)
        assert pmu[f"{name}_angle"] == pytest.approx(meter[f"bus7_{name}_angle"] % math.tau, abs=1e-5)
    assert read["pmus/1"]["current_to5"] == pytest.approx(meter["bus1_current_to5"] * AMPERES_AT_20_KV, rel=1e-5)
    volt_amperes = 3 * read["pmus/1"]["voltage"] * read["pmus/1"]["current_to5"]
    assert volt_amperes / 1e6 == pytest.approx(np.hypot(meter["gen1_p"], meter["gen1_q"]), rel=0.005)
    for stream in read.keys() - {"pmus/1", "pmus/7", "fdrs/7"}:
        for name in with_angles(["bus7_current_to8-2"]):
            assert read[stream][name] == pytest.approx(meter[name], rel=1e-6), stream


def test_other_tools_and_a_real_source_read_the_emulator():
    registers = cli_json("inspect", "ieee39", "--currents")["registers"]["points"]
    proxy = free_port()
    with emulator("ieee39", "--currents", "--port", "0", "--pmu-port", "0") as urls:
        capture = as_capture(*pmu_frames(port_of(urls["pmu_url"]), 2))
        address = registers["bus39_current_to9"]["address"]
        sources = {
            "meter": {"kind": "modbus", "url": urls["url"], "map": "big", "proxy": f"tcp://127.0.0.1:{proxy}"},
            "pmus": {"kind": "pmu", "url": urls["pmu_url"]},
        }
        with LiveBench({"plants": IEEE39, "sources": sources}, "run") as bench:
            until(lambda: bench.received("meter") > 2 and bench.received("pmus/39") > 2)
            bench.start_attack(attack="bias", target="meter.bus39_current_to9", offset=100)
            until(lambda: (mbpoll(proxy, "-t", "3:float", "-r", address, "127.0.0.1") or [0])[0] > 100)
            diagram = bench.run.plan.equipment.diagrams["meter"]
    read = streams("run")
    assert len(read["meter"]) == 147 + 4 * 46
    assert diagram.parts_of_sensors("meter", ["meter.bus16_current_to17_angle"]) == ["bus16"]
    assert list(read["pmus/16"])[4:] == with_angles(f"current_to{far}" for far in (15, 17, 19, 21, 24))
    assert read["pmus/16"]["current_to19"][-1] == pytest.approx(
        read["meter"]["bus16_current_to19"][-1] * 167.35, rel=0.1
    )

    text = subprocess.check_output([program("tshark"), "-n", "-r", capture, "-O", "synphasor"], encoding="utf-8")
    assert len(re.findall(r'Phasor #\d+: "current_to\d+ *",\s*[\d.]+A', text)) == 2 * 2 * 46
    table = read_table(capture).numbers
    sizes = [values[0] for name, values in table.items() if re.search(r"voltage$|current_to\d+$", name)]
    angles = [math.degrees(values[0]) for name, values in table.items() if name.endswith("angle")]
    frame = by_tshark(capture)[0]
    assert frame["magnitude"] == pytest.approx(sizes, abs=6e-4)
    assert np.mod(frame["angle"], 360) == pytest.approx(angles, abs=6e-4)


def test_the_proxy_carries_falsified_and_turned_currents():
    port = free_port()
    pmus = source("pmu", buses=[1, 7]) | {"proxy": f"tcp://127.0.0.1:{port}"}
    with LiveBench({"plants": KUNDUR, "sources": {"pmus": pmus}}, "run") as bench:
        bench.start_attack(attack="scale", target="pmus/7.current_to8-2", factor=3)
        bench.start_attack(attack="time_shift", target="pmus/1", by=0.001)
        seen = bench.received("pmus/7")
        until(lambda: bench.received("pmus/7") > seen + 3)
        (frame,) = by_tshark(as_capture(*pmu_frames(port, 1)))
    blocks = streams_of_run(Path("run"))
    row = np.flatnonzero((blocks[0].device_ns + 500) // 1000 % 1_000_000 == frame["fraction"][0])
    true = np.hstack([block.clean[row, 2:] for block in blocks])
    true = true[np.abs(true[:, 0] - frame["magnitude"][0]).argmin()]
    assert frame["magnitude"] == pytest.approx(true[::2] * [1, 1, 1, 1, 1, 3], rel=1e-5)
    turned_deg = (frame["angle"] - np.degrees(true[1::2]) + 180) % 360 - 180
    assert turned_deg == pytest.approx([-21.6, -21.6, 0, 0, 0, 0], abs=0.002)


def test_runs_for_training_have_the_channels_of_the_streams():
    bench = {"plants": KUNDUR, "sources": {"pmus": source("pmu", buses=[7, 1])}, "zones": {"west": ["pmus/1"]}}
    learnt = source_to_learn(str(write_yaml(Path("bench.yaml"), bench)), None)
    runs = learnt.labelled_runs(np.random.default_rng(0), 1, 1)
    at_7, at_1 = (["frequency", "voltage", "angle", *with_angles(own)] for own in (AT_BUS_7, ["current_to5"]))
    assert runs.group.channel_names == [f"pmus/7.{name}" for name in at_7] + [f"pmus/1.{name}" for name in at_1]
    assert learnt.zones == (frozenset(f"pmus/1.{name}" for name in at_1),)
    assert [channel.unit for channel in learnt.channels[-2:]] == ["A", "rad"]
    assert np.isfinite(runs.values).all()
    assert 10_000 < runs.values[0, 0, -2] < 30_000  # some 700 MW at 20 kV
    diagram = load_bench("bench.yaml").equipment.diagrams["pmus"]
    assert diagram.parts_of_sensors("pmus", ["pmus/7.current_to8-2"]) == ["bus7"]


def test_long_names_come_through_and_those_of_real_pmus_stay():
    names = ["current_to17", "current_to17-2", "current_to999997", "current_to999997-12"]
    frame = c37118.parse(encode_configuration(1, [SentPmu(7, names)], 60, 30))
    (pmu,) = Configuration.decode(frame.body).pmus
    assert [channel.name for channel in pmu.channels[4:]] == with_angles(names)
    real = [Phasor("VA", False, 1), *(Phasor(name, True, 1) for name in ("I_to17", "Line 4-2", "", "IA", "IA"))]
    assert [channel.name for channel in Pmu("", 1, 0, tuple(real), (), 0, 60).channels[4:]] == [
        *("i_to17", "i_to17_angle", "line_4_2", "line_4_2_angle", "c8_", "c9_angle"),
        *("ia", "ia_angle", "c12_ia", "c13_ia_angle"),
    ]


def test_what_cannot_have_currents_is_refused():
    assert "--currents is for a grid" in cli("emulate", "outlet", "--currents", code=2).stderr
    assert "--currents is for a grid" in cli("inspect", "ninebus-plain", "--currents", code=2).stderr
    lines = [{"from": near, "to": far, "x": 0.5} for far in range(2, 61) for near in range(1, far)]
    case = {"buses": dict.fromkeys(range(1, 61), 20), "main_grid": {"bus": 1, "short_circuit_mva": 200}, "lines": lines}
    write_yaml(Path("dense.yaml"), case | {"loads": [{"bus": 2, "mw": 1}]})
    bench = {"plants": {"two": {"case": "dense.yaml", "currents": True}}, "sources": {"pmus": source("pmu")}}
    with pytest.raises(BadInput, match="share them among several sources"):
        load_bench(write_yaml(Path("bench.yaml"), bench))
