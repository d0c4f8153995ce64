"""The side of `gridbench drill --on` that waits for the running bench, and makes the drill's report."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gridbench.bench.files.drill_file import DrillSettings
from gridbench.bench.running.guests.reception import FOLLOW, OFFER
from gridbench.bench.running.mailbox import ask, is_live, live_runs
from gridbench.bench.running.successors import latest_run
from gridbench.core.errors import BadInput, GridbenchError, ServiceFailed
from gridbench.core.settings import Document
from gridbench.core.stopping import Stop
from gridbench.scoring.summary import Problem, Summary
from gridbench.store import layout
from gridbench.store.reader import StoredRun

CHECKED_WITHIN_S = 150.0  # an attack of the user's own may take long to load
FOLLOW_EVERY_S = 0.25
LAST_WORD_S = 3.0  # the wait for the summary, once the bench no longer answers

Say = Callable[[str], None]


def find_bench(given: str | Path) -> Path:
    """Find a live run from its folder, from a folder that holds it, or from its bench's name."""
    path = Path(given)
    if (path / layout.MANIFEST).exists():
        return latest_run(path)
    live = live_runs(path) if path.is_dir() else []
    live = live or [folder for folder in live_runs(Path()) if StoredRun(folder).manifest.bench_name == str(given)]
    if len(live) > 1:
        raise BadInput(f"--on {given}: these runs are all live, so name one: {', '.join(map(str, live))}")
    if not live:
        raise BadInput(f"--on {given}: this is no live run, no folder with one, and no bench that is running here")
    return live[0]


def play_on(run: Path, document: Document, armed: bool, seed: int | None, stop: Stop, say: Say) -> Summary:
    names_a_bench = document.parse(DrillSettings).bench is not None
    # YAML has dates and infinities, which JSON lacks. As text, they meet the same checks as in a file.
    data = json.loads(json.dumps(document.data, default=str, skipkeys=True), parse_constant=str)
    offer = {"data": data, "name": document.name, "folder": str(document.folder.resolve())}
    offer |= {"lines": list(document.lines.items()), "armed": armed, "seed": seed}
    answer = ask(run, OFFER, offer, CHECKED_WITHIN_S)
    reach = "reach its actions and its proxies" if armed else "reach no action and no proxy"
    say(f"Playing on {answer['bench']}, in {run}. The attacks {reach}.")
    if names_a_bench:
        say("The drill's own `bench` is ignored: its steps were checked against the running one.")
    if answer["has_events"]:
        say("The drill's events really happen, and the bench's actions follow them.")
    folder = run / layout.VISITS / answer["id"]
    try:
        _follow(run, answer["id"], stop, say)
    except _Unanswered as error:
        return _without_the_bench(folder, str(error))
    return Summary.of_run(StoredRun(folder))


class _Unanswered(Exception):
    pass


def _follow(run: Path, drill_id: str, stop: Stop, say: Say) -> None:
    said: list[str] = []
    while True:
        try:
            answer: dict[str, Any] = ask(run, FOLLOW, {"id": drill_id, "stop": stop.is_asked})
        except GridbenchError as error:
            raise _Unanswered(str(error) if is_live(run) else "the bench has stopped") from None
        for line in answer["log"]:
            if line not in said:
                say(line)
        said = answer["log"]
        if answer["failure"]:
            raise ServiceFailed(f"{run}: {answer['failure']}")
        if answer["is_over"]:
            return
        time.sleep(FOLLOW_EVERY_S)


def _without_the_bench(folder: Path, cause: str) -> Summary:
    """A bench that stops in good order writes the drill's summary first. One that dies leaves its last commit."""
    deadline_s = time.monotonic() + LAST_WORD_S
    while not (folder / layout.SUMMARY).exists() and time.monotonic() < deadline_s:
        time.sleep(FOLLOW_EVERY_S)
    if not (folder / layout.MANIFEST).exists():
        raise ServiceFailed(f"the drill did not begin: {cause}")
    run = StoredRun(folder)
    summary = Summary.of_run(run)
    if summary.unfinished:
        summary.name, summary.passed, summary.interrupted = run.manifest.name, False, True
        summary.problems = [Problem(kind="interrupted", text=f"The bench died or hung during the drill: {cause}.")]
    return summary


def copy_to(summary: Summary, out: Path) -> None:
    """The bench writes only in its own folder, since it may be another user. The caller holds `out`."""
    try:
        shutil.copytree(summary.run, out, copy_function=shutil.copyfile, dirs_exist_ok=True)
    except OSError:
        raise ServiceFailed(f"{out}: cannot copy the drill there; it is in {summary.run}") from None
    shutil.rmtree(summary.run, ignore_errors=True)
    summary.run = str(out)
