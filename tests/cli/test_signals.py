"""Every command ends on Ctrl-C, SIGTERM and SIGHUP, keeps what it has finished, and leaves nothing behind."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from fakes import Switchgear
from support import GRID, GRIDBENCH, cli, cli_json, until, write_yaml

from gridbench.store.reader import StoredRun

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
ENDLESS = {"bench": "pressurizer", "duration": "100d"}


@contextmanager
def started(*arguments, **options):
    """In a process group of its own, as in a terminal, and with a temporary folder of its own."""
    Path("tmp").mkdir(exist_ok=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(Path("tmp").resolve())}
    command = [*GRIDBENCH, *map(str, arguments), "--json"]
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def stopped(process, number, code):
    """The signal goes to the whole group. A terminal that drops sends its own twice."""
    children = psutil.Process(process.pid).children(recursive=True)
    for _ in range(2 if number == signal.SIGHUP else 1):
        os.killpg(process.pid, number)
    output, errors = process.communicate(timeout=60)
    assert "Traceback" not in errors
    assert process.returncode == code, errors
    assert [path for path in Path("tmp").iterdir() if path.name.startswith("gridbench-")] == []
    until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in children))
    return json.loads(output)


def has_samples(run):
    return Path(run, "run.json").exists() and next(StoredRun(Path(run)).records(kind="samples"), None)


def labelled_by(device):
    coil = {"kind": "coil", "url": device.url, "writable": True, "rest": 0.1, "run": "1h"}
    return write_yaml(Path("lab.yaml"), {"sources": {"grid": GRID}, "labels": [coil]})


def test_a_terminal_that_drops_leaves_the_load_off_and_a_summary():
    terminal, line = pty.openpty()
    streams = {"stdin": line, "stdout": line, "stderr": line, "preexec_fn": lambda: os.close(os.open(name, os.O_RDWR))}
    name = os.ttyname(line)
    with Switchgear() as device, started("run", labelled_by(device), "--out", "run", **streams) as process:
        os.close(line)
        until(lambda: os.read(terminal, 65536) and device.coils.get(0) and has_samples("run"))
        os.close(terminal)
        assert process.wait(60) == 0
    assert device.coils == {0: False}
    assert json.loads(Path("run/summary.json").read_text())["passed"] is None


def test_a_run_whose_folder_was_moved_ends_with_a_plain_message():
    with started("run", "kundur", "--out", "run") as process:
        until(lambda: has_samples("run"))
        Path("run").rename("moved")
        assert "cannot write the summary" in json.dumps(stopped(process, signal.SIGTERM, 3))
    assert has_samples("moved")


def test_under_nohup_a_hang_up_is_still_ignored():
    ignoring = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    with started("run", "kundur", "--duration", 2, "--out", "run", **ignoring) as process:
        until(lambda: has_samples("run"))
        assert stopped(process, signal.SIGHUP, 0)["duration_s"] == 2


@pytest.mark.parametrize("number", SIGNALS[:2])
def test_a_live_suite_keeps_its_recording_and_starts_no_further_drill(number):
    with Switchgear() as device:
        drills = [
            write_yaml(Path(name), {"bench": str(labelled_by(device)), "duration": 600})
            for name in ("a.yaml", "b.yaml")
        ]
        with started("drill", *drills, "--live", "--out", "suite") as process:
            until(lambda: device.coils.get(0) and has_samples("suite/runs/a/0"))
            result = stopped(process, number, 1)
    assert device.coils == {0: False}
    assert [drill["runs"][0]["problems"] for drill in result["drills"]] == [
        ["The run was interrupted before its end."],
        ["The suite was stopped before this drill was played to its end."],
    ]
    assert cli_json("inspect", "suite/runs/a/0")["streams"]["grid"]["stored"] > 0
    assert not Path("suite/runs/b").exists()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_virtual_suite_keeps_the_drills_that_it_has_played(number):
    write_yaml(Path("a.yaml"), ENDLESS | {"duration": 5})
    drills = ["a.yaml", *(write_yaml(Path(name), ENDLESS) for name in ("b.yaml", "c.yaml"))]
    with started("drill", *drills, "--workers", 1, "--out", "suite") as process:
        until(lambda: Path("suite/runs/a/0/summary.json").exists() and list(Path("tmp").rglob("run.json")), 120)
        assert "another gridbench is writing into suite" in cli("drill", *drills, "--out", "suite", code=2).stderr
        result = stopped(process, number, 1)
    assert [drill["passed"] for drill in result["drills"]] == [True, False, False]


def test_a_campaign_holds_its_folder_and_resumes_after_a_stop():
    drill = {"bench": "pressurizer", "duration": {"choice": [5, "100d"]}}
    outcome = {"channel": "reactor.pressure", "metric": "highest"}
    command = "campaign", write_yaml(Path("c.yaml"), {"drill": drill, "outcome": outcome, "runs": 4}), "--out", "c"
    record = Path("c/drills.jsonl")
    with started(*command, "--workers", 1) as process:
        until(lambda: record.exists() and record.read_text().count("\n") == 2, 120)
        assert "another gridbench is writing into c" in cli(*command, code=2).stderr
        assert "2 drills are in c; the same command resumes" in stopped(process, signal.SIGTERM, 143)["error"]
    assert [json.loads(line)["status"] for line in record.read_text().splitlines()] == ["done"] * 2


def test_an_audit_holds_its_folder_and_leaves_it_free_if_it_has_nothing():
    command = "audit", "ninebus", "--out", "audit", "--workers", 1
    with started(*command) as process:
        until(lambda: Path("audit").exists() and psutil.Process(process.pid).children(), 120)
        assert "another gridbench is writing into audit" in cli(*command, code=2).stderr
        assert "No attack had been confirmed" in stopped(process, signal.SIGHUP, 129)["error"]
    assert not Path("audit").exists()


def test_training_leaves_no_half_made_model():
    with started("train", "--bench", "ninebus", "--out", "net") as process:
        until(Path("net").exists, 120)
        assert "stopped before its end" in stopped(process, signal.SIGTERM, 143)["error"]
    assert not Path("net").exists()


UNLUCKY = """
import signal, sys, time
from contextlib import suppress
from pathlib import Path
from gridbench.cli.main import app, main
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.stopping import keeping

def stop():
    signal.raise_signal(signal.SIGTERM)

def replaced(kind):
    with suppress(BaseException):
        stop()
    raise kind("a library's own error")

class Finalized:
    def __del__(self):
        stop()

def failing_to_clean_up():
    try:
        stop()
    finally:
        raise ServiceFailed("the disk is full")

@app.command()
def unlucky(work: str):
    with keeping(lambda: "It kept one drill."):
        eval(work)
        time.sleep(60)

main()
"""


@pytest.mark.parametrize(
    ("work", "code", "message"),
    [
        ("replaced(RuntimeError)", 143, "stopped before its end. It kept one drill."),
        ("replaced(BadInput)", 143, "stopped before its end. It kept one drill."),
        ("Finalized()", 143, "stopped before its end. It kept one drill."),
        ("failing_to_clean_up()", 3, "the disk is full"),
    ],
)
def test_a_signal_counts_wherever_it_lands(work, code, message):
    done = subprocess.run([sys.executable, "-c", UNLUCKY, "unlucky", work], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (code, f"gridbench: {message}\n")


def test_code_that_never_returns_cannot_keep_a_command_from_ending():
    Path("stuck.py").write_text("import pathlib, time\npathlib.Path('loading').touch()\ntime.sleep(3600)\n")
    drill = {"bench": "ninebus", "duration": 1, "timeline": [{"attack": "stuck:Attack", "target": "grid"}]}
    with started("drill", write_yaml(Path("d.yaml"), drill)) as process:
        until(Path("loading").exists, 120)
        assert "stopped before its end" in stopped(process, signal.SIGTERM, 143)["error"]


def test_the_command_limits_numpys_threads_before_it_loads_numpy():
    code = """
import atexit, sys, threadpoolctl
from gridbench.cli.main import main
atexit.register(lambda: print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()}))
sys.argv = ["gridbench", "inspect", "ninebus-plain"]
main()
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "{1}"


@pytest.mark.parametrize(("given", "cores", "threads"), [(None, 1, 1), ("1", 2, 1), (None, 2, 2)])
def test_training_takes_only_the_cores_that_it_is_allowed(given, cores, threads):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    code = "from gridbench.core.threads import *; limit_threads(); print(allowed_threads())"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"OMP_NUM_THREADS": given} if given else {}
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    assert int(output) == min(threads, len(allowed))


def test_a_signal_is_heeded_while_the_work_is_inside_its_wait_for_one():
    code = """
import signal
from gridbench.core.stopping import stop_on_signals
with stop_on_signals() as request:
    with request._cond:  # as `wait` holds it
        signal.raise_signal(signal.SIGTERM)
    print(request.wait(20))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout == "True\n"
