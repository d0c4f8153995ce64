"""A pass that showed nothing, and figures that blamed the wrong party."""

from pathlib import Path

import numpy as np
import pytest
from fakes import Meter
from support import GRID, LiveBench, cli, problems, samples, until, verdicts, write_yaml

import gridbench
from gridbench.reports.digest import Digest
from gridbench.scoring.summary import Summary
from gridbench.store.reader import StoredRun

TWO = {
    "sources": {"grid": GRID, "wall": {"kind": "fdr", "emulate": {"units": 2}}},
    "detectors": {
        "plain": {"model": "ninebus-plain", "source": "grid"},
        "load": {"model": "load-change", "source": "wall"},
    },
}
QUIET = {"detector": "plain", "metric": "false_alarms", "max": 0}
BLACKOUT = {"attack": "drop", "target": "grid"}


def stopped_after(seconds, drill, out="run", **options):
    with LiveBench(
        {key: {"grid": GRID} if key == "sources" else {"plain": TWO[key]["plain"]} for key in TWO},
        out,
        drill,
        **options,
    ) as live:
        until(lambda: live.received("grid") >= 10 * seconds)
    return live.summary


def test_an_endless_run_that_is_stopped_has_no_verdict_and_nor_has_its_replay():
    assert stopped_after(0.5, None)["passed"] is None
    assert gridbench.replay("run", report=False)["passed"] is None
    Path("run/summary.json").unlink()  # as a bench that was killed leaves it
    assert gridbench.replay("run", report=False)["passed"] is None


def test_a_looped_drill_passes_only_once_it_has_played_a_round():
    expect = [{"stream": "grid", "metric": "received", "min": 1}]
    early = stopped_after(0.5, {"duration": 600, "expect": expect}, loop=True)
    assert (early["passed"], list(problems(early))) == (False, ["interrupted"])
    assert stopped_after(1, {"duration": 0.5, "expect": expect}, "whole", loop=True)["passed"] is True


@pytest.mark.parametrize(
    ("metric", "timeline", "cause"),
    [
        ("missed_events", [], "No event happened"),
        ("false_alarms", [{"event": "corridor_fault", "corridor": "1-2"}], "No verdict fell in normal time"),
    ],
)
def test_a_count_of_mistakes_fails_where_none_could_be_made(play, metric, timeline, cause):
    summary = play(*timeline, duration=3, expect=[QUIET | {"metric": metric}])
    assert (summary["passed"], summary["expectations"][0]["value"]) == (False, None)
    assert cause in summary["remarks"][0]


def test_an_attack_that_nothing_reads_fails_unless_it_is_optional_or_goes_on_by_proxy(play):
    unread = {"attack": "bias", "target": "wall.voltage", "offset": 5}
    assert "No detector reads" in problems(play(unread, bench=TWO, duration=2, expect=[QUIET]))["step"]
    assert play(unread, bench=TWO, duration=2)["passed"] is None
    optional = play(unread | {"optional": True}, bench=TWO, duration=2, expect=[QUIET])
    assert (optional["passed"], "No detector reads" in optional["remarks"][0]) == (True, True)
    sources = TWO["sources"] | {"wall": TWO["sources"]["wall"] | {"proxy": "listen://127.0.0.1:9"}}
    assert play(unread, bench=TWO | {"sources": sources}, duration=2, expect=[QUIET])["passed"] is True


def test_a_step_is_scored_only_where_it_touched_and_says_what_it_overlaps():
    timeline = [
        {"name": "blackout", "at": 3, "for": 4, **BLACKOUT},
        {"name": "tiny", "at": 3, "for": 4, "attack": "bias", "target": "wall/732.frequency", "offset": 0},
        {"name": "unplugged", "at": 3, "for": 4, "attack": "drop", "target": "wall/733"},
        {"name": "nudge", "at": 5, "for": 1, "attack": "bias", "target": "grid.p1", "offset": 0},
        {"name": "later", "at": 9, "for": 1, "attack": "bias", "target": "grid.p1", "offset": 0},
    ]
    summary = gridbench.run_drill({"duration": 10, "timeline": timeline}, bench=TWO, out="run")
    for played in (summary, gridbench.replay("run", report=False)):
        steps = {step["name"]: step for step in played["steps"]}
        sops = {name: [scores["sop"] for scores in step["detectors"].values()] for name, step in steps.items()}
        assert sops == {
            "blackout": [0, None],
            "tiny": [None, 1],
            "unplugged": [None, 0],
            "nudge": [0, None],
            "later": [1, None],
        }
        overlaps = {name: step["overlaps"] for name, step in steps.items() if "overlaps" in step}
        assert overlaps == {"blackout": {"plain": ["nudge"]}, "nudge": {"plain": ["blackout"]}}
    assert "Some of its windows also hold blackout, so they share the blame." in cli("inspect", "run").stdout
    assert "overlaps blackout" in Path(summary["report"]).read_text()


def drive_on(device, **more):
    layout = {"rate_hz": 10, "points": {"frequency": {"address": 0, "unit": "Hz"}}, **more}
    Path("slow.py").write_text("def score(windows):\n    return 40 - windows[:, -1, 0]\n")
    card = {"callable": "slow:score", "channels": {"frequency": "Hz"}, "output": "score", "threshold": 0}
    source = {"kind": "modbus", "url": device.url, "map": str(write_yaml(Path("map.yaml"), layout))}
    return {
        "sources": {"drive": source},
        "detectors": {"slow": {"model": str(write_yaml(Path("slow.yaml"), card)), "source": "drive"}},
    }


@pytest.mark.parametrize(("known", "said"), [({}, "alarm"), ({"nominal_hz": 50}, "")])
def test_a_frequency_of_30_hz_is_kept_and_held_back_only_if_it_is_the_grids(influx, known, said):
    with Meter({0: 30}) as device, LiveBench(drive_on(device, **known), "run", influxdb=influx.url) as live:
        until(lambda: live.received("drive") > 3)
    assert set(gridbench.read_run("run").clean) == {30}
    assert {row["frequency"] for row in influx.rows("SELECT frequency FROM samples")} == {30}
    assert verdicts("run", "slow").seen[-1] == said
    assert set(gridbench.read_run(gridbench.replay("run", report=False)["run"]).clean) == {30}


def test_a_drives_file_reaches_its_detector_and_a_dead_meters_zeros_do_not(play):
    bench = drive_on(Meter({}))
    for name, values in (("drive", [30] * 10 + [50] * 10), ("mains", [0] * 10 + [50] * 10)):
        Path(f"{name}.csv").write_text(
            "\n".join(["time,frequency (Hz)", *(f"{n / 10},{one}" for n, one in enumerate(values))])
        )
        run = gridbench.replay(f"{name}.csv", detectors=["slow.yaml"], report=False)["run"]
        assert gridbench.read_run(run).query("channel == 'frequency'").clean.tolist() == values
        assert verdicts(run, "slow").seen[0] == {"drive": "alarm", "mains": ""}[name]
    bench["sources"]["drive"] = {"kind": "modbus", "emulate": {"recording": "drive.csv"}}
    assert samples(play(bench=bench, duration=1)["run"]).clean[:, 0].tolist() == [30] * 10


def test_a_lost_sensor_lowers_availability_and_not_the_rolling_sop(influx):
    with Meter({0: 50}) as device, LiveBench(drive_on(device), "run", influxdb=influx.url) as live:
        until(lambda: live.received("drive") > 5)
        device.registers = {}
        until(lambda: (live.run.status.detectors["slow"].availability or 1) < 1)
        assert live.run.status.detectors["slow"].sop in (1, None)
    (row,) = influx.rows("SELECT max(changed), min(available) FROM verdicts")
    assert (row["max"], row["min"]) == (0, 0)


def test_a_report_plots_no_sop_while_a_detector_learns_and_none_of_1_in_a_blackout(play):
    bench = TWO | {"detectors": {"learner": {"model": "disturbance", "source": "wall"}}}
    run = StoredRun(Path(play({"at": 16, "attack": "drop", "target": "wall"}, bench=bench, duration=20)["run"]))
    learner = Digest(run, Summary.of_run(run), iter).detectors["learner"]
    changed, absent = learner.share("changed", "compared"), learner.share("absent", "due")
    assert np.isnan(changed[4:16]).all()
    assert absent[4:16].tolist() == [1] * 12
    assert changed[28:40].tolist() == [0] * 4 + [1] * 8


def test_a_mark_ends_can_be_taken_back_and_stays_in_its_own_folder(monkeypatch):
    Path("alice").mkdir()
    monkeypatch.chdir("alice")
    with Meter({0: 50}) as device, LiveBench(drive_on(device), "run") as live:

        def pause():
            seen = live.received("drive")
            until(lambda: live.received("drive") > seen + 5)

        pause()
        assert "name it with --run: alice/run" in cli("mark", "kettle", cwd="..", code=2).stderr
        for words in (["kettle", "--for", "0.2s"], ["pump"], ["--clear"]):
            cli("mark", *words)
            pause()
    truth = samples("run").truth
    assert truth[np.r_[True, truth[1:] != truth[:-1]]].tolist() == ["", "kettle", "", "pump", ""]
