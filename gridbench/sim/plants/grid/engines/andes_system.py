"""Builds ANDES's model of a case. Only the process of the detailed engine imports this."""

import cmath
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import andes
import numpy as np
import yaml
from andes.io import psse

from gridbench.sim.plants.grid.cases.case import DyrRecord, Generator, buses_in_words
from gridbench.sim.plants.grid.cases.dyr import CLASSICAL, GOVERNORS, MACHINES, TGOV1
from gridbench.sim.plants.grid.state import Grid, Rest

FAULT_REACTANCE_PU = 0.01  # on 100 MVA or less; with a solid fault, its voltages may never recover
NEVER_S = -1.0  # of a fault's own timer


class Builder:
    """Each bus, branch, generator and draw has its place in the case as its `idx`, but a bus its number."""

    def __init__(self, grid: Grid, rest: Rest) -> None:
        self._grid, self._case, self._rest = grid, grid.case, rest
        self._readable = yaml.safe_load(Path(psse.__file__).with_name("psse-dyr.yaml").read_text(encoding="utf-8"))
        self._changed: defaultdict[str, list[int]] = defaultdict(list)  # each sentence, with its buses
        self.system: Any = andes.System(default_config=True, no_output=True)

    @property
    def remarks(self) -> list[str]:
        return [f"{text} at {buses_in_words(buses)}" for text, buses in self._changed.items()]

    def build(self) -> Any:
        system = self.system
        system.config.mva, system.config.freq = self._case.base_mva, self._case.nominal_hz
        system.PQ.config.pq2z = 0  # the power flow holds every load's power, whatever its voltage
        self._add_network()
        self._add_generators()
        self._add_dynamics()
        system.setup()
        return system

    def _add_network(self) -> None:
        case, grid, add = self._case, self._grid, self.system.add
        for bus, voltage_pu in zip(case.buses, map(cmath.polar, self._rest.voltage_pu[0].tolist()), strict=True):
            add("Bus", idx=bus.number, Vn=1.0, v0=voltage_pu[0], a0=voltage_pu[1])
            reactance_pu = FAULT_REACTANCE_PU * min(case.base_mva / 100, 1)
            add("Fault", idx=bus.number, bus=bus.number, tf=NEVER_S, xf=reactance_pu)
            if bus.shunt_pu:
                add("Shunt", bus=bus.number, Sn=case.base_mva, Vn=1.0, g=bus.shunt_pu.real, b=bus.shunt_pu.imag)
        for place, branch in enumerate(case.branches):
            near, far = branch.end_shunts_pu
            settings = {"r": branch.impedance_pu.real, "x": branch.impedance_pu.imag}
            settings |= {"g1": near.real, "b1": near.imag, "g2": far.real, "b2": far.imag}
            settings |= {"tap": abs(branch.ratio), "phi": cmath.phase(branch.ratio)}
            bases = {"Sn": case.base_mva, "Vn1": 1.0, "Vn2": 1.0, "fn": case.nominal_hz}
            add("Line", idx=place, bus1=branch.ends[0], bus2=branch.ends[1], **settings, **bases)
        for place, (row, drawn_pu) in enumerate(zip(grid.draw_rows, self._rest.drawn_pu[0], strict=True)):
            add("PQ", idx=place, bus=case.buses[row].number, Vn=1.0, p0=drawn_pu.real, q0=drawn_pu.imag)

    def _add_generators(self) -> None:
        """Each is set to the solved power flow, so that both engines start from the same point."""
        grid, rest = self._grid, self._rest
        voltage_pu = rest.voltage_pu[0, grid.machine_rows]
        current_pu = (rest.emf_pu[0] * np.exp(1j * rest.angle_rad[0]) - voltage_pu) * grid.admittance_pu
        slack_buses = set()
        for index, place in enumerate(grid.machine_places):
            generator, impedance_pu = self._case.generators[place], grid.machines[index].impedance_pu
            power_pu = voltage_pu[index] * np.conj(current_pu[index])
            settings = {"p0": power_pu.real, "q0": power_pu.imag, "v0": abs(voltage_pu[index])}
            settings |= {"Sn": grid.rating_pu[index] * self._case.base_mva, "Vn": 1.0}
            settings |= {"ra": impedance_pu.real, "xs": impedance_pu.imag}
            is_slack = generator.is_slack and generator.bus not in slack_buses
            if is_slack:
                slack_buses.add(generator.bus)
                settings["a0"] = np.angle(voltage_pu[index])
            unit_id = int(generator.unit_id) if generator.unit_id.isdecimal() else generator.unit_id
            self.system.add("Slack" if is_slack else "PV", idx=place, bus=generator.bus, subidx=unit_id, **settings)

    def _add_dynamics(self) -> None:
        system, grid = self.system, self._grid
        lines = [
            f"{record.bus} '{record.model}' {record.unit_id} {' '.join(record.constants)} /\n"
            for place in grid.machine_places
            for record in self._records_of(self._case.generators[place])
        ]
        with tempfile.NamedTemporaryFile("w", suffix=".dyr", encoding="utf-8") as file:
            file.writelines(lines)
            file.flush()
            if not psse.read_add(system, file.name):
                raise ValueError("its dyr file has a controller that ANDES cannot attach to a machine")
        inertia = dict(zip(grid.machine_places, self._rest.inertia_s[0] / grid.inertia_s, strict=True))
        for model in system.SynGen.models.values():
            for uid, place in enumerate(model.gen.v):
                model.M.v[uid] *= inertia[place]
                model.fn.v[uid] = self._case.nominal_hz

    def _records_of(self, generator: Generator) -> Iterator[DyrRecord]:
        """Its full models where ANDES has them, and otherwise the same classical ones as the fast engine."""
        machine = generator.machine
        assert machine is not None
        is_detailed = any(
            one.model in MACHINES.keys() & self._readable.keys() - {CLASSICAL} for one in generator.records
        )
        has_governor = False
        for record in generator.records:
            if record.model == CLASSICAL:
                continue
            if record.model not in self._readable or not (is_detailed or record.model in GOVERNORS):
                self._changed[f"ANDES runs without {record.model}"].append(record.bus)
                continue
            if (destination := self._readable[record.model]["destination"]) != record.model:
                self._changed[f"ANDES runs {destination} in place of {record.model}"].append(record.bus)
            has_governor |= record.model in GOVERNORS
            yield record
        if not is_detailed:
            yield _record(generator, CLASSICAL, machine.inertia_s, machine.damping_pu + machine.damper_pu)
        if (one := machine.governor) and not has_governor:
            constants = one.droop, one.valve_s, one.most_pu, one.least_pu, one.lead_s, one.lag_s, one.damping_pu
            yield _record(generator, TGOV1, *np.clip(constants, -1e3, 1e3).tolist())


def _record(generator: Generator, model: str, *constants: float) -> DyrRecord:
    return DyrRecord(generator.bus, model, generator.unit_id, tuple(map(repr, constants)), line=0)
