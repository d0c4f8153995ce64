"""Real wires, with the test as the hardware."""

import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from support import GRID, LiveBench, balanced, program, samples, shared, until

from gridbench.bench.api import run_drill
from gridbench.clock import NEVER_NS, WallClock
from gridbench.sim import broker as own_broker
from gridbench.sim.device import Pacer
from gridbench.sim.modbus_server import ModbusServer
from gridbench.sim.plants import PlantEmulation
from gridbench.sim.ports import Pty
from gridbench.wire import fdr

START_NS = 1_700_000_000 * 10**9


def frame(index, unit=732):
    return fdr.encode(unit, START_NS + index * 10**8, (60 + index / 1e4, 120, 1))


@pytest.mark.parametrize("wire", ["pty", "fdr", "json"])
def test_a_real_recording_reaches_influxdb_whole(wire, influx, request):
    path = shared("frequency/fdr_10hz/fdr_20210917_135800.csv")
    source = {"kind": "fdr", "emulate": {"recording": str(path), "speed": 40}}
    if wire != "pty":
        source |= {"kind": "mqtt", "payload": wire, "url": request.getfixturevalue("broker").url}
    bench = {
        "sources": {"taped": source},
        "detectors": {"load": {"model": "load-change", "source": "taped"}},
        "influxdb": {"url": influx.url},
    }
    summary = run_drill(
        {"timeline": [{"attack": "bias", "target": "taped.frequency", "offset": 0.25}]}, bench=bench, live=True
    )
    recorded_hz = pd.read_csv(path)["frequency"].to_numpy()
    assert summary["streams"] == {"taped/732": {"received": 1199, "stored": 1199, "rejected": {}, "missed": 0}}
    for measurement, offset_hz in (("samples", 0), ("attacked", 0.25)):
        stored_hz = [row["frequency"] for row in influx.rows(f"SELECT frequency FROM {measurement}")]
        assert stored_hz == pytest.approx(recorded_hz + offset_hz, abs=5.001e-5)
    assert influx.rows("SELECT count(seen) FROM verdicts")[0]["count"] == 1199 - 19
    assert summary["detectors"]["load"]["misclassification"] is None


def test_garbage_and_an_unplugged_port_are_counted_and_survived(tmp_path):
    name, first, second = tmp_path / "by-id", Pty(), Pty()
    name.symlink_to(first.url)
    with LiveBench({"sources": {"outlet": {"kind": "fdr", "url": str(name), "time_offset": "11s"}}}, "run") as bench:
        until(lambda: bench.came_up("outlet"))
        first.write(b"8 2.71\x00" + frame(0) + frame(1)[:25] + frame(2) + b"\x01a b\x00" + frame(3) + frame(3))
        until(lambda: bench.received("outlet/732") == 4)
        name.unlink()
        first.close()
        until(lambda: "not_found" in bench.failures("outlet"))
        name.symlink_to(second.url)
        until(lambda: bench.came_up("outlet") == 2)
        second.write(frame(10))
        until(lambda: bench.received("outlet/732") == 5)
    second.close()
    streams = bench.summary["streams"]
    assert streams["outlet"]["rejected"] == {"garbage": 1, "torn": 1, "field_count": 1}
    assert (streams["outlet/732"]["stored"], streams["outlet/732"]["rejected"]) == (4, {"duplicate": 1})
    assert streams["outlet/732"]["missed"] >= 7
    assert bench.summary["links"] == {"outlet": {"disconnected": 1, "not_found": 1}}
    assert samples("run").device_ns[0] == START_NS + 11 * 10**9


def test_bad_payloads_retained_messages_and_a_broker_restart(broker):
    def publish(payload, *flags):
        command = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "fdr/a", "-m", payload]
        subprocess.run([*command, *flags], check=True)

    publish('{"frequency": 59}', "-r")
    with LiveBench({"sources": {"campus": {"kind": "mqtt", "url": broker.url, "payload": "json"}}}, "run") as bench:
        until(lambda: bench.came_up("campus"))
        for payload in ("{oops", '{"frequency": "high"}', '{"frequency": 60.01}'):
            publish(payload)
        until(lambda: bench.received("campus/a"))
        broker.stop()
        broker.start()
        until(lambda: bench.came_up("campus") == 2)
        publish('{"frequency": 60.02}')
        until(lambda: bench.received("campus/a") == 2)
    assert bench.summary["streams"]["campus"]["rejected"] == {"retained": 1, "bad_json": 1, "bad_number": 1}
    assert bench.summary["links"]["campus"]["disconnected"] == 1
    assert samples("run").clean[:, 0].tolist() == [60.01, 60.02]


def test_a_modbus_server_that_dies_and_returns():
    device, clock = PlantEmulation().device(np.random.default_rng(0)), WallClock()
    server = ModbusServer(device)
    device.begin(clock.now_ns())
    pacer = Pacer(device, clock, NEVER_NS)
    with LiveBench({"sources": {"grid": {"kind": "modbus", "map": "ninebus", "url": server.url}}}, "run") as bench:
        until(lambda: bench.received("grid") > 3)
        server.close()
        until(lambda: "unreachable" in bench.failures("grid"))
        time.sleep(0.3)
        before, server = bench.received("grid"), ModbusServer(device, port=server.port)
        until(lambda: bench.received("grid") > before + 3)
    pacer.stop()
    server.close()
    assert bench.summary["streams"]["grid"]["missed"] >= 2
    assert bench.summary["passed"]


def test_live_and_virtual_runs_hold_the_same_grid(play):
    fault = {"at": 1.23, "for": 0.6, "event": "corridor_fault", "corridor": "1-2"}
    bench = {"sources": {"grid": GRID}}
    live = samples(run_drill({"duration": 3, "timeline": [fault]}, bench=bench, live=True, out="live")["run"])
    virtual = samples(play(fault, bench=bench, duration=3)["run"])
    rows = np.searchsorted(virtual.clean[:, 0], live.clean[:, 0], sorter=(order := np.argsort(virtual.clean[:, 0])))
    assert len(live) >= 15 and "corridor_1-2" in live.truth
    assert np.array_equal(live.clean, virtual.clean[order[rows]])
    assert np.array_equal(live.truth, virtual.truth[order[rows]])


def test_without_mosquitto_and_ptys_the_emulators_still_run(monkeypatch):
    monkeypatch.setattr(own_broker, "find_mosquitto", lambda: None)
    monkeypatch.delattr("os.openpty")
    bench = {"sources": {"campus": {"kind": "mqtt", "emulate": {}}, "outlet": {"kind": "fdr", "emulate": {}}}}
    summary = run_drill(None, bench=bench, live=True, duration_s=1)
    assert balanced(summary)
    assert [account["stored"] for account in summary["streams"].values()] == [10, 10]
