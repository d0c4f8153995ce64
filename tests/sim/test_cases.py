"""Case files: PYPOWER and ANDES are the judges of what they hold."""

import re
from pathlib import Path

import numpy as np
import pytest
from grids import CASES, Trace, by_andes, grid
from pypower.api import case39, ppoption, runpf
from support import ROOT, cli, cli_json, write_yaml

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.inspection import inspect_grid
from gridbench.sim.plants.registry import load_grid

RAW, DYR = ((ROOT / "examples/grids" / name).read_text() for name in ("town.raw", "town.dyr"))
SMALL = {
    "buses": {1: 20, 2: 20, 3: 20},
    "lines": [{"from": 1, "to": 2, "x": 0.1}, {"from": 2, "to": 3, "x": 0.1}],
    "loads": [{"bus": 3, "mw": 50}],
    "machines": [{"bus": 1, "slack": True, "mva": 100}],
}


def voltages(plant):
    return power_flow(plant.grid.case).voltage_pu


def by_pypower(case):
    solved, has_converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    assert has_converged
    return solved["bus"][:, 7] * np.exp(1j * np.radians(solved["bus"][:, 8]))


def matpower(text):
    def matrix(name):
        rows = re.sub("%.*", "", re.search(rf"mpc\.{name} = \[(.*?)\];", text, re.DOTALL)[1]).split(";")
        return np.array([row.split() for row in rows if row.strip()], float)

    return {"version": "2", "baseMVA": 100.0, **{name: matrix(name) for name in ("bus", "gen", "branch")}}


def town(raw=RAW, dyr=DYR):
    Path("t.raw").write_text(raw)
    Path("t.dyr").write_text(dyr)
    return grid("t.raw", Path("t.dyr"))


@pytest.mark.parametrize("buses", [5, 14, 118, 300])
def test_matpower_flows_agree_with_pypower(buses):
    path = CASES / f"matpower/case{buses}.m"
    assert np.abs(voltages(grid(path)) - by_pypower(matpower(path.read_text()))).max() < 1e-6


def test_phase_shifters_and_idle_equipment_agree_with_pypower():
    case = matpower((CASES / "matpower/case14.m").read_text())
    case["branch"][7, 9], case["branch"][3, 10], case["gen"][2, 7] = 4.0, 0, 0
    case["gen"] = np.vstack([case["gen"], case["gen"][1]])
    tables = (
        f"mpc.{key} = [{';'.join(' '.join(f'{x:g}' for x in row) for row in case[key])};];" for key in list(case)[2:]
    )
    text = "\n".join(["function mpc = odd", "mpc.version = '2';", "mpc.baseMVA = 100;", *tables]).replace(";", ";\n")
    Path("odd.m").write_text(text)
    plant = grid("odd.m")
    assert np.abs(voltages(plant) - by_pypower(case)).max() < 1e-6
    assert "gen2-2_p" in plant.units
    assert "gen3_p" not in plant.units
    assert "Out of service: 1 of the 20 branches." in plant.grid.case.remarks.ignored


@pytest.mark.parametrize("name", ["kundur", "ieee14", "wecc", "npcc"])
def test_raw_flows_agree_with_andes(name):
    raw = CASES / name / f"{name}.raw"
    plant, _ = load_grid("grid", str(raw), None, reactive_limits=False)  # as ANDES solves it
    judged = by_andes(raw)
    assert list(plant.grid.case.rows) == judged["buses"]
    assert np.abs(voltages(plant) - judged["size"] * np.exp(1j * np.array(judged["angle"]))).max() < 1e-4


def test_the_built_in_cases_are_the_published_ones():
    assert np.abs(voltages(grid("ieee39")) - by_pypower(case39())).max() < 1e-6
    shown = cli_json("inspect", "kundur")
    outputs = [[one["mw"], one["mvar"]] for one in shown["generators"].values()]
    assert np.round(outputs).tolist() == [[700, 185], [700, 235], [719, 176], [700, 202]]  # Kundur's example 12.6
    assert shown["modes_hz"][0] == pytest.approx(0.545, abs=0.005)


def test_inspect_says_what_it_assumed_simplified_and_ignored():
    raw, dyr = CASES / "ieee14/ieee14.raw", CASES / "ieee14/ieee14.dyr"
    shown = cli_json("inspect", raw, "--dynamics", dyr)
    assert (shown["buses"], shown["machines"], len(shown["modes_hz"]), shown["stable"]) == (14, 5, 4, True)
    assert all(model in str(shown["ignored"]) for model in ("ESST3A", "ST2CUT", "Toggle"))
    assert shown["power_flow"]["at_reactive_limit"] == [2, 3, 6, 8]
    assert all(model in str(shown["simplified"]) for model in ("GENROU", "IEEEG1"))
    words = " ".join(cli("inspect", CASES / "matpower/case14.m", "--registers").stdout.split())
    assert "13.393 MW of losses" in words
    assert "A typical machine" in words
    assert "200 bus1_voltage (pu)" in words


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.lower(),
        lambda text: re.sub(r"' +1 ", "', '1 ',\n\t", text),
        lambda text: re.sub(r"(?<=[\d']) +(?=[\d'])", ",", text).replace(" /", "/ it's a comment\n"),
    ],
)
def test_a_dyr_file_reads_alike_however_it_is_saved(saved):
    def machines(plant):
        return [generator.machine for generator in plant.grid.case.generators]

    assert machines(town(dyr=saved(DYR))) == machines(town())


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: re.sub(r"(?m)^ *0 */.*", "0", text),
        lambda text: re.sub(r"(?i),? *begin .* data", "", text),
        lambda text: re.sub(r"(?m)^( +1, +)(2,'1 ')", r"\1-\2", text),
    ],
)
def test_so_does_a_raw_file(saved):
    original = CASES / "ieee14/ieee14.raw"  # it has switched shunts, which come last but one
    assert Path("saved.raw").write_text(saved(original.read_text())) != len(original.read_text())
    assert np.array_equal(voltages(grid("saved.raw")), voltages(grid(original)))


@pytest.mark.parametrize(("status", "idle_bus"), [(4, 10), (2, 30), (3, 50)])
def test_a_winding_may_be_out_of_service(status, idle_bus):
    winding = "1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0, 1.1, 0.9, 1.1, 0.9, 33, 0\n"
    record = f"10,30,50,'1',1,1,1,0,0,2,'A, B/C',{status},1,1.0\n0,0.2,100,0,0.2,100,0,0.2,100,1,0\n{winding * 3}"
    case = town(RAW.replace("0 / END OF TRANSFORMER", record + "0 / END OF TRANSFORMER")).grid.case
    assert {branch.ends[0] for branch in case.branches if branch.ends[1] == 104} == {10, 30, 50} - {idle_bus}


def test_a_transformer_may_turn_the_phase_by_150_degrees():
    turned = [SMALL["lines"][0] | {"shift_deg": 150}, SMALL["lines"][1]]
    plain, shifted = (grid(write_yaml(Path(f"{n}.yaml"), SMALL | one)) for n, one in enumerate([{}, {"lines": turned}]))
    assert voltages(shifted) / voltages(plain) == pytest.approx(np.exp(-1j * np.radians([0, 150, 150])))


def test_loads_of_constant_current_and_admittance_draw_what_they_did_in_the_solved_case():
    raw = RAW.replace("60.0, 20.0, 0.0, 0.0, 0.0, 0.0", "10.0, 0.0, 20.0, 10.0, 30.0, -10.0")
    case = town(raw.replace("'MINE  ', 132.0, 1, 1, 1, 1, 1.0", "'MINE  ', 132.0, 1, 1, 1, 1, 0.9")).grid.case
    assert case.buses[5].load_pu * 100 == pytest.approx(10 + (20 + 10j) * 0.9 + (30 + 10j) * 0.81)
    assert "constant current" in str(case.remarks.simplified)


@pytest.mark.parametrize(
    ("raw", "dyr", "message"),
    [
        (RAW, DYR + "104 'GENCLS' 1 3 0 /", r"t\.dyr, line 10: GENCLS at bus 104: .* has no generator there"),
        (RAW, DYR.replace("102 'GENROU' 1", "102 'GENROU' 2"), r"line 5: .* names machine '2', .* has only '1' there"),
        (RAW, DYR.replace("0.15  0 0 /", "0.15  0 0"), r"line 2: GENROU at bus 101: it takes 14 .* is a / missing"),
        (RAW, DYR.replace("5.5 0", "5,5x 0").replace("5,5x", "5x"), "line 5: .*'5x' is not a number"),
        (RAW, DYR.replace("5.5 0", "0 0"), "line 5: .* its inertia is 0"),
        (RAW, DYR + DYR, "line 11: .* already has the GENROU of line 2"),
        (RAW, "", "no record of a generator"),
        (RAW.replace("140.0, 40.0", "1400.0, 400.0"), DYR, r"t\.raw: the power flow does not converge. .* bus \d+"),
        (
            re.sub(r"(?m)^(.*\b60, '1'.*) 1, 1, (\d\d\.0, 1)", r"\1 0, 1, \2", RAW),
            DYR,
            "island of bus 60 has no source",
        ),
        (RAW.replace("50.00", "400.0"), DYR, "must be 50 or 60"),
        (RAW.partition(" 103, 50")[0], DYR, r"t\.raw: it ends at line 39, .* cut short"),
        (RAW.replace(", 33, 0, 1, 50.00", " / PSS/E-30.3"), DYR, "line 1: it names no version"),
        ("hello", DYR, r"t\.raw, line 1: "),
    ],
    ids=range(13),
)
def test_a_bad_case_is_refused_with_its_place_and_cause(raw, dyr, message):
    with pytest.raises(BadInput, match=message):
        town(raw, dyr)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loads": [{"bus": 4, "mw": 1}]}, r"line \d+: loads\[0\].bus: there is no bus 4"),
        ({"machines": [{"bus": 1, "mva": 100}]}, "no generator 1 at bus 1 to describe"),
        ({"machines": [], "inverters": [{"bus": 1, "kind": "grid_following", "mw": 50, "mva": 60}]}, "has no source"),
        ({"buses": dict.fromkeys(range(1, 1002), 20)}, "at most 1000"),
    ],
)
def test_so_is_one_in_our_own_form(change, message):
    with pytest.raises(BadInput, match=message):
        grid(write_yaml(Path("case.yaml"), SMALL | change))


def test_a_case_past_the_limit_is_refused():
    with pytest.raises(BadInput, match="2,224 buses, and the limit is 1,000"):
        grid(CASES / "GBnetwork/GBnetwork.m")


def test_our_own_form_adds_machines_and_inverters_to_a_matpower_case():
    additions = {
        "network": str(CASES / "matpower/case14.m"),
        "frequency_hz": 50,
        "machines": [{"bus": 1, "mva": 400, "inertia_s": 6, "governor": {"droop": 0.04}}],
        "inverters": [
            {"bus": 8, "kind": "grid_forming", "mva": 50},
            {"bus": 14, "kind": "grid_following", "mw": 10, "mva": 12},
        ],
    }
    plant = grid(write_yaml(Path("case.yaml"), additions))
    shown = inspect_grid(plant.grid)
    assert (shown["machines"], shown["inverters"], shown["generators"]["gen1"]["droop"]) == (4, 2, 0.04)
    run = Trace(plant, 2)
    assert run["gen14_p"] == pytest.approx(10)
    assert run[".*_frequency"] == pytest.approx(50)


@pytest.mark.parametrize("name", ["npcc/npcc", "nordic44/N44_BC", "wscc9/wscc9_3wxfr", "matpower/case118"])
def test_every_grid_starts_at_rest(name):
    (path,) = (path for path in CASES.glob(f"{name}.*") if path.suffix in (".raw", ".m"))
    run = Trace(grid(path, next(CASES.glob(f"{name}*.dyr"), None)), 3)
    assert np.ptp(run.values, axis=0).max() < 1e-4
    assert run.spells == ["normal"]
