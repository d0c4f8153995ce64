import http.server
import threading
from pathlib import Path

import pytest
from support import GRID, cli, cli_json

from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.destination import Destination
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
