"""A detector says when its true readings have left the range that it was trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import cli_json

import gridbench
from gridbench.bench.pipeline import range_watch
from gridbench.core.errors import BadInput
from gridbench.models import files
from gridbench.store.reader import StoredRun

RANDOM = {"event": "random"}


def warned(summary):
    return sorted(remark.split()[0] for remark in summary["remarks"] if "left the range" in remark)


def at(loading, **more):
    return {"plants": {"ninebus": {"loading": loading, **more}}}


def plain_with(**training):
    card = shutil.copytree(files.locate("ninebus-plain"), Path("model")) / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"training": training}))
    return str(card.parent)


@pytest.mark.parametrize(
    ("loading", "detectors"),
    [(0.4, ["fault", "plain"]), (0.6, ["plain"]), (1.25, ["plain"]), (1.5, ["fault", "plain"])],
)
def test_only_the_nets_that_have_not_seen_a_loading_say_so(play, loading, detectors):
    assert warned(play(RANDOM, duration=40, **at(loading))) == detectors


def test_neither_events_nor_attacks_set_it_off(play):
    timeline = [
        {"at": 1, "for": 40, "attack": "bias", "target": "grid", "offset": 5},
        {"at": 45, "for": 40, "event": "line_trip", "line": "4-5"},
        {"at": 90, **RANDOM},
    ]
    assert not warned(play(*timeline, duration=300))


def test_the_summary_the_report_and_a_replay_name_the_channel_once():
    summary = gridbench.run_drill({"bench": "ninebus", "duration": 15, **at(1.25)}, out="run")
    (remark,) = summary["remarks"]
    assert remark.startswith("plain on grid: at 9 s, its true readings have left the range that it was trained on")
    assert any(f"{name} read " in remark for name in ("q1", "q2", "q3"))
    assert "left the range" in Path(summary["report"]).read_text()
    assert summary["passed"]
    assert gridbench.replay("run", report=False)["remarks"] == [remark]


def test_readings_that_come_and_go_are_noted_at_most_once_an_hour(play, monkeypatch):
    def notes():
        daily = {"hourly": [1.25] * 6 + [1] * 18, "length": 80}
        return list(StoredRun(Path(play(duration=200, **at(1, daily=daily))["run"])).notes(kinds=("doubt",)))

    assert len(notes()) == 1
    monkeypatch.setattr(range_watch, "NOTED_EVERY_NS", 0)
    assert len(notes()) == 3


def test_without_labels_it_lets_an_event_pass_and_speaks_of_what_lasts(play):
    def replayed(open_s):
        run = play({"at": 2, "for": open_s, "event": "line_trip", "line": "4-5"}, duration=50)["run"]
        table = gridbench.read_run(run, "samples").pivot(index="time", columns="channel", values="clean")
        table[list(files.load("ninebus-plain").card.channels)].to_csv("unlabelled.csv")
        return gridbench.replay("unlabelled.csv", detectors=["ninebus-plain"], report=False)

    assert not warned(replayed(20))
    assert warned(replayed(45))


def test_a_net_from_data_knows_the_range_of_that_data(play):
    card = cli_json("train", play(RANDOM, duration=120, **at(0.7))["run"], "--quick", "--out", "mine")
    assert np.mean(card["training"]["range"]["p2"]) == pytest.approx(0.7 * 1.63, abs=0.15)
    drill = {"bench": "ninebus", "duration": 15}
    assert "fault" in warned(gridbench.run_drill(drill, detectors=["fault=mine"], report=False))
    assert "fault" not in warned(gridbench.run_drill(drill | at(0.7), detectors=["fault=mine"], report=False))


def test_a_net_for_a_bench_has_its_loadings_and_watches_joined_pmus(play):
    sources = {"pmus": {"kind": "pmu", "rate_hz": 10, "emulate": {"plant": "kundur", "buses": [7, 8], "loading": 0.5}}}
    Path("bench.yaml").write_text(json.dumps({"sources": sources}))
    card = cli_json("train", "--bench", "bench.yaml", "--quick", "--out", "mine")
    assert card["training"]["loadings"] == [0.3, 0.625]
    assert "It was trained at loadings from 0.3 to 0.625, and may be wrong at any other." in card["limits"]
    assert not any("angle" in name for name in card["training"]["range"])
    bench = {"sources": sources, "detectors": {"net": {"model": "mine", "source": "pmus"}}}
    assert not warned(play(bench=bench, duration=15))
    assert warned(play(bench=bench, duration=15, plants={"kundur": {"loading": 1}})) == ["net"]


def test_a_model_with_no_range_says_nothing():
    drill = {"bench": "ninebus", "duration": 15, **at(1.25)}
    assert not warned(gridbench.run_drill(drill, detectors=[f"plain={plain_with(seed=1)}"], report=False))


@pytest.mark.parametrize("given", [[0, 1], {"p9": [0, 1]}, {"p1": [1, 0]}, {"p1": [0]}, {"p1": [0, float("nan")]}])
def test_a_range_that_makes_no_sense_is_refused(given):
    with pytest.raises(BadInput, match=r"model\.json: training: .*`range`"):
        files.load(plain_with(range=given))
