"""No Grafana runs here. Its queries are expanded as its manual says, and run on a real InfluxDB."""

import http.server
import json
import os
import threading
import time

import pytest
from grafana_queries import BOARDS, firing, shown
from support import GRID, ROOT, LiveBench, cli, wrapped_hardened

from gridbench import run_drill
from gridbench.dashboards.grafana.files import generated
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import Pty
from gridbench.wire import fdr

NAME = '<b>x</b>", y'


def test_the_generated_files_are_not_stale():
    assert {name: (ROOT / name).read_text() for name in generated()} == generated(), "run `make dashboards`"
    assert len(BOARDS) == 4


def test_every_query_returns_rows_that_agree_with_the_summary(influx):
    line = Pty()
    sources = {NAME: GRID, "outlet": {"kind": "fdr", "url": line.url}}
    detectors = {
        "plain": {"model": "ninebus-plain", "source": NAME},
        "fault": {"model": "ninebus-hardened", "source": NAME},
    }
    detectors["fault"]["certify"] = {"losses": 1, "change": 0.01}
    detectors["monitor"] = {"model": "ninebus-monitor", "source": NAME}
    detectors["guarded"] = {"model": "ninebus-hardened", "source": NAME, "guard": {"liars": 1}}
    detectors["score"] = {
        "model": wrapped_hardened(
            "s", "return windows[:, -1, 0]", output="score", threshold=9, classes=["normal", "x"]
        ),
        "source": NAME,
    }
    sources["meters"] = {"kind": "modbus", "emulate": {"plant": "ieee14"}}
    detectors["residual"] = {"model": "ieee14-residual", "source": "meters"}
    timeline = [
        {"at": 1.5, "for": 1.5, "event": "corridor_fault", "corridor": "2-3"},
        {"at": 2, "for": 1, "attack": "drop", "target": f"{NAME}.q*"},
        {"at": 2.5, "for": 1, "attack": "noise", "target": [NAME, "outlet"], "scale": 0.01},
        {"at": 2.2, "for": 1, "attack": "bias", "target": "meters", "offset": 1},
    ]
    run_drill({"duration": 3}, bench="ninebus", influxdb=influx.url, report=False)  # another run, which must stay out
    time.sleep(1)
    bench = {"sources": sources, "detectors": detectors, "influxdb": {"url": influx.url}}
    with LiveBench(bench, "run", {"duration": 5, "timeline": timeline}) as live:
        while not live.summary:
            line.write(b"noise" + fdr.encode(7, time.time_ns() // 10**8 * 10**8, (60, 120, 1)))
            time.sleep(0.1)
    line.close()
    answers = {}
    for name, board in BOARDS.items():
        own = shown(influx, name, since_s=60, **({} if name == "drills" else {"bench": live.run.plan.bench_name}))
        answers |= own
        for panel in board["panels"]:
            assert own[panel["title"]] or panel["title"] in ("Bench", "Silent now", "Streams in alarm"), panel["title"]
            for target in panel["targets"]:
                assert target["rawQuery"], target
                assert "$__interval" not in target["query"] or not target["query"].endswith("fill(none)")
    assert len(answers["Certified verdicts"]) == 4
    assert {f"{NAME} mean_q2 clean", "meters mean_inj7 attacked", "outlet/7 mean_frequency attacked"} <= set(
        answers["$channel"]
    )
    assert list(shown(influx, "live-robustness", stream=NAME, bench="bench")["SOP under attack"]) == [
        "fault",
        "guarded",
        "plain",
        "score",
    ]
    scores = {name: live.summary["detectors"][name] for name in ("plain", "fault", "guarded", "score", "residual")}
    assert scores["plain"]["sop"] < 1
    for title, metric in (
        ("SOP under attack", "sop"),
        ("Misclassification, attacked", "misclassification"),
        ("Misclassification, clean", "misclassification_clean"),
    ):
        assert answers[title] == pytest.approx(
            {d: s[metric] for d, s in scores.items() if (d, metric) != ("residual", "sop")}
        )
    (ours,) = [row for row in answers["Runs"] if (row["run"], row["detector"]) == (live.run.id, "plain")]
    assert (ours["sop"], ours["passed"], ours["to_ms"] - ours["from_ms"]) == (scores["plain"]["sop"], 1, 5000)
    assert [row["end_ms"] - row["time"] // 10**6 for row in answers["Attacks"]] == [1000] * 3
    assert answers["Attacks"][0]["title"] == f"step 2: the loss of {NAME}.q*"
    assert answers["Events"]
    assert answers["Attacks caught"] == {"residual": scores["residual"]["caught"]}
    alerts = firing(influx)
    assert scores["residual"]["sop"] == 0
    assert {one["detector"] for one in alerts["Low SOP"]} == {
        name for name, own in scores.items() if own["sop"] < 0.8 and name != "residual"
    }
    assert {one["detector"] for one in alerts["High misclassification"]} == {
        name for name, own in scores.items() if own["misclassification"] > 0.1
    }
    assert {"plain", "monitor"} <= {one["detector"] for one in alerts["Alarm"]}
    # All three attacks began before this range, and two are still under way.
    assert len(shown(influx, "sensors", live.run.origin_ns / 1e9 + 4.1, since_s=1, bench="bench")["Attacks"]) == 2
    assert BOARDS["sensors"]["annotations"]["list"][0]["target"]["timeEndColumn"] == "events.end_ms"


class Grafana(http.server.BaseHTTPRequestHandler):
    """A stand-in that keeps what it is given, and refuses a second copy, as Grafana's HTTP API does."""

    def do_GET(self):
        things, path = self.server.things, self.path.removeprefix("/grafana/api")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = 200, {"message": "ok", "database": "ok", "url": "/grafana/d/x"}
        if not self.path.startswith("/grafana/api"):
            status = 404
        elif path != "/health" and self.headers["Authorization"] != "Bearer right":
            status = 401
        elif self.command == "PUT" and things.get(path, {}).get("readOnly"):
            status, answer = 403, {"message": "Cannot update read-only data source"}
        elif path == "/dashboards/db":
            things[body["dashboard"]["uid"]] = body
        elif self.command == "POST":
            path = f"{path}{'/uid' * (path == '/datasources')}/{body['uid']}"
            status, things[path] = 409 if path in things else 200, body
        elif "/rule-groups/" not in path and not path.endswith("/health"):
            status = 200 if path in things else 404
            things.update({path: body} if self.command == "PUT" and status == 200 else {})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_PUT = do_GET


def test_push_can_be_repeated_and_explains_what_is_wrong():
    with http.server.HTTPServer(("127.0.0.1", 0), Grafana) as server:
        server.things = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"

        def push(url=f"{root}/grafana", token="right", *more, code=0):
            secrets = {"GRIDBENCH_GRAFANA_TOKEN": token, "GRIDBENCH_INFLUX_PASSWORD": "hush"}
            return cli("grafana", "push", "--url", url, *more, code=code, env=os.environ | secrets)

        push()
        assert len(server.things) == 1 + 1 + 4 + 6
        again = push(f"{root}/grafana/", "right", "--database", "lab")
        source = server.things["/datasources/uid/gridbench-influx"]
        assert (len(server.things), source["jsonData"]["dbName"], source["secureJsonData"]) == (
            12,
            "lab",
            {"password": "hush"},
        )
        assert "hush" not in again.stdout + again.stderr
        source["readOnly"] = True
        refusal = push(code=3).stderr
        assert "Cannot update read-only data source" in refusal
        assert "token" not in refusal
        assert "refused the token" in push(token="wrong", code=3).stderr
        assert "does not answer as Grafana" in push(root, code=3).stderr
        assert "cannot reach" in push(f"http://127.0.0.1:{free_port()}", code=3).stderr
        assert "GRIDBENCH_GRAFANA_TOKEN" in push(token="", code=2).stderr
        server.shutdown()
