"""Every kind of expectation leads to the sample that broke it, or says that there is none.

Each right answer follows from how its drill is built, and never from what gridbench has stored.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from printed import opened
from relays import relay_bench
from support import GRID, ROOT, write_yaml

import gridbench
from gridbench.bench.files.expectations import METRICS_BY_SUBJECT
from gridbench.bench.pipeline.pipeline import Timing
from gridbench.reports.run_report import write_report
from gridbench.store.reader import StoredRun

NONE = None  # no sample broke it
A, B = "outlet/a", "outlet/b"

# The recording has two sensors at 10 Hz, for 60 s. Each line is a sensor, a stretch, its reading there, and its label.
STRETCHES = [
    ("a", 5, 7, 60.0, "dip"),  # an event that the detector finds after 0.3 s
    ("a", 5.3, 7, 59.8, "dip"),
    ("b", 10, 14, 60.0, "dip"),  # after 1.2 s
    ("b", 11.2, 14, 59.8, "dip"),
    ("b", 12.5, 12.6, 59.3, "dip"),  # the lowest reading of all
    ("a", 18, 19, 60.0, "dip"),  # never
    ("b", 22, 24, 60.0, "dip"),  # after 0.6 s, but as a swell
    ("b", 22.6, 24, 60.2, "dip"),
    ("a", 28, 28.5, 60.4, "normal"),  # a false alarm
    ("b", 32, 33, 60.0, "dip"),  # a second missed event
    ("b", 37, 37.2, 60.5, "normal"),  # a second false alarm
    ("a", 40, 40.2, 60.05, "normal"),  # the detector returns NaN
]
LOST = {"b": (56, 56.4)}
SLOW_AT_S, SKIPPED_AT_S = 26.0, 42.0
DETECTOR = """
import numpy as np
def judge(windows):
    hertz = windows[:, -1, 0]
    chances = np.eye(3)[np.select([hertz < 59.9, hertz > 60.1], [1, 2], 0)]
    chances[np.isclose(hertz, 60.05)] = np.nan
    return chances
"""
TIMELINE = [
    {"at": 44, "for": 2, "attack": "bias", "target": A, "offset": 0.01, "name": "harmless"},
    {"at": 47, "for": 2, "attack": "bias", "target": B, "offset": -0.5, "name": "lie"},  # a third false alarm
    {"at": 51, "for": 4, "attack": "bias", "target": A, "offset": 0.01, "name": "bystander"},
    {"at": 51, "for": 2, "attack": "drop", "target": B, "name": "blackout"},
]
PHASES = [
    {"name": "late", "at": 20},
    {"name": "within", "at": 10.5, "for": 5},  # it begins inside the second event
    {"name": "unseen", "at": 9, "for": 2},  # it ends before that event is detected
    {"name": "quiet", "at": 1, "for": 2},
    {"name": "alarming", "at": 28.2, "for": 1},
]

# Each case is a metric, the expectation's other settings, and the time and the stream that broke it.
OF_THE_DETECTOR = [
    ("sop", {"min": 1}, (47, B)),
    ("sop", {"min": 0.75}, (51.5, B)),  # 25 of the 100 touched verdicts may change: the lie's 20, and 5 more
    ("sop", {"min": 0.5, "phase": "blackout"}, (52, B)),  # the bystander's verdicts are not this step's
    ("sop", {"max": 0}, (44, A)),
    ("sop", {"max": 0.5, "phase": "bystander"}, (53, A)),
    ("sop", {"min": 1, "phase": "quiet"}, NONE),  # it cannot be computed
    ("misclassification", {"max": 0}, (5, A)),
    ("misclassification", {"max": 0, "phase": "late"}, (22, B)),
    ("misclassification", {"min": 0.9}, NONE),
    ("misclassification_clean", {"max": 0, "phase": "within"}, (10.5, B)),
    ("misclassification_clean", {"min": 0.5, "phase": "lie"}, NONE),
    ("misclassification_always_normal", {"max": 0, "phase": "late"}, (22, B)),
    ("misclassification_always_normal", {"min": 0.9}, NONE),
    ("availability", {"min": 1}, (40, A)),
    ("availability", {"max": 0, "phase": "blackout"}, (51, A)),
    ("normal_time_in_alarm", {"max": 0}, (28, A)),
    ("normal_time_in_alarm", {"min": 0.5}, NONE),
    ("caught", {"min": 1, "phase": "late"}, (22, B)),
    ("caught", {"max": 0}, (5.3, A)),
    ("misnamed", {"max": 0}, (22.6, B)),
    ("misnamed", {"min": 0.9}, NONE),
    ("events", {"max": 2}, (18, A)),
    ("events", {"min": 6}, NONE),
    ("detected", {"min": 5}, (18, A)),
    ("detected", {"min": 4}, (32, B)),
    ("detected", {"min": 6}, NONE),
    ("detected", {"max": 1}, (10, B)),
    ("identified", {"min": 4}, (22, B)),
    ("identified", {"max": 0, "phase": "within"}, (10.5, B)),
    ("missed_events", {"max": 0}, (18, A)),
    ("missed_events", {"max": 1}, (32, B)),
    ("missed_events", {"max": 0, "phase": "unseen"}, (10, B)),
    ("missed_events", {"min": 3}, NONE),
    ("delay_s.max", {"max": 1}, (10, B)),
    ("delay_s.max", {"max": 0.5, "phase": "within"}, (10.5, B)),
    ("delay_s.max", {"min": 1, "phase": "late"}, (22, B)),
    ("delay_s.median", {"max": 0.5}, (22, B)),
    ("delay_s.median", {"min": 1}, (22, B)),
    ("alarms", {"max": 1}, (11.2, B)),
    ("alarms", {"max": 0, "phase": "alarming"}, (28.2, A)),
    ("alarms", {"min": 50}, NONE),
    ("false_alarms", {"max": 0}, (28, A)),
    ("false_alarms", {"max": 2}, (47, B)),
    ("false_alarms", {"min": 4}, NONE),
    ("false_alarms_per_hour", {"max": 45}, (37, B)),  # that allows one, in 2 minutes of one stream
    ("false_alarms_per_hour", {"min": 1000}, NONE),
    ("windows", {"max": 200}, (10, A)),
    ("windows", {"min": 5000}, NONE),
    ("touched", {"max": 25}, (47.5, B)),
    ("touched", {"min": 500}, NONE),
    ("failures", {"max": 1}, (40.1, A)),
    ("failures", {"min": 3}, NONE),
    ("skipped", {"max": 0}, (SKIPPED_AT_S, B)),
    ("skipped", {"min": 2}, NONE),
    ("latency_ms.max", {"max": 0.5}, (SLOW_AT_S, B)),
    ("latency_ms.max", {"min": 5}, (SLOW_AT_S, B)),
    ("latency_ms.p99", {"max": 0.1, "phase": "late"}, (20, A)),
    ("latency_ms.p99", {"min": 5, "phase": "late"}, (20, A)),
    ("latency_ms.p50", {"max": 0.1, "phase": "late"}, (20, A)),
    ("latency_ms.p50", {"min": 5, "phase": "quiet"}, (1, A)),
]
OF_CHANNELS = [
    ("lowest", {"channel": "outlet.frequency", "min": 59.9}, (12.5, B)),
    ("lowest", {"channel": A, "min": 59.9}, (5.3, A)),
    ("lowest", {"channel": "outlet", "max": 59}, NONE),
    ("highest", {"channel": "outlet/*", "max": 60.1}, (37, B)),
    ("highest", {"channel": "outlet", "max": 60.1, "phase": "alarming"}, (28.2, A)),
    ("highest", {"channel": "outlet", "min": 61}, NONE),
    ("deviation", {"channel": "outlet", "from": 60, "max": 0.1}, (12.5, B)),
    ("deviation", {"channel": "outlet", "from": 60, "max": 0.1, "phase": "late"}, (37, B)),
    ("deviation", {"channel": "outlet", "from": 60, "min": 2}, NONE),
]
OF_STREAMS = [
    ("missed", {"stream": "outlet", "max": 0}, (56, B)),
    ("missed", {"stream": B, "max": 2}, (56.2, B)),
    ("missed", {"stream": A, "min": 1}, NONE),
    ("received", {"stream": B, "min": 599}, (56.1, B)),
    ("received", {"stream": B, "min": 700}, NONE),
    ("received", {"stream": B, "max": 300}, (30, B)),
    ("stored", {"stream": "outlet", "min": 1200}, (56, B)),
    ("stored", {"stream": A, "max": 100}, (10, A)),
    ("rejected", {"stream": "outlet", "min": 1}, NONE),
    ("rejected", {"stream": "outlet", "max": -1}, NONE),
]
OF_THE_ACTION = [
    ("fired", {"max": 0}, (5.3, A)),
    ("fired", {"max": 3}, (28, A)),
    ("fired", {"max": 0, "phase": "lie"}, (47, B)),
    ("fired", {"min": 20}, NONE),
    ("first_s", {"min": 6}, (5.3, A)),
    ("first_s", {"max": 21, "phase": "late"}, (22.6, B)),
    ("first_s", {"max": 2, "phase": "quiet"}, NONE),
]

# A quiet grid loses all its sensors from 3 s to 4 s, and from 7 s on one of them lies. A fault begins at 7.5 s.
NET = {"model": "ninebus-hardened", "source": "grid"}
# This one should call the fault by another name than it does, so it is wrong from then on.
MISLED = NET | {"guard": {"liars": 1}, "should_alarm": {"channel": "grid.q2", "above": 0.2, "label": "corridor_3-1"}}
PROVING = {
    "guarded": NET | {"guard": {"liars": 1}},
    "misled": MISLED,
    "certified": NET | {"certify": {"losses": 1, "change": 1e-4}},
}
OF_CERTIFICATES = [
    ("certified_losses", {"min": 1}, (3, "grid")),
    ("certified_losses", {"max": 0, "phase": "before"}, (2, "grid")),
    ("certified_change", {"min": 1}, (3, "grid")),
    ("certified_change", {"max": 0, "phase": "before"}, (2, "grid")),
]
OF_THE_GUARD = [
    ("certified_liars", {"min": 1}, (3, "grid")),
    ("certified_liars", {"max": 0, "phase": "before"}, (2, "grid")),
    ("proved_right", {"min": 1, "detector": "misled"}, (7.5, "grid")),
    ("proved_right", {"max": 0.5, "phase": "before"}, (2.5, "grid")),
    ("suspected", {"max": 0}, (7, "grid")),
    ("suspected", {"max": 0, "sensor": "grid.q2"}, (7, "grid")),
    ("suspected", {"min": 0.9}, NONE),
    ("suspect_right", {"max": 0}, (7, "grid")),
    ("suspect_right", {"min": 1, "phase": "before"}, NONE),  # it named nobody
]
CASES = {
    "detector": OF_THE_DETECTOR + OF_CERTIFICATES + OF_THE_GUARD,
    "channel": OF_CHANNELS,
    "stream": OF_STREAMS,
    "action": OF_THE_ACTION,
}

LINKS = """() => [...document.querySelectorAll("#expectations tr")].slice(1).map((row) => {
    const closeUp = row.querySelector("a") && document.querySelector(row.querySelector("a").hash);
    return {
        row: row.innerText,
        heading: closeUp?.querySelector("h3").innerText,
        says: closeUp && [...closeUp.querySelectorAll(".breach")].map((one) => one.innerText).join(" "),
        plotted: closeUp && JSON.parse(closeUp.querySelector("script").textContent).range,
        marks: closeUp?.querySelectorAll("path.mark").length,
    };
})"""


def led_to(page, summary):
    """Follow each expectation's link, and return the time and the stream that it leads to."""
    found = []
    for expectation, link in zip(summary["expectations"], opened(page, summary).evaluate(LINKS), strict=True):
        assert not expectation["passed"], expectation
        if not link["heading"]:
            assert "There is no sample to show" in link["row"]
            assert "stored data does not say" not in link["row"]
            found.append(NONE)
            continue
        at_s, stream = re.search(r", at ([\d.]+) s, on (\S+)$", link["heading"]).groups()
        assert f"This fails \u201c{expectation['text']}\u201d" in link["says"]
        assert link["plotted"][0] <= float(at_s) <= link["plotted"][1]
        assert link["marks"]
        found.append((round(float(at_s), 1), stream))
    assert page.locator(".breach").count() == sum(one is not NONE for one in found)
    return found


def assert_each_leads_to_its_moment(page, play, cases):
    """`cases` has those of each subject, with the settings that name it."""
    expect = [named | {"metric": metric} | more for named, some in cases for metric, more, _ in some]
    summary = play(expect)
    texts = [one["text"] for one in summary["expectations"]]
    right = [moment for _, some in cases for _, _, moment in some]
    assert dict(zip(texts, led_to(page, summary), strict=True)) == dict(zip(texts, right, strict=True))


def play_the_recording(expect):
    ticks = np.arange(600)
    lines = ["time,sensor,frequency,label"]
    for sensor in "ab":
        hertz, labels = np.full(600, 60.0), np.full(600, "normal", object)
        for _, start_s, end_s, reading, label in (one for one in STRETCHES if one[0] == sensor):
            rows = slice(round(10 * start_s), round(10 * end_s))
            hertz[rows], labels[rows] = reading, label
        lost = range(*(round(10 * at_s) for at_s in LOST.get(sensor, (0, 0))))
        lines += [f"{tick / 10},{sensor},{hertz[tick]},{labels[tick]}" for tick in ticks if tick not in lost]
    Path("made.csv").write_text("\n".join(lines))
    Path("scripted.py").write_text(DETECTOR)
    card = {"callable": "scripted:judge", "channels": {"frequency": "Hz"}, "classes": ["normal", "dip", "swell"]}
    model = str(write_yaml(Path("scripted.yaml"), card | {"window": 1, "rate_hz": 10}))
    bench = {
        "sources": {"outlet": {"kind": "fdr", "emulate": {}}},
        "detectors": {"judge": {"model": model, "source": "outlet"}},
        "actions": [
            {"name": "page", "alarm": "judge", "webhook": {"url": "http://127.0.0.1:9/never-sent-in-a-replay"}}
        ],
    }
    drill = {"recording": "made.csv", "timeline": TIMELINE, "phases": PHASES, "expect": expect}
    return gridbench.run_drill(drill, bench=bench)


@pytest.fixture
def scripted_timing(monkeypatch):
    """Only a live run has latencies and skipped windows, and there no test could choose when."""
    origins_ns = []

    def on_b_at(verdicts, at_s):
        origins_ns.append(verdicts.time_ns.min())
        return (verdicts.stream_names() == B) & (verdicts.time_ns == origins_ns[0] + round(at_s * 1e9))

    monkeypatch.setattr(Timing, "latency_ms", lambda _, verdicts: np.where(on_b_at(verdicts, SLOW_AT_S), 0.9, 0.2))
    monkeypatch.setattr(
        Timing, "skip_as_recorded", lambda _, task: task.skip(on_b_at(task.verdicts, SKIPPED_AT_S)[task.asked])
    )


def test_every_metric_has_a_case_for_each_limit():
    kinds = {(subject, metric) for subject, metrics in METRICS_BY_SUBJECT.items() for metric in metrics}
    for limit in ("min", "max"):
        assert {(subject, one[0]) for subject, cases in CASES.items() for one in cases if limit in one[1]} == kinds


def test_each_link_leads_to_the_sample_that_broke_its_expectation(page, scripted_timing):
    cases = [
        ({"detector": "judge"}, OF_THE_DETECTOR),
        ({}, OF_CHANNELS + OF_STREAMS),
        ({"action": "page"}, OF_THE_ACTION),
    ]
    assert_each_leads_to_its_moment(page, play_the_recording, cases)
    assert "The action page fired, but was only counted" in page.inner_text("section.detector")

    def play_the_guarded(expect):
        timeline = [
            {"at": 3, "for": 1, "attack": "drop", "target": "grid"},
            {"at": 7, "attack": "bias", "target": "grid.q2", "offset": 5},
            {"at": 7.5, "for": 0.5, "event": "corridor_fault", "corridor": "1-2"},
        ]
        drill = {"duration": 8, "timeline": timeline, "phases": [{"name": "before", "at": 2, "for": 1}]}
        return gridbench.run_drill(drill | {"expect": expect}, bench={"sources": {"grid": GRID}, "detectors": PROVING})

    cases = [({"detector": "certified"}, OF_CERTIFICATES), ({"detector": "guarded"}, OF_THE_GUARD)]
    assert_each_leads_to_its_moment(page, play_the_guarded, cases)


def test_a_limit_on_several_channels_leads_to_the_channel_that_broke_it(page):
    timeline = [{"at": 4, "for": 0.1, "event": "bus_fault", "bus": 7}]
    expect = [{"channel": "grid.bus*_voltage", "metric": "lowest", "min": 0.9}]
    summary = gridbench.run_drill({"bench": "ieee39", "duration": 6, "timeline": timeline, "expect": expect})
    assert led_to(page, summary) in ([(4, "grid")], [(4.1, "grid")])
    assert page.inner_text("#close-up-1 h3").startswith("bus7_voltage reads")


@pytest.mark.parametrize("release", sorted(path.name for path in (ROOT / "tests/store").glob("format-*")))
def test_a_run_of_an_earlier_release_gets_its_links_too(release):
    """Each of these runs passed, with one fault. Its summary is given limits that it would have failed."""
    folder = shutil.copytree(ROOT / "tests/store" / release / "run", Path("run"))
    summary = json.loads((folder / "summary.json").read_text())
    failed = {"detector": "fault", "max": 0, "text": "none at all", "value": 1, "passed": False}
    summary["expectations"] = [failed | {"metric": metric} for metric in ("events", "alarms", "caught", "withdrawn")]
    (folder / "summary.json").write_text(json.dumps(summary))
    report = write_report(StoredRun(folder)).read_text()
    assert report.count("fail: see it") == 3
    assert report.count("There is no sample to show") == 1


def test_a_devices_links_lead_to_its_trip(page):
    """It is live, so the moment is known only to lie after the start of the lie and the relay's own write."""
    bench, channel = relay_bench("modbus")
    timeline = [{"at": 1, "attack": "bias", "target": channel, "offset": -1}]
    expect = [{"detector": "relay", "metric": metric, "max": 0} for metric in ("false_alarms", "misclassification")]
    drill = {"duration": 4, "passes": 1, "timeline": timeline, "expect": expect}
    (alarm_s, _), _ = led_to(page, gridbench.run_drill(drill, bench=bench, live=True))
    written_s = float(page.locator("#writes td").nth(2).inner_text().split()[0])
    assert alarm_s >= 1
    assert alarm_s >= written_s - 0.2  # each is rounded
    assert "A write to grid, taken by the device" in page.inner_text("section.detector")
    assert "relay raised a false alarm, at" in page.inner_text("#close-ups")
