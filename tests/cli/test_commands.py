import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import serial
from support import GRIDBENCH, ROOT, balanced, cli, cli_json, until, wrapped_hardened, write_yaml

from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.wire import fdr


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gridbench", "--help"], capture_output=True, text=True
    )
    assert "demo" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


def test_three_demos_at_once_end_on_signals_and_leave_no_child():
    signals = signal.SIGINT, signal.SIGTERM, signal.SIGKILL
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    demos = [subprocess.Popen([*GRIDBENCH, "demo", "--json", "--out", ending.name], **pipes) for ending in signals]
    children = []
    for demo in demos:
        assert any("campus-load: normal" in line for line in demo.stderr)
        children += psutil.Process(demo.pid).children(recursive=True)
    for demo, ending in zip(demos, signals, strict=True):
        demo.send_signal(ending)
    outputs = [demo.communicate(timeout=60)[0] for demo in demos]
    assert [demo.returncode for demo in demos] == [0, 0, -9]
    assert children
    for summary in [*map(json.loads, outputs[:2]), cli_json("inspect", "SIGKILL")]:
        assert balanced(summary)
        assert set(summary["streams"]) == {"grid", "outlet/732", "campus/1009"}

    def alive(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    until(lambda: not any(map(alive, children)))


def test_a_terminal_gets_the_live_table():
    master, slave = pty.openpty()
    demo = subprocess.Popen([*GRIDBENCH, "demo", "--duration", "2"], stdout=slave, env=os.environ | {"TERM": "xterm"})
    os.close(slave)
    screen = b""
    with contextlib.suppress(OSError):
        while data := os.read(master, 65536):
            screen += data
    assert demo.wait() == 0
    assert b"Clean twin" in screen
    assert b"The bench stored" in screen


def test_exit_codes_and_json_errors():
    assert "no file" in cli_json("run", "gone.yaml", code=2)["error"]
    assert "error" in cli_json("demo", "--duration", "-3", code=2)
    source = {"kind": "modbus", "map": "ninebus", "url": f"tcp://127.0.0.1:{free_port()}"}
    summary = cli_json("run", write_yaml(Path("b.yaml"), {"sources": {"grid": source}}), "--duration", 0.5, code=3)
    assert summary["links"] == {"grid": {"unreachable": 1}}
    assert not summary["passed"]


@pytest.mark.parametrize("line", [[], ["--port", "0"]])
def test_the_fdr_emulator_serves_other_tools(line):
    with subprocess.Popen(
        [*GRIDBENCH, "emulate", "fdr", "--json", "--unit-id", "9", *line], stdout=subprocess.PIPE
    ) as emulator:
        with serial.serial_for_url(json.loads(emulator.stdout.readline())["url"], timeout=20) as port:
            pieces = fdr.FdrDecoder().feed(port.read(200))
        emulator.terminate()
    assert (pieces[1].unit, round(pieces[1].values[0]), emulator.returncode) == (9, 60, 0)


def test_the_demo_runs_from_a_wheel(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", "dist", ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", *Path("dist").glob("*.whl")], check=True)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert cli_json("inspect", "load-change", env=installed)["model"].startswith(str(tmp_path))
    assert balanced(cli_json("demo", "--duration", 1.5, env=installed))


def test_json_stands_alone_whatever_a_library_or_a_child_prints():
    Path("loud.py").write_text(
        "import os\nfrom gridbench import Attack\n"
        "class Loud(Attack):\n"
        "    def propose(self, view):\n"
        "        print('from Python')\n"
        "        os.write(1, b'as from C\\n')\n"
        "        return view.values\n"
    )
    drill = {"bench": "pressurizer", "duration": 2, "timeline": [{"attack": "loud:Loud", "target": "reactor"}]}
    done = cli("drill", write_yaml(Path("drill.yaml"), drill), "--json")
    assert json.loads(done.stdout)["passed"]
    assert "from Python" in done.stderr
    assert "as from C" in done.stderr
    campaign = {"drill": drill, "runs": 2, "outcome": {"channel": "reactor.pressure", "metric": "lowest"}}
    assert cli_json("campaign", write_yaml(Path("campaign.yaml"), campaign), "--workers", 1)["done"] == 2


def test_verbose_shows_where_a_users_code_failed():
    drill = write_yaml(Path("drill.yaml"), {"bench": "ninebus", "duration": 2})
    command = [*GRIDBENCH, "drill", drill, "--detector", f"fault={wrapped_hardened('mine', '1 / 0')}"]
    quiet, verbose = (subprocess.run(command + more, capture_output=True, text=True) for more in ([], ["--verbose"]))
    assert "Traceback" not in quiet.stderr
    assert 'mine.py", line 7, in predict' in verbose.stderr
