"""A case from PSS/E's records. A field that can change the solution is used, or named in a remark."""

import math
from dataclasses import replace
from pathlib import Path

from gridbench.sim.plants.grid.cases import psse_dc
from gridbench.sim.plants.grid.cases.assembly import BUS_TYPES, LOAD_BUS, Assembly
from gridbench.sim.plants.grid.cases.case import Branch, Case, Generator
from gridbench.sim.plants.grid.cases.psse_transformers import Transformers
from gridbench.sim.plants.grid.cases.raw_file import OLD_LAYOUT, Sections
from gridbench.sim.plants.grid.cases.record import CaseRecord

OFF_OR_ON = (0, 1)
AT_ITS_LIMIT = -2  # the type that PSS/E shows for a generator bus at a limit of its reactive power
NO_LIMIT = 9999.0
CONVENTIONAL, RENEWABLE, LIMITED_BY_POWER_FACTOR, AT_POWER_FACTOR, INFEED = WIND_MODES = range(5)
# The fields that tell one record of a section from another: its buses, and its ID.
IDENTITIES = {
    "load": (("ibus",), "loadid"),
    "fixshunt": (("ibus",), "shntid"),
    "swshunt": (("ibus",), "shntid"),
    "generator": (("ibus",), "machid"),
    "acline": (("ibus", "jbus"), "ckt"),
    "sysswd": (("ibus", "jbus"), "ckt"),
    "transformer": (("ibus", "jbus", "kbus"), "ckt"),
    **dict.fromkeys(("twotermdc", "vscdc", "facts"), ((), "name")),
}
# The sections that are left out, each with the field that is 0 where a record is out of service.
LEFT_OUT = {
    "ntermdc": ("Multi-terminal DC lines, with all their power", "mdc"),
    "indmach": ("Induction machines, with all their power", "stat"),
    "gne": ("GNE devices, with all their power", "stat"),
    "sub": ("The nodes and switches within substations, so that no bus is split", "stat"),
}
READ = (*IDENTITIES, *LEFT_OUT, OLD_LAYOUT, "caseid", "bus", "impcor")
# The solver's options, names and groups, and the details of the sections that are left out.
BOOKKEEPING = (
    *("general", "gauss", "newton", "adjust", "tysl", "solver", "rating", "area", "msline", "zone", "owner"),
    *("iatrans", "iatransfer", "ntermdcconv", "ntermdcbus", "ntermdclink", "subnode", "subswd", "subterm"),
)


def psse_case(path: Path, sections: Sections) -> Case:
    header = sections["caseid"][0]
    grid = Assembly(path, header.positive("sbase", 100), len(sections["bus"]))
    if header.whole("ic", 0):
        grid.remarks.assumed.append("The file is a whole case, though its IC says that it adds to another.")
    for record in sections[OLD_LAYOUT]:
        grid.remarks.assumed.append(f"From {record.place} on, the records are of version 33, as that branch is.")
    for record in sections["bus"]:
        bus_type = abs(record.code("ide", LOAD_BUS, (*BUS_TYPES, AT_ITS_LIMIT)))
        grid.add_bus(record, "ibus", bus_type, record.number("baskv", 0))
    readers = {
        "load": _add_load,
        "fixshunt": _add_fixed_shunt,
        "swshunt": _add_switched_shunt,
        "generator": _add_generator,
        "acline": _add_line,
        "transformer": Transformers(sections["impcor"]).add,
        "sysswd": _add_switch,
        "twotermdc": psse_dc.add_two_terminal_line,
        "vscdc": psse_dc.add_vsc_line,
        "facts": _add_facts_device,
    }
    for section, add in readers.items():
        _note_duplicates(grid, sections[section], *IDENTITIES[section])
        for record in sections[section]:
            add(grid, record)
    _note_what_is_left_out(grid, sections)
    return grid.case(header.number("basfrq", 0) or None, enforces_limits=True)


def _note_duplicates(grid: Assembly, records: list[CaseRecord], bus_fields: tuple[str, ...], id_field: str) -> None:
    """PSS/E keeps only the last, but other programs write parallel elements so."""
    first_places: dict[object, str] = {}
    for record in records:
        identity = frozenset(abs(record.whole(name, 0)) for name in bus_fields), record.text(id_field, "1").upper()
        if identity in first_places:
            sentence = "Duplicate records, with the same buses and ID, are separate elements, and all count"
            grid.note("assumed", sentence, f"{record.place} repeats {first_places[identity]}")
        first_places.setdefault(identity, record.place)


def _note_what_is_left_out(grid: Assembly, sections: Sections) -> None:
    for section, (sentence, status) in LEFT_OUT.items():
        for record in sections[section]:
            if record.whole(status, 1):
                grid.note("ignored", sentence, record.place)
    for section, records in sections.items():
        if records and section not in (*READ, *BOOKKEEPING):
            grid.note("ignored", "Tables that gridbench does not know", section)


def _is_on(record: CaseRecord) -> bool:
    return record.code("stat", 1, OFF_OR_ON) == 1


def _add_load(grid: Assembly, record: CaseRecord) -> None:
    bus = grid.bus_of(record, "ibus")
    if not grid.is_in_service("loads", _is_on(record), bus):
        return
    voltage_pu = grid.stored_size_pu(bus)
    by_current, by_admittance = record.pair("ip", "iq"), record.pair("yp", "yq").conjugate()
    if by_current or by_admittance:
        sentence = (
            "In the power flow, a load of constant current or admittance draws what it would at the voltage in its "
            "bus's record"
        )
        grid.note("simplified", sentence, f"bus {bus}")
    grid.add_load(bus, record.pair("pl", "ql") + by_current * voltage_pu + by_admittance * voltage_pu**2)
    generated_mva = record.pair("dgenp", "dgenq")
    if generated_mva and record.whole("dgenm", 0):
        grid.note("simplified", "Distributed generation is taken off its load", f"bus {bus}")
        grid.add_load(bus, -generated_mva)


def _add_fixed_shunt(grid: Assembly, record: CaseRecord) -> None:
    bus = grid.bus_of(record, "ibus")
    if grid.is_in_service("shunts", _is_on(record), bus):
        grid.add_shunt(bus, record.pair("gl", "bl"))


def _add_switched_shunt(grid: Assembly, record: CaseRecord) -> None:
    bus = grid.bus_of(record, "ibus")
    if grid.is_in_service("shunts", _is_on(record), bus):
        grid.add_shunt(bus, 1j * record.number("binit", 0))
        if record.whole("modsw", 1):
            grid.note("simplified", "A switched shunt stays at its BINIT, whatever its control (MODSW)", f"bus {bus}")


def _add_line(grid: Assembly, record: CaseRecord) -> None:
    ends = grid.bus_of(record, "ibus"), grid.bus_of(record, "jbus")
    if grid.is_in_service("branches", _is_on(record), *ends):
        charging_pu = 0.5j * record.number("bpu", 0)
        shunts_pu = charging_pu + record.pair("gi", "bi"), charging_pu + record.pair("gj", "bj")
        grid.branches.append(Branch(ends, complex(record.number("rpu", 0), record.number("xpu")), shunts_pu))


def _add_switch(grid: Assembly, record: CaseRecord) -> None:
    ends = grid.bus_of(record, "ibus"), grid.bus_of(record, "jbus")
    if grid.is_in_service("switches", record.whole("stat", 1) != 0, *ends):  # 2 means stuck closed
        grid.branches.append(Branch(ends, 1j * record.number("xpu", 0)))


def _add_facts_device(grid: Assembly, record: CaseRecord) -> None:
    bus = grid.bus_of(record, "ibus")
    if not grid.is_in_service("FACTS devices", record.whole("mode", 1) != 0, bus):
        return
    if far := record.whole("jbus", 0):
        grid.note("ignored", "FACTS devices in series, whose paths are left open", f"{bus}-{far}")
        return
    most_mvar = abs(record.number("shmx", NO_LIMIT)) * grid.stored_size_pu(bus)  # its limit is one of current
    voltage_pu = grid.held_voltage_pu(record, bus, "vset", "fcreg")
    grid.add_compensator(bus, voltage_pu, -most_mvar, most_mvar)


def _add_generator(grid: Assembly, record: CaseRecord) -> None:
    bus, unit_id = grid.bus_of(record, "ibus"), record.text("machid", "1").upper()
    if not grid.is_in_service("generators", _is_on(record), bus):
        grid.idle_units.add((bus, unit_id))
        return
    if grid.bus_types[bus] == LOAD_BUS:
        grid.note("ignored", "A generator at a load bus (type 1) is left out, as in PSS/E", f"bus {bus}")
        grid.idle_units.add((bus, unit_id))
        return
    limits_mvar = record.limit("qb", -NO_LIMIT), record.limit("qt", NO_LIMIT)
    generator = replace(
        grid.generator(record, bus, unit_id, record.limit("pt", NO_LIMIT)),
        voltage_pu=grid.held_voltage_pu(record, bus, "vs", "ireg"),
        source_impedance_pu=complex(record.number("zr", 0), record.number("zx", 1)),
        step_up_pu=record.pair("rt", "xt"),
        reactive_limits_pu=(limits_mvar[0] / grid.base_mva, limits_mvar[1] / grid.base_mva),
    )
    if generator.step_up_pu:
        sentence = "The impedance of a generator's own step-up transformer (RT, XT) is added to its machine's"
        grid.note("simplified", sentence, f"bus {bus}")
    if (ratio := record.number("gtap", 1)) not in (0, 1):
        grid.note("ignored", "The ratio of a generator's own step-up transformer (GTAP)", f"{ratio:g} at bus {bus}")
    grid.generators.append(_in_its_wind_mode(grid, record, generator))


def _in_its_wind_mode(grid: Assembly, record: CaseRecord, generator: Generator) -> Generator:
    mode = record.code("wmod", CONVENTIONAL, WIND_MODES)
    generator = replace(generator, is_renewable=mode != CONVENTIONAL)
    if mode in (CONVENTIONAL, RENEWABLE):
        return generator
    reactive_pu = generator.power_pu.imag
    if mode == INFEED:
        grid.note("assumed", "An infeed machine (WMOD 4) gives the reactive power QG", f"bus {generator.bus}")
    else:
        reactive_pu = generator.power_pu.real * record.reactive_share("wpf")
    if mode == LIMITED_BY_POWER_FACTOR:
        return replace(generator, reactive_limits_pu=(-abs(reactive_pu), abs(reactive_pu)))
    return replace(
        generator,
        power_pu=complex(generator.power_pu.real, reactive_pu),
        voltage_pu=generator.voltage_pu if generator.is_slack else None,
        reactive_limits_pu=(-math.inf, math.inf),
    )
