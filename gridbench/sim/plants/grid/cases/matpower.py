"""A case from a MATPOWER file. Its other columns are limits and costs, which only an optimal power flow uses."""

import cmath
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.assembly import BUS_TYPES, LOAD_BUS, Assembly
from gridbench.sim.plants.grid.cases.case import Branch, Case
from gridbench.sim.plants.grid.cases.matlab import Workspace
from gridbench.sim.plants.grid.cases.matpower_columns import COLUMNS
from gridbench.sim.plants.grid.cases.record import CaseRecord

LEAST_COLUMNS = {"bus": 10, "gen": 8, "branch": 11, "dcline": 7}
OPTIONAL = ("mbase", "pmax", "qmin", "qmax")  # some programs write NaN for none
BOOKKEEPING = ("version", "baseMVA", "areas", "gencost", "dclinecost", "gentype", "genfuel")


def matpower_case(path: Path) -> Case:
    workspace = Workspace(path)
    base = workspace.matrix("baseMVA")
    if base.size != 1:
        raise BadInput(f"{path}: its baseMVA must be one number")
    base_mva = CaseRecord(path, "baseMVA", {"basemva": str(base.item())}).positive("basemva")
    grid = Assembly(path, base_mva, len(workspace.matrix("bus")))
    for record in _records(path, workspace, "bus"):
        _add_bus(grid, record)
    units: Counter[int] = Counter()
    for record in _records(path, workspace, "gen"):
        bus = grid.bus_of(record, "gen_bus")
        units[bus] += 1
        _add_generator(grid, record, bus, str(units[bus]))
    for record in _records(path, workspace, "branch"):
        _add_branch(grid, record)
    if "dcline" in workspace.fields:
        for record in _records(path, workspace, "dcline"):
            _add_dc_line(grid, record)
    for name in workspace.fields:
        if name not in (*LEAST_COLUMNS, *BOOKKEEPING) and not name.endswith(("_name", "_names")):
            grid.note("ignored", "Fields that MATPOWER's plain power flow does not read either", name)
    return grid.case(None, enforces_limits=False)


def _records(path: Path, workspace: Workspace, table: str) -> list[CaseRecord]:
    matrix, least = workspace.matrix(table), LEAST_COLUMNS[table]
    if matrix.size and matrix.shape[1] < least:
        raise BadInput(f"{path}: `{table}` has {matrix.shape[1]} columns, and needs {least}")
    names = COLUMNS[table].lower().split()
    records = []
    for number, row in enumerate(matrix.tolist(), start=1):
        values = dict(zip(names, row, strict=False))
        words = {name: repr(value) for name, value in values.items() if not (name in OPTIONAL and math.isnan(value))}
        records.append(CaseRecord(path, f"row {number} of `{table}`", words))
    return records


def _add_bus(grid: Assembly, record: CaseRecord) -> None:
    grid.add_bus(record, "bus_i", record.code("bus_type", None, BUS_TYPES), record.number("base_kv"))
    if (number := record.whole("bus_i")) in grid.buses:
        grid.add_load(number, record.pair("pd", "qd"))
        grid.add_shunt(number, record.pair("gs", "bs"))


def _add_generator(grid: Assembly, record: CaseRecord, bus: int, unit_id: str) -> None:
    if not grid.is_in_service("generators", record.number("gen_status") > 0, bus):
        grid.idle_units.add((bus, unit_id))
        return
    generator = replace(
        grid.generator(record, bus, unit_id, record.limit("pmax", math.inf)),
        reactive_limits_pu=(
            record.limit("qmin", -math.inf) / grid.base_mva,
            record.limit("qmax", math.inf) / grid.base_mva,
        ),
    )
    if grid.bus_types[bus] == LOAD_BUS:
        grid.note("assumed", "A generator at a load bus (type 1) gives its PG and QG, as in MATPOWER", f"bus {bus}")
    else:
        generator = replace(generator, voltage_pu=record.positive("vg"))
    grid.generators.append(generator)


def _add_branch(grid: Assembly, record: CaseRecord) -> None:
    ends = grid.bus_of(record, "f_bus"), grid.bus_of(record, "t_bus")
    if grid.is_in_service("branches", record.code("br_status", None, (0, 1)) == 1, *ends):
        charging_pu = 0.5j * record.number("br_b")
        ratio = cmath.rect(record.number("tap") or 1, math.radians(record.number("shift")))
        grid.branches.append(Branch(ends, record.pair("br_r", "br_x"), (charging_pu, charging_pu), ratio))


def _add_dc_line(grid: Assembly, record: CaseRecord) -> None:
    near, far = grid.bus_of(record, "f_bus"), grid.bus_of(record, "t_bus")
    if not grid.is_in_service("DC lines", record.number("br_status") > 0, near, far):
        return
    sent_mw = record.number("pf")
    received_mw = sent_mw - record.number("loss0", 0) - record.number("loss1", 0) * sent_mw
    drawn_mva = [(near, complex(sent_mw, -record.number("qf"))), (far, -complex(received_mw, record.number("qt")))]
    grid.add_dc_line(f"{near}-{far}", drawn_mva)
    grid.note("ignored", "The voltages that a DC line's ends would hold (VF, VT)", f"{near}-{far}")
