"""Runs a command or a function in a fresh process, and reads its CPU time."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[2]
GRIDBENCH = [sys.executable, "-m", "gridbench"]
POLL_S = 0.2


class Timed(NamedTuple):
    result: Any
    wall_s: float
    cpu_s: float  # with its children's


def start(words: list[Any], errors: int) -> subprocess.Popen[str]:
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.Popen(list(map(str, words)), env=environment, stdout=subprocess.PIPE, stderr=errors, text=True)


@contextlib.contextmanager
def running(words: list[Any]) -> Iterator[subprocess.Popen[str]]:
    """A process that goes on until it is told to end."""
    with start(words, subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.stdout.read()


def timed(words: list[Any]) -> Timed:
    """The result is all that the process printed. Raises RuntimeError if it failed."""
    began_s, before_s = time.monotonic(), _awaited_cpu_s()
    seen_s: dict[psutil.Process, float] = {}
    with start(words, subprocess.PIPE) as process:
        parent, output = psutil.Process(process.pid), None
        while output is None:
            seen_s |= _family_cpu_s(parent)
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=POLL_S)  # which keeps what it has read so far
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} failed: {errors[-2000:]}")
    # The kernel's sum misses a child for which nobody waits, and the polls miss the last moments.
    return Timed(output, time.monotonic() - began_s, max(_awaited_cpu_s() - before_s, sum(seen_s.values())))


def command(*arguments: object) -> Timed:
    """Time a command of gridbench. The result is its JSON."""
    done = timed([*GRIDBENCH, *arguments, "--json"])
    return done._replace(result=json.loads(done.result))


def words_of_call(function: Callable[..., Any], *arguments: Any) -> list[str]:
    """Its arguments must be literals, and its result JSON."""
    code = (
        f"import json, {function.__module__} as module; print(json.dumps(module.{function.__name__}(*{arguments!r})))"
    )
    return [sys.executable, "-c", code]


def call(function: Callable[..., Any], *arguments: Any) -> Timed:
    done = timed(words_of_call(function, *arguments))
    return done._replace(result=json.loads(done.result.splitlines()[-1]))


def cpu_so_far_s(process: subprocess.Popen[str]) -> float:
    """Read the CPU clocks of a process and its children, as Linux numbers them. psutil's are too coarse."""
    pids = [process.pid, *(child.pid for child in psutil.Process(process.pid).children(recursive=True))]
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def _awaited_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _family_cpu_s(parent: psutil.Process) -> dict[psutil.Process, float]:
    cpu_s = {}
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            times = process.cpu_times()
            cpu_s[process] = times.user + times.system
    return cpu_s
