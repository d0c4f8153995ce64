"""The console at a person's speed: each action is spread over several of the page's polls."""

import base64
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from consoles import accepted, choose, console, polls, press, start
from support import GRID, ROOT, samples, until

from gridbench import run_drill
from gridbench.bench.running.control import ControlQueue
from gridbench.core.errors import BadInput
from gridbench.dashboards.console import feed, recent
from gridbench.dashboards.console.whole_run import MOST_BINS, BinnedMaxima
from gridbench.sim.servers.mqtt_broker import free_port

OUTLET = {"kind": "fdr", "emulate": {}}
NEW_SIZE, RUNNING_SIZE = "#new-size [type=number]", "#running [type=number]"


def type_slowly(page, field, text):
    page.click(field)
    page.keyboard.press("Control+a")
    for key in text:
        page.keyboard.press(key)
        polls(page, 1)


def test_the_form_and_a_size_stay_under_the_hand_and_the_end_shows_every_channel_of_the_whole_run(page, monkeypatch):
    for module in (feed, recent):
        monkeypatch.setattr(module, "SHOWN_S", 2)  # so that a short run is longer than the live charts

    def form():
        return page.inner_text("#attack-on"), page.input_value(NEW_SIZE), page.locator("#start").bounding_box()

    def sizes():
        return [entry.step.offset for entry in bench.run.timeline.entries if entry.step.attack == "bias"]

    with console({"sources": {"grid": GRID, "outlet": OUTLET}}, page) as bench:
        choose(page, "Bias", "q2")
        type_slowly(page, NEW_SIZE, "0.35")
        page.click("#channels button:text-is('p1')")
        page.mouse.move(0, 0)
        before = form()
        assert before[:2] == ("Target: grid.p1, grid.q2", "0.35")
        stop_other = bench.start_attack(attack="freeze", target="outlet")
        until(lambda: page.input_value("#stream") == "outlet/732")
        polls(page)
        assert form() == before
        stop_other()
        until(lambda: page.locator("#running li").count() == 0)

        assert accepted(page, lambda: page.dblclick("#start", delay=150), sizes) == ""
        polls(page)
        assert (sizes(), page.text_content("#problem")) == ([0.35], "")
        assert "already running" in accepted(page, lambda: page.click("#start"), lambda: False)

        def retype():
            type_slowly(page, RUNNING_SIZE, "0.45")
            assert (page.input_value(RUNNING_SIZE), sizes()) == ("0.45", [0.35])
            page.keyboard.press("Enter")

        assert accepted(page, retype, lambda: sizes() == [0.35, 0.45]) == ""
        until(lambda: "+0.45" in page.inner_text("#running"))

        def drag():
            box, passed = page.locator("#running [type=range]").bounding_box(), []
            page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + box["height"] / 2)
            page.mouse.down()
            for share in (0.6, 0.3):
                page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
                polls(page)
                passed.append(float(page.input_value(RUNNING_SIZE)))
            assert passed[0] > 0.2 > -0.2 > passed[1]
            assert len(sizes()) == 2
            page.mouse.up()

        assert accepted(page, drag, lambda: len(sizes()) == 3) == ""
        dragged_to = sizes()[2]
        assert dragged_to < -0.2
        page.fill(RUNNING_SIZE, "")
        page.keyboard.press("Enter")
        until(lambda: page.input_value(RUNNING_SIZE) == str(dragged_to))
        assert "as a number" in page.inner_text("#problem")

    page.wait_for_selector("#result")  # the server has gone
    for stream, source, channel in (
        ("grid", "grid", "p3"),
        ("grid", "grid", "q2"),
        ("outlet/732", "outlet", "voltage"),
    ):
        page.select_option("#stream", stream)
        page.locator("#traces select").first.select_option(channel)
        lines = page.eval_on_selector("#traces .chart", "one => one.data.map((line) => [line.x, line.y])")
        (times_s, under_attack), (_, attacked), (_, untouched) = np.array(lines, float)
        block = samples("run", source)
        column = block.group.channel_names.index(channel)
        clean = np.fmax(under_attack, untouched)
        assert [np.nanmin(clean), np.nanmax(clean)] == pytest.approx(np.sort(block.clean[:, column])[[0, -1]])
        first_s, last_s = (block.time_ns[[0, -1]] - bench.run.origin_ns) / 1e9
        assert [times_s[0], times_s[-1]] == pytest.approx([first_s, last_s], abs=0.5)
        if channel == "q2":
            assert np.nanmax(attacked) == pytest.approx(block.seen[:, column].max())


def test_stop_drops_a_size_that_was_typed_and_not_entered(page):
    with console({"sources": {"grid": GRID}}, page) as bench:
        start(page, "Bias", "q2", size=0.1)
        type_slowly(page, RUNNING_SIZE, "5")
        page.click("#running button", delay=200)
        until(lambda: page.locator("#running li").count() == 0)
        polls(page)
        assert [entry.step.offset for entry in bench.run.timeline.entries] == [0.1]


def test_an_attack_that_was_given_up_says_so_and_earns_no_green_figure(page):
    Path("stuck.py").write_text(
        "import time\nfrom gridbench import Attack\n"
        "class Stuck(Attack):\n    def propose(self, view):\n        time.sleep(3600)\n"
    )
    with console("ninebus", page, {"timeline": [{"attack": "stuck:Stuck", "target": "grid.q2"}]}):
        until(lambda: "Given up: it held the samples up" in page.inner_text("#running"))
        assert page.inner_text("#attacks").startswith("Given up: step 1")
        until(lambda: "not tested" in page.inner_text("[data-name=fault]"))
        until(lambda: "Error rate\n0%" in page.inner_text("[data-name=fault]"))
        assert page.locator(".lead.good").count() == 0
        assert page.eval_on_selector("#lead-chart", "one => one.data.at(-1).y.at(-1)") != 1
    page.wait_for_selector("#result")
    assert page.inner_text("#verdict") == "Failed"
    assert page.locator(".lead.good").count() == 0


def test_the_first_event_of_the_microgrid_makes_an_external_relay_shed_load(page):
    folder, port = ROOT / "examples" / "relay", free_port()
    bench = yaml.safe_load((folder / "bench.yaml").read_text().replace("1502", str(port)))
    bench["detectors"]["relay"]["launch_in"] = str(folder)
    del bench["detectors"]["relay"]["should_alarm"]["within"]  # a busy machine would make it late
    with console(bench, page):
        until(lambda: "Accuracy" in page.inner_text("#detectors") and "external device" in page.inner_text(".about"))
        assert page.inner_text("#attack-on") == "Target: grid.bus5_frequency"
        assert page.locator("#traces select").first.input_value() == "bus5_frequency"
        press(page, "Inject", "the generator at bus 4 trips")
        until(lambda: "relay alarms" in page.inner_text("#log") and "wrote" in page.inner_text("#log"))
    page.wait_for_selector("#result")
    assert "Trips in time" in page.inner_text("#detectors")


def test_an_actuator_is_held_to_its_range_in_a_drill_and_in_the_console(page):
    for value in (-1, 500):
        step = {"attack": "actuator", "target": "reactor.spray", "value": value}
        with pytest.raises(BadInput, match="from 0 to 100 %"):
            run_drill({"duration": 1, "timeline": [step]}, bench="pressurizer", report=False)
    with console("pressurizer", page) as bench:
        choose(page, "Force reactor.spray")
        page.fill(NEW_SIZE, "500")
        assert "from 0 to 100 %" in accepted(page, lambda: page.click("#start"), lambda: False)
        start(page, "Force reactor.spray", size=60)

        def overdrive():
            page.fill(RUNNING_SIZE, "500")
            page.keyboard.press("Enter")

        assert "from 0 to 100 %" in accepted(page, overdrive, lambda: False)
        until(lambda: page.input_value(RUNNING_SIZE) == "60")
    assert [step["words"] for step in bench.summary["steps"]] == ["reactor.spray forced to 60"]


def test_a_request_is_not_served_after_its_time_even_if_its_sender_has_not_woken():
    done = []

    def pause_and_serve():
        time.sleep(0.02)
        control.serve()

    control = ControlQueue(wake=pause_and_serve)
    with pytest.raises(BadInput, match="nothing was done"):
        control.ask(lambda: done.append(True), within_s=0.01)
    assert not done


def test_a_long_run_is_kept_in_few_bins_without_losing_a_spike_or_a_late_stream():
    bins = BinnedMaxima(0.1, columns=1)
    for hour in range(24):
        at_s = 3600 * hour + np.arange(3600.0)
        bins.add(at_s, np.full(3600, hour // 12), np.where(at_s == 50_000, 7.0, 0)[:, None])
    packed = bins.as_json()
    maxima = np.frombuffer(base64.b64decode(packed["maxima"]), "<f4").reshape(packed["shape"])[:, :, 0]
    assert MOST_BINS / 2 <= maxima.shape[1] <= MOST_BINS
    assert np.argwhere(maxima == 7).tolist() == [[1, 50_000 // packed["bin_s"]]]
    assert np.isnan(maxima[1, 0])
