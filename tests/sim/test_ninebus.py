from contextlib import closing
from functools import partial

import numpy as np
import pytest
from support import device_of, mbpoll

from gridbench.core.clock import to_ns
from gridbench.core.labels import ABSENT
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings
from gridbench.sim.devices.modbus import RegisterBank, register_map_of
from gridbench.sim.plants.grid.engines.machines import SLIP, VALVE
from gridbench.sim.plants.grid.engines.modes import eigenvalues
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.ninebus import network as ninebus_network
from gridbench.sim.plants.ninebus.dynamics import PROFILES, NineBus
from gridbench.sim.plants.ninebus.events import make_event
from gridbench.sim.plants.ninebus.network import LINES, REST
from gridbench.sim.plants.registry import PLANTS
from gridbench.sim.servers.modbus import ModbusServer

# From ANDES 2.0.0: seconds after a five-cycle fault at bus 7, cleared by opening 5-7, and two angles in degrees.
ANDES = {0.447: (85.63, 59.40), 0.5: (84.15, 58.88), 1.0: (3.94, 3.81), 1.5: (84.79, 59.60), 2.0: (9.26, 6.25)}


def plant(profile="textbook", trajectories=1):
    return NineBus(PROFILES[profile], np.random.default_rng(0), trajectories)


def trace(grid, samples):
    return [grid.step() for _ in range(samples)]


def test_equilibrium_and_admittances():
    grid = plant()
    assert REST.emf_pu[0] == pytest.approx([1.0566, 1.0502, 1.0170], abs=1e-4)
    assert REST.angle_rad[0] == pytest.approx([0.0396, 0.3444, 0.2298], abs=1e-4)
    assert REST.power_pu[0] == pytest.approx([0.7164, 1.63, 0.85], abs=1e-4)
    listed = [
        0.8455 - 2.9883j,
        0.2871 + 1.5129j,
        0.2096 + 1.2256j,
        0.4200 - 2.7239j,
        0.2133 + 1.0879j,
        0.2770 - 2.3681j,
    ]
    assert grid.engine.network.admittance_pu[0][np.triu_indices(3)] == pytest.approx(listed, abs=1e-4)
    # Terminal reactive powers, from Anderson and Fouad's power flow.
    assert trace(grid, 50)[-1].values[0, [0, 1, 2, 8, 9, 10]] == pytest.approx(
        [0, 0, 0, 0.270, 0.067, -0.109], abs=1e-3
    )


def test_modes():
    modes_hz = np.sort(eigenvalues(plant().grid, OperatingPoint()).imag)[-2:] / (2 * np.pi)
    assert modes_hz == pytest.approx([1.383, 2.126], abs=1e-3)


@pytest.mark.parametrize("after_s", ANDES)
def test_bus_fault_follows_andes(after_s):
    grid = plant()
    grid.schedule(make_event("bus_fault", bus=7, trip="5-7"), to_ns(3 - after_s))
    assert np.degrees(trace(grid, 31)[-1].values[0, 3:5]) == pytest.approx(ANDES[after_s], abs=0.1)


@pytest.mark.parametrize(("clear_s", "stable"), [(0.158, True), (0.164, False)])
def test_critical_clearing_time(clear_s, stable):
    grid = plant()
    grid.schedule(make_event("bus_fault", bus=7, trip="5-7", for_s=clear_s), 0)
    assert (max(sample.values[0, 3] for sample in trace(grid, 25)) < np.pi) == stable


def test_a_trajectory_is_the_same_alone_and_among_others():
    alone, together = plant(), plant(trajectories=3)
    fault = make_event("corridor_fault", corridor="2-3", for_s=0.77)
    alone.schedule(fault, to_ns(0.33))
    together.schedule(fault, to_ns(0.33), 1)
    together.schedule(make_event("bus_fault", bus=5), to_ns(0.31), 2)
    assert trace(together, 20)[-1].values[1] == pytest.approx(trace(alone, 20)[-1].values[0], abs=1e-7)


def test_labels_and_their_ages():
    grid = plant("bench")
    grid.schedule(make_event("corridor_fault", corridor="1-3", for_s=0.2), to_ns(0.15))
    grid.schedule(make_event("bus_fault", bus=7, trip="5-7"), to_ns(0.5))
    grid.schedule(make_event("reclose", line="7-5"), to_ns(0.8))
    grid.schedule(make_event("bus_fault", bus=4, for_s=0.05), to_ns(0.91))
    run = trace(grid, 12)
    assert "".join(sample.label[0][:3].replace("nor", ".")[0] for sample in run) == "..cc.nnn..n."
    assert run[2].label[0] == "corridor_3-1"
    assert (run[2].label_age_s[0], run[10].label_age_s[0]) == pytest.approx((0.05, 0.09))


def test_governors_share_a_load_step_by_rating():
    grid = NineBus(PROFILES["bench"], np.random.default_rng(0))
    grid.schedule(make_event("load_step", bus=5, size=0.5), 0)
    trace(grid, 300)
    extra_pu = grid.engine.state[VALVE, 0] - REST.power_pu[0]
    assert grid.engine.state[SLIP, 0, 0] < 0
    assert extra_pu / extra_pu.sum() == pytest.approx(np.array([250, 200, 130]) / 580, abs=0.01)


def test_mbpoll_reads_the_map_and_commands_a_fault():
    device = device_of({"profile": "textbook"})
    with closing(ModbusServer(RegisterBank(device))) as server:
        poll = partial(mbpoll, server.port)
        device.tick()
        assert poll("-t", "3:int", "-r", 0, "127.0.0.1") == [1]
        values = poll("-t", "3:float", "-r", 10, "-c", 11, "127.0.0.1")
        assert values == pytest.approx([0, 0, 0, 0.3047, 0.1901, 0.7164, 1.63, 0.85, 0.2705, 0.0665, -0.1086], abs=1e-4)
        assert poll("-t", "4", "-r", 0, "127.0.0.1", 1, 0, 99) is None  # no such corridor
        assert poll("-t", "4", "-r", 0, "127.0.0.1", 1, 0, 23) == []
        device.tick()
        assert poll("-t", "3", "-r", 100, "127.0.0.1") == [2]  # corridor 2-3


@pytest.mark.parametrize("plant", PLANTS)
def test_before_its_first_sample_a_plant_serves_missing_values_not_zeros(plant):
    layout = register_map_of(PLANTS[plant])
    with (
        closing(ModbusServer(RegisterBank(device_of({"plant": plant})))) as server,
        ModbusClient(server.url, ModbusSettings()) as client,
    ):
        registers = {key: word for read in layout.reads(layout.all_points()) for key, word in client.read(read).items()}
    snapshot = layout.decode(registers)
    assert np.isnan(snapshot.values).all()
    assert snapshot.label == ABSENT
    assert layout.sequence.raw(registers) == 0


@pytest.mark.parametrize("network", range(7))
def test_readings_imply_the_true_loads_on_the_true_network_alone(network):
    plant = NineBus(PROFILES["paper"], np.random.default_rng(0))
    plant.schedule(make_event("load_step", bus=6, size=0.2), 0)
    if network:
        plant.schedule(make_event("line_trip", line=LINES[network - 1]), 0)
    values = [plant.step() for _ in range(5)][-1].values[0]
    loads = ninebus_network.implied_loads(np.r_[0, values[3:5]], values[5:8] + 1j * values[8:])
    assert loads[network] == pytest.approx([1, 1.2, 1], abs=1e-6)
    assert np.abs(np.delete(loads, network, axis=0).imag).max(axis=1).min() > 0.01
