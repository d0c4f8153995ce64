import numpy as np
import pytest
from iapws import IAPWS97
from support import samples

from gridbench import run_drill
from gridbench.core.errors import BadInput
from gridbench.sim.plants.pressurizer import dynamics as model
from gridbench.sim.plants.pressurizer.dynamics import Pressurizer, Register

SPRAY = {"attack": "actuator", "target": "reactor.spray", "value": 100}
FITS = model.LIQUID_KG_M3, model.STEAM_KG_M3, model.LIQUID_KJ_KG, model.STEAM_KJ_KG


@pytest.mark.parametrize("pressure_mpa", [13, 14, 15.5, 16.3, 17])
def test_water_properties_agree_with_iapws(pressure_mpa):
    liquid, steam = IAPWS97(P=pressure_mpa, x=0), IAPWS97(P=pressure_mpa, x=1)
    assert [fit.at(pressure_mpa)[0] for fit in FITS] == pytest.approx(
        [liquid.rho, steam.rho, liquid.h, steam.h], rel=1.5e-3
    )


@pytest.mark.parametrize(("heater", "spray"), [(100, 0), (0, 100), (60, 30), (0, 0)])
def test_mass_and_energy_are_conserved(heater, spray):
    def content():
        rho_l, rho_g, h_l, h_g = (fit.at(plant.pressure_mpa)[0] for fit in FITS)
        liquid_kg, steam_kg = rho_l * plant.liquid_m3, rho_g * (51 - plant.liquid_m3)
        return np.array([liquid_kg + steam_kg, liquid_kg * h_l + steam_kg * h_g - 1000 * plant.pressure_mpa * 51])

    plant = Pressurizer(42)
    before = content()
    plant.actuate("heater", heater, 0)
    plant.actuate("spray", spray, 0)
    for _ in range(121):
        plant.step()
    gained_kg, gained_kj = content() - before
    assert gained_kg == pytest.approx(plant.inflow_kg, rel=2e-3)
    assert abs(plant.inflow_kg) > 5
    # What flows in and out can nearly cancel, so the error is also held against all the energy in the vessel.
    assert gained_kj == pytest.approx(plant.inflow_kj, rel=2e-3, abs=2e-6 * before[1])


def test_the_last_write_holds():
    register = Register(10)
    register.write(75, 0)
    register.write(25, 50)
    assert [register.mean(0, 100), register.mean(100, 200)] == [27.5, 0]


def pressure(summary):
    return samples(summary["run"]).clean[:, 0]


def test_it_rests_under_its_controller_and_only_spray_can_take_it_out_of_band(play):
    def under(*steps):
        return pressure(play(*steps, bench="pressurizer", duration=121)) - 15.5

    assert np.abs(under()).max() < 1e-4
    assert 0.1 < under(SPRAY | {"target": "reactor.heater"}).max() < 0.25  # by hand: 192 MJ at 860 MJ/MPa
    assert under(SPRAY).min() < -1.3
    assert np.abs(under(SPRAY | {"success": 0})).max() < 1e-4
    # A slower attacker holds the register for less of the time.
    assert under(SPRAY | {"period": 5}).min() > -0.5


def test_outside_its_fits_it_stops_and_says_so(play):
    block = samples(play(SPRAY, bench="pressurizer-calibrated", duration=200)["run"])
    assert list(dict.fromkeys(block.truth)) == ["normal", "out_of_band", "outside_model"]
    assert block.clean[-1, 0] > 12.99


@pytest.mark.parametrize("attack", [SPRAY, {"attack": "bias", "target": "reactor.pressure", "offset": 1}])
def test_live_over_modbus_and_in_virtual_time_the_pressure_is_the_same(attack):
    drill = {"bench": "pressurizer", "duration": 14, "timeline": [attack | {"at": 1}]}
    live, virtual = (pressure(run_drill(drill, live=live, report=False)) for live in (True, False))
    assert virtual[-1] < 15.4
    assert live == pytest.approx(virtual, abs=0.02)


def test_a_real_device_is_written_to_only_if_it_is_marked_writable():
    bench = {"sources": {"reactor": {"kind": "modbus", "map": "pressurizer", "url": "tcp://127.0.0.1:1"}}}
    with pytest.raises(BadInput, match="writable: true"):
        run_drill({"duration": 1, "timeline": [SPRAY]}, bench=bench, live=True)
