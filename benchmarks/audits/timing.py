"""Runs a command of gridbench, and times it."""

import contextlib
import json
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.against_release import start  # noqa: TID251 (the ban is for tests)

POLL_S = 0.1


class Timed(NamedTuple):
    result: dict[str, Any]
    wall_s: float
    cpu_s: float  # with its children's


def timed(tree: Path, *arguments: object) -> Timed:
    """Each process's CPU time is read from outside, since `getrusage` misses a child for which nobody waits."""
    began_s = time.monotonic()
    cpu_s: dict[psutil.Process, float] = {}
    with start(tree, *arguments) as process:
        command = psutil.Process(process.pid)
        output = None
        while output is None:
            cpu_s |= family_cpu_s(command)
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=POLL_S)  # which keeps what it has read for the next call
    if process.returncode:
        raise SystemExit(f"gridbench {' '.join(map(str, arguments))} failed: {output.decode()}")
    return Timed(json.loads(output), time.monotonic() - began_s, sum(cpu_s.values()))


def family_cpu_s(parent: psutil.Process) -> dict[psutil.Process, float]:
    cpu_s = {}
    for process in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            cpu_s[process] = times.user + times.system
    return cpu_s
