"""The console's past alarms and their close-ups. Commands make them, so that no reading slows the pipeline."""

import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from gridbench.core.errors import BadInput
from gridbench.core.spans import TimeSpan
from gridbench.store.listing import AROUND_NS, MOST_SHOWN_NS, alarm_anchor, close_up_arguments

MOST_LISTED = 500
WAIT_S = 60.0


class PastAlarms:
    def __init__(self, runs_folder: Path, bench: str) -> None:
        self._folder, self._bench = runs_folder.resolve(), bench
        self._turn = threading.Lock()  # anyone may watch, so only one command runs at a time

    def listing(self, start: str, end: str) -> dict[str, Any]:
        times = [f"{option}={text}" for option, text in (("--from", start), ("--to", end)) if text]
        result = self._result_of(
            ["alarms", str(self._folder), f"--bench={self._bench}", f"--last={MOST_LISTED}", *times]
        )
        for alarm in result["alarms"]:
            alarm["close_up_ns"] = list(map(str, alarm["close_up_ns"]))  # a browser's numbers would round them
            alarm["anchor"] = alarm_anchor(alarm["detector"], alarm["stream"], alarm["time_ns"])
        return result | {"bench": self._bench}

    def close_up(self, stream: str, shown: TimeSpan) -> bytes:
        if not 0 < shown.length_ns <= MOST_SHOWN_NS + 2 * AROUND_NS:
            raise BadInput("a close-up shows a few minutes at most; for more, use `gridbench report`")
        with tempfile.TemporaryDirectory(prefix="gridbench-") as folder:
            arguments = close_up_arguments(self._folder, self._bench, stream, shown)
            return Path(self._result_of([*arguments, "--out", folder])["report"]).read_bytes()

    def _result_of(self, arguments: list[str]) -> dict[str, Any]:
        command = [sys.executable, "-P", "-m", "gridbench", *arguments, "--json"]
        if not self._turn.acquire(timeout=WAIT_S):
            raise BadInput("the console is busy with other readers; try again")
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=WAIT_S, check=False)
            result = dict(json.loads(done.stdout))
        except (subprocess.TimeoutExpired, OSError, ValueError):
            raise BadInput(f"the history cannot be read now; try `gridbench {arguments[0]}` in a terminal") from None
        finally:
            self._turn.release()
        if "error" in result:
            raise BadInput(result["error"].removeprefix("--"))  # the page's fields are named as the options are
        return result
