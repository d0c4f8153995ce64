import http.client
import json
import socket
from contextlib import contextmanager
from pathlib import Path

from support import GRID, LiveBench, until

from gridbench import run_drill
from gridbench.dashboards.console.server import ConsoleServer

NAME = '<b>x</b>", y'
BENCH = {
    "sources": {NAME: GRID, "outlet": {"kind": "fdr", "emulate": {}}},
    "detectors": {
        "plain": {"model": "ninebus-plain", "source": NAME},
        "fault": {"model": "ninebus-hardened", "source": NAME},
    },
}


@contextmanager
def console():
    said = []
    with (
        ConsoleServer("0", said.append) as server,
        LiveBench(BENCH, "run", observers=[server]) as bench,
    ):
        bench.server, bench.address = server, until(lambda: said)[0].split()[1]
        yield bench


def test_an_operator_attacks_from_the_console_and_saves_the_drill(page):
    def sop(name):
        text = page.evaluate("name => document.querySelector(`[data-name=${name}] .sop`)?.textContent", name)
        return float(text) if text and text[0].isdigit() else float("nan")

    with console() as bench:
        page.goto(bench.address)
        until(lambda: sop("plain") == 1)
        assert NAME in page.inner_text("#health") and page.input_value("#stream") == NAME and "#" not in page.url
        page.click("#start")
        until(lambda: sop("plain") < 0.6)
        assert sop("fault") > 0.95 and NAME in page.inner_text("#attacks") and NAME in page.inner_text("#log")
        page.locator("#size").fill("0.5")
        until(lambda: "probability=0.5" in (text := page.inner_text("#attacks")) and ";" not in text)
        page.click("#stop")
        until(lambda: sop("plain") == 1)
        page.click("button:text-is('Switch a load')")
        page.click("button:text-is('Inject')")
        until(lambda: page.inner_text("#grid-said") == page.inner_text("#grid-true") == "corridor 1-2")
        assert page.locator("#grid .on").count() == 2 and page.locator(".chart .scatterlayer path").count() >= 5
        assert page.locator("b:text-is('x')").count() == 0 and page.inner_text("#problem") == ""
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as("saved.yaml")
    until(lambda: "ended" in page.inner_text("#attacks"))
    repeated = run_drill("saved.yaml", report=False)
    assert [step["text"] for step in repeated["steps"]] == [step["text"] for step in bench.summary["steps"]]
    assert repeated["steps"][0]["detectors"]["plain"]["sop"] < 0.6 and repeated["detectors"]["fault"]["detected"] == 1
    assert bench.server.token.encode() not in b"".join(p.read_bytes() for p in Path("run").rglob("*") if p.is_file())


def test_controls_need_the_token_and_the_own_origin_and_a_stalled_browser_stalls_nothing():
    with console() as bench:
        host, port = bench.server.server_address

        def status(body=None, path="/api/start", **headers):
            link = http.client.HTTPConnection(host, port)
            link.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
            return link.getresponse().status

        drop, token = {"attack": "drop", "target": "outlet"}, {"Authorization": f"Bearer {bench.server.token}"}
        assert host == "127.0.0.1"
        assert status(drop) == status(drop, Authorization="Bearer guess") == 401
        assert status(drop, Origin="http://other.example", **token) == 403
        assert status(path="/api/state", Host=f"other.example:{port}") == 403
        assert status(path="/../server.py") == 404
        assert status(drop | {"attack": "os:system"}, **token) == status([1], **token) == 400
        assert not bench.run.timeline.entries
        stalled = [socket.create_connection((host, port)) for _ in range(4)]
        for link in stalled:
            link.sendall(f"GET /plotly.min.js HTTP/1.1\r\nHost: {host}\r\n\r\n".encode() * 5)
        before = bench.received("outlet/732")
        until(lambda: bench.received("outlet/732") > before + 10, within_s=8)
        assert status(drop, **token) == 200
    for link in stalled:
        link.close()
    assert bench.summary["streams"]["outlet/732"]["missed"] == 0
