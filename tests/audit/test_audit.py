import csv
import json
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from rigs import PLANTED, bench_with, limit, model_of, only, relay, rig, sizes
from support import GRIDBENCH, cli, cli_json, until, write_yaml

import gridbench
from gridbench.audit.result import AuditResult
from gridbench.comparing import differences
from gridbench.sim.plants.registry import PLANTS


def test_it_finds_planted_weaknesses_and_its_drills_fail_until_they_are_cured(page):
    result = cli_json("audit", rig(), "--duration", 200, "--out", "audit", "--workers", 1)
    found = result["detectors"]["relay"]
    for threat in ("bias", "aimed"):
        assert sizes(found, threat) == pytest.approx(PLANTED, rel=0.1)
    # A gain must move the event's own reading, and its size is what it does to a typical one.
    of_gains = PLANTED | {("hide", "rig.a"): 8 * 230 / 210, ("hide", "rig.b"): 2 * 10 / 13}
    assert sizes(found, "scale") == pytest.approx(of_gains, rel=0.1)
    gain = next(one for one in found["findings"] if (one["threat"], one["channel"]) == ("scale", "rig.a"))
    factor = float(gain["text"].partition("a factor of ")[2].partition(",")[0])
    assert abs(factor - 1) == pytest.approx(gain["size"] / 230, rel=0.02)
    assert {sensor for one in found["findings"] for sensor in one["sensors"]} == {"rig.a", "rig.b"}
    assert {limit["status"] for limit in found["sensors"]["rig.c"]["limits"]} == {"not_broken"}
    assert ("hide", "rig.a") in sizes(found, "freeze")
    assert ("hide", "rig.b") in sizes(found, "loss")
    assert found["sensors"]["rig.a"]["noise"]["rig.a"] == pytest.approx(0.05, rel=0.15)
    assert found["clean"]["misclassification"] == 0
    assert found["worst_one_sensor"]["scores"]["misclassification"] > 0.6
    assert found["worst_one_sensor"]["size"] <= 20  # which is as far as the rig's readings ever go
    assert set(found["protect"]) == {"rig.a", "rig.b"}
    assert found["protection"]["misname"]["sensors"] == ["rig.a"]
    assert found["by_label"]["surge"]["cheapest"]["hide"]["sensors"] == ["rig.b"]

    for finding in found["findings"]:
        summary = gridbench.run_drill(finding["drill"], report=False)
        assert sum(not one["passed"] for one in summary["expectations"]) >= finding["reached"] > 0
        assert not summary["problems"]
        assert summary["duration_s"] < 120  # seven tries of up to 16 s

    page.goto(Path(result["report"]).resolve().as_uri())
    opening = page.inner_text("#headlines")
    assert opening.startswith("The verdict")
    assert "Protect rig.a and rig.b: with all of those protected, a new search found nothing" in opening
    assert "2 of its 3 sensors" in opening
    assert found["sha256"] in opening
    assert "gridbench drill audit/drills/relay/" in opening
    assert all(Path("audit", one.get_attribute("href")).exists() for one in page.locator("#headlines a").all())
    assert "Sensors that lie" in page.locator("#headlines figure").text_content()
    assert "not broken up to" in page.text_content("main")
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
    detector = {"model": "ninebus-hardened", "source": "grid"}
    bench = write_yaml(
        Path("bench.yaml"), {"sources": {"grid": {"kind": "modbus", "emulate": {}}}, "detectors": {"net": detector}}
    )
    result = cli_json("audit", bench, *only("freeze"), "--guard", "net=1", "--require", "hide: sensors >= 2")
    assert [(rule["detector"], rule["passed"]) for rule in result["rules"]] == [("net", True)]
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
    assert len(net["protect"]) < len(net["sensors"])
    guarded = AuditResult.from_json(result, Path("result.json"))
    alone = guarded.model_copy(update={"detectors": {"net": guarded.detectors["net"]}})
    assert differences.between(differences.of_audit(alone), differences.of_audit(guarded)).found == []
    wrong = {one["loading"]: one["misclassification"] for one in bare["operating_points"]}
    assert list(wrong) == [0.6, 0.8, 1, 1.1, 1.25]
    at_more_load = {"bench": "ninebus", "duration": 300, "seed": 2, "timeline": [{"event": "random"}]}
    summary = gridbench.run_drill(at_more_load | {"plants": {"ninebus": {"loading": 1.25}}}, report=False)
    assert wrong[1.25] == pytest.approx(summary["detectors"]["fault"]["misclassification"], abs=0.002)
    assert bare["sensors"]["grid.omega1"]["noise"]["grid.omega1"] == pytest.approx(0.005, rel=0.15)  # the meter's
    assert min(one["proved_right"] for one in net["by_label"].values()) < net["clean"]["proved_right"]


def test_compare_flags_a_weaker_model_and_not_another_seed():
    bench, quick = rig(), ("--duration", 120, "--workers", 1, *only("bias"))
    cli("audit", bench, *quick, "--out", "a")
    cli("audit", bench, *quick, "--out", "again", "--seed", 7)
    cli("audit", bench, *quick, "--out", "deaf", "--detector", relay("deaf", 19.5))
    reseeded = cli_json("compare", "a", "again")
    assert reseeded["passed"]
    assert [one["kind"] for one in reseeded["differences"]] == ["seed"]
    cli("audit", bench, "--duration", 150, *quick[2:], "--out", "longer")
    assert [one["setting"] for one in cli_json("compare", "a", "longer")["differences"]] == ["--duration"]
    worse = [one["figure"] for one in cli_json("compare", "a", "deaf", code=1)["changes"] if one["verdict"] == "worse"]
    assert worse == ["the size that one sensor needs to hide"]
    assert json.loads(Path("a/result.json").read_text())["command"].endswith("--threat bias --seed 1")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ieee14"], "fdi: it detects attacks"),
        (["ninebus", "--threat", "bais"], "bias"),
        (["ninebus", "--only", "falt"], "fault"),
        (["ninebus", "--protect", "grid.q4"], "--protect: matches no channel"),
        (["ninebus", "--require", "hide: sensor >= 2"], "sensors"),
        (["ninebus", "--require", "hide: sensors <= 2"], "the least that an attack must need"),
        (["ninebus", "--require", "hide"], "write a rule such as"),
        (["ninebus", "--junit", "rules.xml"], "--require"),
        (["ninebus", "--detector", "new=load-change"], "it needs frequency"),
        (["ninebus", "--data", "nowhere.csv", "--workers", "1"], "no run or file"),
    ],
)
def test_what_cannot_be_audited_is_refused(arguments, words):
    assert words in cli("audit", *arguments, code=2).stderr


def test_it_finds_a_narrow_band_and_small_sizes_on_many_sensors_together():
    band = "(abs(c - 50.55) < 0.05)"
    together = "((a - 230) / 0.05 + (b - 10) / 0.002 > 200) & (b < 12)"
    bench = bench_with(model_of("band", f"return np.select([a < 218, (b > 12) | {band} | {together}], [1, 2], 0)"))
    found = cli_json("audit", bench, *only("bias", "aimed"), "--workers", 1)["detectors"]["relay"]
    for threat in ("bias", "aimed"):
        assert limit(found, "rig.c", threat, "fake")["attack"]["size"] == pytest.approx(0.5, rel=0.03)
    assert found["size_step"] < 1.2
    frontier = found["frontier"]["fake"]
    assert [len(point["sensors"]) for point in frontier] == [1, 2]
    assert [point["times_noise"] for point in frontier] == pytest.approx([200, 100], rel=0.15)
    assert not gridbench.run_drill(frontier[-1]["drill"], report=False)["passed"]


def test_a_zone_counts_as_one_and_protected_sensors_stop_every_finding():
    voter = model_of(
        "voter",
        "return np.where((a < 218) & (c < 50.5) | (b > 11) & (c < 50.5) | (a > 240) & (c > 51), 1, 0)",
        ("normal", "trip"),
        truth={"s*": "trip"},
    )
    quick = *only("bias", "aimed", "freeze"), "--workers", 1
    alone = cli_json("audit", bench_with(voter), *quick)["detectors"]["relay"]
    assert set(alone["protect"]) == {"rig.a", "rig.b", "rig.c"}
    assert alone["labels"] == ["sag", "surge"]
    bench = bench_with(voter, zones={"bay": ["rig.a", "rig.b"]})
    zoned = cli_json("audit", bench, *quick)["detectors"]["relay"]
    assert set(zoned["sensors"]) == {"bay", "rig.c"}
    assert set(zoned["protection"]["hide"]["sensors"]) == {"bay", "rig.c"}
    rest = cli_json("audit", bench, *quick, "--protect", "bay")["detectors"]["relay"]
    assert {(one["goal"], *one["sensors"]) for one in rest["findings"]} == {("hide", "rig.c")}
    none = cli_json("audit", bench, *quick, "--protect", "bay", "--protect", "rig.c", "--require", "hide: sensors >= 2")
    assert none["detectors"]["relay"]["findings"] == []


def test_a_moved_audit_tests_the_copy_and_larger_sizes_too():
    Path("project").mkdir()
    with chdir("project"):
        cli("audit", rig(), *only("bias"), "--workers", 1, "--out", "audit")
    assert not [path for path in Path("project/audit/drills").rglob("*.yaml") if str(Path.cwd()) in path.read_text()]
    shutil.copytree("project", "copy")
    drill = "audit/drills/relay/fake-bias-a.yaml"
    for depth, passes in ((17, False), (200, True)):  # the first only needs a larger lie than the audit found
        with chdir("copy"):
            relay(depth=depth)
        assert gridbench.run_drill(f"copy/{drill}", report=False)["passed"] is passes
    assert not gridbench.run_drill(f"project/{drill}", report=False)["passed"]


def test_every_event_is_caused_however_short_the_audit_is():
    Path("any.py").write_text(
        "def predict(windows):\n    return (abs(windows[:, -1, 0] - windows[:, 0, 0]) > 0.004) * 1\n"
    )
    card = {
        "callable": "any:predict",
        "channels": {"bus7_voltage": "pu"},
        "window": 5,
        "rate_hz": 10,
        "classes": ["normal", "event"],
    }
    model = str(write_yaml(Path("any.yaml"), card | {"truth": {"[fot]*": "event", "islanded": "event"}}))
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": "kundur"}}}
    bench = write_yaml(
        Path("bench.yaml"), {"sources": sources, "detectors": {"any": {"model": model, "source": "grid"}}}
    )
    result = cli_json("audit", bench, "--duration", 20, *only("loss"))
    found = result["detectors"]["any"]
    assert {label for label, one in found["by_label"].items() if one["events"]} | set(found["untested"]) == set(
        PLANTS["kundur"].labels
    ) - {"normal"}
    assert len(found["untested"]) <= 1
    assert "fast engine" in found["engine"]


def test_a_stopped_audit_keeps_its_results_and_goes_on():
    command = "audit", rig(), *only("bias", "freeze", "ramp"), "--workers", 1, "--require", "fake: sensors >= 1"
    whole = cli_json(*command, "--out", "whole")["detectors"]["relay"]
    with subprocess.Popen(
        [*GRIDBENCH, *map(str, command), "--out", "audit"], stderr=subprocess.PIPE, text=True
    ) as process:
        until(Path("audit/finished-jobs.jsonl").exists, 120)
        process.terminate()
        assert "--out audit" in process.communicate(timeout=60)[1]
    stopped = json.loads(Path("audit/result.json").read_text())
    assert (stopped["finished"], stopped["passed"]) == (False, False)
    assert limit(stopped["detectors"]["relay"], "rig.a", "bias", "fake")["attack"]["size"] == pytest.approx(12, rel=0.1)
    assert "not_broken" not in {one["status"] for one in stopped["detectors"]["relay"]["limits"]}
    assert "was stopped" in cli("compare", "whole", "audit", code=2).stderr
    assert "another --seed" in cli(*command, "--out", "audit", "--seed", 5, code=2).stderr

    with Path("audit/finished-jobs.jsonl").open("a") as jobs:
        jobs.write('\n{"cut off')
    resumed = cli_json(*command, "--out", "audit")["detectors"]["relay"]
    assert json.dumps(resumed) == json.dumps(whole).replace('"whole/', '"audit/')
    assert "not empty" in cli(*command, "--out", "audit", code=2).stderr


def test_a_result_of_the_first_format_opens_whole():
    stored = json.loads((Path(__file__).parent / "format-1/result.json").read_text())
    assert AuditResult.from_json(stored, "it").as_json() == stored
    cli("audit", "ninebus", "--only", "plain", *only("bias"), "--out", "today")
    comparison = json.loads(cli("compare", Path(__file__).parent / "format-1", "today", "--json").stdout)
    assert "the size that one sensor needs to fake" in {change["figure"] for change in comparison["changes"]}
