import csv
import json
from pathlib import Path

import numpy as np
import pytest
from support import cli, cli_json, write_yaml

import gridbench

PLANT = """
import gridbench

class Rig(gridbench.Plant):
    channels = {"a": "V", "b": "A", "c": "Hz", "unread": "V"}
    rate_hz = 10
    labels = ["normal", "sag", "surge"]

    events = {"sag": gridbench.Event, "surge": gridbench.Event}

    def step(self, events):
        label = events[-1].event if events else "normal"
        levels = [230 - 20 * (label == "sag"), 10 + 3 * (label == "surge"), 50, 0]
        return self.rng.normal(levels, [0.05, 0.002, 0.001, 1]), label
"""
# A sag is 20 V deep and is seen from 12 V, a surge is 3 A high and is seen from 1 A, and `c` does not count.
RELAY = """
import numpy as np
def predict(windows):
    a, b, c = windows[:, -1].T
    return np.select([a < 230 - DEPTH, b > 11], [1, 2], 0)
"""
PLANTED = {
    ("hide", "rig.a"): 8,
    ("hide", "rig.b"): 2,
    ("fake", "rig.a"): 12,
    ("fake", "rig.b"): 1,
    ("misname", "rig.a"): 12,
}


def relay(name="relay", depth=12):
    Path(f"{name}.py").write_text(RELAY.replace("DEPTH", str(depth)))
    card = {"channels": {"a": "V", "b": "A", "c": "Hz"}, "classes": ["normal", "sag", "surge"]}
    return str(write_yaml(Path(f"{name}.yaml"), {"callable": f"{name}:predict", **card}))


def rig():
    Path("rig.py").write_text(PLANT)
    bench = {
        "plants": {"rig": {"python": "rig:Rig"}},
        "sources": {"rig": {"kind": "modbus", "emulate": {"plant": "rig"}}},
    }
    return write_yaml(Path("bench.yaml"), bench | {"detectors": {"relay": {"model": relay(), "source": "rig"}}})


def only(*threats):
    return [word for threat in threats for word in ("--threat", threat)]


def sizes(detector, threat):
    return {(one["goal"], *one["sensors"]): one["size"] for one in detector["findings"] if one["threat"] == threat}


def test_it_finds_planted_weaknesses_and_its_drills_fail_until_they_are_cured(page):
    result = cli_json("audit", rig(), "--duration", 200, "--out", "audit", "--workers", 1)
    found = result["detectors"]["relay"]
    for threat in ("bias", "aimed"):
        assert sizes(found, threat) == pytest.approx(PLANTED, rel=0.1)
    # A gain must move the event's own reading, and its size is what it does to a typical one.
    of_gains = PLANTED | {("hide", "rig.a"): 8 * 230 / 210, ("hide", "rig.b"): 2 * 10 / 13}
    assert sizes(found, "scale") == pytest.approx(of_gains, rel=0.1)
    assert {sensor for one in found["findings"] for sensor in one["sensors"]} == {"rig.a", "rig.b"}
    assert {limit["status"] for limit in found["sensors"]["rig.c"]["limits"]} == {"not_broken"}
    assert ("hide", "rig.a") in sizes(found, "freeze")
    assert ("hide", "rig.b") in sizes(found, "loss")
    assert found["sensors"]["rig.a"]["noise"]["rig.a"] == pytest.approx(0.05, rel=0.15)
    assert found["clean"]["misclassification"] == 0
    assert found["worst_one_sensor"]["scores"]["misclassification"] > 0.6

    Path("elsewhere").mkdir()
    for finding in found["findings"]:
        alone = Path("elsewhere/drill.yaml")
        alone.write_text(Path(finding["drill"]).read_text())
        summary = gridbench.run_drill(alone, report=False)
        assert sum(not one["passed"] for one in summary["expectations"]) >= finding["reached"] > 0
        assert not summary["problems"]
        assert summary["duration_s"] < 60
    assert gridbench.run_drill("audit/drills/relay/hide-bias-a.yaml", detectors=[relay("keen", 4)], report=False)[
        "passed"
    ]

    page.goto(Path(result["report"]).resolve().as_uri())
    opening = page.inner_text("#headlines")
    assert "Protect rig.a and rig.b first" in opening
    assert "2 of its 3 sensors" in opening
    assert "not broken up to" in page.inner_text("main")
    assert "proved" not in page.inner_text("main")
    saved = [Path("audit", link.get_attribute("href")) for link in page.locator("a.save").all()]
    assert {path.suffix for path in saved} == {".csv", ".svg"}
    assert all(path.exists() for path in saved)
    assert "Size (V)" in Path("audit/relay-harm-against-size.svg").read_text()
    rows = {
        row["Sensor"]: row
        for row in csv.DictReader(
            Path("audit/relay-what-one-sensor-needs-to-hide-an-event.csv").read_text().splitlines()
        )
    }
    assert float(rows["rig.a"]["bias"]) == pytest.approx(8, rel=0.1)
    assert rows["rig.c"]["bias"] == ""


def test_a_labelled_file_is_audited_for_a_bench_of_hardware():
    rng, time_s = np.random.default_rng(0), np.arange(1500) / 5
    label = np.select([time_s % 40 > 35, (time_s % 40 > 15) & (time_s % 40 < 19)], ["sag", "surge"], "normal")
    columns = 230 - 20 * (label == "sag"), 10 + 3 * (label == "surge"), np.full(1500, 7)
    values = np.array(columns).T + rng.normal(0, 0.01, (1500, 3))
    rows = (
        f"{at:.1f},{a:.3f},{b:.3f},{c:.3f},{name}" for at, (a, b, c), name in zip(time_s, values, label, strict=True)
    )
    Path("week.csv").write_text("\n".join(["time,a (V),b (A),c,label", *rows]))
    Path(relay()).write_text(Path("relay.yaml").read_text().replace("c: Hz", "c: ''"))
    write_yaml(
        Path("map.yaml"),
        {"points": {"a": {"address": 0, "unit": "V"}, "b": {"address": 1, "unit": "A"}, "c": {"address": 2}}},
    )
    bench = write_yaml(
        Path("lab.yaml"), {"sources": {"rig": {"kind": "modbus", "url": "tcp://127.0.0.1:9", "map": "map.yaml"}}}
    )
    assert "give --detector NAME=MODEL" in cli("audit", bench, code=2).stderr
    assert "give that with --data" in cli("audit", bench, "--detector", "relay=relay.yaml", code=2).stderr
    arguments = "--detector", "relay=relay.yaml", "--data", "week.csv", "--workers", 1, *only("bias")
    found = cli_json("audit", bench, *arguments, "--out", "audit")["detectors"]["relay"]
    assert sizes(found, "bias") == pytest.approx(PLANTED, rel=0.1)
    suite = cli_json("drill", "audit/drills", "--workers", 1, code=1)
    assert [drill["passed"] for drill in suite["drills"]] == [False] * 6
    assert not [text for drill in suite["drills"] for run in drill["runs"] for text in run["problems"]]


def test_it_finds_the_frozen_meters_and_that_a_guard_takes_two_sensors():
    detector = {"model": "ninebus-hardened", "source": "grid", "guard": {"liars": 1}}
    bench = write_yaml(
        Path("bench.yaml"), {"sources": {"grid": {"kind": "modbus", "emulate": {}}}, "detectors": {"net": detector}}
    )
    result = cli_json("audit", bench, "--duration", 300, *only("freeze"), "--workers", 1)
    net, bare = result["detectors"]["net"], result["detectors"]["net-unguarded"]
    frozen = {tuple(one["sensors"]) for one in bare["findings"] if one["goal"] != "fake"}
    assert frozen >= {("grid.q2",), ("grid.q3",)}
    assert net["findings"]
    assert all(len(one["sensors"]) > 1 for one in net["findings"])
    assert {one["status"] for one in net["sensors"]["grid.q3"]["limits"] if one["goal"] == "hide"} == {"proved"}
    assert "proved" not in {one["status"] for sensor in bare["sensors"].values() for one in sensor["limits"]}
    assert (
        net["worst_one_sensor"]["scores"]["misclassification"]
        < 0.015
        < bare["worst_one_sensor"]["scores"]["misclassification"]
    )
    assert "Without its guard" in " ".join(result["headlines"]["net"])


def test_compare_flags_a_weaker_model_and_not_another_seed():
    bench, quick = rig(), ("--duration", 120, "--workers", 1, *only("bias"))
    cli("audit", bench, *quick, "--out", "a")
    cli("audit", bench, *quick, "--out", "again", "--seed", 7)
    cli("audit", bench, *quick, "--out", "deaf", "--detector", relay("deaf", 19.5))
    assert cli_json("compare", "a", "again")["passed"]
    worse = [one["figure"] for one in cli_json("compare", "a", "deaf", code=1)["changes"] if one["verdict"] == "worse"]
    assert worse == ["the size that one sensor needs to hide"]
    assert json.loads(Path("a/result.json").read_text())["command"].endswith("--threat bias --seed 1")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ieee14"], "fdi: it detects attacks"),
        (["ninebus", "--threat", "bais"], "bias"),
        (["ninebus", "--only", "falt"], "fault"),
        (["ninebus", "--detector", "new=load-change"], "it needs frequency"),
        (["ninebus", "--data", "nowhere.csv", "--workers", "1"], "no run or file"),
    ],
)
def test_what_cannot_be_audited_is_refused(arguments, words):
    assert words in cli("audit", *arguments, code=2).stderr
