"""A running bench takes up its changed file, and loses nothing by it."""

import json
import os
import socket
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from fakes import Listener, Meter, Relay, SerialDevice, Switchgear
from pages import Pager, low_voltage, watching
from senders import Sender, numbers, publishing
from support import ROOT, LiveBench, balanced, cli, cli_json, samples, until, verdicts, write_yaml

import gridbench
from gridbench.bench.running.mailbox import is_live
from gridbench.bench.running.marks import send_mark
from gridbench.bench.running.successors import request_reload
from gridbench.core.errors import BadInput
from gridbench.dashboards.console.server import ConsoleServer
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.wire import fdr

FILE = Path("lab.yaml")
RESETS = ("at_end", "when_clear", "at_end")


class Lab(LiveBench):
    def __init__(self, bench, **options):
        super().__init__(write_yaml(FILE, bench), "run", **options)

    def __enter__(self):
        super().__enter__()
        until(lambda: is_live(self.run.journal.folder))
        return self

    def reload(self, bench=None):
        if bench:
            write_yaml(FILE, bench)
        changes = request_reload(self.run.journal.folder)["changes"]
        until(lambda: is_live(self.run.journal.folder))
        return changes

    def wait_for(self, stream, count=8):
        goal = self.received(stream) + count
        until(lambda: self.received(stream) >= goal)


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())


def with_quota(bench, gigabytes):
    return bench | {"retention": {"quota": f"{gigabytes}GB"}}


def test_no_frame_is_lost_or_doubled_over_serial_mqtt_or_modbus(broker):
    def count_up(_address, reply):
        meter.registers[0] += 1
        return reply

    write_yaml(Path("count.yaml"), {"rate_hz": 50, "points": {"number": {"address": 0}}})
    with ExitStack() as stack:
        meter = stack.enter_context(Meter({0: 0}, alter=count_up))
        wire = stack.enter_context(Relay(broker.port))
        line = stack.enter_context(SerialDevice(lambda device: device.closing.wait(0.05)))
        proxy = free_port()
        sources = {
            "serial": {"kind": "fdr", "url": line.url, "proxy": f"listen://127.0.0.1:{proxy}"},
            "mqtt": {"kind": "mqtt", "url": f"mqtt://127.0.0.1:{wire.port}"},
            "modbus": {"kind": "modbus", "url": meter.url, "map": "count.yaml"},
            "plant": {"kind": "modbus", "emulate": {"plant": "ninebus"}},
        }
        with Lab({"sources": sources}) as lab:
            until(lambda: lab.came_up("serial") and lab.came_up("mqtt"))
            client = stack.enter_context(socket.create_connection(("127.0.0.1", proxy), 10))
            lab.wait_for("plant", 2)
            with Sender(lambda data: os.write(line.fd, data), 0.002) as serial, publishing(broker.url) as mqtt:
                for more in ({"outlet": {"kind": "fdr", "emulate": {}}}, {"pmu": {"kind": "pmu", "emulate": {}}}, {}):
                    lab.wait_for("plant", 5)
                    changes = lab.reload({"sources": sources | more})
                lab.wait_for("plant", 3)
                mqtt.closing.set()
                lab.wait_for("plant", 3)
            lab.wait_for("plant", 2)
        passed_on = fdr.FdrDecoder().feed(b"".join(iter(lambda: client.recv(65536), b"")))
    runs = ["run", "run-2", "run-3", "run-4"]
    assert changes == ["source pmu: removed"]
    assert [number for run in runs for number in numbers(run, "serial")] == list(range(len(serial.sent_s)))
    assert [number for run in runs for number in numbers(run, "mqtt")] == list(range(len(mqtt.sent_s)))
    assert [int(one) for run in runs for one in samples(run, "modbus").clean[:, 0]] == list(range(meter.registers[0]))
    assert [one.values[1] for one in passed_on if isinstance(one, fdr.FdrFrame)] == list(range(len(serial.sent_s)))
    assert (meter.clients, wire.clients) == (1, 1)
    stamps_ns = np.concatenate([samples(run, "plant").device_ns for run in runs])
    assert set(np.diff(stamps_ns) % 10**8) == {0}  # the same plant, on its own ticks
    assert len(samples("run-2", "outlet"))
    assert len(samples("run-3", "pmu"))
    for run, following in zip(runs, [*runs[1:], None], strict=True):
        summary = summary_of(run)
        assert balanced(summary)
        assert (summary.get("followed_by"), summary["problems"], summary["links"]) == (following, [], {})
        causes = {cause for account in summary["streams"].values() for cause in account["rejected"]}
        assert causes <= {"torn"}  # on a busy machine, the plant can tick in the middle of a poll


def test_an_alarm_that_outlasts_a_reload_pages_once_clears_once_and_keeps_its_coils(monkeypatch):
    monkeypatch.setattr("gridbench.links.webhook.WAIT_S", 30)  # the pager answers only after the reload
    with Switchgear() as meter, Pager() as pager:
        page = {"webhook": {"url": f"{pager.url}/page"}}
        coils = [{"coil": {"source": "meter", "address": at, "reset": reset}} for at, reset in enumerate(RESETS)]
        bench = watching(meter, page, page | {"on": "cleared"}, *coils)
        with Lab(bench) as lab:
            pager.may_answer.clear()
            meter.registers[0] = 100
            until(lambda: pager.pages and len(meter.switched) == 3)
            bench["actions"] = bench["actions"][-2::-1]  # one coil's action goes, and the others change their names
            lab.reload(bench)
            pager.may_answer.set()
            until(lambda: any(note.outcome == "done" for note in list(lab.run.notes)))
            lab.wait_for("meter")
            low_voltage(threshold=5)
            assert lab.reload() == ["detector low: changed model, threshold from 0 to 5"]
            lab.wait_for("meter")
            assert (pager.edges, meter.switched[3:]) == (["raised"], [(2, False)])
            meter.registers[0] = 197  # still an alarm by the old threshold
            until(lambda: len(pager.pages) == 2 and len(meter.switched) == 5)
            assert meter.switched[4:] == [(1, False)]
    assert (pager.edges, meter.switched[5:]) == (["raised", "cleared"], [(0, False)])
    assert pager.pages[0]["since"] == pager.pages[1]["since"]
    for run in ("run", "run-2", "run-3"):
        assert (summary_of(run)["problems"], summary_of(run).get("left_switched")) == ([], None)
        assert verdicts(run, "low").available.sum() == len(samples(run))


def test_a_slow_model_stalls_nothing_and_a_second_reload_must_wait(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / ".config"  # as with /etc, where a service has its files, those of the system lie there too
    folder.mkdir()
    with Meter({}) as meter, ThreadPoolExecutor() as pool:
        bench = watching(meter)
        bench["detectors"]["low"]["model"] = low_voltage(folder=folder)
        with Lab(bench) as lab:
            gate = "import os, time\nopen('loading', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
            (folder / "low.py").write_text(gate + (folder / "low.py").read_text())
            reloading = pool.submit(lab.reload)
            until(Path("loading").exists)
            send_mark(Path("run"), {"label": "normal"})
            until(lambda: lab.run.status.detectors["low"].truth == "normal")
            with pytest.raises(BadInput, match="another reload is under way"):
                lab.reload()
            Path("go").touch()
            assert reloading.result() == ["detector low: changed model"]
            lab.wait_for("meter")
    assert set(samples("run-2").truth) == {"normal"}


def test_a_bad_file_is_refused_and_nothing_changes():
    with Meter({}) as meter, Listener(lambda _: None) as other:
        bench = watching(meter)
        Path("broken.py").write_text("raise ValueError('no weights')")
        write_yaml(
            Path("broken.yaml"), {"callable": "broken:score", "channels": {"a": "V"}, "classes": ["normal", "b"]}
        )
        Path("raises.py").write_text("def score(windows):\n    raise ValueError('oops')\n")
        write_yaml(Path("raises.yaml"), yaml.safe_load(Path("broken.yaml").read_text()) | {"callable": "raises:score"})
        twice = {"kind": "fdr", "url": f"listen://127.0.0.1:{free_port()}"}
        proxied = bench["sources"]["meter"] | {"proxy": other.url}
        wrong = {
            r"lab\.yaml, line \d+: sourcs: unknown setting": {"sourcs": {}},
            r"detectors\.low\.model: .*no weights": {"detectors": {"low": {"model": "broken.yaml", "source": "meter"}}},
            r"every trial .*oops": {"detectors": {"low": {"model": "raises.yaml", "source": "meter"}}},
            r"sources\.new: \./ttyNone: no such port": {"new": {"kind": "fdr", "url": "./ttyNone"}},
            r"sources\.meter: cannot listen on": {"meter": proxied},
            r"sources\.b: cannot listen on": {"a": twice, "b": twice},
            "NOT_SET is not set": {"actions": [{"alarm": "low", "webhook": {"url_from": "NOT_SET"}}]},
        }
        with Lab(bench) as lab:
            for cause, change in wrong.items():
                is_of_sources = all("kind" in one for one in change.values())
                with pytest.raises(BadInput, match=cause):
                    lab.reload(bench | ({"sources": bench["sources"] | change} if is_of_sources else change))
            FILE.unlink()
            assert "lab.yaml: No such file" in cli("reload", code=2).stderr
            assert lab.reload(bench) == []
            lab.wait_for("meter")
    assert (lab.summary["run"], lab.summary["problems"], meter.clients) == ("run", [], 1)
    assert not Path("run-2").exists()


def test_a_changed_source_gets_its_own_port_again_and_an_outage_is_taken():
    port = free_port()
    dev = {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}
    with Meter({}) as meter, Lab(bench := {"sources": {"dev": dev} | watching(meter)["sources"]}) as lab:
        bench["sources"]["dev"]["time_offset"] = 11
        bench["sources"]["far"] = {"kind": "mqtt", "url": f"mqtt://127.0.0.1:{free_port()}"}
        Path("meter.yaml").write_text(Path("meter.yaml").read_text().replace("unit: V", "unit: kV"))
        assert lab.reload(bench) == [
            "source dev: changed time_offset",
            "source meter: changed map",
            "source far: added",
        ]
        until(lambda: lab.came_up("dev") and lab.failures("far") and lab.received("meter"))
        bench["sources"]["dev"]["streams"] = [5]
        assert lab.reload(bench) == ["source dev: changed streams"]
        until(lambda: lab.run.status.sources["dev"].silent_streams == ["dev/5"])
        assert lab.run.status.sources["far"].error
        assert not lab.came_up("dev")  # it stayed up
    assert samples("run-2", "meter").group.channels[0].unit == "kV"


def test_the_console_and_the_commands_follow_the_bench_until_its_duration_is_over():
    bench, said = {"sources": {"outlet": {"kind": "fdr", "emulate": {}}}}, []
    with ConsoleServer("0", said.append) as console, Lab(bench, observers=[console], duration_s=600) as lab:
        first = lab.run
        write_yaml(FILE, with_quota(bench, 1))
        assert cli("reload").stdout == "retention: changed\nrun has ended, and the bench goes on in run-2.\n"
        assert cli_json("mark", "busy", "--run", "run")["run"] == "run-2"
        write_yaml(FILE, with_quota(bench, 2))
        assert cli_json("reload", "--run", "run") == {
            "run": "run-3",
            "ended": "run-2",
            "changes": ["retention: changed"],
        }
        until(lambda: console.run is lab.run)
        with urllib.request.urlopen(f"{console.url}api/layout") as reply:
            assert json.load(reply)["run"] == lab.run.id != first.id
        assert abs(lab.run.end_ns - first.origin_ns - 600 * 10**9) < 1000
    assert said == [f"Console: {console.url}#{console.token}"]
    assert "run-3: this is not a live run" in cli("reload", "--run", "run", code=2).stderr
    assert gridbench.replay("run-2", report=False)["streams"]["outlet/732"]["stored"] == len(samples("run-2"))
    assert not [thread for thread in threading.enumerate() if thread.name == "pacer"]


def test_a_run_that_plays_a_drill_is_not_reloaded():
    with Lab({"sources": {"outlet": {"kind": "fdr", "emulate": {}}}}, drill={"duration": 60}) as lab:
        lab.wait_for("outlet/732", 1)
        with pytest.raises(BadInput, match="plays the drill"):
            lab.reload()


def test_a_device_under_test_goes_on_and_influxdb_gets_both_runs(influx):
    bench = yaml.safe_load((ROOT / "examples/relay/bench.yaml").read_text().replace("1502", str(free_port())))
    ((name, relay),) = bench["detectors"].items()
    relay |= {"launch": [sys.executable, *relay["launch"][1:]], "launch_in": str(ROOT / "examples/relay")}
    bench["influxdb"] = {"url": influx.url}
    with Lab(bench) as lab:
        lab.wait_for(relay["source"])
        programs = psutil.Process().children()
        lab.reload(with_quota(bench, 1))
        lab.wait_for(relay["source"])
        assert all(one in programs for one in psutil.Process().children())
        with pytest.raises(BadInput, match="can be changed only by a restart"):
            lab.reload(bench | {"detectors": {}})
    for run in ("run", "run-2"):
        assert summary_of(run)["problems"] == []
        assert len(samples(run)) - verdicts(run, name).available.sum() <= 2  # a reload does not wait for its last poll
    stored = len(samples("run")) + len(samples("run-2"))
    assert influx.rows("SELECT count(device_ns) FROM samples")[0]["count"] == stored
