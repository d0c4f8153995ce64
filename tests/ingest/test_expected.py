"""A sensor that is dead from the start is silent, if the bench file expects it."""

import socket
from pathlib import Path

import pytest
from senders import Sender, frame, publishing
from support import LiveBench, cli, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.sim.servers.mqtt_broker import free_port


def test_a_dead_sensor_is_silent_and_missed_and_an_unlisted_one_is_taken(broker):
    source = {"kind": "mqtt", "url": broker.url, "streams": [8]}
    with publishing(broker.url, every_s=0.1):
        with LiveBench({"sources": {"dev": source}}, "run") as bench:
            health = until(lambda: (now := bench.run.status.sources["dev"]).missed and now)
        path = write_yaml(Path("bench.yaml"), {"sources": {"dev": source}})
        advice = cli("doctor", path, "--listen", 0.5, code=3).stdout
    assert (health.streams, health.silent, health.silent_streams) == (1, 1, ["dev/8"])
    streams = bench.summary["streams"]
    assert streams["dev/7"]["stored"] > 10
    assert streams["dev/8"]["missed"] == pytest.approx(10 * bench.summary["duration_s"], abs=1.1)
    assert "Nothing came from dev/8, which dev expects." in bench.summary["remarks"]
    assert "dev/8 is expected, but is silent; `streams` does not list dev/7" in advice


def test_a_sensor_that_comes_late_has_missed_only_the_time_before():
    port = free_port()
    source = {"kind": "fdr", "url": f"listen://127.0.0.1:{port}", "streams": [7]}
    with LiveBench({"sources": {"dev": source}}, "run") as bench:
        until(lambda: bench.run.status.sources["dev"].silent_streams)
        with socket.create_connection(("127.0.0.1", port)) as link:
            link.sendall(frame(0))
            until(lambda: bench.received("dev/7"))
            with Sender(lambda data: data == frame(0) or link.sendall(data)):
                until(lambda: not bench.run.status.sources["dev"].silent)
    first_s = (bench.run.intake.streams["dev/7"].time_ns - bench.run.origin_ns) / 1e9
    assert 10 <= bench.summary["streams"]["dev/7"]["missed"] <= 10 * first_s
    assert bench.summary["remarks"] == []


@pytest.mark.parametrize(("kind", "rate_hz"), [("fdr", 10), ("mqtt", 10), ("pmu", 30)])
def test_the_verdicts_of_a_dead_sensor_are_absent_also_in_a_replay(kind, rate_hz):
    bench = {"sources": {"dev": {"kind": kind, "emulate": {}, "streams": [732, 5]}}}
    bench["detectors"] = {"load": {"model": "load-change", "source": "dev"}} if rate_hz == 10 else {}
    summary = gridbench.run_drill({"duration": 40}, bench=bench, report=False)
    assert summary["streams"]["dev/732"]["missed"] == 0
    assert summary["streams"]["dev/5"]["missed"] == pytest.approx(39 * rate_hz, abs=rate_hz)
    for played in (summary, gridbench.replay(summary["run"], report=False)) if rate_hz == 10 else ():
        assert played["detectors"]["load"]["availability"] == pytest.approx(0.5, abs=0.01)


def test_a_name_that_no_frame_could_carry_is_refused():
    bench = {"sources": {"dev": {"kind": "mqtt", "emulate": {}, "streams": ["plug1"]}}}
    with pytest.raises(BadInput, match=r"sources\.dev\.streams: F-NET units are named by their numbers"):
        gridbench.run_drill({"duration": 1}, bench=bench)
