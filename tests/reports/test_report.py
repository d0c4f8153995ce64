"""Reports, as a real browser renders them."""

import csv
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from printed import opened
from support import GRID, ROOT, LiveBench, cli_json, shared, until, write_yaml

import gridbench
from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.guest_drills import shadow_of
from gridbench.campaigns.campaign import Campaign
from gridbench.core.settings import Document
from gridbench.reports.words import beside_its_limits
from gridbench.scoring.summary import Finding
from gridbench.store.reader import StoredRun

NAME = '<b>x</b>", $y$'
FAULT = {"event": "corridor_fault", "corridor": "1-2"}


def titles(figure):
    return figure.locator("text.title").all_text_contents()


def ticks(figure):
    return figure.locator("text.tick").all_text_contents()


def figures_of(page, detector):
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("#detectors tr").all()]
    return {row[0]: row[rows[0].index(detector)] for row in rows[1:]}


def assert_fits_a_phone_and_a4(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_timeout(100)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    heights = """all => all.filter((one) => one.textContent.trim() && !one.closest('.one-line'))
        .map((one) => one.getBoundingClientRect().height)"""
    assert min(page.eval_on_selector_all("svg text", heights), default=10) >= 9.5
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert (
        max(page.eval_on_selector_all("td, th, svg", "all => all.map((one) => one.getBoundingClientRect().right)"))
        <= 689
    )
    assert page.evaluate("getComputedStyle(document.body).printColorAdjust") == "exact"
    assert page.pdf(format="A4").startswith(b"%PDF")


def test_the_report_opens_offline_and_agrees_with_the_summary(page):
    bench = {"sources": {NAME: GRID}, "detectors": {"<i>d": {"model": "ninebus-plain", "source": NAME}}}
    timeline = [
        {"at": 2, "for": 3, **FAULT},
        {"at": 1, "for": 6, "attack": "drop", "target": NAME, "name": "</script><script>throw 1</script>"},
    ]
    drill = {"duration": 10, "timeline": timeline, "expect": [{"detector": "<i>d", "metric": "sop", "min": 0.9}]}
    summary = gridbench.run_drill(drill, bench=bench)
    scores, shown = summary["detectors"]["<i>d"], figures_of(opened(page, summary), "<i>d")
    assert page.inner_text("#verdict") == "Failed"
    assert (shown["SOP"], shown["Wrong, attacked"]) == (f"{scores['sop']:.3f}", f"{scores['misclassification']:.1%}")
    assert (shown["Events missed"], shown["Verdicts given"]) == ("1", f"{scores['availability']:.1%}")
    whole = next(csv.DictReader(unquote(page.get_attribute("a.save", "href").partition(",")[2]).splitlines()))
    assert float(whole["sop"]) == scores["sop"]
    assert int(whole["windows"]) == scores["windows"]
    assert page.locator("#ledger td").all_inner_texts()[:3] == [NAME, "100", "100"]
    assert page.locator("b:text-is('x'), i:not([class])").count() == 0
    assert "missed" in page.inner_text(".episodes")
    clean, attacked = (
        [int(n) for n in table.locator("td").all_inner_texts()] for table in page.locator(".confusion").all()
    )
    assert sum(clean) == sum(attacked) == 91
    assert attacked[-1] == 30
    with page.expect_download() as download:
        page.locator("button.save").first.click()
    assert "Seconds into the run" in Path(download.value.path()).read_text()
    Path("elsewhere").mkdir()
    again = cli_json(*shlex.split(page.inner_text("#command"))[1:], code=1, cwd="elsewhere")
    assert again["detectors"] == summary["detectors"]


def test_a_brief_failure_in_a_long_drill_has_a_close_up_and_is_not_averaged_away(page):
    timeline = [
        {"at": 400, "for": 2, "event": "corridor_fault", "corridor": "3-1"},
        {"at": 399, "for": 4, "attack": "drop", "target": "grid", "name": "blackout"},
        {"at": 500, "for": 32, **FAULT},
        {
            "at": 502,
            "for": 30,
            "attack": "iterated",
            "against": "fault",
            "goal": "misname",
            "budget": 2,
            "target": "grid.q*",
        },
    ]
    expect = [
        {"detector": "fault", "metric": metric, **limit}
        for metric, limit in (("missed_events", {"max": 0}), ("availability", {"min": 1}))
    ]
    opened(page, gridbench.run_drill({"bench": "ninebus", "duration": 600, "timeline": timeline, "expect": expect}))
    links = [link.get_attribute("href") for link in page.locator("#expectations a").all()]
    assert len(links) == 2
    assert all(395 <= float(ticks(page.locator(link))[0]) <= 399 for link in links)
    assert titles(page.locator(links[0]))[1:5] == [
        "blackout: the loss of grid", "Truth", "Verdict on the clean twin", "Verdict on the attacked twin",
    ]  # fmt: skip
    assert titles(page.locator(links[0]))[0].startswith("step 1: a fault")
    assert page.locator(f"{links[0]} path.plant").count() == 1
    assert page.locator(f"{links[0]} .one-line .true").count() == 2
    section = page.locator("section.detector").first
    assert float(section.locator("path.lead").get_attribute("data-low")) == 0
    assert "Alarms" in titles(section)
    wrong = section.locator(".episodes td.bad a", has_text="the wrong class")
    assert re.search(r"for (29|30)\.\d s", wrong.inner_text())
    wrong.click()
    page.wait_for_selector(":target .drawing svg")
    assert next(title for title in titles(page.locator(":target")) if title.startswith("grid.")).startswith("grid.q")
    drawing = section.locator(".drawing")
    drawing.scroll_into_view_if_needed()
    box = drawing.bounding_box()
    for at_s, button in ((390, page.mouse.down), (410, page.mouse.up)):
        page.mouse.move(box["x"] + 62 + (box["width"] - 74) * at_s / 600, box["y"] + 60)
        button()
    assert all(388 <= float(tick) <= 412 for figure in (section, page.locator("#sensors")) for tick in ticks(figure))
    assert_fits_a_phone_and_a4(page)


def test_a_detector_of_attacks_is_green_for_what_it_caught(page):
    step = {"at": 10, "attack": "hidden", "target": "grid", "size": 0.3}
    summary = gridbench.run_drill({"bench": "ieee14", "duration": 30, "timeline": [step]})
    caught = {name: scores["caught"] for name, scores in summary["detectors"].items()}
    assert caught["fdi"] > 0.95
    assert caught["residual"] < 0.1
    assert figures_of(opened(page, summary), "fdi")["Caught"] == f"caught {caught['fdi']:.1%}"
    assert [one.get_attribute("class") for one in page.locator("#detectors td span").all()] == ["good", "bad"]
    assert_fits_a_phone_and_a4(page)


@pytest.mark.parametrize(
    ("bench", "event", "part"),
    [
        ("ieee39", {"event": "line_trip", "line": "16-17"}, "16-17"),
        ("microgrid", {"event": "bus_fault", "bus": 2}, "bus2"),
    ],
)
def test_a_close_up_shows_where_on_the_grid(page, bench, event, part):
    Path("blind.py").write_text("def predict(windows):\n    return [0] * len(windows)\n")
    card = {"callable": "blind:predict", "classes": ["normal", "event"], "truth": {"*": "event"}}
    card["channels"] = {"bus3_voltage": "pu", "bus7_angle": "rad"}
    detectors = {"blind": {"model": str(write_yaml(Path("blind.yaml"), card)), "source": "grid"}}
    timeline = [{"at": 4, **event}, {"at": 3, "attack": "freeze", "target": "grid.bus3"}]
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": bench}}}
    opened(
        page,
        gridbench.run_drill({"duration": 8, "timeline": timeline}, bench={"sources": sources, "detectors": detectors}),
    )
    parts = [page.get_attribute(f"#close-up-1 .one-line .{mark}", "data-part") for mark in ("true", "attacked")]
    assert titles(page.locator("#close-up-1"))[2:4] == ["Truth", "The right verdict"]
    assert parts == [part, "bus3"]
    assert titles(page.locator("#close-up-1"))[6].startswith("grid.bus3_")
    assert "grid.bus7_angle (rad)" in titles(page.locator("#close-up-1"))
    assert "more channels are left out" in page.inner_text("#close-up-1")
    assert "These are 12 of its" in page.inner_text("#sensors")
    assert_fits_a_phone_and_a4(page)


def test_an_actuator_attack_is_shaded_and_named_and_a_limit_leads_to_the_extreme(page):
    step = {"at": 20, "for": 200, "attack": "actuator", "target": "reactor.spray", "value": 100}
    expect = [{"channel": "reactor.pressure", "metric": "lowest", "min": 15}]
    summary = gridbench.run_drill({"bench": "pressurizer", "duration": 400, "timeline": [step], "expect": expect})
    sensors = opened(page, summary).locator("#sensors")
    assert titles(sensors)[:2] == ["step 1: reactor.spray forced to 100", "Truth"]
    assert "out_of_band" in sensors.text_content()
    assert sensors.locator("path.band").first.get_attribute("d")
    assert re.search(r"pressure reads 1[\d.]+ MPa, at 2[12]\d", page.inner_text("#close-up-1"))
    assert_fits_a_phone_and_a4(page)


def test_an_angles_error_is_drawn_as_it_is(page):
    bench = {"sources": {"outlet": {"kind": "fdr", "emulate": {}}}}
    step = {"attack": "time_shift", "target": "outlet", "by": 0.002, "drift": 0.0001}
    opened(page, gridbench.run_drill({"duration": 30, "timeline": [step]}, bench=bench))
    place = [title for title in titles(page.locator("#sensors")) if title.startswith("outlet/")].index(
        "outlet/732.angle, attacked minus clean (rad)"
    )
    lowest = float(page.locator("#sensors path.attacked").nth(place).get_attribute("data-low"))
    assert lowest == pytest.approx(-2 * np.pi * 60 * 0.005, abs=0.01)


def test_of_many_sensors_it_shows_the_attacked_one_and_says_what_it_leaves_out(page):
    bench = {
        "sources": {"campus": {"kind": "fdr", "emulate": {"unit_id": 1000, "units": 250}}},
        "detectors": {"load": {"model": "load-change", "source": "campus"}},
    }
    timeline = [{"at": 4, "event": "load_switch"}, {"at": 3, "attack": "drop", "target": "campus/1237"}]
    opened(page, gridbench.run_drill({"duration": 7, "timeline": timeline}, bench=bench))
    headings = page.locator("#sensors h3").all_inner_texts()
    assert "all its 250 streams" in headings[0]
    assert headings[1] == "campus/1237"
    assert "3 of 250 streams" in page.inner_text("#sensors")
    assert page.locator("#ledger td").all_inner_texts()[:2] == ["campus: 250 streams", "17,500"]
    assert "campus/1237" in page.inner_text("#close-up-1 h3")
    assert_fits_a_phone_and_a4(page)


def test_of_many_sensors_it_shows_the_one_that_alarms_and_its_unlabelled_alarm_close_up(page):
    hertz = 60 + np.random.default_rng(0).normal(0, 0.001, (200, 98))
    hertz[150:160, 71] -= 1
    np.savetxt("many.csv", hertz, "%.4f", ",", header=",".join(f"f{number}" for number in range(98)), comments="")
    Path("low.py").write_text("def sag(windows):\n    return 60 - windows[:, -1, 0]\n")
    card = {"callable": "low:sag", "channels": {"frequency": "Hz"}, "output": "score", "threshold": 0.5}
    model = str(write_yaml(Path("low.yaml"), card))
    opened(page, gridbench.replay("many.csv", detectors=[model], reading={"rate_hz": 10}))
    assert page.locator("#sensors h3").all_inner_texts()[1] == "outlet/f71"
    assert "Verdict on the attacked twin, outlet/f71" in titles(page.locator("section.detector"))
    assert page.locator("#close-ups h3").all_inner_texts() == ["low raised an alarm, at 15.0 s, on outlet/f71"]


def test_a_real_trip_that_every_sensor_feels_has_only_a_few_close_ups(page):
    trip = shared("frequency/multi_sensor_60hz_line_and_gen_trip.csv")
    opened(page, gridbench.replay(trip, detectors=["disturbance"], reading={"rate_hz": 10}))
    streams = [heading.rpartition(" ")[2] for heading in page.locator("#close-ups h3").all_inner_texts()]
    assert streams == page.locator("#sensors h3").all_inner_texts()[1:4]
    assert "95 more" in page.inner_text("#close-ups")


def test_a_shadow_is_named_and_drawn_and_the_repeat_command_plays_it(page):
    probe = {"duration": 1, "timeline": [{"attack": "noise", "target": "grid", "scale": 0.01, "name": "hiss"}]}
    bench = {"sources": {"grid": GRID}, "detectors": {"fault": {"model": "ninebus-plain", "source": "grid"}}}
    write_yaml(Path("bench.yaml"), bench | {"shadow": str(write_yaml(Path("probe.yaml"), probe))})
    with LiveBench("bench.yaml", "run", report=True) as live:
        until(lambda: any(record.content.touched.any() for record in StoredRun(Path("run")).records(kind="samples")))
    opened(page, live.summary)
    assert "hiss" in page.inner_text("#shadow")
    assert "The shadow drill's attacks (unarmed)" in titles(page.locator("#sensors"))
    command = shlex.split(page.inner_text("#command"))
    assert "--drill" not in command
    assert shadow_of(parse_bench(Document.read(Path(command[2])))).drill.names == ["hiss"]


def test_a_recording_keeps_its_own_clock_and_an_undated_one_gets_no_date(page):
    hertz = 50 + np.random.default_rng(0).normal(0, 0.001, 600) - 0.5 * (np.arange(600) >= 420)
    stamps = np.datetime64("2019-08-09T15:46:00") + np.arange(600)
    clock = [str(stamp).partition("T")[2] for stamp in stamps + 8 * 3600 + 600]  # from 23:56 until after midnight
    for name, times in (("dated", stamps), ("clock", clock), ("undated", np.arange(600) + 0.5)):
        Path(f"{name}.csv").write_text(
            "\n".join(["time,frequency", *(f"{at},{value:.4f}" for at, value in zip(times, hertz, strict=True))])
        )
    opened(page, gridbench.replay("dated.csv", detectors=["disturbance"]))
    assert "2019-08-09 15:53:0" in page.inner_text(".episodes")
    assert "15:50" in ticks(page.locator("#sensors"))
    opened(page, gridbench.replay("clock.csv", detectors=["disturbance"]))
    assert re.search(r", at 00:03:0\d, on", page.inner_text("#close-up-1 h3"))
    assert "00:00" in ticks(page.locator("#sensors"))
    assert "Time of day" in page.inner_text("#sensors")
    assert not re.search(r"20\d\d-", page.inner_text("#when") + page.inner_text("#sensors"))
    opened(page, gridbench.replay("undated.csv", detectors=["disturbance"]))
    assert "no date" in page.inner_text("#when")
    assert not re.search(r"20\d\d-", page.inner_text("#when"))


def test_a_figure_is_never_rounded_across_its_limit():
    assert beside_its_limits(Finding("expectation", "", True, 59.97996, (59.98, None))) == "59.97996"
    assert beside_its_limits(Finding("expectation", "", False, 0.123456, (None, 0.5))) == "0.1235"


def test_a_campaign_names_what_is_uncertain():
    example = Campaign(Document.read(ROOT / "examples/campaigns/unseen-fault.yaml"))
    assert example.outcome == "each drill's own detector: missed_events at least 1"
    assert list(example.branches[0].inputs) == ["corridor of step 1", "budget"]
    drill = {"bench": "pressurizer", "duration": 5}
    outcome = {"channel": "reactor.pressure", "metric": "lowest", "min": {"uniform": [14, 15]}}
    assert Campaign(Document({"drill": drill, "outcome": outcome}, "c")).outcome.endswith(
        "at least each drill's own min"
    )


def test_an_evaluation_opens_with_a_failed_check_and_can_be_repeated_from_anywhere(page):
    Path("flat.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n    def forward(self, w):\n"
        "        x = (w[:, -1, 0] * 50).round() / 50 - 0.07\n        return torch.stack([0 * x, 20 * x], dim=1)\n"
    )
    card = {"torch": "flat:Net", "like": "ninebus-plain", "channels": {"q2": "pu"}, "classes": ["normal", "x"]}
    write_yaml(Path("flat.yaml"), card | {"truth": {"*": "x"}, "output": "logits"})
    run = gridbench.run_drill({"bench": "ninebus", "duration": 30, "timeline": [{"at": 15, **FAULT}]}, report=False)[
        "run"
    ]
    result = cli_json("evaluate", "flat.yaml", "--data", run, "--examples", 40, "--size", 2, "--out", "e")
    opened(page, result)
    assert "Do not trust" in page.inner_text(".alert")
    assert page.locator(".alert").bounding_box()["y"] < 250
    assert page.locator("h2").first.inner_text() == "Conclusion"
    command = page.inner_text("#repeat pre")
    assert command.startswith(f"cd {Path.cwd()} && gridbench evaluate flat.yaml --data")
    assert command.endswith("--size 2 --seed 0")
    assert_fits_a_phone_and_a4(page)


def test_a_close_ups_diagram_marks_the_attacked_sensors_that_have_no_plot_too(page):
    bench = {
        "sources": {"pmus": {"kind": "pmu", "emulate": {"plant": "kundur"}}},
        "detectors": {"residual": {"model": "estimator-residual", "source": "pmus"}},
    }
    lie = {"at": 1, "attack": "scale", "target": [f"pmus/{bus}.voltage" for bus in (1, 5, 7, 9, 11)], "factor": 1.5}
    drill = {"duration": 2, "timeline": [lie], "expect": [{"detector": "residual", "metric": "alarms", "max": 0}]}
    opened(page, gridbench.run_drill(drill, bench=bench))
    marks = page.locator("#close-up-1 .one-line .attacked").all()
    assert {mark.get_attribute("data-part") for mark in marks} == {"bus1", "bus5", "bus7", "bus9", "bus11"}


def test_a_diagram_says_detected_only_of_a_detector_that_gave_a_verdict(page):
    timeline = [{"at": 2, "for": 4, "event": "corridor_fault", "corridor": "1-2"}]
    expect = [
        {"channel": "grid.q2", "metric": "highest", "max": -9},
        {"detector": "fault", "metric": "availability", "min": 1},
    ]
    drill = {"duration": 10, "timeline": [*timeline, {"at": 8, "attack": "drop", "target": "grid"}], "expect": expect}
    opened(page, gridbench.run_drill(drill, bench="ninebus"))
    of_a_channel, of_no_verdict = (page.inner_text(f"#close-up-{number} .marks") for number in (1, 2))
    assert "Detected" not in of_a_channel + of_no_verdict
    assert "True: normal" in of_no_verdict
