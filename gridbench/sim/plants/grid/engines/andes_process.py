"""The process of the detailed engine. It takes its orders on the descriptor that its argument names."""

import contextlib
import math
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gridbench.core.arrays import Complex, Floats
from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.engines.andes_dispatch import AndesDispatch
from gridbench.sim.plants.grid.engines.andes_system import Builder, end_shunts_of
from gridbench.sim.plants.grid.engines.engine import Rotors
from gridbench.sim.plants.grid.engines.orders import Answer, Orders, Placement, Setup, Started
from gridbench.sim.plants.grid.state import Grid, Rest, Switching, Topology

FINE_STEP_S, COARSE_STEP_S = 1 / 60, 1 / 30
FINE_UP_TO_BUSES = 50  # a larger case could not keep up with real time
HALVINGS = 4  # of a step that finds no solution
SETTLING_S = 1e-4  # the step in which the voltages take up a switching
COLLAPSED_PU = 0.02
LOST_FOR_S = 10.0  # or more; a grid that was back at once would seem to have ridden through


class AndesGrid:
    def __init__(self, setup: Setup) -> None:
        self._grid = grid = Grid(setup.case)
        builder = Builder(grid, setup.rest)
        self._system = system = builder.build()
        self.remarks = builder.records.remarks
        self._step_s = FINE_STEP_S if len(setup.case.buses) <= FINE_UP_TO_BUSES else COARSE_STEP_S
        if not system.TDS.test_ok:
            self.remarks.append("ANDES's models do not start at rest; one may be at a limit")
        self._at_rest = system.dae.x.copy(), system.dae.y.copy()
        self._machines = system.SynGen.find_idx("gen", grid.machine_places)
        self._addresses = {
            name: np.array(system.SynGen.get(name, self._machines, "a"), int) for name in ("delta", "omega", "Pe", "Qe")
        }
        self._inertia_s = setup.rest.inertia_s[0]
        self._topology = grid.topology(Switching())
        self._unfaulted = system.dae.y.copy()  # the algebraic variables, when no bus was last faulted
        self._ahead_s = self._lost_for_s = 0.0
        self._is_lost = False
        self._classical = [grid.machine_places.index(place) for place in system.GENCLS.gen.v]  # among the machines
        dampers_pu = grid.rating_pu * [machine.damper_pu for machine in builder.records.machines]
        self._damper_pu = dampers_pu[self._classical]
        self._set_torque_pu = np.array(system.GENCLS.tm0.v)
        self._dispatch, self._rest = AndesDispatch(system, grid, setup.rest), setup.rest

    def solved_at_rest(self) -> Answer:
        """What ANDES's own equations give at the start. Until it takes a step, it only repeats what it was told."""
        self._is_lost = not self._step(SETTLING_S, halvings=0)
        answer = self.answer()
        self._begin_again()
        return answer

    def obey(self, orders: Orders) -> Answer:
        if orders.dispatch:
            self._redispatch(orders.dispatch)
        if orders.placement:
            self._place(orders.placement)
        if orders.switching is not None:
            self._switch(self._grid.topology(orders.switching), is_placed=orders.placement is not None)
        if orders.draws_pu is not None:
            self._set_draws(orders.draws_pu)
        self._lost_for_s = self._lost_for_s + orders.seconds if self._is_lost else 0.0
        if self._lost_for_s >= LOST_FOR_S and self._topology.switching == Switching():
            self._begin_again()
        self._ahead_s -= orders.seconds
        if orders.switching is not None:
            self._run(SETTLING_S)
        if self._ahead_s < -SETTLING_S:
            self._run(-self._ahead_s)
        return self.answer()

    def answer(self) -> Answer:
        system, at = self._system, self._addresses
        power_pu = system.dae.y[at["Pe"]] + 1j * system.dae.y[at["Qe"]]
        return Answer(self._rotors(), power_pu, system.Bus.v.v * np.exp(1j * system.Bus.a.v), self._is_lost)

    def _rotors(self) -> Rotors:
        states, at = self._system.dae.x, self._addresses
        turned_rad = states[at["delta"]] - self._at_rest[0][at["delta"]]
        return Rotors(turned_rad, (states[at["omega"]] - 1) * self._grid.nominal_rad_s)

    def _run(self, seconds: float) -> None:
        topology = self._topology
        self._ahead_s += seconds
        if self._is_lost or not topology.is_running.any():
            return
        steps = math.ceil(seconds / self._step_s - 1e-6)
        is_solved = all(self._step(seconds / steps, HALVINGS) for _ in range(steps))
        # It may report success with the voltages stuck at zero, which also solves its equations.
        is_stuck = not topology.switching.faulted_buses and self._has_zero_voltages()
        self._is_lost = is_stuck or not is_solved

    def _apply_dampers(self) -> None:
        """Where a classical machine stands for a detailed one, it is damped against its island's mean speed.

        ANDES's D acts against the nominal speed, and would move the settled frequency, so that part is given back.
        """
        if not self._damper_pu.any():
            return
        islands, slip_pu = self._topology.machine_island, self._rotors().slip_rad_s / self._grid.nominal_rad_s
        mean_slip_pu = np.bincount(islands, self._topology.inertia_shares(self._inertia_s) * slip_pu)[islands]
        self._system.GENCLS.tm0.v[:] = self._set_torque_pu + self._damper_pu * mean_slip_pu[self._classical]

    def _step(self, seconds: float, halvings: int) -> bool:
        """`TDS.run` is not used: rounding can leave it a last step of almost nothing, on which it fails."""
        system = self._system
        self._apply_dampers()
        system.TDS.h = seconds
        system.dae.t += seconds
        if system.TDS.itm_step():
            system.b_update(system.exist.pflow_tds)
            return True
        system.dae.t -= seconds
        return halvings > 0 and not system.TDS.busted and all(self._step(seconds / 2, halvings - 1) for _ in range(2))

    def _has_zero_voltages(self) -> bool:
        return bool((np.abs(self._system.Bus.v.v[self._topology.is_live]) < COLLAPSED_PU).any())

    def _redispatch(self, rest: Rest) -> None:
        self._dispatch.move_to(rest)
        self._set_torque_pu = np.array(self._system.GENCLS.tm0.v)
        self._at_rest[0][self._addresses["delta"]] += rest.angle_rad[0] - self._rest.angle_rad[0]
        self._rest = rest

    def _set_draws(self, admittance_pu: Complex) -> None:
        self._system.PQ.Req.v[:], self._system.PQ.Xeq.v[:] = admittance_pu.real, -admittance_pu.imag

    def _switch(self, topology: Topology, is_placed: bool) -> None:
        system, case, before = self._system, self._grid.case, self._topology
        for place in self._open_branches(before) ^ (is_open := self._open_branches(topology)):
            status = 0 if place in is_open else 1
            system.set_status("Line", place, status)
            for shunt in end_shunts_of(place):
                system.set_status("Shunt", shunt, status)
        for index in np.flatnonzero(before.is_running != topology.is_running):
            system.set_status("SynGen", self._machines[index], int(topology.is_running[index]))
        system.Fault.uf.v[:] = np.isin(np.arange(len(case.buses)), list(topology.switching.faulted_buses))
        self._topology = topology
        if not before.switching.faulted_buses:
            self._unfaulted = system.dae.y.copy()
        has_cleared = bool(before.switching.faulted_buses - topology.switching.faulted_buses)
        if has_cleared:
            system.dae.y[:] = self._unfaulted
        has_tripped = bool((before.is_running & ~topology.is_running).any()) and not topology.switching.faulted_buses
        if has_cleared or has_tripped or is_placed or (topology.is_live & ~before.is_live).any():
            self._guess_voltages()
        system.conn.check_connectivity(info=False)
        # It would also leave a lone bus unsolved that has a machine running.
        system.Bus.islanded_a, system.Bus.islanded_v = (
            system.Bus.a.a[~topology.is_live],
            system.Bus.v.a[~topology.is_live],
        )
        system.Bus.n_islanded_buses = int((~topology.is_live).sum())
        system.vars_to_models()
        system.TDS._last_switch_t = float(system.dae.t)  # so that it works out its Jacobian anew

    def _open_branches(self, topology: Topology) -> set[int]:
        """ANDES can leave a lone bus unsolved, but not a dead island, so that is taken apart."""
        case = self._grid.case
        dead = (place for place, one in enumerate(case.branches) if not topology.is_live[case.rows[one.ends[0]]])
        return {*topology.switching.open_branches, *dead}

    def _guess_voltages(self) -> None:
        """Those at rest, turned as far as their island's machines have. From zero, Newton's method never comes back."""
        bus, topology, turned_rad = self._system.Bus, self._topology, self._rotors().turned_rad
        algebraic, at_rest = self._system.dae.y, self._at_rest[1]
        for island in set(topology.machine_island[topology.is_running].tolist()):
            members = topology.is_running & (topology.machine_island == island)
            sizes, angles = bus.v.a[topology.island == island], bus.a.a[topology.island == island]
            algebraic[sizes] = at_rest[sizes]
            algebraic[angles] = at_rest[angles] + np.average(turned_rad[members], weights=self._inertia_s[members])

    def _place(self, placement: Placement) -> None:
        dae, at = self._system.dae, self._addresses
        for index in np.flatnonzero(placement.is_restarted):
            for model, uid in self._models_of(self._machines[index]):
                _restore(dae.x, self._at_rest[0], model.states, uid)
                _restore(dae.y, self._at_rest[1], model.algebs, uid)
        dae.x[at["delta"]] = self._at_rest[0][at["delta"]] + placement.rotors.turned_rad
        dae.x[at["omega"]] = 1 + placement.rotors.slip_rad_s / self._grid.nominal_rad_s

    def _models_of(self, machine: Any) -> list[tuple[Any, int]]:
        """A machine and its controllers."""
        system = self._system
        own = system.SynGen.idx2model(machine)
        groups = system.Exciter, system.TurbineGov, system.PSS
        controllers = [model for group in groups for model in group.models.values() if model.n]
        attached = [(model, uid) for model in controllers for uid, owner in enumerate(model.syn.v) if owner == machine]
        return [(own, own.idx2uid(machine)), *attached]

    def _begin_again(self) -> None:
        system = self._system
        system.dae.x[:], system.dae.y[:] = self._at_rest
        system.dae.f[:] = 0  # the next step would take up the old derivatives
        system.vars_to_models()
        system.TDS.busted, system.TDS._last_switch_t = False, float(system.dae.t)
        self._is_lost = False


def _restore(values: Floats, at_rest: Floats, variables: dict[str, Any], uid: int) -> None:
    addresses = [variable.a[uid] for variable in variables.values()]
    values[addresses] = at_rest[addresses]


def serve(pipe: Connection) -> None:
    try:
        grid = AndesGrid(pipe.recv())
    except BadInput as refusal:
        pipe.send(refusal)
        return
    pipe.send(Started(grid.remarks, grid.solved_at_rest()))
    while True:
        pipe.send(grid.obey(pipe.recv()))


if __name__ == "__main__":
    with contextlib.suppress(EOFError):  # the bench has gone
        serve(Connection(int(sys.argv[1])))
