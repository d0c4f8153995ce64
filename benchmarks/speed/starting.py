"""The commands that do little but start."""

import contextlib
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from gridbench.bench.running.mailbox import MAILBOX
from tests.support import until

from . import peers
from .inputs import new_name, yaml_file
from .processes import GRIDBENCH, call, command, running, timed
from .rows import Row, Times

COMMAND_LINE = "typer", "rich.console"
SETTINGS = *COMMAND_LINE, "numpy", "yaml", "pydantic.main"
IMPORTING_COMMAND_LINE, IMPORTING_SETTINGS = "Importing Typer", "Importing Typer, NumPy and Pydantic"


@cache
def import_s(*modules: str) -> float:
    return min(call(peers.imports, *modules).cpu_s for _ in range(3))


def show_help() -> Times:
    ours = timed([*GRIDBENCH, "--help"])
    assert "drill" in ours.result
    return Times(ours.cpu_s, import_s(*COMMAND_LINE))


def init() -> Times:
    folder = new_name()
    ours = command("init", folder)
    assert Path(folder, "bench.yaml").exists()
    return Times(ours.cpu_s, import_s(*SETTINGS))


def bench_of_fdrs(count: int) -> str:
    return yaml_file({"sources": {"wall": {"kind": "fdr", "emulate": {"units": count}}}})


def doctor(fdrs: int) -> Times:
    ours = command("doctor", bench_of_fdrs(fdrs), "--listen", 1)
    assert "wall" in str(ours.result)
    return Times(ours.cpu_s, import_s(*SETTINGS))


def demo(duration_s: int) -> Times:
    ours = command("demo", "--duration", duration_s, "--console", "off", "--out", new_name())
    assert ours.result["streams"]["grid"]["stored"] >= 9 * duration_s
    return Times(ours.cpu_s, import_s(*SETTINGS))


@contextlib.contextmanager
def live_run(fdrs: int) -> Iterator[str]:
    folder = new_name()
    with running([*GRIDBENCH, "run", bench_of_fdrs(fdrs), "--console", "off", "--out", folder]):
        until(lambda: Path(folder, MAILBOX).exists())
        yield folder


def ask_a_live_run(fdrs: int, *words: str) -> Times:
    """The command fails unless the run has answered."""
    with live_run(fdrs) as folder:
        return Times(command(*words, "--run", folder).cpu_s, import_s(*COMMAND_LINE))


ROWS = [
    Row("--help", "None", IMPORTING_COMMAND_LINE, show_help),
    Row("init", "None", IMPORTING_SETTINGS, init),
    Row("doctor", "1 FDR for 1 s", IMPORTING_SETTINGS, partial(doctor, 1)),
    Row("doctor", "200 FDRs for 1 s", IMPORTING_SETTINGS, partial(doctor, 200)),
    Row("demo", "2 s", IMPORTING_SETTINGS, partial(demo, 2)),
    Row("demo", "10 s", IMPORTING_SETTINGS, partial(demo, 10)),
    Row("mark", "A run of 1 FDR", IMPORTING_COMMAND_LINE, partial(ask_a_live_run, 1, "mark", "dip")),
    Row("mark", "A run of 200 FDRs", IMPORTING_COMMAND_LINE, partial(ask_a_live_run, 200, "mark", "dip")),
    Row("reload", "A run of 1 FDR", IMPORTING_COMMAND_LINE, partial(ask_a_live_run, 1, "reload")),
    Row("reload", "A run of 200 FDRs", IMPORTING_COMMAND_LINE, partial(ask_a_live_run, 200, "reload")),
]
