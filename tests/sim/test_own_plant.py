"""A plant that gridbench has never heard of gets all that a built-in one does."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import GRIDBENCH, ROOT, cli, cli_json, mbpoll, samples, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.sim.plants.registry import PLANTS

KILN = """
from gridbench import Event, Plant

class OpenDoor(Event):
    width: float = 1

class Kiln(Plant):
    channels = {"temperature": "degC", "gas": "m3/h"}
    rate_hz = 4
    labels = ("normal", "Door_Open")
    events = {"open_door": OpenDoor}

    def step(self, events):
        width = sum(event.width for event in events)
        readings = [900 - 40 * width + self.rng.normal(0, 1), 12 + 3 * width + self.rng.normal(0, 0.1)]
        return readings, "door_open" if events else "normal"
"""
DOORS = {"at": 5, "for": 4, "repeat": 10, "every": 12, "event": "open_door", "width": 0.5}


def bench_of(code=KILN, kind="modbus", **more):
    Path("kiln.py").write_text(code)
    sources = {"plc": {"kind": kind, "emulate": {"plant": "kiln"}}}
    return {"plants": {"kiln": {"python": "kiln:Kiln"}}, "sources": sources, **more}


def test_it_gets_a_drill_a_trained_detector_and_a_report(play, page):
    runs = [play(DOORS, bench=bench_of(), duration=120, seed=seed)["run"] for seed in range(2)]
    cli("train", *runs, "--window", "0.5s", "--epochs", 60, "--out", "door")
    bench = bench_of(detectors={"door": {"model": "door", "source": "plc"}})
    hiding = {"at": 60, "attack": "iterated", "against": "door", "goal": "hide", "budget": 3, "name": "hiding"}
    drill = {"duration": 120, "seed": 9, "timeline": [DOORS, hiding], "phases": [{"name": "honest", "for": 60}]}
    summary = gridbench.run_drill(drill, bench=bench)
    honest, hidden = (part["detectors"]["door"] for part in (summary["phases"][0], summary["steps"][1]))
    assert (honest["identified"], honest["false_alarms"], hidden["missed_events"]) == (5, 0, 5)
    page.goto(Path(summary["report"]).resolve().as_uri())
    assert "door_open" in page.inner_text("body")
    assert page.locator("#sensors svg, .detector svg").count() == 2
    assert gridbench.run_drill(Path(summary["run"], "drill.yaml"), report=False)["detectors"] == summary["detectors"]


def test_mbpoll_reads_it_from_the_emulate_command():
    bench_of()
    command = [*GRIDBENCH, "emulate", "kiln:Kiln", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulator:
        port = json.loads(emulator.stdout.readline())["url"].rpartition(":")[2]
        until(lambda: mbpoll(port, "-t", "3:int", "-r", 0, "127.0.0.1") != [0])
        values = mbpoll(port, "-t", "3:float", "-r", 10, "-c", 2, "127.0.0.1")
        emulator.terminate()
    assert values == pytest.approx([900, 12], rel=0.05)


@pytest.mark.parametrize("kind", ["modbus", "fdr", "mqtt", "pmu"])
def test_live_on_any_wire_it_gives_what_it_gives_in_virtual_time(kind):
    drill = {"duration": 2, "timeline": [{"at": 1, "for": 0.5, "event": "open_door"}]}
    bench = bench_of(kind=kind)
    live, virtual = (
        samples(gridbench.run_drill(drill, bench=bench, live=on, report=False)["run"]) for on in (True, False)
    )
    assert virtual.truth.tolist().count("door_open") == live.truth.tolist().count("door_open") == 2
    column = live.group.channel_names.index("temperature")
    assert len(live) >= 7
    assert live.clean[:7, column].tolist() == virtual.clean[:7, column].tolist()


@pytest.mark.parametrize("kind", ["fdr", "mqtt", "pmu"])
@pytest.mark.parametrize("plant", PLANTS)
def test_any_device_serves_any_built_in_plant(play, kind, plant):
    names = list(PLANTS[plant].units)[:2]

    def readings(kind):
        bench = {"sources": {"s": {"kind": kind, "emulate": {"plant": plant, "channels": names}}}}
        bench["sources"]["s"]["emulate"] |= {"rate_hz": 10} if plant == "outlet" else {}
        bench["sources"]["s"] |= {"rate_hz": 10} if kind == "pmu" and PLANTS[plant].is_shared else {}
        block = samples(play(bench=bench, duration=5)["run"])
        return block.clean[:, [block.group.channel_names.index(name) for name in names]]

    assert readings(kind) == pytest.approx(readings("modbus"), abs=1e-4)


@pytest.mark.parametrize("count", [45, 46, 256])
def test_no_channel_lands_on_the_truth(count):
    code = (
        "from gridbench import Plant\nclass Kiln(Plant):\n"
        f"    channels = {{f'c{{n}}': '' for n in range({count})}}\n"
        f"    def step(self, events): return list(range({count})), 'normal'\n"
    )
    block = samples(gridbench.run_drill(None, bench=bench_of(code), live=True, duration_s=1, report=False)["run"])
    assert (block.clean == np.arange(count)).all()
    assert set(block.truth) == {"normal"}


def test_a_map_whose_point_lies_on_its_truth_is_refused(play):
    layout = {"points": {"v": {"address": 99, "type": "float32"}}, "truth": {"address": 100, "classes": ["normal"]}}
    source = {"kind": "modbus", "url": "tcp://127.0.0.1:1", "map": str(write_yaml(Path("map.yaml"), layout))}
    with pytest.raises(BadInput, match="v and the truth share input register 100"):
        play(bench={"sources": {"meter": source}})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Kiln(Plant)", "Kiln", "must be a subclass of gridbench.Plant"),
        ('"gas"', '"gas flow"', "'gas flow' must be a letter followed by"),
        ('("normal", ', '("calm", ', "one must be `normal`"),
        ('"Door_Open"', '"off"', "'off' is another word for `normal`"),
        ("width: float = 1", "width: float = 1; every: int = 2", "has a field 'every', which every step has"),
        ("900 - 40 * width", "1j", "a reading is complex"),
        ("return readings,", "return readings[:1],", "failed at 0 s: .*a list of 2 readings"),
        ('"door_open" if', '"dor_open" if', "failed at 5 s: .*did you mean 'door_open'"),
        ("900 - 40 * width", "1 / (width - 0.5)", "failed at 5 s: ZeroDivisionError"),
    ],
)
def test_a_wrong_plant_is_named(play, old, new, cause):
    with pytest.raises(BadInput, match=cause):
        play(DOORS | {"repeat": 2}, bench=bench_of(KILN.replace(old, new)), duration=30)


def test_a_delay_runs_from_the_event_and_not_from_the_next_sample(play):
    block = samples(play({"at": 1.1, "event": "open_door"}, bench=bench_of(), duration=2)["run"])
    assert set(block.onset_ns[block.truth == "door_open"] - block.time_ns[0]) == {1_100_000_000}


def test_a_list_in_the_class_carries_nothing_into_the_next_drill(play):
    code = KILN.replace("rate_hz = 4", "rate_hz = 4; past = []").replace(
        "900 -", "len(self.past.extend([0]) or self.past) -"
    )
    first, second = (samples(play(bench=bench_of(code), duration=2)["run"]).clean for _ in range(2))
    assert first.tolist() == second.tolist()


def test_a_plant_that_fails_leaves_the_samples_before_that(play):
    with pytest.raises(BadInput, match="failed at 5 s"):
        play(DOORS | {"repeat": 2}, bench=bench_of(KILN.replace("900 - 40 * width", "1 / (width - 0.5)")), duration=30)
    assert len(samples("run0")) == 20


def test_a_pmu_does_not_wrap_an_angle_in_degrees(play):
    with pytest.raises(BadInput, match="sends `angle` in rad"):
        play(bench=bench_of(KILN.replace('"gas": "m3/h"', '"angle": "deg"'), "pmu"))


def test_the_manuals_example(monkeypatch):
    text = (ROOT / "docs/plants.md").read_text().partition("## Your own plant")[2]
    code, bench, commands = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/plants", "examples/plants"))
    assert code in Path("tank.py").read_text()
    assert bench == Path("tank.bench.yaml").read_text()
    drill, train = (shlex.split(line, comments=True)[1:] for line in commands.splitlines()[1:3])
    assert cli_json(*drill)["passed"]
    held_out = cli_json(*train)["training"]["held_out"]
    assert held_out["misclassification"] < 0.05 < held_out["misclassification_always_normal"]
