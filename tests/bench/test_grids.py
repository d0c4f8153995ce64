"""Grids on a bench: their sensors and wires, random events, and the detectors that are trained on them."""

import json
import math
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from grids import CASES, pmu_frames
from support import GRIDBENCH, ROOT, LiveBench, cli, cli_json, mbpoll, problems, program, samples, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.models import files
from gridbench.models.robustness.certificates import Certifier
from gridbench.sim.plants.registry import PLANTS
from gridbench.store.reader import StoredRun


def bench_of(plant, pmus=None, **settings):
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": plant, **settings}}}
    if pmus is not None:
        sources["pmus"] = {"kind": "pmu", "rate_hz": 60, "emulate": {"plant": plant, **pmus}}
    return {"sources": sources}


def column(block, name):
    return block.clean[:, block.group.channel_names.index(name)]


def drawn(summary):
    notes = StoredRun(Path(summary["run"])).notes(["scenario"])
    return [note.text for note in notes]


def test_the_tutorial():
    shutil.copytree(ROOT / "examples/grids", ".", dirs_exist_ok=True)
    results = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/grid-tutorial.md").read_text(), re.DOTALL):
        if language == "yaml":
            Path(block.split()[1]).write_text(block)
        else:
            _, *words = shlex.split(block)
            results[words[0]] = cli_json(*words, code=1 if words[0] == "drill" else 0)
    held_out = results["train"]["training"]["held_out_runs"]
    assert 0 < held_out["misclassification_estimator"] < 0.1
    assert held_out["misclassification_with_sensors_lost"] < 0.05 < 0.2 < held_out["misclassification_always_normal"]
    assert [one["passed"] for one in results["drill"]["expectations"]] == [True, True, False]
    assert not results["drill"]["problems"]
    assert "open_30-40" in Path("runs/town/report.html").read_text()

    net = files.load("models/town")
    windows = samples("runs/town", "grid").clean[60 : 60 + 2 * net.card.window].reshape(2, net.card.window, -1)
    turned = windows + 2.5 * np.char.endswith(list(net.card.channels), "angle")
    assert net.probabilities(turned) == pytest.approx(net.probabilities(windows), abs=1e-9)
    turned[0, :, 3:6] = turned[1, -1, 1::3] = np.nan
    in_torch = net.network(net.network.scaled(net.network.scale.new_tensor(turned)))
    assert in_torch.numpy() == pytest.approx(net.scores(turned), abs=1e-9)
    assert "no built-in plant makes data" in cli("evaluate", "models/town", code=2).stderr


@pytest.mark.parametrize("live", [False, True])
def test_modbus_and_the_pmus_read_one_plant_at_the_same_instants(live):
    drill = {"duration": 2, "timeline": [{"at": 1, "event": "generator_trip", "bus": 32, "source": "pmus"}]}
    run = gridbench.run_drill(drill, bench=bench_of("ieee39", {"buses": [2, 16]}), live=live, report=False)["run"]
    meter, pmus = samples(run, "grid"), samples(run, "pmus")
    assert pmus.group.streams == ["pmus/2", "pmus/16"]
    assert pmus.group.rate_hz == 60
    pmu = pmus.take((pmus.stream == 1) & np.isin(pmus.device_ns, meter.device_ns))
    meter = meter.take(np.isin(meter.device_ns, pmu.device_ns))
    assert len(pmu) > 10
    assert pmu.truth.tolist() == meter.truth.tolist()
    assert {*pmu.truth} == {"normal", "tripped_32"}
    assert column(pmu, "frequency").tolist() == column(meter, "bus16_frequency").tolist()
    assert column(pmu, "voltage") == pytest.approx(column(meter, "bus16_voltage") * 345_000 / math.sqrt(3), rel=1e-6)
    assert column(pmu, "angle") == pytest.approx(column(meter, "bus16_angle") % math.tau, abs=1e-5)


def test_wecc_has_a_pmu_at_each_of_its_buses(play):
    plants = {"wecc": {"case": str(CASES / "wecc/wecc.raw"), "dynamics": str(CASES / "wecc/wecc_full.dyr")}}
    summary = play(
        {"at": 0.5, "event": "bus_fault", "bus": 77}, bench=bench_of("wecc", {}) | {"plants": plants}, duration=1
    )
    assert len(summary["streams"]) == 180
    assert len(samples(summary["run"], "grid").group.channels) == 3 * (179 + 29)
    assert {one["stored"] for one in summary["streams"].values()} == {10, 60}


@pytest.mark.parametrize("kind", ["fdr", "mqtt"])
def test_an_fdr_at_a_bus_reads_a_socket_and_nothing_from_a_dead_one(play, kind):
    bench = {"sources": {"wall": {"kind": kind, "emulate": {"plant": "kundur", "buses": [8]}}}}
    block = samples(play({"at": 1, "event": "island", "buses": [8]}, bench=bench, duration=2)["run"])
    assert column(block, "voltage")[[0, -1]] == pytest.approx([120 * 0.9486, 0], abs=2)
    assert len(block) == 20
    assert np.isnan(column(block, "frequency")[10:]).all()


def test_tshark_reads_39_pmus_and_mbpoll_the_map_that_inspect_prints():
    command = [*GRIDBENCH, "emulate", "ieee39", "--port", "0", "--pmu-port", "0", "--rate", "60", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulator:
        try:
            ports = [int(url.rpartition(":")[2]) for url in json.loads(emulator.stdout.readline()).values()]
            frames = pmu_frames(ports[1], 5)
            layout = cli_json("inspect", "ieee39")["registers"]
            power_mw = mbpoll(ports[0], "-t", "3:float", "-r", layout["points"]["gen38_p"]["address"], "127.0.0.1")
            assert mbpoll(ports[0], "-t", "4", "-r", 0, "127.0.0.1", 3, 0, 16, 17) == []
            wanted = [layout["truth"]["classes"].index("open_16-17")]
            until(lambda: mbpoll(ports[0], "-t", "3", "-r", layout["truth"]["address"], "127.0.0.1") == wanted)
        finally:
            emulator.terminate()
    assert power_mw == pytest.approx([830], abs=30)
    Path("frames.txt").write_text("".join(f"000000 {frame.hex(' ')}\n" for frame in frames))
    subprocess.run([program("text2pcap"), "-q", "-T", "4712,50000", "frames.txt", "frames.pcapng"], check=True)
    text = subprocess.check_output([program("tshark"), "-n", "-r", "frames.pcapng", "-O", "synphasor"], text=True)
    frequencies_hz = [float(hz) for hz in re.findall(r"Actual frequency value: ([\d.]+)", text)]
    assert text.count("[Checksum Status: Good]") == 6
    assert frequencies_hz == pytest.approx([60] * 5 * 39, abs=0.2)


def test_a_live_run_on_andes_counts_its_overruns():
    with LiveBench(bench_of("kundur", engine="andes"), "run") as bench:
        until(lambda: bench.received("grid") > 10)
    assert "grid" in bench.summary["overruns"]
    assert column(samples("run"), "gen1_p") == pytest.approx(700, abs=40)


@pytest.mark.parametrize("plant", [name for name, plant in PLANTS.items() if plant.scenario])
def test_random_events_follow_the_seed_and_end_with_their_step(play, plant):
    def played(seed):
        return play({"at": 2, "for": 25, "event": "random"}, bench=bench_of(plant), duration=30, seed=seed)

    first, again, other = played(1), played(1), played(2)
    truth = samples(first["run"]).truth
    assert drawn(first) == drawn(again) != drawn(other)
    assert first["steps"][0]["occurred"] == 1
    assert set(truth[:20]) == set(truth[285:]) == {"normal"}
    assert len(set(truth)) > 1


def test_random_events_are_scored_replayed_and_waited_for(play):
    attack = {"when": {"event": "reclose"}, "for": 1, "attack": "drop", "target": "grid.p1"}
    summary = play({"event": "random", "name": "all"}, attack, duration=120, seed=3)
    scores = summary["detectors"]["fault"]
    assert summary["passed"]
    assert scores["identified"] == scores["events"] > 5
    assert scores["touched"]
    assert summary["steps"][0]["detectors"]["fault"]["events"] == scores["events"]
    assert gridbench.replay(summary["run"], report=False)["steps"][0]["detectors"] == summary["steps"][0]["detectors"]


def test_a_run_says_that_a_machine_lost_step(play):
    summary = play({"at": 1, "for": 0.4, "event": "bus_fault", "bus": 7}, duration=5)
    assert any("a generator at bus 2 lost step" in remark for remark in summary["remarks"])
    assert not problems(summary)
    block = samples(summary["run"])
    assert np.nanmax(np.abs(column(block, "omega2"))) < 40
    assert block.truth[-1] == "network_fault"


def test_the_operating_point_is_set_by_the_bench_a_drill_or_a_campaign(play):
    def power_mw(bench, **drill):
        return column(samples(play(bench=bench, duration=1, **drill)["run"], "grid"), "gen1_p")[0]

    own = bench_of("mine", {"wander": 0}) | {"plants": {"mine": {"case": "kundur", "loading": 0.9}}}
    assert power_mw(own) == pytest.approx(630, abs=2)
    assert power_mw(own, plants={"mine": {"loading": 0.8}}) == pytest.approx(560, abs=2)
    drill = {"bench": "kundur", "duration": 1, "plants": {"kundur": {"wander": 0, "loading": {"uniform": [0.5, 1]}}}}
    campaign = {"runs": 12, "drill": drill, "outcome": {"channel": "grid.gen1_p", "metric": "highest", "min": 525}}
    cli("campaign", write_yaml(Path("c.yaml"), campaign), "--out", "c", "--workers", 1)
    outcomes = [json.loads(line)["outcome"] for line in Path("c/drills.jsonl").read_text().splitlines()]
    assert sum(outcomes) == pytest.approx(6, abs=1)


@pytest.mark.parametrize(
    ("step", "bench", "message"),
    [
        ({"event": "line_trip", "line": "7-9"}, bench_of("kundur"), "there is no line 7-9; choose from 6-7, 7-8"),
        ({"event": "line_trip", "line": "7-8", "circuit": 3}, bench_of("kundur"), "numbered up to 2"),
        ({"event": "generator_trip", "bus": 7}, bench_of("kundur"), "bus 7 has no generator"),
        ({"event": "island"}, bench_of("ninebus"), "needs `buses`"),
        ({"event": "random"}, bench_of("ieee14"), "no source can take"),
        ({"event": "clear"}, bench_of("kundur", loading=2), "does not converge at a loading of 2"),
        ({"event": "clear"}, bench_of("kundur", {"inertia": 2}, inertia=1), "reads the same kundur with `inertia: 1"),
        ({"event": "clear"}, bench_of("kundur", {"buses": [12]}), "there is no bus 12"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(play, step, bench, message):
    with pytest.raises(BadInput, match=message):
        play(step, bench=bench)


def test_a_sensor_is_held_lost_and_certified_whole(play):
    summary = play(
        {"for": 1, "attack": "drop", "target": "grid.bus1"},
        {"at": 1, "attack": "drop", "target": "grid", "budget": 2},
        bench=bench_of("kundur"),
        duration=2,
    )
    lost = np.isnan(samples(summary["run"]).seen).reshape(20, -1, 3)
    assert (lost.all(axis=2) == lost.any(axis=2)).all()
    assert lost[:10, 0].all()
    assert lost[:, :, 0].sum(axis=1).tolist() == [1] * 10 + [2] * 10

    Path("own.py").write_text("import numpy as np\ndef predict(w): return np.isnan(w[:, -1, :2]).all(axis=1) * 1")
    card = {"callable": "own:predict", "window": 1, "rate_hz": 10, "classes": ["normal", "odd"]}

    def is_certified(*channels):
        detector = files.load(str(write_yaml(Path("own.yaml"), card | {"channels": dict.fromkeys(channels, "")})))
        return Certifier(detector).against_losses(np.ones((1, 1, 3)), np.array([0]), 1)[0]

    assert is_certified("bus1_angle", "bus2_angle", "bus3_angle")
    assert not is_certified("bus1_p", "bus1_q", "bus3_p")


def test_train_works_on_a_plant_of_ones_own():
    shutil.copytree(ROOT / "examples/plants", ".", dirs_exist_ok=True)
    bench = {"plants": {"tank": {"python": "tank:Tank"}}} | bench_of("tank")
    card = cli_json("train", "--bench", write_yaml(Path("lab.yaml"), bench), "--epochs", 3, "--out", "m")
    held_out = card["training"]["held_out_runs"]
    assert card["classes"] == ["normal", "leak"]
    assert held_out["misclassification"] < held_out["misclassification_always_normal"] / 4


def test_train_works_on_a_grids_pmus_and_its_net_can_be_guarded():
    bench = {"sources": {"p": {"kind": "pmu", "rate_hz": 30, "emulate": {"plant": "kundur"}}}}
    card = cli_json("train", "--bench", write_yaml(Path("pmus.yaml"), bench), "--quick", "--epochs", 40, "--out", "m")
    assert card["channels"]["p/7.voltage"] == "V"
    bench["detectors"] = {"net": {"model": "m", "source": "p", "guard": {"liars": 1}}}
    drill = {"duration": 5, "timeline": [{"at": 2, "attack": "bias", "target": "p/9.frequency", "offset": 2}]}
    scores = gridbench.run_drill(drill, bench=bench, report=False)["detectors"]["net"]
    assert scores["availability"] == 1
    assert scores["misclassification"] < 0.1
