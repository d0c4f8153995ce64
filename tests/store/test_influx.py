import http.server
import threading
from pathlib import Path

import pytest
from grafana_queries import shown
from grids import CASES
from influx3 import influxdb_3
from support import GRID, cli, cli_json

from gridbench import replay
from gridbench.core.errors import ServiceFailed
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.destination import Destination
from gridbench.store.forwarder import Forwarder
from gridbench.store.influx import Influx


def test_a_run_made_during_an_outage_is_synced_later_and_only_once(play, influx):
    summary = play(bench={"sources": {"grid": GRID}, "influxdb": {"url": f"http://127.0.0.1:{free_port()}"}})
    assert summary["passed"]
    assert summary["influxdb"]["backlog"] >= 100
    assert "cannot reach" in summary["influxdb"]["error"]
    first, second = (cli_json("sync", summary["run"], "--url", influx.url) for _ in range(2))
    assert (first["sent"] >= 100, first["backlog"], second["sent"]) == (True, 0, 0)
    assert cli_json("sync", summary["run"], "--url", influx.url, "--again")["sent"] == first["sent"]
    assert influx.rows("SELECT count(p1) FROM samples")[0]["count"] == 100
    stored = b"".join(path.read_bytes() for path in Path(summary["run"]).rglob("*") if path.is_file())
    assert influx.password.encode() not in stored


def test_a_wrong_password_is_explained(play, influx, monkeypatch):
    monkeypatch.setenv("GRIDBENCH_INFLUX_PASSWORD", "wrong")
    assert "refused the login" in cli("sync", play(duration=1)["run"], "--url", influx.url, code=3).stderr


def test_refused_lines_are_counted_and_the_rest_is_stored(influx):
    client = Influx(Destination(url=influx.url))
    assert client.write(["m v=1.5 1"]) == 0
    assert client.write(["m v=2.5 2", 'm v="text" 3', "m v=4.5 4"]) == 1
    assert client.write(["m v=5.5 5", "no line at all", "m v=6.5 6"]) == 1
    assert [row["v"] for row in influx.rows("SELECT v FROM m")] == [1.5, 2.5, 4.5, 5.5, 6.5]


@pytest.mark.parametrize("status", [400, 422])
def test_a_server_that_stores_nothing_of_a_bad_batch(status, monkeypatch):
    """A stand-in for InfluxDB 2.x and 3.x, which behaves as their manuals say."""
    stored, logins = [], set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            lines = self.rfile.read(int(self.headers["Content-Length"])).decode().split("\n")
            logins.add(self.headers["Authorization"])
            stored.extend([] if "bad" in lines else lines)
            self.send_response(status if "bad" in lines else 204)
            self.end_headers()
            self.wfile.write(b'{"error": "parsing failed for write_lp endpoint"}' if "bad" in lines else b"")

    monkeypatch.setenv("GRIDBENCH_INFLUX_TOKEN", "token")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        refused = Influx(Destination(url=f"http://127.0.0.1:{server.server_port}")).write(["a", "b", "bad", "c", "d"])
        server.shutdown()
    assert (refused, stored, logins) == (1, ["a", "b", "c", "d"], {"Basic Z3JpZGJlbmNoOnRva2Vu"})


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, b"<html>The plain HTTP request was sent to HTTPS port</html>"),
        (422, b'{"error": "Adding a new database would exceed limit of 5 databases"}'),
        (413, b""),
    ],
)
def test_a_refusal_that_is_not_of_the_lines_is_an_outage(play, status, body):
    stored, refusing = [], [True]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            lines = self.rfile.read(int(self.headers["Content-Length"])).decode().split("\n")
            stored.extend([] if refusing else lines)
            self.send_response(status if refusing else 204)
            self.end_headers()
            self.wfile.write(body if refusing else b"")

    run = play(duration=2)["run"]
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = "sync", run, "--url", f"http://127.0.0.1:{server.server_port}"
        assert f"answered {status}" in cli(*command, code=3).stderr
        refusing.clear()
        assert cli_json(*command)["refused"] == 0
        server.shutdown()
    assert sum(line.startswith("samples,") for line in stored) == 20


def test_influxdb_3_refuses_lines_without_an_outage_and_limits_its_queries(influx):
    with influxdb_3(influx) as server:
        client = Influx(Destination(url=server.url))
        assert client.write(["m v=1.5 1", "no line at all", "m v=2.5 2"]) == 1
        query = 'SELECT v FROM "m" WHERE time >= 0ms AND time <= 1ms'
        assert len(client.query(query)[0]["values"]) == 2
        assert client.query(f"{query} AND \"detects\" != 'attacks'") == []
        with pytest.raises(ServiceFailed, match="Parquet"):
            client.query(query.replace("1ms", f"{4 * 86_400_000}ms"))


def recorded(name, channels, times_s=(0, 1, 2)):
    """Replay a recording whose channels read 0.5, 1.5 and so on. Returns its run's folder."""
    readings = ",".join(str(number + 0.5) for number in range(len(channels)))
    rows = [f"{1_790_000_000 + time_s},{readings}" for time_s in times_s]
    Path(f"{name}.csv").write_text("\n".join([",".join(["time", *channels]), *rows]))
    return Path(replay(f"{name}.csv", out=name, report=False)["run"])


def test_channels_that_a_table_of_influxdb_3_has_no_room_for_get_their_own(influx):
    widths = {"first": 300, "second": 300, "small": 5, "wide": 1000}
    with influxdb_3(influx) as server:
        for name, width in widths.items():
            folder = recorded(name, [f"{name}{number}" for number in range(width)])
            for again in (False, True):
                forwarder = Forwarder(folder, Destination(url=server.url), again)
                forwarder.sync()
                assert forwarder.refused == 0
            channel = f"{name}{width - 1}"
            board = shown(server, "sensors", 1_790_000_002, mode="replay", bench=f"replay-{name}", channel=channel)
            assert list(board["$channel"].values()) == [[width - 0.5] * 3]
        assert {"first0", "small0"} <= set(server.tables["samples"])
        assert sum(name.startswith("samples_") for name in server.tables) == 1 + 3


def test_the_516_channels_of_case118_reach_influxdb_3_under_attack(play, influx):
    bench = {"plants": {"town": {"case": str(CASES / "matpower/case118.m")}}}
    bench["sources"] = {"grid": {"kind": "modbus", "emulate": {"plant": "town"}}}
    summary = play({"at": 0, "for": 1, "attack": "bias", "target": "grid", "offset": 0.01}, bench=bench, duration=1)
    with influxdb_3(influx) as server:
        Forwarder(Path(summary["run"]), Destination(url=server.url)).sync()
        lines = shown(server, "sensors", mode="virtual")["$channel"]
    assert len(lines) == 2 * 516


def test_a_channel_may_have_the_name_of_a_tag(influx):
    with influxdb_3(influx) as server:
        Forwarder(recorded("pump", ["mode", "mode_", "bench"]), Destination(url=server.url)).sync()
    (row, *_) = influx.rows("SELECT * FROM samples WHERE mode = 'replay'")
    assert [row[name] for name in ("bench", "mode__", "mode_", "bench_")] == ["replay-pump", 0.5, 1.5, 2.5]


def test_channels_outlive_the_retention_of_a_runs_beginning(influx):
    Forwarder(recorded("long", ["power"], range(0, 7200, 60)), Destination(url=influx.url)).sync()
    influx.query("DELETE WHERE time < 1790003600s")
    assert list(shown(influx, "sensors", 1_790_007_140, mode="replay")["$channel"].values()) == [[0.5] * 6]
