"""Helpers that many tests share."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml

from gridbench.bench.api import run_drill
from gridbench.bench.files.drill_file import parse_step
from gridbench.bench.running.run import Observer
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, WallClock
from gridbench.core.settings import Document
from gridbench.models import files
from gridbench.sim.devices.device import Device, Pacer
from gridbench.sim.plants.description import Emulation
from gridbench.sim.plants.registry import PLANTS
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.destination import Destination
from gridbench.store.influx import Influx
from gridbench.store.reader import StoredRun

ROOT = Path(__file__).parent.parent
GRIDBENCH = [sys.executable, "-m", "gridbench"]
GRID = {"kind": "modbus", "emulate": {"plant": "ninebus"}}


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or missing(f"{name} is not installed")


def shared(name):
    path = (ROOT.parent / "shared" / "data" / name).resolve()
    return path if path.exists() else missing(f"the public data set {name} is not in ../shared/data")


def cli(*arguments, code=0, **options):
    done = subprocess.run([*GRIDBENCH, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def mbpoll(port, *arguments):
    command = [program("mbpoll"), "-1", "-0", "-B", "-o", "0.5", "-p", str(port), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    return None if done.returncode else [float(value) for value in re.findall(r"\]:\s+(\S+)", done.stdout)]


def write_yaml(path, data):
    path.write_text(yaml.safe_dump(data, sort_keys=False))
    return path


def wrapped_hardened(name, body="return net.probabilities(windows[:, -10:])", **settings):
    """A user's own detector with the card of ninebus-hardened, whose function can call that `net`."""
    card = files.load("ninebus-hardened").card
    Path(f"{name}.py").write_text(
        "import sys, time\nfrom pathlib import Path\nimport numpy as np\nfrom gridbench.models import files\n"
        "net, rng = files.load('ninebus-hardened'), np.random.default_rng(0)\n"
        f"def predict(windows):\n    {body}\n"
    )
    described = {"channels": dict(card.channels), "window": 10, "rate_hz": 10, "classes": list(card.classes)}
    return str(write_yaml(Path(f"{name}.yaml"), {"callable": f"{name}:predict", **described, **settings}))


def problems(summary):
    return {problem["kind"]: problem["text"] for problem in summary["problems"]}


def until(condition, within_s=30):
    deadline_s = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "the condition never came true"
        time.sleep(0.02)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A real server on loopback that a test can stop and start again."""

    def __init__(self, command, port):
        self.command, self.port, self.process = command, port, None

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        until(lambda: self.process.poll() is not None or listening(self.port))
        assert self.process.poll() is None, f"{self.command[0]} did not start"
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(timeout=30)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


def mosquitto(folder, extra="allow_anonymous true"):
    port, conf = free_port(), folder / "mosquitto.conf"
    user = "user root\n" if os.geteuid() == 0 else ""  # or it could not read the test's files
    conf.write_text(f"{user}listener {port} 127.0.0.1\nset_tcp_nodelay true\nmax_queued_messages 100000\n{extra}\n")
    server = Server([program("mosquitto"), "-c", conf], port)
    server.url = f"mqtt://127.0.0.1:{port}"
    return server


class Subscriber:
    """mosquitto_sub, which stamps each message on lab/# as it comes."""

    def __init__(self, broker, *options):
        address = ["-h", "127.0.0.1", "-p", str(broker.port)]
        self._path = Path(f"heard-{broker.port}.txt")
        with self._path.open("w") as file:
            command = [program("mosquitto_sub"), *address, "-t", "lab/#", "-F", "%U %p", *options]
            self._process = subprocess.Popen(command, stdout=file)
        hello = [program("mosquitto_pub"), *address, "-t", "lab/x", "-m", "hello"]
        until(lambda: subprocess.run(hello, check=True) and self._path.read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def heard(self):
        whole_lines = self._path.read_text().split("\n")[:-1]
        lines = (line.split(" ", 1) for line in whole_lines)
        return [(float(stamp), json.loads(text)) for stamp, text in lines if not text.startswith("hello")]


def influxd(folder):
    port, conf = free_port(), folder / "influxdb.conf"
    conf.write_text(f"""
        reporting-enabled = false
        reporting-disabled = true
        bind-address = "127.0.0.1:{free_port()}"
        [meta]
        dir = "{folder}/meta"
        [data]
        dir = "{folder}/data"
        wal-dir = "{folder}/wal"
        [monitor]
        store-enabled = false
        [http]
        bind-address = "127.0.0.1:{port}"
        auth-enabled = true
        log-enabled = false
    """)
    server = Server([program("influxd"), "-config", conf], port)
    server.url = f"http://127.0.0.1:{port}"
    return server


@contextmanager
def influxd_with_login(folder, setenv=os.environ.__setitem__):
    with influxd(folder) as server:
        server.password = secrets.token_hex(8)
        statement = f"CREATE USER tester WITH PASSWORD '{server.password}' WITH ALL PRIVILEGES"
        # InfluxDB sends its status line before it runs the statement, and gives that up if the client hangs up.
        with urllib.request.urlopen(f"{server.url}/query", urllib.parse.urlencode({"q": statement}).encode()) as reply:
            assert json.load(reply) == {"results": [{"statement_id": 0}]}
        setenv("GRIDBENCH_INFLUX_USER", "tester")
        setenv("GRIDBENCH_INFLUX_PASSWORD", server.password)
        server.query = Influx(Destination(url=server.url)).query
        server.rows = lambda statement: [
            dict(zip(series["columns"], row, strict=True)) | series.get("tags", {})
            for series in server.query(statement)
            for row in series["values"]
        ]
        yield server


def samples(folder, source=None):
    """A run's samples of one source, as one block."""
    blocks = [record.content for record in StoredRun(Path(folder)).records(kind="samples")]
    return Block.joined([block for block in blocks if source in (None, block.group.source)])


def verdicts(folder, detector):
    parts = [r.content for r in StoredRun(Path(folder)).records(kind="verdicts") if r.content.detector == detector]
    return type(parts[0]).joined(parts)


def balanced(summary):
    accounts = summary["streams"].values()
    return bool(accounts) and all(a["received"] == a["stored"] + sum(a["rejected"].values()) for a in accounts)


def same(first, second):
    return np.array_equal(first, second, equal_nan=np.asarray(first).dtype != object)


@contextmanager
def emulated(emulation=None, rate_hz=None):
    """An emulated device that runs in real time. Its pacer is `device.pacer`."""
    device, clock = device_of(emulation, rate_hz), WallClock()
    device.begin(clock.now_ns())
    device.pacer = Pacer(device, clock, NEVER_NS)
    try:
        yield device
    finally:
        device.pacer.stop()


def device_of(emulation=None, rate_hz=None):
    settings = Emulation.chosen(emulation or {}, {"plants": PLANTS}, PLANTS["ninebus"])
    return Device(settings, np.random.default_rng(0), rate_hz)


class LiveBench(Observer):
    """A live run in a thread, for tests that play the hardware."""

    def __init__(self, bench, out, drill=None, observers=(), **options):
        self.stopping, self.run, self.summary, self.error = threading.Event(), None, None, None
        options = {"report": False} | options | {"bench": bench, "live": True, "out": out, "stopping": self.stopping}
        options["observers"] = [self, *observers]
        self._thread = threading.Thread(target=self._play, args=(drill, options), daemon=True)

    @contextmanager
    def watching(self, run):
        self.run = run
        yield

    def _play(self, drill, options):
        try:
            self.summary = run_drill(drill, **options)
        except BaseException as error:
            self.error = error

    def __enter__(self):
        self._thread.start()
        until(lambda: self.run or self.error)
        if self.error:
            raise self.error
        return self

    def __exit__(self, kind, *_):
        self.stopping.set()
        self._thread.join(timeout=60)
        if self.error:
            raise self.error
        assert kind or not self.summary["streams"] or balanced(self.summary)

    def start_attack(self, **step):
        """Start an attack now, and return what stops it."""
        run = self.run
        attack = parse_step(Document(step, "step"), run.plan.equipment, ())
        occurrence = run.control.ask(lambda: run.timeline.add(attack, run.clock.now_ns()))

        def stop():
            run.control.ask(lambda: run.timeline.stop(occurrence, run.clock.now_ns()))

        return stop

    def received(self, stream):
        account = self.run.ledger.streams.get(stream)
        return account.received if account else 0

    def failures(self, source):
        return dict(self.run.ledger.links.get(source, {}))

    def came_up(self, source):
        return sum(note.kind == "link" and note.subject == source and not note.outcome for note in list(self.run.notes))
