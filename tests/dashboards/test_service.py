"""No systemd runs here. Its tools check the unit, and the unit's commands run with what systemd would give them."""

import configparser
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from fakes import Meter
from pages import low_voltage, watching
from support import GRIDBENCH, ROOT, missing, program, until, write_yaml

UNIT = ROOT / "deploy/gridbench.service"
SERVICE_USER, MEMBER, STRANGER, GROUP = 61001, 61002, 61003, 61001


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


@pytest.fixture
def machine(monkeypatch):
    """A folder that other users can enter, which those of pytest are not."""
    if os.geteuid():
        missing("only root can run commands as other users")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        monkeypatch.chdir(folder)
        for name, mode in (("state", "StateDirectoryMode"), ("cache", "CacheDirectoryMode")):
            Path(name).mkdir(int(settings()[mode], 8))
            os.chown(name, SERVICE_USER, GROUP)
        yield Path(folder)


def as_user(user, groups, umask, **more):
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "OMP_NUM_THREADS") if name in os.environ}
    identity = {"user": user, "group": user, "extra_groups": groups, "umask": umask}
    return identity | {"cwd": "state", "text": True, "env": environment | more}


def test_the_service_tells_systemd_how_it_is_and_serves_its_group(machine):
    def command(key):
        here = {"/etc/gridbench/bench.yaml": str(machine / "bench.yaml"), "127.0.0.1:8050": "127.0.0.1:0"}
        return [*GRIDBENCH, *(here.get(word, word) for word in shlex.split(settings()[key])[1:])]

    def by(user, groups, *arguments):
        return subprocess.run(arguments, capture_output=True, **as_user(user, groups, 0o077, HOME="/nonexistent"))

    def hear(word):
        while word not in (told := systemd.recv(4096).decode()):
            heard.append(told)
        heard.append(told)

    heard = []
    with Meter({}) as meter, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, open("journal", "w") as log:
        systemd.bind(str(machine / "notify"))
        Path("notify").chmod(0o777)
        systemd.settimeout(60)
        write_yaml(Path("bench.yaml"), watching(meter))
        spy = "\nimport os\nassert not {'NOTIFY_SOCKET', 'WATCHDOG_USEC'} & set(os.environ)\n"
        Path("low.py").write_text(Path("low.py").read_text() + spy)
        given = {"NOTIFY_SOCKET": str(machine / "notify"), "WATCHDOG_USEC": "60000000", "HOME": str(machine / "cache")}
        service = as_user(SERVICE_USER, [], int(settings()["UMask"], 8), **given)
        with subprocess.Popen(command("ExecStart"), stdout=log, stderr=log, **service) as bench:
            try:
                hear("WATCHDOG=1")
                assert heard[0].startswith("READY=1\nSTATUS=Recording to runs/")
                (first,) = (f"runs/{run.name}" for run in Path("state/runs").iterdir())
                for volts, news in ((100, "low alarms on meter"), (230, "low no longer alarms on meter")):
                    meter.registers[0] = volts
                    until(lambda news=news: news in Path("journal").read_text())
                assert "Permission denied" in by(STRANGER, [], *GRIDBENCH, "mark", "normal").stderr
                assert "Marked" in by(MEMBER, [GROUP], *GRIDBENCH, "mark", "normal").stdout
                assert "Report: " in by(MEMBER, [GROUP], *GRIDBENCH, "report", first).stdout
                low_voltage(threshold=5)
                assert "threshold from 0 to 5" in by(MEMBER, [GROUP], *command("ExecReload")).stdout
                hear("READY=1")
                hear("WATCHDOG=1")
                assert not any("STOPPING" in told for told in heard)
                bench.send_signal(signal.SIGHUP)
                hear("STOPPING=1")
                assert bench.wait(30) == 0
            finally:
                bench.kill()
    journal = Path("journal").read_text()
    assert re.search(r"Console: http://127.0.0.1:\d+/ \(to use its controls", journal)
    assert len(re.findall(r"(?m)^ *\d+\.\d s  ", journal)) == 4  # the link, the alarm, its end and the mark
    assert "Reloaded: detector low: changed model, threshold from 0 to 5" in journal
