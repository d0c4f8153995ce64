"""The currents that a grid's PMUs measure, and the errors of its instruments and lines."""

from contextlib import closing

import numpy as np
import pytest
from grids import Trace
from pypower.api import case39, ppoption, runpf

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.simulation import Ambient, GridSimulation
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.registry import load_grid

IEEE39, KUNDUR = (load_grid("grid", name, None, currents=True)[0] for name in ("ieee39", "kundur"))


def phasor(run, name):
    return run[name] * np.exp(1j * run[name.removesuffix("_voltage") + "_angle"])


def test_currents_give_the_flows_of_pypower_at_both_ends_of_every_branch():
    solved, _ = runpf(case39(), ppoption(VERBOSE=0, OUT_ALL=0))
    run = Trace(IEEE39, 0.1)
    for branch in solved["branch"]:
        first, second = branch[:2].astype(int)
        for near, far, flow_mva in (first, second, complex(*branch[13:15])), (second, first, complex(*branch[15:17])):
            measured_pu = phasor(run, f"bus{near}_voltage") * phasor(run, f"bus{near}_current_to{far}").conj()
            assert 100 * measured_pu[0] == pytest.approx(flow_mva, abs=1e-3)


@pytest.mark.parametrize("engine", ["fast", "andes"])
def test_an_open_circuit_carries_nothing_and_the_rest_balance(engine):
    run = Trace(KUNDUR, 1, {"event": "line_trip", "line": "7-8", "circuit": 2, "at": 0.25}, engine=engine)
    assert (run["bus7_current_to8-2"][:3] > 1).all()
    assert not run["bus7_current_to8-2|bus8_current_to7-2"][3:].any()
    at_bus_8 = [name for name in KUNDUR.units if name.startswith("bus8_current") and not name.endswith("angle")]
    assert np.abs(sum(phasor(run, name) for name in at_bus_8)).max() < 2e-3  # it has no load
    generated_mva = 100 * phasor(run, "bus1_voltage") * phasor(run, "bus1_current_to5").conj()
    assert generated_mva == pytest.approx(run["gen1_p"] + 1j * run["gen1_q"], abs=0.5)


def first_samples(seed, **errors):
    simulation = GridSimulation(IEEE39.grid, [OperatingPoint()], Ambient(0, 0, **errors), np.random.default_rng(seed))
    with closing(simulation):
        return dict(zip(IEEE39.units, np.concatenate([simulation.step().values for _ in range(3)]).T, strict=True))


def test_instruments_have_fixed_errors_of_the_given_size():
    exact, off = first_samples(1), first_samples(1, instrument_error=0.01)
    magnitudes = [name for name, unit in IEEE39.units.items() if unit == "pu"]
    angles = [name for name, unit in IEEE39.units.items() if unit == "rad"]
    ratios = np.array([off[name] / exact[name] - 1 for name in magnitudes])
    turns_rad = np.angle([np.exp(1j * (off[name] - exact[name])) for name in angles])
    assert [ratios[:, 0].std(), turns_rad[:, 0].std()] == pytest.approx([0.01, 0.01], rel=0.2)
    assert np.ptp(ratios, axis=1).max() < 1e-9


def test_lines_differ_from_the_case_by_the_seed():
    def reactances_pu(sample):
        def read(name):
            return sample[name][0] * np.exp(1j * sample[name.removesuffix("_voltage") + "_angle"][0])

        lines = [one.ends for one in IEEE39.grid.case.branches if one.ratio == 1]
        drops_pu = np.array([read(f"bus{a}_voltage") - read(f"bus{b}_voltage") for a, b in lines])
        through_pu = np.array([read(f"bus{a}_current_to{b}") - read(f"bus{b}_current_to{a}") for a, b in lines]) / 2
        return (drops_pu / through_pu).imag

    exact, off, again, other = (
        reactances_pu(first_samples(seed, line_error=share))
        for seed, share in [(1, 0), (1, 0.05), (1, 0.05), (2, 0.05)]
    )
    assert (off / exact).std() == pytest.approx(0.05, rel=0.3)
    assert (off == again).all()
    assert np.abs(off / other - 1).max() > 0.05


def test_currents_under_emulate_are_sent_to_the_plant(play):
    bench = {"sources": {"grid": {"kind": "modbus", "emulate": {"plant": "kundur", "currents": True}}}}
    with pytest.raises(BadInput, match=r"goes under `plants`, as in `plants: \{kundur: \{currents: true\}\}`"):
        play(bench=bench)
