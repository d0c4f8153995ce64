"""The console, in a real browser, on live benches."""

import http.client
import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from consoles import BENCH, NAME, accepted, aim, choose, console, lead, marked, polls, press, start, stop_all
from support import GRID, GRIDBENCH, samples, until

from gridbench import run_drill
from gridbench.dashboards.console.server import TOKEN
from gridbench.reports.words import GOOD
from gridbench.sim.servers.mqtt_broker import free_port

GOOSE = {"sources": {"ied": {"kind": "goose", "emulate": {"plant": "ninebus"}}}}


def test_two_operators_share_the_attacks_and_a_size_changes_in_one_action(page):
    script = {"timeline": [{"at": 0.5, "for": 0.5, "attack": "freeze", "target": "outlet.voltage", "name": "scripted"}]}
    with console(page=page, drill=script) as bench:
        other = page.context.browser.new_page()
        other.goto(bench.address)
        until(lambda: lead(page, "plain") == (1, "good"))
        assert NAME in page.inner_text("#health")
        assert "#" not in page.url
        assert "SOP" in page.inner_text("#meaning")
        until(lambda: "end of scripted" in page.inner_text("#log"))
        assert NAME in page.inner_text("#attack-on")
        choose(page, "Bias", "q2")
        page.locator("#new-size [type=range]").fill("0.1")
        assert not any("bias" in entry.words for entry in bench.run.timeline.entries)
        start(page, "Bias", "q2", size=0.6)
        until(lambda: lead(page, "fault")[1] == "bad" and marked(page, "suspect") == ["gen2"])
        assert lead(page, "guarded") == (1, "good")
        assert marked(page, "attacked") == ["gen2"]

        page.reload()
        words = f"step 2: a bias of +0.6 pu on {NAME}.q2"
        until(
            lambda: all(
                words in one.inner_text(part) for one in (page, other) for part in ("#running", "#log", "#attacks")
            )
        )
        slider = other.locator("#running [type=range]")
        accepted(other, lambda: slider.fill("0.7"), lambda: page.input_value("#running [type=number]") == "0.7")
        start(page, "Drop", "p3")
        until(
            lambda: (
                other.locator("#running li").count() == 2
                and "p3" in [s.input_value() for s in other.locator("#traces select").all()]
            )
        )
        other.locator("#running button").first.click()
        until(lambda: "bias" not in page.inner_text("#running") and "loss" in page.inner_text("#running"))
        stop_all(page)

        page.select_option("#plant-controls [aria-label=Event]:visible", label="Bus 7, trips 5-7")
        press(page, "Inject", "a fault at bus 7")
        until(lambda: marked(page, "true") == ["5-7"] and page.inner_text("#grid-detected") == "network fault")
        assert marked(page, "detected") == []
        aim(page, "outlet/732")
        start(page, "Bias", "voltage", size=2)
        assert "+2 V" in page.inner_text("#running")
        assert page.locator("b:text-is('x')").count() == 0
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as("saved.yaml")
        other.close()
    block = samples("run", NAME)
    assert set((block.seen - block.clean)[:, 9].round(3)) == {0, 0.6, 0.7}
    saved = Path("saved.yaml").read_text()
    assert str(Path.cwd()) not in saved
    assert yaml.safe_load(saved)["timeline"][0]["name"] == "scripted"
    repeated = run_drill("saved.yaml", report=False)
    assert [step["words"] for step in repeated["steps"]] == [step["words"] for step in bench.summary["steps"]]
    block = samples(repeated["run"], NAME)
    assert repeated["passed"]
    assert set((block.seen - block.clean)[:, 9].round(3)) <= {0, 0.6, 0.7}
    assert bench.server.token.encode() not in b"".join(p.read_bytes() for p in Path("run").rglob("*") if p.is_file())


def test_the_demo_shows_when_it_is_paused_and_ends_with_its_result_and_its_report(page, monkeypatch):
    monkeypatch.setenv(TOKEN, "for-this-test")
    command = [*GRIDBENCH, "demo", "--duration", "14", "--out", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        page.set_viewport_size({"width": 1366, "height": 768})
        page.goto(next(line for line in demo.stdout if line.startswith("Console")).split()[1] + "#for-this-test")
        until(lambda: lead(page, "fault")[0] == 1)
        sizes = """all => all.filter((one) => one.offsetParent && !one.children.length)
            .map((one) => parseFloat(getComputedStyle(one).fontSize))"""
        assert min(page.eval_on_selector_all("body *", sizes)) >= 11
        assert all(name in page.inner_text("#score-legend") for name in ("plain", "guarded", "under attack"))
        is_cut = """all => all.some((one) => {
            one.textContent = one.previousSibling.textContent === "Verdict" ? "network fault" : one.textContent;
            return one.scrollWidth > one.clientWidth;
        })"""
        assert not page.eval_on_selector_all("#detectors dd", is_cut)
        page.set_viewport_size({"width": 820, "height": 1180})
        controls, cards = (page.locator(part).bounding_box() for part in ("#controls", "#detectors"))
        assert abs(controls["y"] - cards["y"]) < 5
        assert page.evaluate("document.body.scrollWidth") <= 820
        demo.send_signal(signal.SIGSTOP)
        try:
            page.click("#start")  # the page does not know yet, so this waits in the bench's socket
            until(lambda: re.search(r"No data for ([4-9]|\d\d+) s", page.inner_text("#notice")))
            page.click("button:text-is('Inject')")
            until(lambda: "nothing was sent" in page.inner_text("#problem"))
            until(lambda: "paused" in page.inner_text("#notice") and page.is_visible("#notice"))
            assert "grayscale" in page.eval_on_selector("#detectors", "one => getComputedStyle(one).filter")
        finally:
            demo.send_signal(signal.SIGCONT)
        demo.communicate(timeout=60)
    summary = json.loads(Path("demo/summary.json").read_text())
    assert not Path("demo/operator.yaml").exists()  # which any step from the console would have left
    page.wait_for_selector("#result")
    for name in ("plain", "fault", "guarded"):
        scores = summary["detectors"][name]
        assert lead(page, name)[0] == pytest.approx(scores["sop"], abs=0.0051)
        assert f"{scores['detected']} of {scores['events']}" in page.inner_text(f"[data-name={name}]")
    # A busy machine misses polls, and those count as wrong verdicts.
    assert (lead(page, "fault")[1] == "good") == (1 - summary["detectors"]["fault"]["misclassification"] >= GOOD)
    assert lead(page, "plain")[1] == "bad"
    assert "two sensors silenced" in page.inner_text("#log")
    with page.expect_popup() as report:
        page.click("#report")
    report.value.wait_for_selector(".drawing svg")
    assert report.value.inner_text("h1") == "demo"
    assert not page.is_visible("#notice")


def test_a_detector_says_when_its_readings_are_out_of_its_range(page):
    heavy = GRID | {"emulate": GRID["emulate"] | {"loading": 1.25}}
    with console(BENCH | {"sources": BENCH["sources"] | {NAME: heavy}}, page):
        until(lambda: "outside training range" in page.inner_text("[data-name=plain]"), 60)
        assert f"plain on {NAME}: its true readings have left the range" in page.inner_text("#troubles")
        assert "range" not in page.inner_text("[data-name=fault]")


def test_a_restart_is_announced_and_only_its_own_token_unlocks(page):
    address = str(free_port())
    with console("pressurizer", page, address=address):
        pass
    page.wait_for_selector("#result")
    with console("pressurizer", address=address, out="again") as bench:
        until(lambda: page.is_visible("#notice") and "restarted" in page.inner_text("#notice"))
        page.fill("#token", "guess")
        page.click("button:text-is('Unlock')")
        until(lambda: "token" in page.inner_text("#problem"))
        assert page.is_visible("#unlock")
        page.evaluate("address => (location.href = address)", bench.address)
        until(lambda: not page.is_visible("#unlock") and page.inner_text("#problem") == "")


@pytest.mark.parametrize(
    ("bench", "own", "unfit"),
    [
        ("ieee14", ["Hidden false data", "False data shaped like a load"], "against|sensor loss|Force"),
        ("pressurizer", ["Force reactor.spray"], "against|sensor loss|false data"),
        ("microgrid", ["Freeze", "Hidden false data"], "against|Unconstrained|shaped|Force"),
        (GOOSE, ["GOOSE replay", "GOOSE high stNum", "Set the quality to invalid"], "against|Force"),
        (BENCH, ["PGD against guarded", "Worst-case sensor loss for plain"], "false data|Force|against load"),
    ],
)
def test_every_attack_that_is_offered_works(page, bench, own, unfit):
    with console(bench, page) as live:
        offered = page.locator("#kind option").all_inner_texts()
        assert set(own) <= set(offered)
        assert not [kind for kind in offered if re.search(unfit, kind)]
        for kind in offered:
            start(page, kind)
            stop_all(page)
        assert page.is_visible("#scores") == bool(live.run.plan.equipment.detectors)
    assert len(live.summary["steps"]) == len(offered)
    assert not live.summary["problems"]


def test_a_detector_of_attacks_is_green_when_it_catches_them(page):
    with console("ieee14", page):
        until(lambda: "normal" in page.inner_text("[data-name=fdi]"))
        start(page, "Hidden false data", size=0.3)
        until(lambda: lead(page, "fdi")[0] > 90 and lead(page, "fdi")[1] == "good")
        assert lead(page, "residual")[0] < 20
        assert lead(page, "residual")[1] == "bad"
        assert marked(page, "attacked") == ["7-8", "bus7", "bus8"]
        assert "Caught" in page.inner_text("#meaning")


def test_it_says_when_the_pressure_leaves_its_band(page):
    plant = {"kind": "modbus", "emulate": {"plant": "pressurizer"}}
    drill = {"duration": 300, "timeline": [{"attack": "actuator", "target": "reactor.spray", "value": 100}]}
    block = samples(run_drill(drill, bench="pressurizer", report=False)["run"])
    leaves = int(np.argmax(block.truth == "out_of_band"))
    rows = [
        f"{at},{values[0]},{label}"
        for at, values, label in zip(range(40), block.clean[leaves - 3 :], block.truth[leaves - 3 :], strict=False)
    ]
    Path("leaving.csv").write_text("\n".join(["time,pressure (MPa),label", *rows]))
    with console({"sources": {"reactor": plant | {"emulate": {"recording": "leaving.csv"}}}}, page):
        until(lambda: "out of band" in page.inner_text("#health") and "now out_of_band" in page.inner_text("#log"))


def test_on_a_large_grid_a_sensor_or_a_zone_is_found_by_search_mouse_or_keys_and_the_guard_names_it(page):
    bench = {
        "sources": {
            "grid": {"kind": "modbus", "emulate": {"plant": "ieee39"}},
            "pmus": {"kind": "pmu", "emulate": {"plant": "ieee39", "buses": [25, 26]}},
        },
        "zones": {"east": ["grid.bus21", "grid.bus22"]},
        "detectors": {"physics": {"model": "estimator", "source": "grid", "guard": {"liars": 1}}},
    }

    def is_aimed_at(words):
        return until(lambda: page.inner_text("#attack-on") == f"Target: {words}")

    with console(bench, page):
        until(lambda: page.locator("#diagram .bus").count() == 39)
        choose(page, "Bias")
        is_aimed_at("grid.bus1_voltage")
        page.focus("#past-alarms")
        stops = []
        while "start" not in stops:
            page.keyboard.press("Tab")
            stops.append(page.evaluate("document.activeElement.id"))
            assert len(stops) <= 13

        page.locator("#channel-search").press_sequentially("16 ang")
        polls(page)
        assert page.locator("#channels button:visible").all_inner_texts() == ["bus16_angle"]
        page.click("#channels button:visible")
        is_aimed_at("grid.bus16_angle")

        page.click("[data-part=bus3]")
        is_aimed_at("grid.bus3_angle")
        page.select_option("#unit", "pu")
        page.focus("#diagram [tabindex='0']")
        page.keyboard.press("ArrowRight")
        polls(page)
        page.keyboard.press("Enter")
        is_aimed_at("grid.bus4_voltage")
        page.click("#presets button:text-is('-1')")
        start(page, "Bias")
        until(lambda: marked(page, "suspect") == ["bus4"] and page.inner_text("#grid-suspect") == "grid.bus4")
        stop_all(page)

        page.select_option("#pick-mode", "zone")
        page.click("[data-part=bus22]")
        is_aimed_at("grid.bus21_voltage, grid.bus22_voltage")
        start(page, "Bias")
        until(lambda: marked(page, "suspect") == ["bus21", "bus22"] and page.inner_text("#grid-suspect") == "east")
        stop_all(page)
        choose(page, "Freeze")
        is_aimed_at("east")

        page.select_option("#plant-controls [aria-label=Event]:visible", label="Open line 16-17, 6 s")
        press(page, "Inject", "line 16-17 opens")
        until(lambda: marked(page, "true") == ["16-17"])
        page.select_option("#grid-view", label="pmus")
        until(lambda: page.locator("#diagram .pickable").count() == 2 and page.is_hidden("#pick-mode"))
        page.click("[data-part=bus26]")
        until(lambda: "pmus/26" in page.inner_text("#attack-on"))
        start(page, "GPS spoofing")
        until(lambda: marked(page, "attacked") == ["bus26"])


def test_among_250_sensors_it_shows_the_blinded_one(page):
    bench = {
        "sources": {"campus": {"kind": "fdr", "emulate": {"unit_id": 1000, "units": 250}}},
        "detectors": {"load": {"model": "load-change", "source": "campus"}},
    }
    with console(bench, page):
        until(lambda: lead(page, "load")[1] == "good")
        assert page.locator("#stream option").all_inner_texts() == [f"campus/{unit}" for unit in range(1000, 1250)]
        page.fill("#target-search", "1237")
        until(lambda: "campus/1237" in page.inner_text("#attack-on"))
        start(page, "Drop", "frequency")
        until(lambda: lead(page, "load") == (0, "bad"))
        assert re.search(r"Worst stream\scampus/1237\s.*\s.*\sVerdict\sno verdict", page.inner_text("#detectors"))
        last_drawn = "one => one.data.at(-1).y.at(-1)"
        assert [page.eval_on_selector(chart, last_drawn) for chart in ("#lead-chart", "#wrong-chart")] == [0, 1]
        assert page.inner_text("#affected").split()[:4] == ["campus/1237", "load", "no", "verdict"]
        newest = "one => one.data.slice(1).map((line) => line.y.at(-1))"
        until(lambda: page.eval_on_selector("#traces .chart", newest) == [None, None])
        press(page, "Switch a load", "step 2")
        until(lambda: re.search(r"load alarms on campus/\d+ and \d+ more", page.inner_text("#log")))
        assert "the loss of campus/1237.frequency" in page.inner_text("#log")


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
        assert status(drop, "/api/start?run=an-earlier-one", **token) == 400
        assert (
            status(drop, "/api/start?clicked_at=-5", **token)
            == status(drop, "/api/start?clicked_at=nan", **token)
            == 400
        )
        assert status(drop | {"attack": "os:system"}, **token) == status([1], **token) == 400
        assert not bench.run.timeline.entries
        stalled = [socket.create_connection((host, port)) for _ in range(4)]
        for link in stalled:
            link.sendall(f"GET /plotly.min.js HTTP/1.1\r\nHost: {host}\r\n\r\n".encode() * 5)
        before = bench.received("outlet/732")
        until(lambda: bench.received("outlet/732") > before + 10, within_s=8)
        assert status(drop, **token) == 200
        assert status(drop, **token) == 400  # it is running
    for link in stalled:
        link.close()
    assert bench.summary["streams"]["outlet/732"]["missed"] == 0


def test_no_request_ends_a_run():
    bias = {"attack": "bias", "target": "outlet", "offset": 1}
    oddities = [1e308, -1e308, 1e-320, 10**400, [1], {"a": []}, None, True, "\ud800", "outlet[!\ud800]*", ""]
    with console() as bench:

        def status(path, body):
            link = http.client.HTTPConnection(*bench.server.server_address)
            link.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {bench.server.token}"})
            return link.getresponse().status

        assert status("/api/start", bias) == 200
        requests = [
            ("/api/stop", {"name": "none"}),
            ("/api/resize", {"name": "step 1", "size": 2}),
            ("/api/start", bias),
        ]
        requests += [("/api/start", {"event": "bus_fault", "bus": 7, "circuit": 1, "for": 1, "source": NAME})]
        requests += [("/api/start", {"attack": "silence", "against": "plain", "budget": 1, "for": 0.1})]
        answers = {status(path, body | {key: odd}) for path, body in requests for key in body for odd in oddities} | {
            status(path, odd) for path, _ in requests for odd in oddities
        }
        assert answers == {200, 400}
        assert status("/api/start", bias | {"offset": 1e308}) == 400
        assert status("/api/stop", {"name": ["step 1"]}) == 400
        seen = bench.received("outlet/732")
        until(lambda: bench.received("outlet/732") > seen + 3)
    assert Path("run/summary.json").exists()
