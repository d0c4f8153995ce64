"""Other people's programs, which `make peers` installs outside our environment. They listen on loopback only."""

import json
import os
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from support import ROOT, until

from gridbench.sim.servers.mqtt_broker import free_port

PEERS = (ROOT / Path(os.environ.get("GRIDBENCH_PEERS", ".peers")).expanduser()).resolve()
STARTS_WITHIN_S = 120
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1"}


def installed(name):
    path = PEERS / name
    if not path.exists():
        pytest.fail(f"there is no {path}; run `make peers`")
    return path


def answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def running(command, log, is_ready, **options):
    """Run a program until the block ends, with its output in `log`."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        until(lambda: process.poll() is not None or is_ready(), STARTS_WITHIN_S)
        assert process.poll() is None, log.read_text()
        sockets = psutil.Process(process.pid).net_connections()
        assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} <= LOOPBACK
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def mlserver(tmp_path):
    """Start MLServer with one model, whose `model-settings.json` is given, and return the model's URL."""

    def start(model):
        port, folder = free_port(), tmp_path / "mlserver"
        (folder / model["name"]).mkdir(parents=True)
        (folder / model["name"] / "model-settings.json").write_text(json.dumps(model))
        settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_endpoint": None}
        (folder / "settings.json").write_text(json.dumps(settings | {"parallel_workers": 0, "debug": False}))
        url = f"http://127.0.0.1:{port}/v2/models/{model['name']}"
        command = [installed("mlserver/bin/mlserver"), "start", folder]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent / "runtimes")}
        servers.enter_context(running(command, folder / "log", lambda: answers(f"{url}/ready"), env=environment))
        return url

    with ExitStack() as servers:
        yield start


@pytest.fixture
def node_red_command(tmp_path):
    """Make the command that runs a flows file, as `launch` takes it. It opens no port, and has no editor.

    A function node gets the Modbus client by `global.get("ModbusRTU")`.
    """

    def command(flows):
        modules, home = installed("node-red/node_modules"), tmp_path / "node-red"
        home.mkdir(exist_ok=True)
        settings = {
            "uiHost": "127.0.0.1",
            "httpAdminRoot": False,
            "httpNodeRoot": False,
            "credentialSecret": False,
            "externalModules": {"autoInstall": False, "palette": {"allowInstall": False}},
            "functionExternalModules": False,
        }
        client = json.dumps(str(modules / "modbus-serial"))
        (home / "settings.js").write_text(
            f"module.exports = {json.dumps(settings)};\n"
            f"module.exports.functionGlobalContext = {{ModbusRTU: require({client})}};\n"
        )
        options = ["--no-telemetry", "--userDir", str(home), "--settings", str(home / "settings.js")]
        return ["node", str(modules / "node-red/red.js"), *options, str(Path(flows).resolve())]

    return command


@pytest.fixture
def node_red(node_red_command, tmp_path):
    """Start Node-RED with a flows file until the test ends, and return the path of its log."""

    def start(flows):
        log = tmp_path / "node-red.log"
        programs.enter_context(running(node_red_command(flows), log, lambda: "Started flows" in log.read_text()))
        return log

    with ExitStack() as programs:
        yield start
