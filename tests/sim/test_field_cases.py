"""The cases that were once misread, from ../shared/cases/field, and others of their kinds."""

import json
import re
from pathlib import Path

import numpy as np
import powerio
import pytest
from grids import CASES, grid
from pypower import api as pypower
from support import cli, cli_json, shared, write_yaml

from gridbench.bench.files.plants import PlantSettings, load_plants
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.cases.reading import read_case
from gridbench.sim.plants.grid.inspection import inspect_grid

GENROU = "'GENROU' 1 6 0.05 0.5 0.05 5 0 1.8 1.7 0.3 0.55 0.25 0.2 0.1 0.4 /\n"
SECOND_UNIT = "2,'1',50,0,99,-99,1.01,0,100,0,0.25,0,0,1,1,100,90,0,1,1"


def field(name):
    return shared(f"../cases/field/{name}")


def written(name, text):
    Path(name).write_text(text)
    return Path(name)


def changed(name, *changes):
    text = field(name).read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return written(name, text)


def with_code(code):
    return written("code.m", field("eleven_columns.m").read_text() + code)


def shown(case, dynamics=None):
    return inspect_grid(grid(case, dynamics).grid)


def voltages(path, **options):
    return power_flow(read_case(path, **options)).voltage_pu


@pytest.mark.parametrize(
    ("name", "bus", "voltage_pu"),
    [
        ("impedance_table.raw", "4", 1.0105),
        ("dc_link.raw", "3", 0.9903),
        ("line_switched_out.m", "4", 0.9407),
        ("fraction.m", "4", 0.9712),
        ("eleven_columns.m", "4", 0.9712),
        ("apostrophe.raw", "4", 0.9712),
    ],
)
def test_a_case_gives_its_known_voltage(name, bus, voltage_pu):
    flow = shown(field(name))["power_flow"]
    assert flow["buses"][bus]["voltage_pu"] == pytest.approx(voltage_pu, abs=1e-4)
    assert flow["stored"] is None or flow["stored"]["remarks"] == []  # the angles too


def test_converters_draw_reactive_power():
    assert "60.3 MW and 18.2 Mvar at bus 1; -60.0 MW and 21.3 Mvar" in str(shown(field("dc_link.raw"))["simplified"])


def test_a_vsc_line_carries_its_power_and_holds_its_voltages():
    case = read_case(field("vsc_link.raw"), field("line_reactor.dyr"))
    rows = [case.rows[10], case.rows[60]]
    line_loss_mw = 0.7 * 0.401**2
    assert 100 * power_flow(case).load_pu[rows].real == pytest.approx([40 + line_loss_mw, 60 - 40], abs=1e-3)
    assert np.abs(power_flow(case).voltage_pu[rows]) == pytest.approx(1)


def test_a_generator_at_a_load_bus_is_left_out_and_named():
    case = shown(field("generator_at_load_bus.raw"))
    assert case["generators"]["gen1"]["mw"] == pytest.approx(121.0, abs=0.05)
    assert "load bus (type 1) is left out, as in PSS/E: bus 2" in str(case["ignored"])


def test_a_step_up_transformer_adds_to_every_reactance_of_its_machine():
    case = read_case(field("step_up.raw"), field("line_reactor.dyr"))
    generator = case.generators[1]
    assert generator.machine.impedance_pu == pytest.approx(0.25j + 0.15j)
    constants = np.array(generator.records[0].constants, float)
    assert constants[4:] == pytest.approx([5.5, 0, 2.15, 2.05, 0.4, 0.6, 0.35, 0.29, 0, 0])
    assert "(GTAP): 1.05 at bus 102" in str(case.remarks.ignored)


@pytest.mark.parametrize(("mode", "factor", "mvar"), [(3, 0.8, 37.5), (3, -0.8, -37.5), (2, 0.999, 2.2378)])
def test_a_renewable_unit_keeps_to_its_power_factor(mode, factor, mvar):
    unit = SECOND_UNIT.replace("1.01", "1.03") + f",0,1,0,1,0,1,{mode},{factor}"
    generator = shown(changed("four.raw", SECOND_UNIT, unit))["generators"]["gen2"]
    assert (generator["kind"], generator["mvar"]) == ("grid_following", pytest.approx(mvar, abs=1e-3))


@pytest.mark.parametrize(
    "record",
    [
        ("2,1,1,0.0001,-0.002", "0.01,0.2,100", "131.1,0", "35.19,0"),
        ("3,2,1,0.0001,-0.002", "0.005,0.1,50", "1.0,131.1", "1.02,34.5"),
        ("1,3,2,10000,0.004004997", "250000,0.100124922,50", "0.95,138", "1.02,0"),
    ],
)
def test_a_transformer_reads_alike_in_all_its_units(record):
    def solved(codes, impedance, near, far):
        new = f"3,4,0,'1',{codes}\n{impedance}\n{near}\n{far}\n"
        return voltages(written("t.raw", re.sub(r"3,4,0,(.*\n){4}", new, field("four.raw").read_text())))

    assert solved(*record) == pytest.approx(solved("1,1,1,0.0001,-0.002", "0.01,0.2,100", "0.95,0", "1.02,0"), abs=1e-8)


@pytest.mark.parametrize(("form", "name"), [("psse34", "t.raw"), ("psse35", "t.raw"), ("psse-rawx", "t.rawx")])
def test_a_case_reads_alike_when_powerio_saves_it_in_a_later_version(form, name):
    for original in (CASES / "ieee14/ieee14.raw", CASES / "wscc9/wscc9_3wxfr.raw", field("dc_link.raw")):
        saved = written(name, powerio.emit(powerio.parse(original).sever_source(), form).text)
        assert voltages(saved) == pytest.approx(voltages(original), abs=1e-7)


def test_a_version_34_file_may_have_the_branches_of_33():
    case = shown(changed("impedance_table.raw", " 33, ", " 34, "))
    assert case["power_flow"]["stored"]["remarks"] == []
    assert "From line 16 on, the records are of version 33" in str(case["assumed"])


def test_duplicate_records_are_named():
    load = "3,'1',1,1,1,80.0,20.0,0,0,0,0,1,1,0\n"
    case = shown(changed("four.raw", load, load * 2, "2,3,'1',0.01", "3,1,'1',0.01"))
    assert "line 10 repeats line 9, line 19 repeats line 18" in str(case["assumed"])
    dyr = written("t.dyr", f"1 {GENROU}" + "1 'SEXS' 1 0.1 10 100 0.1 -4 5 /\n" * 2)
    assert "line 3 is a duplicate" in str(shown(field("four.raw"), dyr)["ignored"])


def test_a_section_that_is_left_out_is_named_and_hides_no_later_one():
    later = "3,0,0,1,1.1,0.9,0,100,' ',30\n0 / END OF SWITCHED"
    multi_terminal = "'M',1,1,1,1\n1,2\n1,1\n1,2\n0 / END OF MULTI-TERMINAL"
    device = "'G','MODEL',1,3,0,1,0\n1,1,3\n0\n0 / END OF GNE"
    changes = ("0 / END OF SWITCHED", later, "0 / END OF MULTI-TERMINAL", multi_terminal, "0 / END OF GNE", device)
    case = read_case(changed("four.raw", *changes))
    assert [sentence.split()[0] for sentence in case.remarks.ignored] == ["Multi-terminal", "GNE"]
    assert case.buses[2].shunt_pu == 0.3j


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("version23.raw", (), "line 1: .* an old one, .* save it as one of versions 32 to 35"),
        ("four.raw", ("4,'FARM'", "3,'FARM'"), "line 7: IBUS is 3, and line 6 has that bus already"),
        ("four.raw", ("2,3,'1'", "2,9,'1'"), "line 18: JBUS is 9, and there is no such bus"),
        ("four.raw", ("0.0,0.2,100", "0.0,O.2,100"), "line 21: X1_2 is 'O.2', which is not a number"),
        ("four.raw", ("1.01,0,100,", "1.01,0,1e-9,"), "line 14: MBASE is 1e-09, and a rating is from"),
        ("kva_loads.m", ("pf = 0.8;", "mpc.gencost = [2 0"), "line 22: .* brackets do not match"),
        ("fraction.m", ("1.01 100", "1.01 1e-9"), "row 2 of `gen`: MBASE is 1e-09"),
        ("fraction.m", ("4 1 40 10 0", "4 1 40 10"), "line 8: this row has 12 values, and the first has 13"),
    ],
)
def test_a_bad_record_is_refused_at_its_place(name, changes, message):
    with pytest.raises(BadInput, match=f"{name}, {message}"):
        read_case(changed(name, *changes))


def test_matpower_code_turns_kva_into_mw_and_mvar():
    assert 100 * power_flow(read_case(field("kva_loads.m"))).load_pu.sum() == pytest.approx(96 + 72j)


@pytest.mark.parametrize(
    ("code", "reactance_pu"),
    [
        (
            "[F_BUS, T_BUS, BR_R, ...\n BR_X] = idx_brch;\nVbase = mpc.bus(1, 10) * 1e3; %% in volts\n"
            "mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) * 200 / (Vbase^2 / (mpc.baseMVA * 1e6));",
            0.2 * 200 / 190.44,
        ),
        ("define_constants\nmpc.branch(mpc.branch(:, T_BUS) == 4, BR_X) = 0.1;", 0.1),
        ("x = [1 -2 - 3, 4]; mpc.branch(end, 4) = -x(2) / 50", 0.1),
        ("mpc.branch(end, 3:4) = [0; -2^2 + 2^-3 + 4]';", 0.125),
        ("mpc.branch(end + 1, :) = [3 4 0 .3 0 0 0 0 0 0 1]; mpc.branch(4, :) = [];", 0.3),
        ("%{\nmpc.branch(4, 4) = 1;\n%}\nmpc.bus_name = {'50% [a'; 'it''s'};\nreturn\nmpc.branch(4, 4) = 1;", 0.2),
    ],
)
def test_matpower_code_is_evaluated_as_matlab_would(code, reactance_pu):
    branches = read_case(with_code(code)).branches
    assert (len(branches), branches[-1].impedance_pu.imag) == (4, pytest.approx(reactance_pu))


@pytest.mark.parametrize(
    "code",
    [
        "if 0\n mpc.bus(3, 3) = 0;\nend",
        "mpc = scale_load(2, mpc);",
        "system('touch ran');",
        "k = rand();\nmpc.bus(:, 3) = k * mpc.bus(:, 3);",
        "mpc.bus(:, 3) = mpc.bus(:, 3) * mpc.bus(:, 4);",
        "mpc.bus(3, 3) = sqrt(-1);",
        "mpc.bus(3, 3) = 2i;",
        "mpc.bus(1e6, 1e6) = 1;",
        "mpc.bus = " + "(" * 5000 + "1" + ")" * 5000,
    ],
    ids=range(9),
)
def test_other_code_is_refused_at_its_line(code):
    with pytest.raises(BadInput, match=r"code\.m, line 20: .* never runs"):
        read_case(with_code(code))


def by_pypower(name):
    """The case as a file, and its solution."""
    case = getattr(pypower, name)()
    tables = (
        f"mpc.{key} = [{';'.join(' '.join(map(str, row)) for row in case[key])}];" for key in ("bus", "gen", "branch")
    )
    path = written(f"{name}.m", "\n".join([f"mpc.baseMVA = {case['baseMVA']};", *tables]))
    solved, has_converged = pypower.runpf(case, pypower.ppoption(VERBOSE=0, OUT_ALL=0))
    assert has_converged
    return path, solved


@pytest.mark.parametrize("name", ["case4gs", "case6ww", "case9", "case24_ieee_rts", "case30", "case57", "case300"])
def test_voltages_and_losses_are_those_of_pypower(name):
    path, solved = by_pypower(name)
    flow = power_flow(read_case(path))
    assert np.abs(flow.voltage_pu) == pytest.approx(solved["bus"][:, 7], abs=1e-6)
    assert 100 * flow.losses_pu == pytest.approx(solved["branch"][:, [13, 15]].sum(), abs=1e-4)


def test_matpower_limits_hold_only_when_asked_for():
    path = CASES / "matpower/case118.m"
    assert power_flow(read_case(path)).limited_buses == ()
    asked = {"g": PlantSettings(case=str(path), reactive_limits=True)}
    on_a_bench = load_plants(Document({}, "bench.yaml"), asked)[0]["g"].grid.case
    in_our_form = read_case(write_yaml(Path("g.yaml"), {"network": str(path), "reactive_limits": True}))
    for case in (on_a_bench, in_our_form):
        flow = power_flow(case)
        assert sorted(flow.limited_buses) == [19, 32, 34, 92, 103, 105]
        for generator, power_pu in zip(case.generators, flow.generated_pu, strict=True):
            least_pu, most_pu = generator.reactive_limits_pu
            assert least_pu - 1e-6 < power_pu.imag < most_pu + 1e-6


def test_units_at_one_bus_keep_to_their_own_limits():
    large = SECOND_UNIT.replace("1.01", "1.03")
    small = large.replace("'1',50,0,99,-99", "'2',0,0,1,-1")
    alone = shown(changed("four.raw", SECOND_UNIT, large))["generators"]["gen2"]["mvar"]
    units = shown(changed("four.raw", SECOND_UNIT, f"{large}\n{small}"))["generators"]
    assert [units["gen2"]["mvar"], units["gen2-2"]["mvar"]] == pytest.approx([alone - 1, 1])


def test_limits_that_leave_no_solution_are_given_up_aloud_unless_they_were_asked_for():
    path = changed("four.raw", "50,0,99,-99", "50,0,-900,-900")
    assert "no solution within them" in str(read_case(path).remarks.ignored)
    with pytest.raises(BadInput, match="does not converge"):
        read_case(path, reactive_limits=True)


@pytest.mark.parametrize("path", sorted(CASES.glob("*/*.raw")), ids=lambda path: path.stem)
def test_a_solved_raw_file_gives_its_stored_voltages_or_says_where_not(path):
    changed_since_solved = {"ieee39": 1, "N44_BC": 5304, "wscc9_3wxfr": 5}  # with the bus that is furthest off
    flow = shown(path)["power_flow"]
    stored_pu = {str(bus["id"]): bus["vm"] for bus in powerio.parse(path).value.buses}
    apart_pu = max(abs(flow["buses"][bus]["voltage_pu"] - size_pu) for bus, size_pu in stored_pu.items())
    assert flow["stored"]["largest_difference_pu"] == pytest.approx(apart_pu, abs=2e-6)
    if bus := changed_since_solved.get(path.stem):
        assert f"by up to {apart_pu:.3g} pu, at bus {bus}." in flow["stored"]["remarks"][0]
    else:
        assert apart_pu < 1e-4


def test_a_user_model_is_the_model_that_it_names():
    unknown = written("t.dyr", field("user_model.dyr").read_text().replace("REGCAU1", "MAKERS"))
    for dyr in (field("user_model.dyr"), unknown):
        case = shown(field("four.raw"), dyr)
        assert (case["machines"], case["inverters"]) == (1, 1)


def test_an_isochronous_governor_gets_a_droop_in_both_engines():
    case = read_case(field("four.raw"), field("isochronous.dyr"))
    generator = case.generators[1]
    assert (generator.machine.governor.droop, generator.records[1].constants[2]) == (0.05, "0.05")
    assert "GGOV1 that has none and is isochronous: bus 2" in str(case.remarks.assumed)


def test_a_classical_machine_without_damping_keeps_none_against_the_nominal_speed():
    machine = read_case(field("four.raw"), written("t.dyr", "2 'GENCLS' 1 4 0 /")).generators[1].machine
    assert (machine.damping_pu, machine.damper_pu) == (0, 4)


@pytest.mark.parametrize(
    ("dyr", "message"),
    [
        ("2 'GENCLS' 1 1e-9 0 /", "line 1: .* its inertia in s is 1e-09"),
        ("2 'GENCLS' 1 4 1e8 /", r"line 1: .* its damping of 1e\+08 pu"),
        ("2 " + GENROU.replace(" 0.3 ", " 1e-9 "), "line 1: .* an impedance of 1e-09 pu"),
        (f"2 {GENROU}2 'TGOV1' 1 1e-9 0.5 1 0 2 7 0 /", "line 2: .* its droop is 1e-09"),
        (f"2 {GENROU}2 'TGOV1' 1 0.05 0.5 1 0 2 7 1e8 /", r"line 2: .* its damping of 1e\+08 pu"),
    ],
)
def test_an_absurd_machine_is_refused_at_its_line(dyr, message):
    with pytest.raises(BadInput, match=rf"t\.dyr, {message}"):
        read_case(field("four.raw"), written("t.dyr", dyr))


@pytest.mark.parametrize(
    "constant", [{"inertia_s": 1e-9}, {"mva": 1e-9}, {"mva": 0.01}, {"damping": 1e8}, {"reactance": 1e-9}], ids=str
)
def test_so_is_one_in_our_own_form(constant):
    case = {"network": str(field("four.raw")), "machines": [{"bus": 2, "mva": 100} | constant]}
    with pytest.raises(BadInput, match=r"g\.yaml, line \d+: machines\[0\]"):
        read_case(write_yaml(Path("g.yaml"), case))


def test_so_is_a_setting_that_makes_one_absurd():
    dyr = written("t.dyr", "2 'GENCLS' 1 0.002 0 /")
    plants = {"g": PlantSettings(case=str(field("four.raw")), dynamics=dyr, inertia=0.05)}
    with pytest.raises(BadInput, match=r"with an inertia of 0\.0001 s"):
        load_plants(Document({}, "bench.yaml"), plants)


@pytest.mark.parametrize("inertia_s", [0, 99999])
def test_random_events_never_trip_an_infinite_bus(inertia_s):
    plant = grid(field("export.raw"), changed("export.dyr", "1 0 0", f"1 {inertia_s} 0"))
    events = plant.scenario(np.random.default_rng(1), 2000)
    assert {event.bus for event in events if event.event == "generator_trip"} == {2}


def test_the_export_drill_needs_no_protection():
    assert "protection" not in str(cli_json("drill", field("export.yaml"), "--out", "run")["remarks"])


def test_a_cases_remarks_reach_the_summary_and_the_report_and_a_built_in_grid_has_none():
    bench = {
        "plants": {"g": {"case": str(CASES / "ieee39/ieee39.raw")}, "built": {"case": "kundur"}},
        "sources": {name: {"kind": "modbus", "emulate": {"plant": name}} for name in ("g", "built")},
    }
    said = cli("drill", write_yaml(Path("d.yaml"), {"bench": bench, "duration": 1, "timeline": []}), "--out", "run")
    remarks = json.loads(Path("run/summary.json").read_text())["remarks"]
    assert all(remark.startswith("g ") for remark in remarks)
    for text in (str(remarks), " ".join(said.stdout.split()), Path("run/report.html").read_text()):
        assert "differs from the voltages stored" in text
        assert "A renewable unit (WMOD)" in text
