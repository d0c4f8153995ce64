"""The drills that are played beside a bench's monitoring, and what each may hold: its shadow, and one that visits."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.attacks.counterfeit import Counterfeit
from gridbench.bench.files.drill_file import Drill, DrillSettings, parse_drill
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.loaded_bench import Bench
from gridbench.core.sent_steps import SENT_STEPS
from gridbench.core.settings import Document
from gridbench.core.steps import Event
from gridbench.core.windows import LEAST_HISTORY_S

SHORTEST_SHADOW_S = 1.0


class GuestDrill(NamedTuple):
    drill: Drill
    equipment: Equipment  # the bench's, with the drill's own attacks


def shadow_of(bench: Bench) -> GuestDrill | None:
    """Check the bench's shadow. The `bench` and the `expect` of its file are for when that is played as a drill."""
    document = bench.shadow
    if document is None:
        return None
    document.parse(DrillSettings)
    document = document.with_value(("expect",), [])
    _refuse_steps(document, ("event", *SENT_STEPS), "a shadow may only falsify readings, and `{}` would move the plant")
    given = _parsed(document, bench.equipment)
    _check_unarmed_attacks(document, given, "a shadow may only falsify readings, and this would move the plant")
    if not given.drill.steps:
        raise document.error(("timeline",), "a shadow needs at least one attack")
    if (given.drill.settings.duration_s or 0) < SHORTEST_SHADOW_S:
        raise document.error(("duration",), f"one cycle of a shadow must last at least {SHORTEST_SHADOW_S:g} s")
    return given


def visiting_drill(
    document: Document, equipment: Equipment, emulated: Collection[str], is_armed: bool, seed: int | None
) -> GuestDrill:
    """Check a drill against a running bench. `emulated` are its sources that have no hardware behind them."""
    if not is_armed:
        _refuse_steps(document, SENT_STEPS, "`{}` acts on the plant, and so needs --armed")
    given = _parsed(document, equipment)
    drill = given.drill
    if drill.settings.passes == 2:
        raise document.error(("passes",), "a running bench cannot be played twice; use `gridbench drill --live`")
    if is_armed:
        _check_lookbacks(document, drill)
    else:
        _check_unarmed_attacks(document, given, "this attack writes to the plant, and so needs --armed")
        _check_unarmed_drill(document, given, emulated)
    if seed is not None:
        drill.settings = drill.settings.model_copy(update={"seed": seed})
    return given


def _parsed(document: Document, equipment: Equipment) -> GuestDrill:
    settings = document.parse(DrillSettings)
    if settings.recording:
        raise document.error(("recording",), "a running bench has its own sources; use `gridbench drill` for this")
    if settings.plants:
        raise document.error(("plants",), "the plants of a running bench keep their settings")
    if settings.duration_s is None:
        raise document.error((), "the drill needs a `duration`")
    own = replace(equipment, own_attacks={})
    return GuestDrill(parse_drill(document, own), own)


def _refuse_steps(document: Document, kinds: Collection[str], cause: str) -> None:
    """This comes before any other check, whose advice would be to make the source writable."""
    for index, entry in enumerate(document.parse(DrillSettings).timeline or ()):
        for kind in entry.keys() & kinds:
            raise document.error(("timeline", index, kind), cause.format(kind))


def _check_unarmed_attacks(document: Document, given: GuestDrill, of_an_actuator: str) -> None:
    for index, step in enumerate(given.drill.steps):
        if isinstance(step, Actuator):
            raise document.error(("timeline", index, "attack"), of_an_actuator)
        if isinstance(step, Counterfeit):
            cause = "a shadow or an unarmed drill is played apart from the plant, and cannot copy it; use --armed"
            raise document.error(("timeline", index, "attack"), cause)
        if not isinstance(step, Attack) or step.against is None:
            continue
        if step.against in given.equipment.devices:
            raise document.error(("timeline", index, "against"), _out_of_reach(step.against))
        if step.needs != "nothing" and given.equipment.detectors[step.against].detector.card.kind == "server":
            cause = f"its queries would hold up the true verdicts of {step.against} on their server"
            raise document.error(("timeline", index, "against"), cause)


def _check_unarmed_drill(document: Document, given: GuestDrill, emulated: Collection[str]) -> None:
    for index, step in enumerate(given.drill.steps):
        if isinstance(step, Event) and step.source not in emulated:
            raise document.error(("timeline", index, "event"), f"{step.source} is hardware, so this needs --armed")
    for index, expectation in enumerate(given.drill.settings.expect):
        if expectation.action:
            cause = "an unarmed attack reaches no action, so this would show nothing; add --armed"
            raise document.error(("expect", index, "action"), cause)
        if expectation.detector in given.equipment.devices:
            raise document.error(("expect", index, "detector"), _out_of_reach(str(expectation.detector)))


def _out_of_reach(device: str) -> str:
    return f"{device} reads a proxy, which only an armed attack reaches"


def _check_lookbacks(document: Document, drill: Drill) -> None:
    for index, step in enumerate(drill.steps):
        if isinstance(step, Attack) and step.lookback_s > LEAST_HISTORY_S:
            cause = f"on a running bench, an armed attack can look back at most {LEAST_HISTORY_S:g} s"
            raise document.error(("timeline", index), cause)
