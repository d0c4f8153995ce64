"""Plays a drill twice on one seed: first without its attacks, and then with them. See docs/devices.md."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gridbench.attack_injector.attack import Attack
from gridbench.bench.files.drill_file import Drill
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.running.plan import Plan
from gridbench.core.errors import BadInput
from gridbench.scoring.summary import ExpectationResult, Summary
from gridbench.store import layout
from gridbench.store.folders import new_folder


def takes_two_passes(bench: Bench, plan: Plan) -> bool:
    """Only an emulated plant or a recording can be played twice alike."""
    asked, devices = plan.drill.settings.passes, bench.equipment.devices.values()
    if asked == 1 or (asked is None and not devices):
        return False
    read = [installed.sources[0] for installed in devices] or list(bench.sources)
    if real := [name for name in read if bench.sources[name].emulate is None]:
        if asked:
            raise BadInput(f"`passes: 2` needs an emulated plant or a recording, and {real[0]} is neither")
        return False
    return plan.drill.has_attacks and plan.duration_s is not None and not plan.loop


def play_twice(plan: Plan, play_clean: Callable[[Plan], Summary], play: Callable[[Plan], Summary]) -> Summary:
    """The first pass is recorded beside the run, and moved into it at the end. If it is stopped, it is the result."""
    name = f"{plan.name}-{layout.CLEAN_PASS}"
    out = None
    if plan.out:
        with new_folder(plan.out):  # so that a folder which is taken is refused before anything is played
            out = plan.out.resolve().with_name(f"{plan.out.resolve().name}-{layout.CLEAN_PASS}-{secrets.token_hex(2)}")
    without = _without_attacks(plan.drill, plan.duration_s or 0)
    clean = play_clean(replace(plan, drill=without, name=name, out=out, influxdb=None, measures=(), is_clean_pass=True))
    if clean.interrupted or plan.stop.is_asked:
        return _in_place_of_the_run(clean, plan)
    plan.clean_pass = clean
    summary = play(plan)
    with suppress(OSError):
        Path(clean.run).rename(Path(summary.run) / layout.CLEAN_PASS)
    return summary


def _in_place_of_the_run(clean: Summary, plan: Plan) -> Summary:
    """The drill itself was never played, so none of its expectations has held."""
    clean.passed, clean.interrupted = False, True
    clean.expectations = [
        ExpectationResult(**one.written(), text=one.describe(), value=None, passed=False)
        for one in plan.drill.settings.expect
    ]
    with suppress(OSError):
        if plan.out:
            Path(clean.run).rename(plan.out)
            clean.run = str(plan.out)
        layout.write_json(Path(clean.run) / layout.SUMMARY, clean.as_json())
    return clean


def _without_attacks(drill: Drill, duration_s: float) -> Drill:
    """Attacks are put off until after the end. So every other step keeps its place, by which it draws its lots."""
    never = {"at_s": duration_s + 1, "when": None, "repeat": 1, "every_s": None, "optional": True}
    steps = [step.model_copy(update=never) if isinstance(step, Attack) else step for step in drill.steps]
    settings = drill.settings.model_copy(update={"expect": (), "passes": 1})
    return replace(drill, settings=settings, steps=type(drill.steps)(steps))
