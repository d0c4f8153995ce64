"""All that happens to an unlabelled bench in a month, with a real InfluxDB and broker, and the real commands."""

import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
from fakes import Threaded
from grafana_queries import NO_DATA, firing, shown
from pages import Pager
from support import GRIDBENCH, cli, cli_json, until, write_yaml

from gridbench.bench.running.mailbox import live_runs
from gridbench.ingest.clients.mqtt_client import Login, Publisher
from gridbench.wire import fdr

SHADOW = {"duration": 4, "timeline": [{"for": 3, "attack": "bias", "target": "mains/8.voltage", "offset": -50}]}
PAST_THE_HOLD_S = 400  # of the rule for an alarm


class Sensors(Threaded):
    """FDRs that report over MQTT. `volts` has the reading of each that is alive."""

    def __init__(self, url):
        self.volts, self._publisher = {7: 230, 8: 230}, Publisher(url, Login())
        assert self._publisher.up.wait(10)

    def run(self):
        while not self.closing.wait(0.1 - time.time() % 0.1):
            now_ns = round(time.time() * 10) * 10**8
            for unit, volts in dict(self.volts).items():
                self._publisher.publish(f"fdr/{unit}", fdr.encode(unit, now_ns, (60.0, volts, now_ns / 1e9 % 6)))
        self._publisher.close()


def set_threshold(volts):
    Path("low.py").write_text("def score(windows):\n    return -windows[:, -1, 0]\n")
    card = {"callable": "low:score", "channels": {"voltage": "V"}, "output": "score", "threshold": -volts}
    write_yaml(Path("low.yaml"), card)


@contextmanager
def bench_process(file):
    before = set(live_runs(Path()))
    with subprocess.Popen([*GRIDBENCH, "run", file], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: set(live_runs(Path())) - before, 120)
            yield process
        finally:
            process.kill()


def stop(process):
    process.terminate()
    process.wait(60)


def test_a_labs_month(broker, influx):
    def tiles(bench="lab", **more):
        return shown(influx, "live-robustness", bench=bench, **more)

    def fired(rule, *labels, at_s=None):
        instances = firing(influx, at_s)[rule]
        return sorted(tuple(one[label] for label in labels) for one in instances if isinstance(one, dict))

    def check_the_first_alarm():
        first = cli_json("alarms", "--bench", "lab")["alarms"][0]
        assert (first["stream"], first["status"], first["attacked"]) == ("mains/7", "ended", False)
        assert began_s <= first["time_ns"] / 1e9 < first["end_ns"] / 1e9 <= ended_s
        return first

    def check_all_is_well():
        until(lambda: tiles()["In alarm now"] == {"low": 0}, 60)
        assert list(tiles()["Bench"].values()) == ["running"]
        assert fired("Alarm", "bench", "stream") == [("lab", "mains/7")]  # the first, which the rule still holds
        assert not fired("Dead bench", "bench")
        check_the_first_alarm()

    with ExitStack() as stack:
        sensors, pager = stack.enter_context(Sensors(broker.url)), stack.enter_context(Pager())
        mains = {"kind": "mqtt", "url": broker.url, "topic": "fdr/+", "payload": "fdr", "streams": [7, 8]}
        hook = {"alarm": "low", "webhook": {"url": pager.url}}
        stored = {"influxdb": {"url": influx.url, "database": "gridbench"}}
        detectors = {"low": {"model": "low.yaml", "source": "mains"}}
        lab = {"sources": {"mains": mains}, "detectors": detectors, "actions": [hook, hook | {"on": "cleared"}]}
        write_yaml(Path("lab.yaml"), lab | stored | {"shadow": SHADOW})
        set_threshold(200)
        influx.query('CREATE DATABASE "gridbench"')
        assert set(firing(influx).values()) == {NO_DATA}

        # The shadow subverts one sensor, which lowers the SOP and pages nobody.
        first_run = stack.enter_context(bench_process("lab.yaml"))
        until(lambda: fired("Low SOP", "bench", "stream") == [("lab", "mains/8")], 120)
        assert (firing(influx)["Alarm"], pager.pages) == ([], [])

        # An alarm
        began_s, sensors.volts[7] = time.time(), 180
        until(lambda: tiles()["In alarm now"] == {"low": 1}, 60)
        sensors.volts[7] = 230
        until(lambda: pager.edges == ["raised", "cleared"], 60)
        ended_s = time.time()
        until(lambda: cli_json("alarms")["alarms"][0]["status"] == "ended", 60)
        check_all_is_well()

        # A restart
        stop(first_run)
        until(lambda: list(tiles()["Bench"].values()) == ["stopped"], 60)
        assert not fired("Dead bench", "bench", at_s=time.time() + PAST_THE_HOLD_S)
        second_run = stack.enter_context(bench_process("lab.yaml"))
        until(lambda: list(tiles()["Bench"].values()) == ["running"], 60)
        check_all_is_well()
        lines = shown(influx, "sensors", since_s=time.time() - began_s, bench="lab", channel="voltage")["$channel"]
        assert min(min(volts) for name, volts in lines.items() if name.startswith("mains/7")) < 230

        # A reload
        Path("low.yaml").write_text("threshold: [")
        assert "low.yaml" in cli("reload", code=2).stderr
        set_threshold(210)
        assert "threshold from -200 to -210" in cli("reload").stdout
        check_all_is_well()

        # A dead sensor
        del sensors.volts[8]
        until(lambda: fired("Silent sensor", "bench", "stream") == [("lab", "mains/8")], 60)
        until(lambda: tiles()["Silent streams"] == {"mains": 1}, 60)
        check_the_first_alarm()
        sensors.volts[8] = 230
        until(lambda: tiles()["Silent streams"] == {"mains": 0}, 60)

        # A drill on the running bench, whose lie only the reloaded threshold falls for
        lie = {"at": 0.5, "for": 1.5, "attack": "bias", "target": "mains/8.voltage", "offset": -25}
        drill = {"duration": 3, "timeline": [lie], "expect": [{"detector": "low", "metric": "sop", "min": 0.9}]}
        summary = cli_json("drill", write_yaml(Path("lie.yaml"), drill), "--on", "lab", code=1)
        assert summary["detectors"]["low"]["sop"] == 0
        check_all_is_well()

        # A second bench, which is in alarm all the time
        outlet = {"mains": {"kind": "fdr", "emulate": {}}}
        write_yaml(Path("other.yaml"), {"sources": outlet, "detectors": detectors} | stored)
        other_run = stack.enter_context(bench_process("other.yaml"))
        until(lambda: tiles("other")["In alarm now"] == {"low": 1}, 60)
        assert tiles()["In alarm now"] == {"low": 0}
        assert fired("Alarm", "bench") == [("lab",), ("other",)]
        stop(other_run)

        # A student's virtual drill, under the lab's own name and in alarm too
        student = {"name": "lab", "sources": outlet, "detectors": detectors} | stored
        cli("drill", write_yaml(Path("student.yaml"), {"bench": student, "duration": 30}))
        assert tiles(mode="virtual")["In alarm now"] == {"low": 1}
        assert tiles()["In alarm now"] == {"low": 0}
        assert [stream for bench, stream in fired("Alarm", "bench", "stream") if bench == "lab"] == ["mains/7"]

        # A kill
        second_run.kill()
        second_run.wait()
        later_s = time.time() + PAST_THE_HOLD_S
        assert fired("Dead bench", "bench", at_s=later_s) == [("lab",)]
        assert not fired("Alarm", "bench", at_s=later_s)
        assert list(tiles(at_s=later_s)["Bench"].values()) == ["dead"]
        assert pager.edges == ["raised", "cleared"]

    runs = cli_json("runs", "--bench", "lab")["runs"]
    assert [run["status"] for run in runs if run["mode"] == "live"] == ["finished", "finished", "killed"]
    first = check_the_first_alarm()
    assert len(cli_json("alarms", "--bench", "lab")["alarms"]) == 1
    stretch = "--bench", "lab", "--from", first["time"], "--to", "now"
    cli("export", *stretch, "--out", "since.csv")
    volts = pd.read_csv("since.csv").query("channel == 'voltage' and stream == 'mains/7'").clean
    assert (volts.iloc[0], volts.iloc[-1]) == (180, 230)
    assert "mains/7" in Path(cli_json(*first["close_up"].split()[1:])["report"]).read_text()
    assert cli_json("replay", *stretch)["detectors"]["low"]["alarms"] == 1
