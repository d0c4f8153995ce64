"""ANDES must be given the grid that the fast engine runs, and the models that the files give."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from grids import Trace, classical_kundur, grid
from support import GRIDBENCH, ROOT, missing, write_yaml

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.engines import detailed
from gridbench.sim.plants.grid.engines.orders import Setup

ROUND_ROTOR = "6 0.05 0.5 0.05 5 0 1.8 1.7 0.3 0.55 0.25 0.2 0.1 0.4"
STABILISER = "'IEEEST' 1 1 0 0 0 0 0 0 0 0.15 0.05 0.15 0.05 10 10 5 0.1 -0.1 0 0 /"


@pytest.fixture
def field():
    folder = ROOT.parent / "shared/cases/field"
    return folder if folder.exists() else missing("../shared/cases/field is not there")


def ring_with(field, *records):
    """The nine buses whose machines are at 101, 102 and 103."""
    dyr = Path("models.dyr")
    dyr.write_text("\n".join(records))
    return grid(field / "line_reactor.raw", dyr)


def both_engines(plant, seconds, *events):
    return (Trace(plant, seconds, *events, engine=engine) for engine in ("fast", "andes"))


def test_a_machine_with_a_lettered_id_runs(field):
    command = [*GRIDBENCH, "drill", field / "lettered.yaml", "--json"]
    summary = json.loads(subprocess.check_output(command))
    assert summary["streams"]["grid"]["stored"] == 20


def test_a_reactor_at_one_end_of_a_line_is_in_both_engines(field):
    fast, andes = both_engines(grid(field / "line_reactor.raw", field / "line_reactor.dyr"), 1)
    assert andes[".*_(voltage|angle)"] == pytest.approx(fast[".*_(voltage|angle)"], abs=1e-4)


def test_an_awkward_grid_moves_alike_in_both_engines(field):
    """Its 50-60 has a reactor, its machines have a model that ANDES lacks, and two governors start past a limit."""
    records = [f"{bus} 'GENTPJ1' 1 {ROUND_ROTOR} 0 /" for bus in (101, 102, 103)]
    records += ["101 'TGOV1' 1 0.05 0 1 0 0 0 0 /", "102 'TGOV1' 1 0.05 0.5 1 0.9 2 7 0.5 /"]
    Path("awkward.dyr").write_text("\n".join(records))
    case = {
        "network": str(field / "line_reactor.raw"),
        "dynamics": "awkward.dyr",
        "buses": {70: 132},
        "lines": [
            {"from": 20, "to": 50, "r": 0.01, "x": 0.2, "b": 0.3, "tap": 1.08, "shift_deg": 5},
            {"from": 60, "to": 70, "x": 1e-6},
        ],
        "machines": [
            {"bus": 70, "mw": 20, "mva": 40, "inertia_s": 3},
            {"bus": 70, "mw": -10, "mvar": 5, "mva": 30, "inertia_s": 2},
        ],
    }
    events = [
        {"at": 0.5, "for": 1, "event": "line_trip", "line": "50-60"},
        {"at": 2, "for": 1, "event": "line_trip", "line": "20-50"},
        {"at": 3, "event": "load_step", "bus": 40, "size": 0.05},
    ]
    fast, andes = both_engines(grid(write_yaml(Path("awkward.yaml"), case)), 8, *events)
    assert andes.notices == ["ANDES runs without GENTPJ1 at buses 101, 102, 103"]
    assert np.ptp(fast.mean_hz) > 0.1
    assert andes.mean_hz == pytest.approx(fast.mean_hz, abs=0.002)
    assert andes[".*_voltage"] == pytest.approx(fast[".*_voltage"], abs=0.001)


def test_a_classical_machine_without_damping_swings_on_in_andes():
    def share_left(run):
        swing_hz = run["gen1_speed"] - run["gen3_speed"]
        return np.ptp(swing_hz[-40:]) / np.ptp(swing_hz[5:45])

    fast, andes = both_engines(classical_kundur(0), 12, {"at": 0, "for": 0.2, "event": "line_trip", "line": "7-8"})
    assert share_left(andes) == pytest.approx(1, abs=0.1)
    assert share_left(fast) < 0.3
    assert andes.notices == ["ANDES keeps the D = 0 of GENCLS at buses 1, 2, 3, 4"]


def test_a_governor_finds_its_second_machine_and_a_stabiliser_without_an_exciter_is_named(field):
    plant = ring_with(
        field,
        *(f"{bus} 'GENROU' 1 {ROUND_ROTOR} /" for bus in (101, 102, 103)),
        f"101 {STABILISER}",
        "101 'IEEEG1' 1 102 1 20 0.1 0 0.2 1 -1 2 0 0.1 137.18 90 0 0 0 0 0 0 0 0 0 /",
    )
    run = Trace(plant, 5, {"at": 0, "event": "load_step", "bus": 40, "size": 0.1}, engine="andes")
    assert run.notices == ["ANDES runs without IEEEST at bus 101"]
    assert run["gen102_p"][-1] > run["gen102_p"][0] + 2  # only the first machine's governor can have done this


@pytest.mark.parametrize(
    ("constants", "cause"),
    [("0.1 10 100 0.1 -4", "ANDES takes 6 constants, and it has 5"), ("0.1 10 x 0.1 -4 5", "'x' is not a number")],
)
def test_an_exciter_that_andes_would_misread_is_refused_with_its_line(field, constants, cause):
    plant = ring_with(field, f"101 'GENROU' 1 {ROUND_ROTOR} /", f"101 'SEXS' 1 {constants} /")
    with pytest.raises(BadInput, match=f"line 2 of its dyr file: SEXS at bus 101: {cause}"):
        Trace(plant, 0, engine="andes")


def test_engines_that_do_not_agree_at_the_start_are_refused(monkeypatch):
    def with_a_stray_shunt(case, rest):
        buses = [replace(bus, shunt_pu=0.005j) if bus.number == 5 else bus for bus in case.buses]
        return Setup(replace(case, buses=tuple(buses)), rest)

    monkeypatch.setattr(detailed, "Setup", with_a_stray_shunt)
    with pytest.raises(BadInput, match=r"the two engines differ by 0.000\d+ pu in the voltage of bus 5"):
        Trace(grid("ninebus"), 0, engine="andes")
