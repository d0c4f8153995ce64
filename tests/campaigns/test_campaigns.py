import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from measures import covers
from support import GRIDBENCH, ROOT, Server, cli_json, until, wrapped_hardened, write_yaml

from gridbench import run_drill
from gridbench.campaigns import surrogates
from gridbench.campaigns.analysis import analyse
from gridbench.campaigns.campaign import Campaign
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.jobs.workers import DaskWorkers, LocalWorkers, Workers
from gridbench.reports.findings import Findings
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.studies.pressurizer import campaign_of

SPRAY = {"attack": "actuator", "target": "reactor.spray", "value": {"name": "spray", "uniform": [0, 100]}}
DEVIATION = {"channel": "reactor.pressure", "metric": "deviation", "from": 15.5}


def settings(*timeline, runs=24, outcome=DEVIATION | {"min": 0.3}, duration=60, **more):
    return {
        "drill": {"bench": "pressurizer", "duration": duration, "timeline": list(timeline or [SPRAY])},
        "outcome": outcome,
        "runs": runs,
        **more,
    }


def played(data, workers=None, folder="c", live=False):
    campaign = Campaign(Document(data, "campaign"), live)
    with contextlib.closing(workers or Workers()) as pool:
        campaign.run(Path(folder), pool)
    return campaign


def record(folder):
    return sorted(
        map(json.loads, Path(folder, "drills.jsonl").read_text().splitlines()), key=lambda result: result["number"]
    )


def test_a_latin_hypercube_over_weighted_choices_and_each_drill_repeats():
    step = SPRAY | {"target": {"name": "what", "choice": ["reactor.spray", "reactor.heater"], "weights": [3, 1]}}
    played(settings(step | {"for": {"uniform": ["50s", "1min"]}}))
    results = record("c")
    sprays = [result["inputs"]["spray"] for result in results if result["inputs"]["what"] == "reactor.spray"]
    assert sorted(int(value * 18 / 100) for value in sprays) == list(range(18))
    assert len({r["seed"] for r in results}) == 24
    again = run_drill(
        {
            **Document.read(Path("c/runs/00003/drill.yaml")).data,
            "bench": "pressurizer",
            "expect": [DEVIATION | {"min": 0}],
        },
        report=False,
    )
    assert again["expectations"][0]["value"] == results[3]["value"]


def test_the_papers_design_has_83_83_and_84_runs():
    campaign = campaign_of("untuned", 250, "lhs", 1)
    assert np.bincount([point.branch for point in campaign._design(250, np.random.default_rng(0))]).tolist() == [
        83,
        83,
        84,
    ]
    assert surrogates.fit(np.zeros((83, 1)), np.zeros(83), True, np.random.default_rng(0)).description == "Beta(1, 84)"


def test_adaptive_drills_gather_at_the_threshold():
    campaign = played(settings(runs=48, design="adaptive"))
    inputs, crossed = campaign.data(0)
    distances = np.abs(inputs[:, 0] - inputs[crossed > 0].min())
    assert np.median(distances[24:]) < np.median(distances[:24]) / 2


def test_a_real_valued_outcome_gets_a_regression():
    idle = {"attack": "drop", "target": "reactor.level", "probability": {"name": "idle", "uniform": [0, 1]}}
    campaign = played(settings(SPRAY, idle, outcome=DEVIATION, runs=32, duration=30))
    result = analyse(campaign, Findings("", ""), effort=surrogates.ROUGH)
    assert result["overall"]["mean"] == pytest.approx(campaign.data(0)[1].mean(), rel=0.03)
    assert result["importance"]["spray"] > 0.9 > 0.05 > result["importance"]["idle"]
    assert result["calibration"]["squared_error"] < result["calibration"]["squared_error_baseline"] / 20


def test_crashes_are_never_outcomes():
    Path("bad.py").write_text(
        "import os\nfrom gridbench import Attack\n"
        "class Bad(Attack):\n"
        "    how: str\n"
        "    def propose(self, view):\n"
        "        if self.how == 'die': os.kill(os.getppid(), 9)  # the campaign's worker\n"
        "        return view.values[{'raise': 'x', 'work': ...}[self.how]]\n"
    )
    step = {"attack": "bad:Bad", "target": "reactor", "how": {"name": "how", "choice": ["work", "raise", "die"]}}
    campaign = played(settings(step, runs=6, duration=3), LocalWorkers(1))
    assert [(r["status"], r["outcome"]) for r in record("c")] == [("done", False)] * 2 + [("crashed", None)] * 4
    assert "IndexError" in record("c")[2]["error"]
    assert record("c")[4]["error"] == "its process died"
    assert analyse(campaign, Findings("", ""), effort=surrogates.ROUGH)["crashed"] == 4


def test_a_killed_campaign_resumes_to_the_same_results(page):
    file = write_yaml(Path("campaign.yaml"), settings(runs=40, duration=120))
    with subprocess.Popen([*GRIDBENCH, "campaign", file, "--out", "killed"]) as first:
        until(lambda: len(list(Path("killed").glob("runs/*"))) > 3, 120)
        children = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    assert len(record("killed")) < 40
    with Path("killed/drills.jsonl").open("a") as torn:
        torn.write('{"number": 39, "se')
    result = cli_json("campaign", file, "--out", "killed")
    played(settings(runs=40, duration=120))
    assert record("killed") == record("c")
    assert result["converged"]
    assert (
        result["overall"]["interval_95"][0]
        < np.mean([r["outcome"] for r in record("c")])
        < result["overall"]["interval_95"][1]
    )
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    page.goto(Path(result["report"]).resolve().as_uri())
    assert {"Overall", "Curves", "Which inputs matter", "Calibration"} <= set(page.locator("h2").all_inner_texts())


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results():
    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )

    class Unlucky(DaskWorkers):
        def play(self, jobs):
            self._client.wait_for_workers(2, timeout=120)
            for count, result in enumerate(super().play(jobs)):
                if count == 5:
                    assert all(self._client.processing().values())
                    workers[0].kill()
                yield result

    with Server([*dask, "scheduler", "--port", str(port), *quiet], port), contextlib.ExitStack() as stack:
        command = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", *quiet]
        workers = [stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        played(settings(runs=40, duration=200), Unlucky(address), "dask")
    played(settings(runs=40, duration=200), LocalWorkers(2))
    assert record("dask") == record("c")
    assert len(list(Path("dask/runs").glob("*/summary.json"))) == 40


def test_live_drills_run_one_by_one():
    played(settings(runs=2, duration=1.2), live=True)
    assert [json.loads(path.read_text())["mode"] for path in Path("c/runs").glob("*/run.json")] == ["live", "live"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("value: {uniform: [5, 1]}", "line 7: .*lower end first"),
        ("value: {uniform: [0, 1], nmae: x}", "line 7: .*did you mean 'name'"),
        ("value: {choice: [1, 2], weights: [1]}", "line 7: .*one weight for each"),
        ("value: 1\n      at: {uniform: [0, 90]}", "line 5: .*past the drill's end"),
    ],
)
def test_a_wrong_campaign_is_refused_with_its_line(step, cause):
    head = "drill:\n  bench: pressurizer\n  duration: 60\n  timeline:\n    - attack: actuator\n      target: reactor\n"
    Path("c.yaml").write_text(f"{head}      {step}\noutcome: {{channel: reactor.pressure, metric: lowest}}\n")
    with pytest.raises(BadInput, match=f"c.yaml, {cause}"):
        Campaign(Document.read(Path("c.yaml")))


def test_the_example_has_a_branch_for_each_detector_and_set_of_sensors():
    campaign = Campaign(Document.read(ROOT / "examples/campaigns/unseen-fault.yaml"))
    assert [branch.numeric for branch in campaign.branches] == [["budget"]] * 6


@pytest.mark.parametrize("binary", [True, False])
def test_intervals_cover_known_answers(binary):
    overall, curve, _ = np.mean(
        [covers(seed, binary, surrogates.Effort(1, 100, 200, 100), drills=40) for seed in range(1000, 1030)], axis=0
    )
    assert overall >= 0.83
    assert 0.88 <= curve < 0.995


def test_polya_gamma_draws_have_their_known_moments():
    draws = surrogates.polya_gamma(np.repeat([0.0, 4.0], 20_000), np.random.default_rng(0)).reshape(2, -1)
    assert draws.mean(axis=1) == pytest.approx([0.25, np.tanh(2) / 8], rel=0.02)
    assert draws[0].var() == pytest.approx(1 / 24, rel=0.06)
    # By those moments, the four half-chains' means have a variance of 0.0056, against 0.024 within them.
    assert surrogates.r_hat(draws) == pytest.approx(np.sqrt(1 + 0.0056 / 0.024), abs=0.01)
    assert surrogates.r_hat(draws[0].reshape(2, -1)) < 1.01


def test_what_never_happened_in_any_branch_may_be_impossible():
    idle = {"attack": "drop", "target": {"name": "idle", "choice": ["reactor.level", "reactor.spray_flow"]}}
    campaign = played(settings(idle, runs=8, duration=3))
    assert analyse(campaign, Findings("", ""))["overall"]["interval_95"][0] == 0
    assert analyse(campaign, Findings("", ""), prior="paper")["overall"]["interval_95"][0] > 0.01


def test_the_default_prior_takes_less_chance_for_detail_than_the_papers():
    rng = np.random.default_rng(0)
    inputs, tosses = rng.random((60, 1)), 1.0 * (rng.random(60) < 0.5)
    lengths = {
        prior: np.median(
            np.exp(surrogates.fit(inputs, tosses, True, rng, surrogates.ROUGH, prior).parameters[..., 1] / 2)
        )
        for prior in ("smooth", "paper")
    }
    assert lengths["paper"] < 10 < 20 < lengths["smooth"]


@pytest.mark.parametrize("changed", ["bench", "model"])
def test_a_campaign_is_not_resumed_with_another_bench_or_model(changed):
    def set_up(profile="bench", body="return net.probabilities(windows)"):
        detectors = {"mine": {"model": wrapped_hardened("mine", body), "source": "grid"}}
        sources = {"grid": {"kind": "modbus", "emulate": {"profile": profile}}}
        write_yaml(Path("lab.yaml"), {"sources": sources, "detectors": detectors})

    campaign = {"drill": {"bench": "lab.yaml", "duration": 2}, "runs": 2}
    campaign["outcome"] = {"detector": "mine", "metric": "alarms"}
    for _ in range(2):
        set_up()
        played(campaign)
    set_up(**({"profile": "paper"} if changed == "bench" else {"body": "return np.zeros(len(windows), int)"}))
    with pytest.raises(BadInput, match=f"holds work with another .*{changed}"):
        played(campaign)
