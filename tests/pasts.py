"""Runs of a bench's past, for the tests of its history."""

import json
import time
from pathlib import Path
from unittest import mock

from support import GRID
from typer.testing import CliRunner

from gridbench.bench.api import run_drill
from gridbench.cli.main import app
from gridbench.core.clock import SECOND_NS, iso
from gridbench.store import retention

DAY_NS = 86_400 * SECOND_NS
LONG_AGO_NS = (time.time_ns() // DAY_NS - 10) * DAY_NS
BENCH = {
    "name": "lab",
    "sources": {"grid": GRID},
    "detectors": {"fault": {"model": "ninebus-hardened", "source": "grid"}},
}


def at(seconds):
    return iso(LONG_AGO_NS + round(seconds * SECOND_NS))


def between(start_s, end_s):
    return "--from", at(start_s), "--to", at(end_s)


def fault(at_s, for_s=2):
    return {"at": at_s, "for": for_s, "event": "corridor_fault", "corridor": "1-2"}


def past_run(start_s, duration_s, *timeline, bench=BENCH, name=None, mode="live", **manifest):
    """Play a drill in virtual time, in small records and segments, and file it as a live run that began then."""
    end_ns = LONG_AGO_NS + (start_s + duration_s) * SECOND_NS
    with (
        mock.patch("time.time_ns", lambda: end_ns),
        mock.patch.object(retention, "SEGMENT_BYTES", 20_000),
        mock.patch("gridbench.bench.running.virtual.LONG_STEP", 10),
        mock.patch.multiple("gridbench.bench.running.run", COMMIT_EVERY_S=0, LULL_S=0),
    ):
        drill = {"duration": duration_s, "timeline": list(timeline), "seed": start_s}
        folder = Path(run_drill(drill, bench=bench, out=name and Path("runs", name), report=False)["run"])
    stored = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(stored | {"mode": mode, "bench_id": "one file"} | manifest))
    return folder


def command(*arguments, code=0):
    """Run a command in this process, which is quicker. Return its JSON, or the text of its refusal."""
    results = []
    with (
        mock.patch("gridbench.cli.app.print_json", results.append),
        mock.patch("gridbench.cli.commands.running.print_json", results.append),
    ):
        done = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    if done.exception and not isinstance(done.exception, SystemExit):
        if getattr(done.exception, "exit_code", None) != code:
            raise done.exception
        return str(done.exception)
    assert done.exit_code == code, done.output
    return json.loads(json.dumps(results[0], allow_nan=False))
