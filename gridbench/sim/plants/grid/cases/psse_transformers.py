"""PSS/E's transformers, in any of their units, as branches."""

import cmath
import math
from collections import defaultdict

import numpy as np

from gridbench.sim.plants.grid.cases.assembly import Assembly
from gridbench.sim.plants.grid.cases.case import Branch
from gridbench.sim.plants.grid.cases.record import CaseRecord

OF_BUS_BASE, IN_KV, OF_NOMINAL = RATIO_UNITS = (1, 2, 3)  # CW
ON_SYSTEM_BASE, ON_OWN_BASE, AS_LOSS = IMPEDANCE_UNITS = (1, 2, 3)  # CZ
AS_ADMITTANCE, AS_LOSS_AND_CURRENT = MAGNETISING_UNITS = (1, 2)  # CM
IDLE_WINDING = {4: 1, 2: 2, 3: 3}  # by the status of a transformer with three
BUS_FIELDS = {1: "ibus", 2: "jbus", 3: "kbus"}
RATIOS = (0.5, 1.5)  # a correction table that reaches beyond these is one of angles


class Transformers:
    def __init__(self, points: list[CaseRecord]) -> None:
        """`points` are those of the impedance-correction tables."""
        self._tables: defaultdict[int, dict[float, complex]] = defaultdict(dict)
        for point in points:
            if factor := point.pair("refact", "imfact"):  # zeros end a table
                table, tap = self._tables[point.whole("itable")], point.number("tap", 0)
                if table.setdefault(tap, factor) != factor:
                    raise point.error("itable", f"{point.whole('itable')} has two factors at {tap:g}")

    def add(self, grid: Assembly, record: CaseRecord) -> None:
        if record.whole("kbus", 0):
            self._add_star(grid, record)
            return
        ends = grid.bus_of(record, "ibus"), grid.bus_of(record, "jbus")
        if not grid.is_in_service("branches", record.code("stat", 1, (0, 1)) == 1, *ends):
            return
        # The impedance lies between two ideal transformers. The second is moved to the first's side.
        far_ratio = abs(_ratio(grid, record, 2))
        ratio = _ratio(grid, record, 1) / far_ratio
        impedance_pu = _impedance_pu(grid, record, "1_2") * self._correction(grid, record, 1) * far_ratio**2
        magnetising_pu = _magnetising_pu(grid, record) * abs(ratio) ** 2  # it is at the bus, ahead of the ratio
        grid.branches.append(Branch(ends, impedance_pu, (magnetising_pu, 0j), ratio))

    def _add_star(self, grid: Assembly, record: CaseRecord) -> None:
        """A transformer with three windings is three with two, which meet at a new bus."""
        buses = {winding: grid.bus_of(record, name) for winding, name in BUS_FIELDS.items()}
        status = record.code("stat", 1, range(5))
        if not grid.is_in_service("transformers with three windings", status != 0):
            return
        name = _name(record)
        start_pu = cmath.rect(record.number("vmstar", 1) or 1, math.radians(record.number("anstar", 0)))
        star = grid.add_star_point(_magnetising_pu(grid, record), start_pu)
        grid.note("assumed", "A bus is added as the star point of a transformer", f"bus {star} for {name}")
        opposite_pu = {
            winding: _impedance_pu(grid, record, pair) for winding, pair in enumerate(("2_3", "3_1", "1_2"), 1)
        }
        for winding, bus in buses.items():
            if winding == IDLE_WINDING.get(status):
                grid.note("ignored", "Out of service", f"winding {winding} of transformer {name}")
            elif bus in grid.buses:
                impedance_pu = sum(opposite_pu.values()) / 2 - opposite_pu[winding]
                impedance_pu *= self._correction(grid, record, winding)
                grid.branches.append(Branch((bus, star), impedance_pu, ratio=_ratio(grid, record, winding)))
        if record.whole("zcod", 0):
            grid.note("simplified", "A table corrects the impedance of its own winding, whatever ZCOD says", name)

    def _correction(self, grid: Assembly, record: CaseRecord, winding: int) -> complex:
        number = record.whole(f"tab{winding}", 0)
        if not number:
            return 1
        if number not in self._tables:
            sentence = "Impedance-correction tables that the file names and does not hold"
            grid.note("ignored", sentence, f"{number} for transformer {_name(record)}")
            return 1
        taps, factors = zip(*sorted(self._tables[number].items()), strict=True)
        if taps[0] < RATIOS[0] or taps[-1] > RATIOS[1]:
            position = record.number(f"ang{winding}", 0)
        elif record.whole("cw", OF_BUS_BASE) == OF_BUS_BASE:
            position = abs(_ratio(grid, record, winding))
        else:
            position = abs(_ratio(grid, record, winding)) / _nominal_pu(grid, record, winding)
        return complex(np.interp(position, taps, factors))


def _name(record: CaseRecord) -> str:
    return "-".join(str(abs(number)) for name in BUS_FIELDS.values() if (number := record.whole(name, 0)))


def _base_kv(grid: Assembly, record: CaseRecord, winding: int, needed_by: str) -> float:
    number = grid.bus_of(record, BUS_FIELDS[winding])
    if grid.bases_kv[number] <= 0:
        raise record.error(needed_by, f"is in kV, and bus {number} has no base in kV")
    return grid.bases_kv[number]


def _nominal_pu(grid: Assembly, record: CaseRecord, winding: int) -> float:
    """A winding's nominal voltage, per unit of its bus's base."""
    name = f"nomv{winding}"
    return record.positive(name) / _base_kv(grid, record, winding, name) if record.number(name, 0) else 1.0


def _ratio(grid: Assembly, record: CaseRecord, winding: int) -> complex:
    name, unit = f"windv{winding}", record.code("cw", OF_BUS_BASE, RATIO_UNITS)
    if not record.number(name, 1):
        grid.note("assumed", "A winding's ratio of 0 means 1", f"transformer {_name(record)}")
        size = 1.0
    elif unit == IN_KV:
        base_kv = _base_kv(grid, record, winding, name)
        size = record.positive(name, base_kv) / base_kv
    elif unit == OF_NOMINAL:
        size = record.positive(name, 1) * _nominal_pu(grid, record, winding)
    else:
        size = record.positive(name, 1)
    if record.whole(f"cod{winding}", 0) > 0:
        sentence = "A transformer keeps its ratio and its angle, whatever its control (COD)"
        grid.note("simplified", sentence, _name(record))
    return cmath.rect(size, math.radians(record.number(f"ang{winding}", 0)))


def _impedance_pu(grid: Assembly, record: CaseRecord, pair: str) -> complex:
    unit = record.code("cz", ON_SYSTEM_BASE, IMPEDANCE_UNITS)
    resistance, reactance = record.number(f"r{pair}", 0), record.number(f"x{pair}")
    if unit == ON_SYSTEM_BASE:
        return complex(resistance, reactance)
    own_mva = record.positive(f"sbase{pair}", grid.base_mva)
    if unit == AS_LOSS:  # in watts, beside the size of the impedance
        resistance /= 1e6 * own_mva
        if abs(resistance) > abs(reactance):
            raise record.error(f"r{pair}", "is a loss that needs more than the whole impedance")
        reactance = math.copysign(math.sqrt(reactance**2 - resistance**2), reactance)
    return complex(resistance, reactance) * grid.base_mva / own_mva


def _magnetising_pu(grid: Assembly, record: CaseRecord) -> complex:
    given = record.pair("mag1", "mag2")
    if record.code("cm", AS_ADMITTANCE, MAGNETISING_UNITS) == AS_ADMITTANCE or not given:
        return given
    conductance_pu = given.real / (1e6 * grid.base_mva)
    size_pu = given.imag * record.positive("sbase1_2", grid.base_mva) / grid.base_mva
    susceptance_pu = -math.sqrt(max(size_pu**2 - conductance_pu**2, 0))  # many give a loss and no current
    return complex(conductance_pu, susceptance_pu) / _nominal_pu(grid, record, 1) ** 2
