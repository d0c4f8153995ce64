import csv
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from support import cli, cli_json, wrapped_hardened, write_yaml

import gridbench
from gridbench.comparing.report import compared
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
    row = list(csv.DictReader(Path("s/detectors.csv").read_text().splitlines()))[1]
    assert float(row["SOP"]) == pytest.approx(np.mean(sops), abs=1e-3)
    assert float(row["SOP, from"]) < float(row["SOP"])

    Path("drills/broken.yaml").write_text("bench: ninebus\nduration: 5\ntimeline: [{attack: bais}]\n")
    assert "broken.yaml, line 3" in cli("drill", "drills", "--out", "never", code=2).stderr
    assert not Path("never").exists()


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
    assert cli_json("compare", "a", "b")["passed"]
    assert cli_json("compare", "a", "deaf", code=1)["regression"]
    assert "compare two of one kind" in cli("compare", "a", "a/runs/noisy/0", code=2).stderr
    assert "not the folder of a run" in cli("compare", "a", "nowhere", code=2).stderr


def test_a_table_is_saved_with_plain_numbers():
    rows = [["=cmd", percent(1 / 3), "21.1% (19.8 to 22.9)", "1,200"], ["b", percent(None), "5", -2.5]]
    assert as_csv(["Name", "Share", "Chance", "Count"], rows).splitlines() == [
        'Name,Share,Chance,"Chance, from","Chance, to",Count',
        f"'=cmd,{1 / 3},0.211,0.198,0.229,1200",
        "b,,5,,,-2.5",
    ]
