"""What retention deletes, and what outlasts it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from pasts import BENCH, LONG_AGO_NS, at, between, command, fault, past_run
from senders import Sender, dialled_in
from support import GRIDBENCH, ROOT, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.core.spans import ALWAYS
from gridbench.store import layout, trimmer
from gridbench.store.reader import StoredRun
from gridbench.store.retention import Retention
from gridbench.store.stretch import BenchStretch
from gridbench.store.trimmer import Trimmer

LIMIT = Retention(keep="1d", around="3s")
NOISE = {"at": 14, "for": 12, "attack": "noise", "target": "grid", "scale": 0.001}


@pytest.fixture
def trim():
    """Hold the past to a limit, as a later run of the bench would."""
    later = past_run(5000, 1)
    return lambda limit=LIMIT: Trimmer(later, limit).trim()


def kept_seconds(*runs, table="samples"):
    times = pd.concat([gridbench.read_run(run, table).time for run in runs])
    return set((times.astype("int64") - LONG_AGO_NS) // 10**9)


def test_an_alarm_keeps_its_record_and_its_surroundings_across_runs(trim):
    runs = past_run(0, 30), past_run(30, 40, fault(1), fault(25), NOISE)
    alarms, around = command("alarms")["alarms"], between(28.5, 36)
    command("export", *around, "--out", "before.csv")
    trim()
    trim()
    assert command("alarms")["alarms"] == alarms
    assert "attack" in set(gridbench.read_run(runs[1], "events").kind)
    assert "remarks" in command("export", runs[1], "--out", "thinned.csv")
    for table in ("samples", "verdicts"):
        assert {28, 29, *range(31, 37), *range(52, 61)} <= kept_seconds(*runs, table=table)
        assert not kept_seconds(*runs, table=table) & {*range(24), *range(41, 48), *range(65, 70)}
    assert command("export", *around, "--out", "after.csv")["remarks"] == []
    assert Path("after.csv").read_bytes() == Path("before.csv").read_bytes()
    assert "Retention has deleted" in command("export", *between(0, 36), "--out", "some.csv")["remarks"][0]
    assert "Retention has deleted" in command("export", *between(0, 20), "--out", "none.csv", code=2)
    assert not Path("none.csv").exists()
    assert "Retention has deleted" in Path(command("report", runs[1])["report"]).read_text()
    assert command("replay", *between(0, 70))["detectors"]["fault"]["detected"] == 2


def test_a_detector_that_is_always_in_alarm_keeps_only_so_much(trim, monkeypatch):
    monkeypatch.setattr(trimmer, "KEPT_OF_AN_ALARM_NS", 5 * 10**9)
    monkeypatch.setattr(trimmer, "KEPT_IN_AN_HOUR_NS", 25 * 10**9)
    stuck, flickering = past_run(0, 50, fault(5, 40)), past_run(100, 60, fault(2, 1) | {"every": 4, "repeat": 14})
    trim()
    assert {5, 10, 44} <= kept_seconds(stuck)
    assert not kept_seconds(stuck) & set(range(18, 38))
    assert 120 < max(kept_seconds(flickering)) < 140
    assert len(command("alarms")["alarms"]) == 1 + 14


def test_pins_and_named_runs_stay_until_they_are_let_go(trim):
    named, pinned, partly = past_run(0, 5, name="mine"), past_run(100, 5), past_run(200, 30)
    command("pin", pinned)
    assert command("pin", *between(210, 215))["runs"][0]["pinned"] == [[at(210), at(215)]]
    trim()
    assert [StoredRun(run).discarded() for run in (named, pinned)] == [{}, {}]
    assert set(range(210, 215)) <= kept_seconds(partly) <= set(range(206, 219))
    assert "nothing left to pin" in command("pin", *between(222, 225), code=2)
    for run in (named, partly):
        assert command("pin", run, "--off")["runs"][0]["pinned"] == []
    trim()
    assert StoredRun(named).segments() == StoredRun(partly).segments() == []
    assert "no samples are left. Retention has deleted" in command("export", named, "--to", "none.csv", code=2)


def test_a_bench_that_moved_keeps_its_runs_and_takes_no_namesakes(trim):
    moved = past_run(0, 2, bench=BENCH | {"retention": {"keep": "1d"}}, bench_id="elsewhere")
    namesake = past_run(10, 2, bench_id="elsewhere")
    other = past_run(20, 2, bench=BENCH | {"name": "other", "retention": {"keep": "1d"}}, bench_id="elsewhere")
    trim()
    assert [bool(StoredRun(run).discarded()) for run in (moved, namesake, other)] == [True, False, False]


def test_a_kill_while_thinning_loses_nothing_that_is_kept_and_counts_nothing_twice(trim, monkeypatch):
    run = past_run(0, 30, fault(15))
    rows, replace = StoredRun(run).rows_after((0, 0)), Path.replace

    def killed(path, target):
        if path.suffix == ".thinned":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", killed)
        trim()
    assert set(range(12, 30)) <= kept_seconds(run)
    trim()
    assert StoredRun(run).discarded()["rows"] + StoredRun(run).rows_after((0, 0)) == rows


def test_a_reader_goes_on_past_what_is_thinned_under_it_and_a_stretch_says_so(trim, monkeypatch):
    monkeypatch.setattr("gridbench.store.reader.PAGE_RECORDS", 2)
    run = past_run(0, 40, fault(25))
    records, slices = StoredRun(run).records(kind="samples"), BenchStretch.find(run, ALWAYS, None).slices("samples")
    next(records), next(slices)
    trim()
    assert set(range(22, 31)) <= {(record.first_ns - LONG_AGO_NS) // 10**9 for record in records}
    with pytest.raises(BadInput, match="while it was read"):
        list(slices)


def test_a_thinned_segment_that_is_lost_is_damage(trim):
    run = past_run(0, 60, fault(15))
    trim()
    layout.segment_path(run, StoredRun(run).segments()[0]).unlink()
    assert "is missing" in command("alarms", code=3)["damage"][0]


@pytest.mark.parametrize("number", [1, 2])
def test_an_older_run_is_thinned_too(trim, number):
    manifest = json.loads((ROOT / f"tests/store/format-{number}/run/run.json").read_text())
    run = shutil.copytree(ROOT / f"tests/store/format-{number}/run", Path("runs", manifest["id"]))
    (run / "run.json").write_text(json.dumps(manifest | {"mode": "live", "bench_id": "one file"}))
    alarms = command("alarms")["alarms"]
    trim(Retention(keep="1s", around="1ms"))
    assert command("alarms")["alarms"] == alarms != []
    assert len(gridbench.read_run(run)) > 0


def test_what_an_earlier_release_deleted_is_said():
    run = past_run(0, 30)
    layout.segment_path(run, 1).unlink()
    (run / "discarded.json").write_text(json.dumps({"rows": 100, "unsent_rows": 0, "last_segment": 1}))
    assert command("runs")["runs"][0]["deleted"] == [[at(0), at(min(kept_seconds(run)))]]


def test_a_killed_run_lists_its_open_alarm_and_is_thinned_with_its_log(monkeypatch):
    write_yaml(Path("lab.yaml"), BENCH)
    write_yaml(Path("drill.yaml"), {"timeline": [fault(1.5, 100)]})
    arguments = "run", "lab.yaml", "--drill", "drill.yaml", "--console", "off"
    with subprocess.Popen([*GRIDBENCH, *arguments], stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            until(lambda: list(Path().glob("runs/*/run.json")))
            assert [alarm["status"] for alarm in until(lambda: command("alarms")["alarms"])] == ["on"]
            assert command("export", "--since", "1h", "--out", "live.csv")["rows"] > 0
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    (run,) = command("runs")["runs"]
    assert run["status"] == "killed"
    assert list(Path(run["run"]).glob("journal/*-wal"))
    monkeypatch.setattr(trimmer, "IN_USE_NS", 0)
    monkeypatch.setattr("gridbench.store.thinning.BRIDGED_NS", 0)
    Trimmer(
        past_run(0, 1, bench_id=StoredRun(Path(run["run"])).manifest.bench_id), Retention(keep="1ms", around="1ms")
    ).trim()
    assert StoredRun(Path(run["run"])).discarded()["rows"] > 0
    (alarm,) = command("alarms")["alarms"]
    assert (alarm["status"], alarm["end"]) == ("killed", None)
    assert command("runs", run["run"])["runs"][0]["end"] == run["end"]
    assert "on when its run was killed" in Path(command("report", "--since", "1h")["report"]).read_text()


def test_more_than_the_quota_is_said_everywhere(caplog):
    named = past_run(0, 60, name="mine", bench=BENCH | {"retention": {"quota": "1MB"}})
    for path in named.glob("journal/*.sqlite"):
        os.truncate(path, 2**20)
    with dialled_in(None, name="lab", retention={"quota": "1MB"}) as (bench, link), Sender(link.sendall):
        until(lambda: bench.run.health.bench.over_quota_bytes > 0)
        until(lambda: "over their quota" in str(bench.run.status.troubles))
    assert "over their quota" in bench.summary["remarks"][-1]
    assert caplog.text.count("over their quota") == 1
    assert not StoredRun(named).discarded()
