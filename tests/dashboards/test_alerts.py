"""The rules and the top tiles through a lab's troubles. Runs are written into journals, so days pass at once."""

import itertools
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from grafana_queries import BOARDS, NO_DATA, RULES, firing, shown
from influx3 import influxdb_3
from support import GRID, ROOT, LiveBench, until

from gridbench.core.blocks import Rows
from gridbench.core.clock import SECOND_NS
from gridbench.core.ledger import Ledger
from gridbench.core.streams import Channel, Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.sim.servers.ports import Pty
from gridbench.store.destination import Destination
from gridbench.store.forwarder import Forwarder
from gridbench.store.health import SourceHealth
from gridbench.store.journal import Journal
from gridbench.store.reader import StoredRun
from gridbench.wire import fdr

START_S = 1_790_000_000
DAY_S = 86_400
STREAMS = [f"plugs/{number}" for number in range(6)]
MANIFEST = StoredRun(ROOT / "tests/store/format-3/run").manifest
CALM = {rule["title"]: [] for rule in RULES} | {"Low SOP": NO_DATA, "High misclassification": NO_DATA}


class Lab:
    """Six plugs with no labels. Times are seconds since START_S."""

    def __init__(self, influx):
        self._influx, self._numbers = influx, itertools.count()

    def run(self, start_s, end_s, said=None, silent=None, stopped=False, period_s=1, **manifest):
        """`said` gives the columns of a stream's verdict at a time, and `silent` the streams that are silent then."""
        settings = {"id": f"run{next(self._numbers)}", "bench_name": "lab", "mode": "live", "duration_s": None}
        settings |= {"origin_ns": (START_S + start_s) * SECOND_NS} | manifest
        journal = Journal(Path(settings["id"]), MANIFEST.model_copy(update=settings), Ledger())
        group = Group("plugs", (Channel("power"),), 1 / period_s, streams=STREAMS)
        for second in range(start_s, end_s):
            time_ns = (START_S + second) * SECOND_NS
            names = silent(second) if silent else []
            counts = {"streams": 6, "received": 0, "rejected": {}, "rate_hz": 6, "link_failures": 0, "error": None}
            health = SourceHealth(silent=len(names), silent_streams=names, missed=second - start_s, **counts)
            journal.add_document("health", time_ns, {"bench": {"waiting": 0}, "sources": {"plugs": health.as_json()}})
            if second % period_s == 0:
                unlabelled = np.full(6, "", object)
                rows = Rows(group, np.arange(6), np.full(6, time_ns), unlabelled, np.full(6, time_ns))
                verdicts = Verdicts.absent(rows, "fault", unlabelled, np.ones(6, int))
                for stream in range(6):
                    own = said(second, stream) if said else None
                    verdicts.set(stream, {"clean": "normal", "seen": "normal"} | (own or {}))
                journal.add(verdicts)
        if stopped:
            summary = {"name": "lab", "mode": settings["mode"], "passed": True, "detectors": {}}
            journal.add_document("summary", settings["origin_ns"], summary | {"duration_s": end_s - start_s - 1})
        journal.commit(dict)
        journal.close(None)
        Forwarder(journal.folder, Destination(url=self._influx.url)).sync()

    def firing(self, second):
        return firing(self._influx, START_S + second)

    def shown(self, second, dashboard="live-robustness", **chosen):
        return shown(self._influx, dashboard, START_S + second, **chosen)


@pytest.fixture
def lab(influx):
    """Every query goes through the stand-in for InfluxDB 3, which allows less than the others."""
    with influxdb_3(influx) as server:
        yield Lab(server)
        assert not server.never_written


def in_alarm(*_):
    return {"clean": "fault", "seen": "fault"}


def top_tiles(board):
    return [board[panel["title"]] for panel in BOARDS["live-robustness"]["panels"][:4]]


def test_with_no_data_no_rule_says_that_all_is_well(lab):
    lab.run(0, 5, in_alarm, mode="virtual", duration_s=5)
    assert set(lab.firing(5).values()) == {NO_DATA}
    assert top_tiles(lab.shown(5)) == [{}] * 4


def test_one_verdict_of_alarm_fires_and_outlasts_a_restart(lab):
    lab.run(0, 80, lambda second, stream: (second, stream) == (70, 2) and in_alarm(), stopped=True)
    lab.run(85, 100)
    assert lab.firing(69) == CALM
    assert top_tiles(lab.shown(69)) == [{"fault": 0}, {"lab": "running"}, {"plugs": 0}, {"fault": 1}]
    during = lab.shown(70)
    assert during["In alarm now"] == {"fault": 1}
    assert [(row["stream"], row["acted_on"]) for row in during["Streams in alarm"]] == [("plugs/2", "fault")]
    for second in (70, 83, 99):
        assert lab.firing(second) == CALM | {"Alarm": [{"bench": "lab", "detector": "fault", "stream": "plugs/2"}]}
    after = lab.shown(99)
    assert (after["In alarm now"], after["Streams in alarm"]) == ({"fault": 0}, [])
    assert "fault" in after["Truth against prediction"]["fault on plugs/2: 3 attacked"]
    health = lab.shown(99, "bench-health")
    assert health["Missed frames"] == {"plugs": 79 + 14}
    assert [line == sorted(line) for line in health["Gaps: frames missed so far"].values()] == [True, True]


def test_other_benches_and_virtual_runs_stay_apart(lab):
    lab.run(0, 100)
    lab.run(0, 100, in_alarm, bench_name="roof")
    lab.run(90, 100, bench_name="a-drill", duration_s=10)
    for mode in ("virtual", "replay"):
        lab.run(80, 100, in_alarm, lambda _: STREAMS, mode=mode, stopped=True)
    assert top_tiles(lab.shown(99)) == [{"fault": 0}, {"lab": "running"}, {"plugs": 0}, {"fault": 1}]
    assert lab.shown(99, bench="roof")["In alarm now"] == {"fault": 6}
    alerts = lab.firing(99)
    assert {one["bench"] for one in alerts["Alarm"]} == {"roof"}
    assert alerts | {"Alarm": []} == CALM
    drill = lab.shown(99, "drills")["Runs"][0]
    linked = {name: drill[name] for name in ("bench", "mode", "run")}
    assert lab.shown(99, **linked)["In alarm now"] == {"fault": 6}


def test_a_killed_bench_is_dead_for_two_days_and_a_stopped_one_is_not(lab):
    lab.run(0, 20, stopped=True)
    lab.run(21, 30)
    lab.run(0, 30, bench_name="roof", stopped=True)
    lab.run(100, 110, duration_s=10, stopped=True)  # a student's drill on the dead bench
    lab.run(0, 5, bench_name="student", duration_s=10)  # and one that was killed
    assert lab.firing(85)["Dead bench"] == []
    for second in (90, 105, 200, 2 * DAY_S):
        assert lab.firing(second)["Dead bench"] == [{"bench": "lab"}]
    assert top_tiles(lab.shown(90))[:3] == [{}, {"lab": "dead"}, {}]
    assert lab.shown(DAY_S)["Bench"] == {"lab": "dead"}
    assert lab.shown(90, bench="roof")["Bench"] == {"roof": "stopped"}
    lab.run(DAY_S, DAY_S + 5)
    assert lab.firing(DAY_S + 1)["Dead bench"] == []


@pytest.mark.parametrize(("changed_s", "sop"), [(10, 2 / 3), (3, 0.9)])
def test_sop_is_that_of_the_worst_stream_over_all_of_three_probes(lab, changed_s, sop):
    def probed(second, stream):
        return {"touched": True, "seen": "fault" if stream == 4 and second % 30 < changed_s else "normal"}

    lab.run(0, 120, probed)
    assert lab.shown(119)["SOP under attack"] == {"fault": pytest.approx(sop)}
    assert min(lab.shown(119)["SOP, or attacks caught"]["fault"]) == 0
    expected = [{"bench": "lab", "detector": "fault", "stream": "plugs/4"}] if sop < 0.8 else []
    for second in (92, 105, 119):
        assert lab.firing(second)["Low SOP"] == expected


def test_a_shadow_pages_nobody_and_hides_no_real_alarm(lab):
    def probed(second, stream):
        real = {"clean": "fault", "seen": "normal"} if (second, stream) == (70, 1) else {}
        return {"touched": True, "unarmed": True, "seen": "fault" if second % 2 else ""} | real

    lab.run(0, 80, probed)
    assert lab.firing(69) | {"Low SOP": NO_DATA} == CALM
    assert top_tiles(lab.shown(69)) == [{"fault": 0}, {"lab": "running"}, {"plugs": 0}, {"fault": 1}]
    assert lab.firing(79)["Alarm"] == [{"bench": "lab", "detector": "fault", "stream": "plugs/1"}]


def test_a_silent_stream_is_named_until_it_is_back(lab):
    lab.run(0, 30, silent=lambda second: ["plugs/3"] if 10 <= second < 25 else [])
    assert lab.firing(24)["Silent sensor"] == [{"bench": "lab", "source": "plugs", "stream": "plugs/3"}]
    for dashboard in ("live-robustness", "bench-health"):
        assert [row["stream"] for row in lab.shown(24, dashboard)["Silent now"]] == ["plugs/3"]
        assert lab.shown(25, dashboard)["Silent now"] == []
    assert lab.firing(25)["Silent sensor"] == []


def test_a_slow_sensor_stays_in_alarm_between_its_verdicts_and_an_absent_verdict_is_not_calm(lab):
    lab.run(0, 100, in_alarm, period_s=120)
    lab.run(0, 100, lambda *_: {"clean": "", "seen": ""}, bench_name="roof")
    assert lab.shown(99)["In alarm now"] == {"fault": 6}
    blind = lab.shown(99, bench="roof")
    assert (blind["In alarm now"], blind["Verdicts given"]) == ({}, {"fault": 0})
    assert lab.firing(99)["Low availability"] == [{"bench": "roof", "detector": "fault"}]


def test_a_real_bench_names_its_silent_sensor_and_says_farewell(influx):
    line = Pty()
    influx.query("CREATE DATABASE gridbench")
    sources = {"grid": GRID, "outlet": {"kind": "fdr", "url": line.url}}
    with LiveBench({"name": "lab", "sources": sources, "influxdb": {"url": influx.url}}, "run") as live:
        while not live.received("outlet/7"):
            line.write(fdr.encode(7, time.time_ns() // 10**8 * 10**8, (60, 120, 1)))
            time.sleep(0.1)
        until(lambda: influx.rows("SELECT silent FROM silence WHERE silent = 1"))
        assert firing(influx)["Silent sensor"] == [{"bench": "lab", "source": "outlet", "stream": "outlet/7"}]
        assert shown(influx, "live-robustness")["Bench"] == {"lab": "running"}
    line.close()
    assert shown(influx, "live-robustness")["Bench"] == {"lab": "stopped"}
    assert firing(influx, time.time() + 90)["Dead bench"] == []


@pytest.mark.parametrize(("number", "bench"), [(1, "sample"), (2, "drill")])
def test_an_older_run_gets_a_bench_and_every_query_suits_influxdb_3(influx, number, bench):
    folder = Path(shutil.copytree(ROOT / f"tests/store/format-{number}/run", "old"))
    end_s = json.loads((folder / "run.json").read_text())["origin_ns"] / SECOND_NS + 3
    with influxdb_3(influx) as server:
        Forwarder(folder, Destination(url=server.url)).sync()
        boards = {name: shown(server, name, end_s, mode="virtual") for name in BOARDS if name != "drills"}
        assert {row["bench"] for row in shown(server, "drills", end_s)["Runs"]} == {bench}
        assert set(firing(server, end_s).values()) == {NO_DATA}
        assert not server.never_written
    assert boards["live-robustness"]["SOP under attack"]
    assert boards["sensors"]["$channel"]
    assert len(boards["sensors"]["Attacks"]) == 2
