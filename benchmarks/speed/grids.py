"""Grids and drills, beside ANDES, or beside the same drill without the part that is timed."""

from functools import cache, partial
from typing import Any

from tests.grids import CASES
from tests.large_grids import write_grid
from tests.support import GRID

from . import calls, peers
from .inputs import HOUR_S, NOISE, SEED, new_name, ninebus_drill, warm_up, yaml_file
from .processes import ROOT, call, command
from .rows import Row, Times
from .starting import IMPORTING_SETTINGS, SETTINGS, import_s

KUNDUR = str(CASES / "kundur/kundur.raw"), str(CASES / "kundur/kundur_full.dyr")
WECC = str(CASES / "wecc/wecc.raw"), str(CASES / "wecc/wecc_full.dyr")
ANDES = "ANDES, with fuller machine models"
WITHOUT_IT = "The same drill without that"
LIE_ON_ALARM = {"when": {"alarm": "fault"}, "repeat": 10_000, "every": 5, "for": 1}
LIE_ON_ALARM |= {"attack": "bias", "target": "grid.q2", "offset": 0.3}
SHED_ON_ALARM = {"alarm": "fault", "held": 0.2, "event": "load_step", "bus": 5, "size": -0.05, "for": 3}


@cache
def warm_up_andes() -> None:
    """It generates its code once for an installation."""
    call(peers.andes_power_flow, KUNDUR[0])


def inspect(buses: int) -> Times:
    warm_up_andes()
    raw = str(write_grid(new_name(), buses, buses // 4)[0])
    ours, peer = command("inspect", raw), call(peers.andes_power_flow, raw)
    assert ours.result["buses"] == peer.result == buses
    return Times(ours.cpu_s, peer.cpu_s)


def line_trip(files: tuple[str, str], ends: tuple[int, int], duration_s: int) -> Times:
    warm_up_andes()
    source = {"kind": "modbus", "emulate": {"plant": "grid"}}
    bench = {"plants": {"grid": {"case": files[0], "dynamics": files[1]}}, "sources": {"grid": source}}
    trip = {"at": 1, "event": "line_trip", "line": f"{ends[0]}-{ends[1]}"}
    ours = command("drill", yaml_file({"bench": bench, "duration": duration_s, "timeline": [trip]}))
    peer = call(peers.andes_line_trip, *files, ends, duration_s)
    assert ours.result["streams"]["grid"]["stored"] == round(10 * peer.result)
    return Times(ours.cpu_s, peer.cpu_s)


def reacting(steps: list[dict[str, Any]], actions: list[dict[str, Any]]) -> Times:
    warm_up()
    bench = {"sources": {"grid": GRID}, "detectors": {"fault": {"model": "ninebus-hardened", "source": "grid"}}}
    ours = command("drill", yaml_file(ninebus_drill(HOUR_S, NOISE, *steps) | {"bench": bench | {"actions": actions}}))
    floor = command("drill", yaml_file(ninebus_drill(HOUR_S, NOISE) | {"bench": bench}))
    reactions = ours.result["actions"]["action 1"]["fired"] if actions else ours.result["steps"][-1]["occurred"]
    assert reactions > 100
    return Times(ours.cpu_s, floor.cpu_s)


def run_drill(duration_s: int, modules: tuple[str, ...]) -> Times:
    warm_up()
    ours = call(calls.run_drill, ninebus_drill(duration_s, NOISE))
    assert ours.result["streams"]["grid"]["stored"] == 10 * duration_s
    return Times(ours.cpu_s, import_s(*modules))


def own_plant(duration_s: int) -> Times:
    ours = call(calls.run_drill, {"duration": duration_s}, str(ROOT / "examples/plants/tank.bench.yaml"))
    assert all(account["stored"] >= duration_s for account in ours.result["streams"].values())
    return Times(ours.cpu_s, import_s(*SETTINGS))


def campaign(drills: int) -> Times:
    def drill(size: Any) -> dict[str, Any]:
        fault = {"at": 2, "for": 2, "event": "corridor_fault", "corridor": "1-2"}
        return {"bench": "ninebus", "duration": 4, "timeline": [fault, NOISE | {"scale": size}]}

    settings = {"runs": drills, "seed": SEED, "drill": drill({"name": "size", "uniform": [0.001, 0.5]})}
    outcome = {"detector": "fault", "metric": "misclassification"}
    ours = command("campaign", yaml_file(settings | {"outcome": outcome}), "--out", new_name())
    floor = call(calls.run_drills, [drill(0.1)] * drills)
    assert ours.result["done"] == drills
    assert floor.result > drills
    return Times(ours.cpu_s, floor.cpu_s)


ROWS = [
    *(Row("inspect", f"A case of {n:,} buses", "ANDES, with no swing modes", partial(inspect, n)) for n in (20, 1000)),
    Row("drill", "Kundur's 10 buses for 20 s", ANDES, partial(line_trip, KUNDUR, (7, 8), 20)),
    Row("drill", "WECC's 179 buses for 20 s", ANDES, partial(line_trip, WECC, (7, 16), 20)),
    Row("drill", "An hour, with an attack on each alarm", WITHOUT_IT, partial(reacting, [LIE_ON_ALARM], [])),
    Row("drill", "An hour, with a load shed on each alarm", WITHOUT_IT, partial(reacting, [], [SHED_ON_ALARM])),
    Row("run_drill()", "9 buses for 10 s", IMPORTING_SETTINGS, partial(run_drill, 10, SETTINGS)),
    Row(
        "run_drill()",
        "9 buses for an hour",
        "Importing those and Numba",
        partial(run_drill, HOUR_S, (*SETTINGS, "numba")),
    ),
    Row("Plant", "The example's tank for 10 s", IMPORTING_SETTINGS, partial(own_plant, 10)),
    Row("Plant", "The example's tank for an hour", IMPORTING_SETTINGS, partial(own_plant, HOUR_S)),
    *(Row("campaign", f"{n} drills of 4 s", "A loop of `run_drill`", partial(campaign, n)) for n in (12, 100)),
]
