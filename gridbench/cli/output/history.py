"""Runs, alarms and stretches in the terminal."""

from typing import TYPE_CHECKING, Any

from rich.console import Console

from gridbench.cli.output.tables import table
from gridbench.core.labels import with_label
from gridbench.core.printable import printable

if TYPE_CHECKING:
    from gridbench.store.stretch import BenchStretch

OPEN_ALARMS = {"on": "and still on", "killed": "until its run was killed"}


def about_stretch(stretch: "BenchStretch") -> dict[str, Any]:
    """Describe a stretch for a command's result."""
    from gridbench.core.clock import iso
    from gridbench.store.stretch_remarks import remarks_on

    times = {"from": iso(stretch.span.start_ns), "to": iso(stretch.span.end_ns)}
    runs = [str(run.folder) for run in stretch.runs]
    return {"bench": stretch.bench_name, **times, "runs": runs, "remarks": remarks_on(stretch)}


def print_remarks(console: Console, result: dict[str, Any]) -> None:
    for remark in result.get("remarks", ()):
        console.print(remark, style="yellow", soft_wrap=True)


def print_runs(console: Console, result: dict[str, Any]) -> None:
    from pydantic import ByteSize

    from gridbench.core.local_times import length_in_words, local_time

    rows = [
        (
            run["run"],
            run["bench"],
            run["mode"],
            local_time(run["start_ns"]),
            ", ".join(_states_of(run)),
            length_in_words(round(run["duration_s"] * 1e9)),
            f"{run['alarms']:,}",
            ByteSize(run["bytes"]).human_readable(decimal=True),
        )
        for run in result["runs"]
    ]
    if rows:
        console.print(table(["Run", "Bench", "Mode", "Start", "State", "Length", "Alarms", "Size"], rows, 5))
    print_remarks(console, result)


def _states_of(run: dict[str, Any]) -> list[str]:
    states = {
        run["status"]: True,
        "pinned" if run["is_pinned_whole"] else "partly pinned": run["pinned"],
        "thinned": run["deleted"],
        "damaged": run["damage"],
    }
    return [state for state, holds in states.items() if holds]


def print_alarms(console: Console, result: dict[str, Any]) -> None:
    from gridbench.core.local_times import local_time

    lines = []
    for alarm in result["alarms"]:
        end = OPEN_ALARMS.get(alarm["status"]) or f"to {local_time(alarm['end_ns'])}"
        end += ", when its verdicts stopped" if alarm["status"] == "silent" else ""
        mode = "" if alarm["mode"] == "live" else f" ({alarm['mode']})"
        cause = ", raised by an attack" if alarm["attacked"] else ""
        raised = with_label(f"{alarm['detector']} alarmed on {alarm['stream']}", alarm["class"])
        what = f"{alarm['bench']}{mode}: {raised}{cause}"
        lines += [f"{local_time(alarm['time_ns'])} {end}  {what}, in {alarm['run']}", f"    {alarm['close_up']}"]
    console.file.writelines(f"{printable(line)}\n" for line in lines)  # Rich takes seconds over thousands of lines
    print_remarks(console, result)
