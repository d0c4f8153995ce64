"""Real wires, with the test as the hardware."""

import socket
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fakes import Listener, Meter
from support import GRID, LiveBench, balanced, emulated, mosquitto, program, samples, shared, until, write_yaml

from gridbench.bench.api import run_drill
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.devices.pmu import EmulatedPmu
from gridbench.sim.servers import mqtt_broker as own_broker
from gridbench.sim.servers.modbus import ModbusServer
from gridbench.sim.servers.pmu import TcpPmuServer, UdpPmuServer
from gridbench.wire import fdr

TLS = "certfile cert.pem\nkeyfile key.pem\n"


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


def test_a_modbus_server_that_dies_and_returns():
    with emulated() as device:
        bank = RegisterBank(device)
        server = ModbusServer(bank)
        with LiveBench({"sources": {"grid": {"kind": "modbus", "map": "ninebus", "url": server.url}}}, "run") as bench:
            until(lambda: bench.received("grid") > 3)
            server.close()
            until(lambda: "unreachable" in bench.failures("grid"))
            time.sleep(0.3)
            before, server = bench.received("grid"), ModbusServer(bank, port=server.port)
            until(lambda: bench.received("grid") > before + 3)
    server.close()
    assert bench.summary["streams"]["grid"]["missed"] >= 2
    assert (bench.summary["passed"], bench.summary["problems"]) == (None, [])


def test_live_and_virtual_runs_hold_the_same_grid(play):
    fault = {"at": 1.23, "for": 0.6, "event": "corridor_fault", "corridor": "1-2"}
    bench = {"sources": {"grid": GRID}}
    live = samples(run_drill({"duration": 3, "timeline": [fault]}, bench=bench, live=True, out="live")["run"])
    virtual = samples(play(fault, bench=bench, duration=3)["run"])
    rows = np.searchsorted(virtual.clean[:, 0], live.clean[:, 0], sorter=(order := np.argsort(virtual.clean[:, 0])))
    assert len(live) >= 15
    assert "corridor_1-2" in live.truth
    assert np.array_equal(live.clean, virtual.clean[order[rows]])
    assert np.array_equal(live.truth, virtual.truth[order[rows]])


def test_without_mosquitto_and_ptys_the_emulators_still_run(monkeypatch):
    monkeypatch.setattr(own_broker, "find_mosquitto", lambda: None)
    monkeypatch.delattr("os.openpty")
    bench = {"sources": {"campus": {"kind": "mqtt", "emulate": {}}, "outlet": {"kind": "fdr", "emulate": {}}}}
    summary = run_drill(None, bench=bench, live=True, duration_s=1)
    assert balanced(summary)
    assert [account["stored"] for account in summary["streams"].values()] == [10, 10]


def test_many_fdrs_dial_in_to_one_port():
    port = own_broker.free_port()
    with LiveBench({"sources": {"net": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}}}, "run") as bench:
        until(lambda: bench.came_up("net"))
        links = [socket.create_connection(("127.0.0.1", port)) for _ in range(20)]
        for half in (slice(0, 30), slice(30, None)):
            for unit, link in enumerate(links):
                link.sendall(fdr.encode(unit, time.time_ns() // 10**11 * 10**11, (50 + unit / 100, 230, 1))[half])
        until(lambda: len(bench.run.ledger.streams) == 20)
    for link in links:
        link.close()
    block = samples("run")
    assert dict(zip(block.stream_names(), block.clean[:, 0], strict=True)) == {
        f"net/{n}": 50 + n / 100 for n in range(20)
    }


@pytest.mark.parametrize("serve", [TcpPmuServer, UdpPmuServer])
def test_a_pmu_at_30_hz_is_judged_at_the_detectors_rate_and_refused_by_another(serve):
    detectors = {"load": {"model": "load-change", "source": "pmu"}, "grid": {"model": "ninebus-plain", "source": "pmu"}}
    drill = {"timeline": [{"attack": "bias", "target": "pmu/732.frequency", "offset": 1}]}
    with (
        emulated({"plant": "outlet", "nominal_hz": 50}, 30) as device,
        closing(serve(EmulatedPmu(device, 4))) as server,
    ):
        sources = {"pmu": {"kind": "pmu", "url": server.url, "idcode": 4}}
        with LiveBench({"sources": sources, "detectors": detectors}, "run", drill) as bench:
            until(lambda: bench.received("pmu/732") > 90)
    block, scores = samples("run"), bench.summary["detectors"]
    assert block.clean[:, 0] == pytest.approx(50, abs=0.1)
    assert block.seen[-1, 0] == pytest.approx(51, abs=0.1)
    assert scores["load"]["windows"] == pytest.approx(len(block) / 3 - 19, abs=1.5)
    assert scores["grid"]["windows"] == 0
    assert "grid on pmu: refuses this stream: it needs omega1" in bench.summary["remarks"][0]


def make_certificate():
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    subprocess.run([program("openssl"), *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)


def test_a_broker_that_wants_a_client_certificate(tmp_path):
    make_certificate()
    with mosquitto(tmp_path, f"{TLS}cafile cert.pem\nrequire_certificate true\nallow_anonymous true") as broker:
        without = {"kind": "mqtt", "url": broker.url.replace("mqtt", "mqtts"), "ca_file": "cert.pem"}
        sources = {"without": without, "with": without | {"cert_file": "cert.pem", "key_file": "key.pem"}}
        with LiveBench({"sources": sources}, "run") as bench:
            until(lambda: bench.came_up("with") and bench.failures("without"))
    assert list(bench.summary["links"]) == ["without"]
    assert not bench.came_up("without")


def test_mqtt_with_tls_a_login_and_other_peoples_json(tmp_path, monkeypatch):
    make_certificate()
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", "passwords", "lab", "hush"], check=True)
    for name, value in {"GRIDBENCH_MQTT_USER": "lab", "GRIDBENCH_MQTT_PASSWORD": "hush", "WRONG_USER": "lab"}.items():
        monkeypatch.setenv(name, value)
    with mosquitto(tmp_path, f"{TLS}password_file passwords") as broker:
        mapping = {
            "stream": "meta.id",
            "time": "ts",
            "channels": {"frequency": {"path": "f.1", "unit": "Hz", "scale": 0.001}},
        }
        untrusting = {"kind": "mqtt", "url": broker.url.replace("mqtt", "mqtts"), "payload": "json", "mapping": mapping}
        good = untrusting | {"ca_file": "cert.pem"}
        sources = {"good": good, "untrusting": untrusting, "stranger": good | {"credentials": "WRONG"}}
        with LiveBench({"sources": sources}, "run") as bench:
            until(lambda: bench.came_up("good") and bench.failures("untrusting") and bench.failures("stranger"))
            send = f"-h 127.0.0.1 -p {broker.port} --cafile cert.pem -u lab -P hush -t fdr/x -m"
            payload = '{"meta": {"id": "m1"}, "ts": 1700000000500, "f": [0, 49950]}'
            subprocess.run([program("mosquitto_pub"), *send.split(), payload], check=True)
            until(lambda: bench.received("good/m1"))
    assert bench.summary["links"] == {"stranger": {"credentials": 1}, "untrusting": {"tls": 1}}
    assert (samples("run").clean[0, 0], samples("run").device_ns[0]) == (
        pytest.approx(49.95),
        1_700_000_000_500_000_000,
    )


def test_a_restarted_device_is_not_read_until_its_counter_moves():
    """As many do, it serves zeros while it starts. A counter that wraps to 0 later is a sample like any other."""
    layout = {"sequence": {"address": 0}, "points": {"v": {"address": 1}}}
    answered, restarting = [], threading.Event()

    def answer(_address, reply):
        if restarting.is_set():
            restarting.clear()
            meter.registers = {0: 0, 1: 0}
            raise ConnectionError
        answered.append(reply)
        return reply

    def await_polls():
        before = len(answered)
        until(lambda: len(answered) > before + 8)

    with Meter({0: 7, 1: 230}, alter=answer) as meter:
        source = {"kind": "modbus", "url": meter.url, "map": str(write_yaml(Path("map.yaml"), layout))}
        with LiveBench({"sources": {"dev": source}}, "run") as bench:
            until(lambda: bench.received("dev"))
            restarting.set()
            await_polls()
            for counter, value in ((65535, 231), (0, 232)):
                meter.registers = {0: counter, 1: value}
                await_polls()
    assert samples("run").clean[:, 0].tolist() == [230, 231, 232]


def test_a_stop_while_the_broker_is_answering_is_not_blamed_on_the_broker():
    def refuse_slowly(link):
        link.recv(1000)
        bench.stopping.set()
        time.sleep(0.3)
        link.sendall(b"\x20\x02\x00\x05")  # CONNACK: not authorised

    with Listener(refuse_slowly) as broker:
        source = {"kind": "mqtt", "url": broker.url.replace("tcp", "mqtt"), "qos": 0}
        bench = LiveBench({"sources": {"dev": source}}, "run")
        with bench:
            until(bench.stopping.is_set)
    assert bench.summary["links"] == {"dev": {"credentials": 1}}
