"""Things break around a live bench. Each test judges by what its own sender counted."""

import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from senders import FIRST_NS, Sender, dialled_in, frame, numbers, publishing, running, stop
from support import (
    GRID,
    GRIDBENCH,
    LiveBench,
    Server,
    balanced,
    cli,
    cli_json,
    mosquitto,
    samples,
    until,
    write_yaml,
)

import gridbench
from gridbench.ingest import inbox
from gridbench.sim.servers import mqtt_broker as brokers
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import Pty
from gridbench.store import journal
from gridbench.store.destination import Destination
from gridbench.store.influx import Influx
from gridbench.store.reader import StoredRun
from gridbench.wire import fdr


@pytest.mark.parametrize("seed", range(3))
def test_a_killed_run_opens_and_lacks_half_a_second_at_most(seed):
    line, port = Pty(), free_port()
    sources = {"serial": {"kind": "fdr", "url": line.url}, "tcp": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}}
    with (
        running({"sources": sources | {"grid": GRID}}, "run") as process,
        socket.create_connection(("127.0.0.1", port)) as link,
        Sender(line.write) as serial,
        Sender(link.sendall) as tcp,
    ):
        tcp.wait_for(int(np.random.default_rng(seed).integers(100, 250)))
        killed_s = time.time()
        process.kill()
    line.close()
    for source, sender in (("serial", serial), ("tcp", tcp)):
        stored = numbers("run", source)
        assert stored == list(range(len(stored)))
        assert len(stored) >= np.searchsorted(sender.sent_s, killed_s - 0.5)
    assert samples("run", "grid").time_ns.max() / 1e9 >= killed_s - 0.5
    assert balanced(summary := cli_json("inspect", "run"))
    assert summary["unfinished"]


def test_a_restarted_bench_has_lost_no_mqtt_message(broker):
    bench, rng = {"sources": {"dev": {"kind": "mqtt", "url": broker.url}}}, np.random.default_rng(0)
    with running(bench, "run0") as process, publishing(broker.url) as sender:
        sender.wait_for(int(rng.integers(100, 200)))
        process.kill()
        with running(bench, "run1"):
            sender.wait_for(int(rng.integers(100, 200)))
        with running(bench, "run2") as process:
            sender.wait_for(100)
            stop(process)
        sender.wait_for(50)
    with running(bench, "run3") as process:
        until(lambda: any(StoredRun(Path("run3")).records(kind="samples")))
        until(lambda: len(sender.sent_s) - 1 in numbers("run3"))
        stop(process)
    stored = [set(numbers(f"run{index}")) for index in range(4)]
    assert set.union(*stored) == set(range(len(sender.sent_s)))
    assert not stored[2] & stored[3]  # only a kill makes the broker repeat what was stored
    assert all(balanced(StoredRun(Path(f"run{index}")).summary_json()) for index in range(4))


def test_doctor_and_a_drill_leave_the_benchs_session_alone(broker):
    settings = {"sources": {"dev": {"kind": "mqtt", "url": broker.url, "client_id": "lab"}}}
    with LiveBench(settings, "first") as bench:
        until(lambda: bench.came_up("dev"))
    with publishing(broker.url, 0.1) as sender:
        sender.wait_for(3)
        subprocess.run([*GRIDBENCH, "doctor", write_yaml(Path("lab.yaml"), settings)], capture_output=True, timeout=60)
        with LiveBench(settings, "drill", {"timeline": [{"at": 0, "attack": "drop", "target": "dev"}]}) as bench:
            until(lambda: bench.received("dev/7"))
    with LiveBench(settings, "second") as bench:
        until(lambda: bench.received("dev/7") == len(sender.sent_s))
    assert numbers("second") == list(range(len(sender.sent_s)))
    assert numbers("drill")[0] > 2


def test_a_broker_restart_loses_nothing(tmp_path):
    keeping = f"allow_anonymous true\npersistence true\npersistence_location {tmp_path}/"
    with (
        mosquitto(tmp_path, keeping) as broker,
        LiveBench({"sources": {"dev": {"kind": "mqtt", "url": broker.url}}}, "run") as bench,
    ):
        until(lambda: bench.came_up("dev"))
        with publishing(broker.url, 0.02) as sender:
            sender.wait_for(40)
            broker.stop()
            broker.start()
            until(lambda: bench.came_up("dev") == 2)
            sender.wait_for(150)
        until(lambda: len(sender.sent_s) - 1 in numbers("run"))
    assert sorted(numbers("run")) == list(range(len(sender.sent_s)))


def test_a_broker_without_mqtt_5_is_read_too(monkeypatch):
    monkeypatch.setattr(brokers.shutil, "which", lambda *_, **__: None)
    with brokers.local_broker() as url, LiveBench({"sources": {"dev": {"kind": "mqtt", "url": url}}}, "run") as bench:
        until(lambda: bench.came_up("dev"))
        with publishing(url) as sender:
            sender.wait_for(100)
        until(lambda: bench.received("dev/7") == len(sender.sent_s))
    assert numbers("run") == list(range(len(sender.sent_s)))


def test_two_runs_of_one_bench_each_get_every_message(broker):
    bench = {"sources": {"dev": {"kind": "mqtt", "url": broker.url}}}
    with LiveBench(bench, "one") as one, LiveBench(bench, "two") as two:
        until(lambda: one.came_up("dev") and two.came_up("dev"))
        with publishing(broker.url) as sender:
            sender.wait_for(50)
        until(lambda: one.received("dev/7") == two.received("dev/7") == len(sender.sent_s))
    assert not one.summary["links"]
    assert not two.summary["links"]


def test_after_an_outage_of_influxdb_it_holds_each_sample_once(influx):
    with dialled_in(influxdb={"url": influx.url}) as (bench, link):
        with Sender(link.sendall, 0.02) as sender:
            until(lambda: Path("run/forwarded.json").exists() and bench.received("dev/7") > 100)
            influx.stop()
            until(lambda: bench.run.status.influxdb.backlog > 300)  # several retries
            assert "cannot reach" in bench.run.status.influxdb.error
            influx.start()
            until(lambda: not bench.run.status.influxdb.error)
        until(lambda: bench.received("dev/7") == len(sender.sent_s))
    assert [row["voltage"] for row in influx.rows("SELECT voltage FROM samples")] == list(range(len(sender.sent_s)))


def test_refused_lines_cost_no_others(influx):
    influx.query("CREATE DATABASE gridbench")
    Influx(Destination(url=influx.url)).write(["samples flag=1"])  # text cannot follow a number
    with dialled_in(influxdb={"url": influx.url}) as (bench, link):
        link.sendall(
            b"".join(fdr.encode(7, FIRST_NS + n * 10**8, (1.0 if n % 10 == 0 else 60.0, n, 0)) for n in range(100))
        )
        until(lambda: bench.received("dev/7") == 100)
    assert bench.summary["influxdb"]["refused"] == 10
    assert len(numbers("run")) == 100
    assert [row["voltage"] for row in influx.rows("SELECT voltage FROM samples")] == [n for n in range(100) if n % 10]


def test_a_restarted_bench_forwards_what_earlier_runs_left(influx):
    influx.stop()
    with dialled_in("runs/first", influxdb={"url": influx.url}) as (bench, link):
        link.sendall(b"".join(map(frame, range(30_000))))
        until(lambda: bench.received("dev/7") == 30_000)
    influx.start()
    with dialled_in("runs/second", influxdb={"url": influx.url}) as (bench, link):
        until(lambda: Path("runs/first/forwarded.json").exists() and not bench.run.status.influxdb.backlog)
        until(lambda: [row["count"] for row in influx.rows("SELECT count(voltage) FROM samples")] == [30_000])
    assert cli_json("sync", "runs/first", "--url", influx.url)["sent"] == 0


def test_a_modbus_restart_leaves_a_counted_gap():
    port = free_port()
    plant = Server([*GRIDBENCH, "emulate", "ninebus", "--port", str(port)], port)
    source = {"kind": "modbus", "url": f"tcp://127.0.0.1:{port}", "map": "ninebus"}
    with plant, LiveBench({"sources": {"grid": source}}, "run") as bench:
        until(lambda: bench.received("grid") > 5)
        plant.stop()
        plant.start()
        before = bench.received("grid")
        until(lambda: bench.received("grid") > before + 10)
    account, device_ns = bench.summary["streams"]["grid"], samples("run").device_ns
    assert account["stored"] + account["missed"] == pytest.approx(np.ptp(device_ns) / 1e8 + 1, abs=2)
    assert account["missed"] > 0
    assert bench.summary["links"]["grid"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize("freed", [True, False])
def test_a_full_disk_stops_nothing_and_hides_nothing(freed):
    """The kernel refuses the bench's writes, by a limit on its files' size."""
    port, unlimited = free_port(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with running({"sources": {"dev": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}}}, "run") as process:
        with socket.create_connection(("127.0.0.1", port)) as link, Sender(link.sendall) as sender:
            sender.wait_for(80)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, unlimited[1]))
            sender.wait_for(200)
        if freed:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, unlimited)
            until(lambda: len(numbers("run")) == len(sender.sent_s))
        else:
            time.sleep(1)
        result = stop(process)
    stored = numbers("run")
    assert stored == list(range(len(stored)))
    assert balanced(cli_json("inspect", "run"))
    if freed:
        assert "cannot write the journal" in result["remarks"][0]
    else:
        assert process.returncode == 3
        assert f"; {len(sender.sent_s) - len(stored)} frames are not in it" in result["error"]


def test_what_a_full_disk_leaves_no_room_to_hold_is_counted(monkeypatch):
    monkeypatch.setattr(journal, "MAX_HELD_BYTES", 1)
    with dialled_in() as (bench, link):
        bench.run.control.ask(lambda: bench.run.journal._database.execute("PRAGMA query_only = ON"))
        with Sender(link.sendall) as sender:
            until(lambda: bench.run.status.troubles and bench.run.ledger.streams["dev/7"].rejected)
            bench.run.control.ask(lambda: bench.run.journal._database.execute("PRAGMA query_only = OFF"))
            until(lambda: not bench.run.status.troubles)
        until(lambda: bench.received("dev/7") == len(sender.sent_s))
    assert len(numbers("run")) + bench.summary["streams"]["dev/7"]["rejected"]["disk_full"] == len(sender.sent_s)


def test_overload_is_counted_and_not_blamed_on_the_sensor(monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING", 100)
    with dialled_in() as (bench, link):
        link.sendall(b"".join(map(frame, range(20_000))))
        until(lambda: bench.received("dev/7") == 20_000 and not bench.run.health.bench.waiting)
        link.sendall(frame(20_003))
    account = bench.summary["streams"]["dev/7"]
    assert len(numbers("run")) + account["rejected"]["overload"] == 20_001
    assert account["rejected"]["overload"] > 0
    assert account["missed"] == 3
    assert "flagged" not in account


def test_a_quota_holds_across_runs_and_counts_what_influxdb_never_got():
    settings = {"retention": {"quota": "1MB"}, "influxdb": {"url": f"http://127.0.0.1:{free_port()}"}}
    runs, rng = [], np.random.default_rng(0)
    for _ in range(2):
        with dialled_in(None, **settings) as (bench, link):
            runs.append(bench.run.journal.folder)
            for start in range(0, 60_000, 10_000):
                values = rng.uniform([50, 0, 0], [60, 1e6, 6], (10_000, 3)).tolist()
                link.sendall(b"".join(fdr.encode(7, FIRST_NS + (start + n) * 10**8, v) for n, v in enumerate(values)))
                until(lambda: bench.run.ledger.streams["dev/7"].stored == start + 10_000)  # noqa: B023
            if len(runs) == 2:
                until(lambda: sum(file.stat().st_size for file in Path("runs").glob("*/journal/*.sqlite")) < 1e6)
                until(lambda: "InfluxDB never received" in str(bench.run.status.troubles))
    first = StoredRun(runs[0])
    kept = first.rows_after((0, 0), "samples")
    assert first.discarded()["unsent_rows"] == first.discarded()["rows"]
    assert 0 <= first.discarded()["rows"] + kept - 60_000 < 100
    assert kept < 60_000
    assert "InfluxDB never received" in cli("inspect", runs[0]).stdout


def test_old_data_goes_and_other_benches_runs_stay():
    other = Path(gridbench.run_drill({"duration": 2}, bench="ninebus", report=False)["run"])
    with dialled_in(None, retention={"keep": "2s"}) as (bench, link), Sender(link.sendall) as sender:
        until(lambda: bench.run.health.bench.discarded > 100)
    stored = numbers(bench.summary["run"])
    assert stored[0] > 0
    assert stored == list(range(stored[0], stored[-1] + 1))
    assert stored[-1] < len(sender.sent_s)
    assert len(samples(other)) == 20
    assert not bench.summary["discarded"]["unsent_rows"]
    cli("report", bench.summary["run"])
