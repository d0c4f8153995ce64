"""The host's clock is set, or the host sleeps, while a run goes on."""

import time
from pathlib import Path

import numpy as np
import pytest
from senders import Sender, dialled_in, numbers
from support import samples, until

import gridbench
from gridbench.core.clock import WallClock
from gridbench.store.reader import StoredRun
from gridbench.store.retention import Retention
from gridbench.store.trimmer import Trimmer

YEAR_S = 365 * 86400


@pytest.fixture
def set_clock(monkeypatch):
    true_ns = time.time_ns
    return lambda by_s: monkeypatch.setattr(time, "time_ns", lambda: true_ns() + by_s * 10**9)


@pytest.mark.parametrize("before_s", [-40 * YEAR_S, 3600, 2])
def test_stamps_come_back_into_line_and_none_comes_twice(set_clock, influx, before_s):
    set_clock(before_s)
    with dialled_in(influxdb={"url": influx.url}) as (bench, link):
        with Sender(link.sendall, 0.02) as sender:
            sender.wait_for(30)
            set_clock(0)
            sender.wait_for(250 if before_s == 2 else 50)
        until(lambda: bench.received("dev/7") == len(sender.sent_s))
    sent = len(sender.sent_s)
    rows = sorted(influx.rows("SELECT voltage FROM samples"), key=lambda row: row["voltage"])
    stamps_ns = np.array([row["time"] for row in rows])
    assert numbers("run") == [row["voltage"] for row in rows] == list(range(sent))
    assert np.median(stamps_ns[-10:] / 1e9 - sender.sent_s[-10:]) == pytest.approx(0, abs=0.5)
    assert len(set(stamps_ns)) == sent
    assert (np.diff(stamps_ns) > 0).all() or before_s == 3600
    assert gridbench.read_run("run").time[::3].astype("int64").tolist() == stamps_ns.tolist()
    assert np.ptp(samples("run").time_ns) < 60e9
    assert bench.summary["streams"]["dev/7"]["missed"] < 100
    assert f"the host's clock: it stepped by {-before_s:+,.1f} s" in bench.summary["remarks"][0]
    again = gridbench.replay("run", report=False)["run"]
    assert gridbench.read_run(again).equals(gridbench.read_run("run"))


def test_a_run_that_began_before_the_clock_was_set_is_not_deleted_as_old(set_clock):
    set_clock(-40 * YEAR_S)
    with dialled_in(None) as (bench, link), Sender(link.sendall) as sender:
        set_clock(0)
        sender.wait_for(30)
    first = StoredRun(Path(bench.summary["run"]))
    with dialled_in("runs/second"):
        Trimmer(Path("runs/second"), Retention(keep="1d")).trim()
        assert first.segments() == [1]
        set_clock(2 * 86400)
        Trimmer(Path("runs/second"), Retention(keep="1d")).trim()
    assert first.segments() == [] == list(first.records())


def test_bench_time_counts_the_time_in_which_the_host_sleeps(monkeypatch):
    clock, read_ns = WallClock(), time.clock_gettime_ns
    before_ns = clock.now_ns()
    monkeypatch.setattr(
        time, "clock_gettime_ns", lambda which: read_ns(which) + 10**12 * (which == time.CLOCK_BOOTTIME)
    )
    assert (clock.now_ns() - before_ns) / 1e9 == pytest.approx(1000, abs=60)
