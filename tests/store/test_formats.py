"""Runs and models as each format stored them. Never remake these files: a new format gets a folder of its own."""

import json
import shutil
from pathlib import Path

import pytest
from support import cli, cli_json

import gridbench


@pytest.fixture(autouse=True)
def _stored_files():
    shutil.copytree(Path(__file__).parent / "format-1", "old")


def test_a_run_of_format_1_opens_whole():
    samples = gridbench.read_run("old/run", "samples")
    totals = samples.groupby("stream")[["clean", "seen"]].sum()
    assert totals.to_numpy().ravel() == pytest.approx([121.5415, 120.776, 5413.4442, 5414.6942], abs=1e-4)
    assert (len(samples), samples.seen.isna().sum(), str(samples.time[0])) == (420, 5, "2026-12-31 11:53:34+00:00")
    verdicts = gridbench.read_run("old/run", "verdicts")
    assert verdicts.seen.value_counts().to_dict() == {"normal": 11, "corridor_1-2": 10}
    assert verdicts.certified_losses.sum() == 21
    kinds = gridbench.read_run("old/run", "events").kind
    assert sorted(kinds) == ["alarm", "attack", "attack", "command", "event"]
    assert cli_json("inspect", "old/run")["passed"]
    cli("report", "old/run")


def test_a_model_of_format_1_gives_the_verdicts_that_it_gave():
    summary = gridbench.replay("old/run", detectors=["old/model"], report=False)
    verdicts = gridbench.read_run(summary["run"], "verdicts")
    assert (verdicts.seen == verdicts.truth).sum() == len(verdicts) == 29
    assert verdicts.seen_confidence.sum() == pytest.approx(28.374, abs=0.002)


def test_a_run_of_format_1_keeps_its_summary_and_replays_by_todays_rules():
    stored = json.loads(Path("old/run/summary.json").read_text())
    shown = cli_json("inspect", "old/run")
    assert shown["detectors"] == stored["detectors"]
    assert "problems" not in shown
    assert "Passed." in cli("inspect", "old/run").stdout
    again = gridbench.replay("old/run", report=False)
    assert again["passed"]
    assert again["streams"] == stored["streams"]


def test_a_monitor_of_format_1_says_what_it_said():
    summary = gridbench.replay("old/run", detectors=["old/monitor"], report=False)
    verdicts = gridbench.read_run(summary["run"], "verdicts")
    assert verdicts.seen.value_counts().to_dict() == {"noise": 8, "normal": 4}
    assert verdicts.strength.sum() == pytest.approx(0.4415, abs=0.002)


def test_a_run_of_format_3_opens_whole():
    shutil.copytree(Path(__file__).parent / "format-3/run", "run")
    samples = gridbench.read_run("run", "samples")
    assert len(samples) == len(gridbench.read_run(Path(__file__).parent / "format-2/run", "samples"))
    assert samples.clean.sum() == pytest.approx(5540.6231, abs=1e-3)
    stored, replayed = cli_json("inspect", "run")["detectors"]["fault"], gridbench.replay("run")["detectors"]["fault"]
    assert {key: replayed[key] for key in stored} == stored


def test_a_run_of_format_2_opens_whole():
    shutil.copytree(Path(__file__).parent / "format-2/run", "run")
    samples = gridbench.read_run("run", "samples")
    totals = samples.groupby("stream")[["clean", "seen"]].sum()
    assert totals.to_numpy().ravel() == pytest.approx([127.1789, 126.5241, 5413.4442, 5414.6942], abs=1e-4)
    assert gridbench.read_run("run", "verdicts").seen.value_counts().to_dict() == {"normal": 11, "corridor_1-2": 10}
    assert len(gridbench.read_run("run", "events")) == 7
    assert (
        gridbench.replay("run")["actions"]["shed"]["first_s"]
        == cli_json("inspect", "run")["actions"]["shed"]["first_s"]
    )
