"""No systemd runs here. Its tools check the unit, and the unit's commands run with what systemd would give them."""

import configparser
import os
import re
import select
import shlex
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

from fakes import Meter
from pages import low_voltage, watching
from support import GRIDBENCH, ROOT, LiveBench, cli, program, until, write_yaml

from gridbench.cli.output.service_manager import TELL_EVERY_S, ServiceManager

UNIT = ROOT / "deploy/gridbench.service"


def settings():
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    return unit["Service"]


def test_systemd_accepts_the_unit_and_finds_it_safe_with_serial_ports_in_reach():
    analyze = program("systemd-analyze")
    Path(UNIT.name).write_text(UNIT.read_text().replace("/opt/gridbench/bin/gridbench", sys.executable))
    verified = subprocess.run([analyze, "verify", f"./{UNIT.name}"], capture_output=True, text=True)
    assert (verified.returncode, UNIT.name in verified.stderr) == (0, False), verified.stderr
    rated = subprocess.check_output([analyze, "security", "--offline=true", UNIT], text=True)
    assert float(re.search(r"exposure level for \S+ (\d+\.\d)", rated)[1]) <= 3
    assert "Service has no device ACL" in rated
    assert "Service potentially has access to hardware devices" in rated
    assert settings()["SupplementaryGroups"] == "dialout"


def command(key):
    here = {"/etc/gridbench/bench.yaml": "bench.yaml", "127.0.0.1:8050": "127.0.0.1:0"}
    return [here.get(word, word) for word in shlex.split(settings()[key])[1:]]


def test_the_service_tells_systemd_how_it_is_and_logs_only_changes():
    def hear(word):
        heard.append(systemd.recv(4096).decode())
        while word not in heard[-1]:
            heard.append(systemd.recv(4096).decode())

    heard, journal, address = [], Path("journal"), f"gridbench-test-{os.getpid()}"
    with Meter({}) as meter, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, journal.open("w") as log:
        systemd.bind(f"\0{address}")
        systemd.settimeout(60)
        write_yaml(Path("bench.yaml"), watching(meter))
        spy = "\nimport os\nassert not {'NOTIFY_SOCKET', 'WATCHDOG_USEC'} & set(os.environ)\n"
        Path("low.py").write_text(Path("low.py").read_text() + spy)
        given = os.environ | {"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "60000000"}
        service = {"env": given, "umask": int(settings()["UMask"], 8), "stdout": log, "stderr": log}
        with subprocess.Popen([*GRIDBENCH, *command("ExecStart")], **service) as bench:
            try:
                hear("WATCHDOG=1")
                assert heard[0].startswith("READY=1\nSTATUS=Recording to runs/")
                for volts, news in ((100, "low alarms on meter"), (230, "low no longer alarms on meter")):
                    meter.registers[0] = volts
                    until(lambda news=news: news in journal.read_text())
                (first,) = Path("runs").iterdir()
                assert all(folder.stat().st_mode & stat.S_IWGRP for folder in (first, first / "marks"))
                low_voltage(threshold=5)
                assert "threshold from 0 to 5" in cli(*command("ExecReload")).stdout
                hear("READY=1")
                hear("WATCHDOG=1")
                assert not any("STOPPING" in told for told in heard)
                bench.send_signal(signal.SIGHUP)
                hear("STOPPING=1")
                assert bench.wait(30) == 0
            finally:
                bench.kill()
    logged = journal.read_text()
    assert re.search(r"Console: http://127.0.0.1:\d+/ \(to use its controls", logged)
    assert len(re.findall(r"(?m)^ *\d+\.\d s  ", logged)) == 3  # the link, the alarm and its end
    assert "Reloaded: detector low: changed model, threshold from 0 to 5" in logged


def test_a_pipeline_that_hangs_shows_no_sign_of_life():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ServiceManager("notify") as manager:
        systemd.bind("notify")

        def hang():
            while select.select([systemd], [], [], 0)[0]:
                systemd.recv(4096)
            return select.select([systemd], [], [], 1.5 * TELL_EVERY_S)[0]

        with LiveBench({"sources": {"outlet": {"kind": "fdr", "emulate": {}}}}, "run", observers=[manager]) as bench:
            assert bench.run.control.ask(hang) == []
            systemd.settimeout(30)
            assert systemd.recv(4096).startswith(b"WATCHDOG=1\nSTATUS=")
