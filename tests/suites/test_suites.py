import csv
import html
import json
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from support import cli, cli_json, wrapped_hardened, write_yaml

import gridbench
from gridbench.comparing.report import compared
from gridbench.models import files
from gridbench.reports.tables import as_csv
from gridbench.reports.words import percent

NOISY = {
    "bench": {
        "sources": {"grid": {"kind": "modbus", "emulate": {}}},
        "detectors": {"fault": {"model": "ninebus-hardened", "source": "grid"}},
    },
    "duration": 40,
    "timeline": [
        {"at": 3, "for": 3, "event": "corridor_fault", "corridor": "2-3", "repeat": 5, "every": 7},
        {"attack": "noise", "target": "grid", "unit": "model", "scale": 0.25},
    ],
}
DEAF = """is_deaf = np.nan_to_num(windows[:, -1, :1]) * 1e4 % 1 < 0.5
    return np.where(is_deaf, np.eye(5)[0], net.probabilities(windows))"""


def test_a_folder_is_one_suite_with_intervals_one_report_and_one_junit_file():
    Path("drills/more").mkdir(parents=True)
    short = NOISY | {"duration": 8, "timeline": NOISY["timeline"][1:]}
    write_yaml(
        Path("drills/holds.yaml"), short | {"expect": [{"detector": "fault", "metric": "availability", "min": 1}]}
    )
    write_yaml(Path("drills/more/fails.yml"), short | {"expect": [{"detector": "fault", "metric": "sop", "min": 1}]})
    write_yaml(Path("drills/bench.yaml"), NOISY["bench"])
    suite = cli_json(
        "drill", "drills", "--seeds", 3, "--seed", 5, "--junit", "j.xml", "--out", "s", "--workers", 1, code=1
    )
    holds, fails = suite["drills"]
    assert (suite["passed"], holds["passed"], fails["passed"]) == (False, True, False)
    sops = [gridbench.run_drill(short, seed=seed, report=False)["detectors"]["fault"]["sop"] for seed in (5, 6, 7)]
    sop = fails["detectors"]["fault"]["sop"]
    low, high = stats.ttest_1samp(sops, 0).confidence_interval()
    assert sop["values"] == sops
    assert (sop["low"], sop["high"]) == pytest.approx((max(low, 0), min(high, 1)))
    junit = ElementTree.parse("j.xml").getroot()
    assert [one.get("failures") for one in junit] == ["0"] * 3 + ["1"] * 3
    assert junit[0].get("name") == "holds, seed 5"
    assert all(Path("s", run["run"], "report.html").exists() for run in fails["runs"])
    assert "In fails, \u201cfault: sop at least 1\u201d failed on 3 of 3 seeds." in suite["headlines"]["The verdict"]
    row = list(csv.DictReader(Path("s/detectors.csv").read_text().splitlines()))[1]
    assert float(row["SOP"]) == pytest.approx(np.mean(sops), abs=1e-3)
    assert float(row["SOP, from"]) < float(row["SOP"])

    Path("drills/broken.yaml").write_text("bench: ninebus\nduration: 5\ntimeline: [{attack: bais}]\n")
    assert "broken.yaml, line 3" in cli("drill", "drills", "--out", "never", code=2).stderr
    assert not Path("never").exists()


def test_a_suite_shows_what_a_detector_of_attacks_caught_and_its_runs_can_be_repeated():
    drill = {
        "bench": "ieee14",
        "duration": 20,
        "timeline": [{"at": 10, "attack": "hidden", "target": "grid", "size": 0.3}],
    }
    suite = cli_json("drill", write_yaml(Path("hidden.yaml"), drill), "--seed", 4, "--workers", 1, "--out", "a suite")
    assert not Path("a suite/detectors.csv").exists()
    rows = {
        row["Detector"]: row
        for row in csv.DictReader(Path("a suite/detectors-of-attacks.csv").read_text().splitlines())
    }
    assert "SOP" not in rows["fdi"]
    assert float(rows["residual"]["Caught"]) < 0.1 < 0.9 < float(rows["fdi"]["Caught"])

    folder = Path("a suite", suite["drills"][0]["runs"][0]["run"]).resolve()
    command = html.unescape(re.search(r'id="command">(.*?)</pre>', (folder / "report.html").read_text())[1])
    Path("elsewhere").mkdir()
    again = cli_json(*shlex.split(command)[1:], cwd="elsewhere")
    assert again["detectors"] == json.loads((folder / "summary.json").read_text())["detectors"]


def test_compare_says_which_models_benches_and_seeds_differ(play):
    def run(model="ninebus-plain", seed=0, **emulate):
        sources = {"grid": {"kind": "modbus", "emulate": emulate}}
        bench = {"sources": sources, "detectors": {"fault": {"model": model, "source": "grid"}}}
        return Path(play(bench=bench, duration=3, seed=seed)["run"])

    first = run()
    same = compared(first, run(model=str(shutil.copytree(files.locate("ninebus-plain"), Path("moved")))))
    assert same.data["differences"] == []
    assert same.headlines[1][1] == ["A and B have the same models, benches, drills and seeds."]
    other = run("ninebus-hardened", seed=3, loading=1.1)
    model, *_, bench, seed = compared(first, other).write(Path("c"))["differences"]
    assert (model["before"].split()[0], model["after"].split()[0]) == ("ninebus-plain", "ninebus-hardened")
    assert (bench["setting"], bench["before"], bench["after"]) == ("sources.grid.emulate.loading", "not set", "1.1")
    assert (seed["kind"], seed["before"], seed["after"]) == ("seed", "0", "3")
    assert "The seeds differ: the seed is 0 in A and 3 in B." in Path("c/report.html").read_text()


def test_compare_flags_a_worse_model_and_seldom_the_same_one_under_other_seeds():
    def run(seed, *detectors):
        return Path(gridbench.run_drill(NOISY, seed=seed, detectors=detectors, report=False)["run"])

    runs = [run(seed) for seed in range(21)]
    assert sum(not compared(*pair).passed for pair in pairwise(runs)) <= 1
    deaf = f"fault={wrapped_hardened('deaf', DEAF)}"
    assert not compared(runs[0], run(0, deaf)).passed
    worse = run(99, deaf)
    flagged = {
        one["figure"] for one in cli_json("compare", runs[0], worse, code=1)["changes"] if one["verdict"] == "worse"
    }
    assert "wrong verdicts on the clean twin" in flagged
    mended = {one["figure"] for one in compared(Path(worse), runs[0]).data["changes"] if one["verdict"] == "better"}
    assert "wrong verdicts on the clean twin" in mended


def test_compare_holds_suites_against_each_other():
    drill = write_yaml(Path("noisy.yaml"), NOISY | {"duration": 35})
    deaf = "--detector", f"fault={wrapped_hardened('deaf', DEAF)}"
    for name, more in (("a", ()), ("b", ("--seed", 50)), ("deaf", deaf)):
        cli("drill", drill, "--seeds", 3, "--workers", 1, "--out", name, *more)
    assert "0, 1 and 2 in A and 50, 51 and 52 in B" in " ".join(cli("compare", "a", "b").stdout.split())
    worse = cli_json("compare", "a", "deaf", code=1)
    assert worse["regression"]
    assert [one["setting"] for one in worse["differences"]] == ["the model of fault"]
    assert "compare two of one kind" in cli("compare", "a", "a/runs/noisy/0", code=2).stderr
    assert "not the folder of a run" in cli("compare", "a", "nowhere", code=2).stderr


def test_a_table_is_saved_with_plain_numbers():
    rows = [["=cmd", percent(1 / 3), "21.1% (19.8 to 22.9)", "1,200"], ["b", percent(None), "5", -2.5]]
    assert as_csv(["Name", "Share", "Chance", "Count"], rows).splitlines() == [
        'Name,Share,Chance,"Chance, from","Chance, to",Count',
        f"'=cmd,{1 / 3},0.211,0.198,0.229,1200",
        "b,,5,,,-2.5",
    ]


def test_a_suite_names_the_seeds_on_which_a_drill_failed():
    drill = {"bench": "ninebus", "duration": 8, "timeline": [{"attack": "drop", "target": "grid", "probability": 0.6}]}
    wrong = [
        gridbench.run_drill(drill, seed=seed, report=False)["detectors"]["fault"]["misclassification"]
        for seed in range(3)
    ]
    drill["expect"] = [{"detector": "fault", "metric": "misclassification", "max": sorted(wrong)[1]}]
    write_yaml(Path("drill.yaml"), drill)
    suite = cli_json("drill", "drill.yaml", "--seed", 0, "--seeds", 3, "--out", "s", code=1)
    worst = int(np.argmax(wrong))
    assert f"drill failed with the seed {worst}." in suite["headlines"]["The verdict"]
    results = [row["Result"] for row in csv.DictReader(Path("s/runs.csv").read_text().splitlines())]
    assert results == ["FAIL" if seed == worst else "pass" for seed in range(3)]
