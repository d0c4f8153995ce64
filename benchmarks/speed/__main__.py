"""Prints one Markdown table of speeds. Run it from the checkout, with the extra `bench` installed.

Times are CPU times with those of all child processes, so other work on the machine hardly changes them. Each side is a
fresh process, and pays for its own start and imports. Only on the links is a process timed once it is running steadily.
"""

import argparse
import compileall
import contextlib
import json
import os
import sys
import tempfile
import time
import traceback

from . import attacks, files, grids, links, starting, stored_runs, training
from .processes import ROOT
from .rows import Row, Times

ROWS = [row for subject in (starting, files, stored_runs, grids, attacks, training, links) for row in subject.ROWS]
UNTIMED = {
    "grafana push": "it needs a Grafana server, and sends it a few dashboards",
    **dict.fromkeys(["Event", "BadInput", "ServiceFailed"], "it is a record, and does no work"),
    **dict.fromkeys(["Proposal", "View"], "it is timed with `Attack`"),
}
HEADER = "| What | Input | gridbench | Peer or floor | Its time | Ratio |\n|---|---|---|---|---|---|"


def in_words(seconds: float) -> str:
    for unit, size_s in (("s", 1), ("ms", 1e-3)):
        if seconds >= size_s:
            return f"{seconds / size_s:,.{1 if seconds < 100 * size_s else 0}f} {unit}"
    return f"{seconds * 1e6:.3g} us"


def line(row: Row, times: Times | None) -> str:
    cells = ["It failed", row.peer, "", ""]
    if times:
        cells = [in_words(times.ours_s), row.peer, in_words(times.peer_s), f"{times.ours_s / times.peer_s:.2f}"]
    return f"| `{row.name}` | {row.input} | {' | '.join(cells)} |"


def measured(row: Row) -> Times | None:
    """One row that fails must not cost the others."""
    try:
        return row.measure()
    except Exception:
        traceback.print_exc()
        return None


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the rows of these commands or calls, such as export")
    parser.add_argument("--input", default="", help="only the rows whose input has this text")
    parser.add_argument("--list", action="store_true", help="print the names as JSON, and time nothing")
    options = parser.parse_args()
    names = list(dict.fromkeys(row.name for row in ROWS))
    if options.list:
        print(json.dumps({"timed": names, "untimed": UNTIMED}))
        return 0
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no row {unknown.pop()}; choose from {', '.join(names)}")
    rows = [row for row in ROWS if row.name in (options.names or names) and options.input in row.input]

    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    compileall.compile_dir(ROOT / "gridbench", quiet=1)
    began_s, results = time.monotonic(), []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for number, row in enumerate(rows, 1):
            results.append(measured(row))
            progress = f"{number} of {len(rows)}, after {time.monotonic() - began_s:.0f} s"
            print(progress, line(row, results[-1]), file=sys.stderr, flush=True)
    print(HEADER, *map(line, rows, results), sep="\n")
    print("\nTimes are CPU times, with child processes. A ratio below 1 means that gridbench is faster.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
