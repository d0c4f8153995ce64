"""Builds ANDES's model of a case. Only the process of the detailed engine imports this."""

import cmath
import math
import tempfile
from pathlib import Path
from typing import Any

import andes
import yaml
from andes.io import psse

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.engines.andes_records import Records, andes_id
from gridbench.sim.plants.grid.state import Grid, Rest

FAULT_REACTANCE_PU = 0.01  # on 100 MVA or less; with a solid fault, its voltages may never recover
NEVER_S = -1.0  # of a fault's own timer
ADDED_TO_A_LINE_PU = 1e-8 + 1e-8j  # by ANDES, to its impedance


def end_shunts_of(place: int) -> tuple[str, str]:
    """The `idx` of the shunt at each end of a branch."""
    return f"near {place}", f"far {place}"


class Builder:
    """Each bus, branch, generator and draw has its place in the case as its `idx`, but a bus its number."""

    def __init__(self, grid: Grid, rest: Rest) -> None:
        self._grid, self._case, self._rest = grid, grid.case, rest
        readable = yaml.safe_load(Path(psse.__file__).with_name("psse-dyr.yaml").read_text(encoding="utf-8"))
        self.records = Records(grid, rest, readable)
        self.system: Any = andes.System(default_config=True, no_output=True)

    def build(self) -> Any:
        """The system at rest, ready for its first step."""
        system = self.system
        system.config.mva, system.config.freq = self._case.base_mva, self._case.nominal_hz
        system.PQ.config.pq2z = 0  # every load has its power at rest, whatever its voltage
        system.PFlow.config.tol = math.inf  # so it takes our power flow as it is, and does not solve one by its rules
        system.TDS.config.reset_tiny = 0  # it would round away the speed of an infinite bus, and never converge
        self._add_buses()
        self._add_branches()
        self._add_generators()
        self._add_dynamics()
        system.setup()
        for model in (*system.SynGen.models.values(), system.BusFreq):  # a stabiliser may read a bus's frequency
            model.fn.v[:] = [self._case.nominal_hz] * model.n
        system.PFlow.run()
        system.TDS.init()
        return system

    def _add_buses(self) -> None:
        case, add = self._case, self.system.add
        for bus, voltage_pu in zip(case.buses, map(cmath.polar, self._rest.voltage_pu[0].tolist()), strict=True):
            add("Bus", idx=bus.number, Vn=1.0, v0=voltage_pu[0], a0=voltage_pu[1])
            reactance_pu = FAULT_REACTANCE_PU * min(case.base_mva / 100, 1)
            add("Fault", idx=bus.number, bus=bus.number, tf=NEVER_S, xf=reactance_pu)
            self._add_shunt(f"bus {bus.number}", bus.number, bus.shunt_pu)
        for place, (row, drawn_pu) in enumerate(zip(self._grid.draw_rows, self._rest.drawn_pu[0], strict=True)):
            add("PQ", idx=place, bus=case.buses[row].number, Vn=1.0, p0=drawn_pu.real, q0=drawn_pu.imag)

    def _add_branches(self) -> None:
        """ANDES's line has its first end's shunt at both ends, so each end gets a shunt of its own instead."""
        case = self._case
        for place, branch in enumerate(case.branches):
            impedance_pu = branch.impedance_pu - ADDED_TO_A_LINE_PU
            settings = {"r": impedance_pu.real, "x": impedance_pu.imag}
            settings |= {"tap": abs(branch.ratio), "phi": cmath.phase(branch.ratio)}
            bases = {"Sn": case.base_mva, "Vn1": 1.0, "Vn2": 1.0, "fn": case.nominal_hz}
            self.system.add("Line", idx=place, bus1=branch.ends[0], bus2=branch.ends[1], **settings, **bases)
            near, far = end_shunts_of(place)
            self._add_shunt(near, branch.ends[0], branch.end_shunts_pu[0] / abs(branch.ratio) ** 2)
            self._add_shunt(far, branch.ends[1], branch.end_shunts_pu[1])

    def _add_shunt(self, idx: str, bus: int, shunt_pu: complex) -> None:
        self.system.add("Shunt", idx=idx, bus=bus, Sn=self._case.base_mva, Vn=1.0, g=shunt_pu.real, b=shunt_pu.imag)

    def _add_generators(self) -> None:
        """Each is set to the solved power flow, so that both engines start from the same point."""
        grid, rest = self._grid, self._rest
        voltage_pu = rest.voltage_pu[0, grid.machine_rows]
        powers_pu = rest.terminal_power_pu(grid)[0]
        for index, place in enumerate(grid.machine_places):
            generator, impedance_pu = self._case.generators[place], grid.machines[index].impedance_pu
            power_pu = powers_pu[index]
            settings = {"p0": power_pu.real, "q0": power_pu.imag, "v0": abs(voltage_pu[index])}
            settings |= {"Sn": grid.rating_pu[index] * self._case.base_mva, "Vn": 1.0}
            settings |= {"ra": impedance_pu.real, "xs": impedance_pu.imag}
            self.system.add("PV", idx=place, bus=generator.bus, subidx=andes_id(place), **settings)

    def _add_dynamics(self) -> None:
        system, grid = self.system, self._grid
        with tempfile.NamedTemporaryFile("w", suffix=".dyr", encoding="utf-8") as file:
            file.writelines(self.records.lines)
            file.flush()
            if not psse.read_add(system, file.name):
                raise BadInput(f"{self._case.origin}: ANDES cannot attach one of its controllers to a machine")
        self._attach_second_machines()
        inertia = dict(zip(grid.machine_places, self._rest.inertia_s[0] / grid.inertia_s, strict=True))
        for model in system.SynGen.models.values():
            for uid, place in enumerate(model.gen.v):
                model.M.v[uid] *= inertia[place]

    def _attach_second_machines(self) -> None:
        """ANDES's reader leaves out the second machine of a cross-compound turbine."""
        machines, governors = self.system.SynGen, self.system.IEEEG1
        for places in self.records.second_machines.items():
            first, second = machines.find_idx("gen", list(places))
            governors.syn2.v[governors.syn.v.index(first)] = second
