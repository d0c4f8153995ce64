"""Verdicts fall due on a stream's ticks whether or not a sample came, and a live verdict counts from when it exists."""

import socket
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import GRID, LiveBench, emulated, problems, until, verdicts, wrapped_hardened, write_yaml

import gridbench
from gridbench.bench.running.marks import send_mark
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.servers.modbus import ModbusServer
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.wire import fdr

QUIET = [{"detector": "mine", "metric": "false_alarms", "max": 0}]


def threshold_detector(rate_hz=10, window=1):
    Path("low.py").write_text("def predict(windows):\n    return (windows[:, :, 0] < 59.5).any(axis=1).astype(int)\n")
    settings = {"callable": "low:predict", "channels": {"frequency": "Hz"}, "window": window, "rate_hz": rate_hz}
    return str(write_yaml(Path("mine.yaml"), settings | {"classes": ["normal", "dip"]}))


def replayed(rows, expect=(), **detector):
    """Each row is a time, and whether the frequency dips; None leaves the value out of a dip."""
    cells = {False: "60,normal", True: "59,dip", None: ",dip"}
    Path("trace.csv").write_text("\n".join(["t,frequency,label", *(f"{at_s},{cells[dips]}" for at_s, dips in rows)]))
    drill = {"expect": list(expect)}
    return gridbench.replay("trace.csv", detectors=[threshold_detector(**detector)], drill=drill, report=False)


def test_rows_that_are_missing_are_absent_verdicts_and_an_outage_fails_what_is_expected():
    rows = [(n / 10, False) for n in range(100) if not 30 <= n < 70]
    summary = replayed(rows, QUIET)
    scores = summary["detectors"]["mine"]
    assert (scores["windows"], scores["availability"], scores["misclassification"]) == (100, 0.6, 0.4)
    assert problems(summary)["outage"].startswith("mine had no data from outlet for 4.0 s, from 3.0 s on")
    assert replayed(rows)["passed"]
    assert replayed(rows, [*QUIET, {"detector": "mine", "metric": "availability", "min": 0.5}])["passed"]


def test_an_event_during_which_the_values_are_missing_is_missed():
    scores = replayed([(n / 10, None if 30 <= n < 40 else False) for n in range(100)])["detectors"]["mine"]
    assert (scores["events"], scores["missed_events"], scores["availability"]) == (1, 1, 0.9)


def test_a_gap_does_not_split_an_event():
    scores = replayed([(n / 10, 20 <= n < 80) for n in range(100) if not 40 <= n < 60])["detectors"]["mine"]
    assert (scores["events"], scores["detected"]) == (1, 1)


def test_a_gap_of_a_month_is_counted_in_full_in_a_few_rows():
    month_s = 30 * 86400
    summary = replayed([(n / 10 + month_s * (n >= 50), False) for n in range(100)])
    assert summary["detectors"]["mine"]["windows"] == 10 * month_s + 100
    assert len(verdicts(summary["run"], "mine")) < 1000


@pytest.mark.parametrize(("lost", "availability"), [(range(30, 35), 1), (range(30, 60), 0.7), (range(35, 55), 0.9)])
def test_a_slower_detector_is_owed_only_the_ticks_in_which_nothing_came(lost, availability):
    scores = replayed([(n / 10, False) for n in range(100) if n not in lost], rate_hz=1)["detectors"]["mine"]
    assert (scores["windows"], scores["availability"]) == (10, availability)


@pytest.mark.parametrize(
    ("dip", "detector", "detected"),
    [(range(33, 36), {"rate_hz": 1}, 0), (range(2, 5), {"window": 20}, 1)],
    ids=["between two verdicts", "before the first"],
)
def test_an_event_on_which_no_verdict_is_due_still_counts(dip, detector, detected):
    scores = replayed([(n / 10, n in dip) for n in range(100)], **detector)["detectors"]["mine"]
    assert (scores["events"], scores["detected"], scores["false_alarms"]) == (1, detected, 0)


def test_a_recording_that_ends_is_no_outage_but_an_event_after_it_does_not_happen(play):
    Path("short.csv").write_text("\n".join(["t,frequency", *(f"{n / 10},60" for n in range(50))]))
    bench = {"sources": {"outlet": {"kind": "fdr", "emulate": {"recording": "short.csv"}}}}
    bench["detectors"] = {"load": {"model": "load-change", "source": "outlet"}}
    summary = play({"at": 8, "event": "load_switch"}, bench=bench, duration=20)
    assert problems(summary) == {"step": "The recording of outlet ended before step 1 began."}
    assert summary["detectors"]["load"]["availability"] == 1
    assert gridbench.replay(summary["run"], report=False)["detectors"] == summary["detectors"]


def test_a_sensor_that_goes_silent_misses_the_event_that_is_marked_and_so_does_the_replay():
    port = free_port()
    bench = {"sources": {"outlet": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}}}
    bench["detectors"] = {"mine": {"model": threshold_detector(), "source": "outlet"}}
    drill = {"expect": [{"stream": "outlet", "metric": "missed", "max": 0}]}
    with LiveBench(bench, "run", drill) as live:
        until(lambda: live.came_up("outlet") and Path("run/marks").exists())
        send_mark(Path("run"), {"label": "normal"})
        first_ns = time.time_ns() // 10**9 * 10**9
        with socket.create_connection(("127.0.0.1", port)) as sensor:

            def send(numbers):
                for number in numbers:
                    sensor.sendall(fdr.encode(7, first_ns + number * 10**8, (60.0, 120.0, 1.0), 10))
                    time.sleep(0.1)

            send(range(10))
            time.sleep(0.5)
            send_mark(Path("run"), {"label": "dip", "for_s": 0.5})
            until(lambda: live.run.status.detectors["mine"].availability == 0)  # while it is still silent
            resumed = int((time.time_ns() - live.run.origin_ns) / 1e8) + 20
            send(range(resumed, resumed + 10))
        until(lambda: live.received("outlet/7") == 20)
    scores, account = live.summary["detectors"]["mine"], live.summary["streams"]["outlet/7"]
    assert account["missed"] >= resumed - 10
    assert scores["windows"] == pytest.approx(20 + account["missed"], abs=1)
    assert scores["availability"] == 20 / scores["windows"]
    assert (scores["events"], scores["missed_events"]) == (1, 1)
    again = gridbench.replay("run", report=False)
    assert again["passed"] is live.summary["passed"] is False
    assert (again["streams"], again["expectations"]) == (live.summary["streams"], live.summary["expectations"])
    assert again["detectors"] == live.summary["detectors"]


def test_a_fault_that_is_commanded_while_the_plant_is_silent_is_missed():
    with emulated() as device, closing(ModbusServer(RegisterBank(device))) as server:
        bench = {"sources": {"grid": {"kind": "modbus", "map": "ninebus", "url": server.url, "writable": True}}}
        bench["detectors"] = {"mine": {"model": "ninebus-hardened", "source": "grid"}}
        fault = {"at": 5, "for": 1}
        drill = {"duration": 8, "timeline": [fault | {"event": "corridor_fault", "corridor": "1-2"}], "expect": QUIET}
        with LiveBench(bench, "run", drill) as live:
            until(lambda: live.received("grid") > 15)
            device.pacer.stop()
            until(lambda: live.summary)
    scores = live.summary["detectors"]["mine"]
    assert (scores["events"], scores["missed_events"]) == (1, 1)
    assert scores["availability"] < 0.6
    assert list(problems(live.summary)) == ["outage"]


def test_a_slow_detector_is_late_live_and_in_the_replay():
    model = wrapped_hardened("slow", "time.sleep(2); return net.probabilities(windows)")
    bench = {"sources": {"grid": GRID}, "detectors": {"slow": {"model": model, "source": "grid"}}}
    timeline = [{"at": 1.5, "for": 1.5, "event": "corridor_fault", "corridor": "1-2"}]
    timeline.append({"at": 1.2, "for": 0.3, "attack": "bias", "target": "grid.p1", "offset": 1e-4})
    expect = [{"detector": "slow", "metric": metric, "max": 1} for metric in ("delay_s.max", "latency_ms.p50")]
    drill = {"duration": 4, "timeline": timeline, "expect": expect}
    live = gridbench.run_drill(drill, bench=bench, live=True, report=False)
    delay_s, latency_ms = (expectation["value"] for expectation in live["expectations"])
    assert delay_s >= 2
    assert latency_ms >= 2000
    assert live["passed"] is False
    assert live["detectors"]["slow"]["touched"] > 0  # an attack that was over before its samples were reached
    assert gridbench.replay(live["run"], report=False)["expectations"] == live["expectations"]
