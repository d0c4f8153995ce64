"""The audit's threats that respect the physics, its test for bad data, and its bound on every detector."""

import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import samples, write_yaml

import gridbench
from gridbench.audit import scripts
from gridbench.audit.audit import Audit, AuditOptions
from gridbench.audit.baseline import baseline
from gridbench.audit.drills import Drills
from gridbench.audit.hidden import HiddenSearch
from gridbench.audit.report import report
from gridbench.audit.rule import EpisodeJudge
from gridbench.audit.scripts import Script
from gridbench.audit.subjects import subjects_of
from gridbench.audit.unseen_events import unseen_events
from gridbench.bench.files.bench_file import load_bench

KNOWN_NOISE = {"voltage": 0.0005, "angle": 0.0005, "frequency": 0.001, "speed": 0.001, "p": 0.45, "q": 0.45}
SAG = "def predict(windows):\n    return (windows[:, -1, 0] < 59) * 1\n"


@pytest.fixture(autouse=True)
def _few_events(monkeypatch):
    monkeypatch.setattr("gridbench.audit.incidents.ROUNDS", 1)
    monkeypatch.setattr("gridbench.audit.baseline.MOST_ALONE", 0)
    monkeypatch.setattr("gridbench.audit.loadings.LOADINGS", ())
    monkeypatch.setattr(scripts, "ON_PURPOSE_S", 40)
    monkeypatch.setattr(scripts, "CALM_SAMPLES", 200)
    monkeypatch.setattr(scripts, "LEAST_CALM_S", 20)
    monkeypatch.setattr("gridbench.audit.evidence.SEEDS", 1)
    monkeypatch.setattr("gridbench.audit.evidence.WORST_S", 10)


class InThisProcess:
    """Workers that see the shorter programme."""

    stopping = threading.Event()

    def map(self, work, jobs):
        return ((key, work(job)) for key, job in jobs.items())


def bench_of(model, plant, **more):
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": "kundur"}}}
    detectors = {"it": {"model": model, "source": "grid"}}
    return write_yaml(Path("b.yaml"), {"plants": {"kundur": plant}, "sources": sources, "detectors": detectors, **more})


def script_of(bench, *protected):
    return Script(subjects_of(load_bench(bench), (), protected)[0][0])


def test_the_estimator_is_beaten_by_both_and_the_test_for_bad_data_sees_only_some():
    bench = bench_of("estimator", {"currents": True}, zones={"all": ["grid"], "west": ["grid.bus7", "grid.bus8"]})
    options = AuditOptions(threats=["counterfeit", "hidden"], duration_s=1, rules=["fake: sensors >= 2"])
    audit, folder = Audit(load_bench(bench), options), Path("audit")
    folder.mkdir()
    audit.run(folder, InThisProcess())
    result = report(audit.concluded(folder, ""), folder).write(folder)
    found = result["detectors"]["it"]
    by_the_test = {(one["threat"], one["goal"], *one["sensors"]): one["bad_data"] for one in found["findings"]}
    assert by_the_test["counterfeit", "hide", "all"] == "unseen"
    assert by_the_test["counterfeit", "fake", "all"] == "unseen"
    assert by_the_test["hidden", "fake", "all"] == "unseen"
    assert by_the_test["counterfeit", "fake", "west"] == "seen"
    assert {tuple(one["sensors"]) for one in found["unseen_events"]} <= {("all",), ("all", "west")}
    assert "The bad-data test detects" in " ".join(result["headlines"]["it"])
    assert not gridbench.run_drill(result["rules"][0]["drill"], report=False)["passed"]


def test_the_estimator_is_the_baseline_and_what_cannot_be_played_is_named():
    Path("sag.py").write_text(SAG)
    card = {"callable": "sag:predict", "channels": {"bus7_frequency": "Hz"}, "window": 1, "rate_hz": 10}
    model = write_yaml(Path("sag.yaml"), card | {"classes": ["normal", "event"], "truth": {"[foti]*": "event"}})
    scored = baseline(script_of(bench_of(str(model), {"currents": True})), 1, 1, ["hidden"])
    assert scored.estimator.misclassification < 0.01 < scored.scores.misclassification
    assert scored.inapplicable == {"hidden": "it reads no phasor and no power"}


def test_a_hidden_change_in_the_search_is_that_of_its_drill():
    scored = baseline(script_of(bench_of("estimator", {"currents": True})), 1, 1, ["hidden"])
    judge = EpisodeJudge(scored.audit_data, scored.outcome.cases)
    success = HiddenSearch(judge).fewest("fake")
    assert 1 < len(success.perturbation.sensors) < len(scored.audit_data.sensors)
    episode = scored.outcome.cases["fake"][success.situations[0]][0]
    drills = Drills.of(scored.audit_data, "fake", success.perturbation, success.size, [episode], 2)
    block = samples(gridbench.run_drill(drills._replace(tries=drills.tries[:1]).attacked(), report=False)["run"])
    read = scored.audit_data.detector.card.columns_in(block.group)
    played = (block.seen - block.clean)[block.touched.any(axis=1)][0, read]
    place = judge.trials.places(episode)[:1]
    searched = judge.trials.falsified(success.perturbation, np.array([success.size]), place, place)
    change = (searched - judge.trials.values[place])[0, 0]
    assert np.corrcoef(played, change)[0, 1] > 0.98
    assert np.linalg.norm(played) == pytest.approx(np.linalg.norm(change), rel=0.1)


def test_the_sensors_that_are_left_honest_read_the_same_in_two_drills():
    step, noise = {"event": "load_step", "bus": 7, "size": 0.002}, 12
    bench = bench_of("estimator", {"noise": noise, "wander": 0})
    (unseen,) = unseen_events(script_of(bench), 1, {"step": step})
    assert 0 < len(unseen.sensors) < unseen.among - 1

    def readings(*timeline):
        drill = {"bench": str(bench), "duration": unseen.seconds, "timeline": list(timeline)}
        return samples(gridbench.run_drill(drill, report=False)["run"])

    calm, squares = readings(), Counter()
    for name, change in zip(calm.group.channel_names, (readings(step).clean - calm.clean).T, strict=True):
        sensor, _, quantity = name.partition("_")
        squares[f"grid.{sensor}"] += np.sum((change / (noise * KNOWN_NOISE[quantity])) ** 2)
    honest = sum(square for sensor, square in squares.items() if sensor not in unseen.sensors)
    assert honest < 1.15
    assert honest + min(squares[sensor] for sensor in unseen.sensors) > 0.85  # though each alone would pass
    assert unseen_events(script_of(bench, *unseen.sensors), 1, {"step": step})[0].sensors is None


def test_an_ordinary_step_of_a_load_needs_no_liar_and_a_large_one_does():
    steps = {name: {"event": "load_step", "bus": 7, "size": size} for name, size in (("usual", 0.1), ("large", 0.3))}
    usual, large = unseen_events(script_of(bench_of("estimator", {})), 1, steps)
    assert (usual.event, usual.sensors) == ("usual", [])
    assert len(large.sensors) == large.among
