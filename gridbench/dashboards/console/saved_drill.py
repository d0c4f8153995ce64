"""What has happened in a live run, by its script and by hand, as a drill that stands alone."""

import math
from collections.abc import Sequence
from typing import Any

from gridbench.bench.files.drill_file import MAX_STEPS
from gridbench.bench.pipeline.occurrences import Occurrence
from gridbench.bench.running.run import Run
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.errors import BadInput

OF_THE_SCRIPT = ("at", "when", "repeat", "every", "optional")  # each occurrence gets a time of its own in their place
OF_THIS_MACHINE = ("influxdb", "retention")


def as_drill(run: Run, happened: Sequence[Occurrence]) -> dict[str, Any]:
    def seconds(time_ns: int) -> float:
        return round((time_ns - run.origin_ns) / SECOND_NS, 3)

    now_ns = max(min(run.clock.now_ns(), run.end_ns), run.origin_ns)
    happened = sorted(
        (one for one in happened if one.start_ns <= now_ns and not one.entry.unsent), key=lambda one: one.start_ns
    )
    steps: list[dict[str, Any]] = []
    names: set[str] = set()
    unread = run.summariser.unread_attacks()
    for occurrence in happened:
        written = occurrence.entry.step.written()
        if not written.keys() & {"attack", "event", "write", "publish"}:  # a phase
            continue
        step: dict[str, Any] = {"at": seconds(occurrence.start_ns)} | {
            key: written[key] for key in written if key not in OF_THE_SCRIPT
        }
        if occurrence.entry.is_attack and occurrence.end_ns < NEVER_NS:
            step["for"] = round(seconds(occurrence.end_ns) - step["at"], 3)
        if occurrence.entry.is_attack and (not occurrence.entry.effect.samples or occurrence.entry in unread):
            step["optional"] = True
        if step.get("name") in names:
            del step["name"]
        names.add(step.get("name", ""))
        steps += [step] if step.get("for") != 0 else []
    if len(steps) > MAX_STEPS:
        raise BadInput(f"more has happened than the {MAX_STEPS:,} steps that a drill can hold")
    duration_s = max([seconds(now_ns), *(step["at"] + step.get("for", 0) for step in steps)])
    settings = run.plan.drill.settings.written()
    drill: dict[str, Any] = {"bench": {key: part for key, part in run.plan.bench.items() if key not in OF_THIS_MACHINE}}
    kept: dict[str, Any] = {key: settings[key] for key in ("holds", "grace", "timeout", "memory") if key in settings}
    return {
        **drill,
        "seed": run.plan.drill.settings.seed,
        "duration": math.floor(duration_s) + 1,
        **kept,
        "timeline": steps,
    }
