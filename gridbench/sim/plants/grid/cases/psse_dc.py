"""PSS/E's DC lines, as the power that their converters draw. Voltages are in kV, currents in kA, impedances in ohms."""

import math

from gridbench.sim.plants.grid.cases.assembly import Assembly
from gridbench.sim.plants.grid.cases.record import CaseRecord

BLOCKED, SET_POWER, SET_CURRENT = DC_MODES = (0, 1, 2)  # MDC
IDLE, HOLDS_DC_VOLTAGE, HOLDS_POWER = CONVERTER_TYPES = (0, 1, 2)
HOLDS_AC_VOLTAGE, HOLDS_POWER_FACTOR = CONVERTER_MODES = (1, 2)
BRIDGE_RATIO = 3 * math.sqrt(2) / math.pi  # of a six-pulse bridge's DC voltage at no load to its AC voltage
RECTIFIER, INVERTER = "r", "i"  # the last letter of their fields
NO_LIMIT_MVAR = 9999.0


def add_two_terminal_line(grid: Assembly, record: CaseRecord) -> None:
    buses = grid.bus_of(record, "ipr"), grid.bus_of(record, "ipi")
    mode = record.code("mdc", BLOCKED, DC_MODES)
    if not grid.is_in_service("DC lines", mode != BLOCKED, *buses):
        return
    name = f"{buses[0]}-{buses[1]}"
    line_ohm, compounding_ohm = record.number("rdc"), record.number("rcomp", 0)
    scheduled_kv, demand = record.positive("vschd"), record.number("setvl")
    if mode == SET_CURRENT:
        current_ka = abs(demand) / 1000
    elif demand > 0:  # at the rectifier
        current_ka = _current_ka(record, "setvl", demand, scheduled_kv, line_ohm - compounding_ohm)
    else:
        current_ka = _current_ka(record, "setvl", -demand, scheduled_kv, -compounding_ohm)
    inverter_kv = scheduled_kv - compounding_ohm * current_ka
    rectifier_kv = inverter_kv + line_ohm * current_ka
    drawn_mva = [
        (buses[0], _bridges_mva(record, RECTIFIER, grid.stored_size_pu(buses[0]), rectifier_kv, current_ka)),
        (buses[1], _bridges_mva(record, INVERTER, grid.stored_size_pu(buses[1]), inverter_kv, current_ka)),
    ]
    grid.add_dc_line(name, drawn_mva)
    for field in ("xcapr", "xcapi", "icr", "ici", "ifr", "ifi"):
        if record.number(field, 0):
            sentence = "A DC line's commutating capacitors, measuring buses and tapped AC transformers"
            grid.note("ignored", sentence, f"{field.upper()} of {name}")
    if mode == SET_POWER and inverter_kv < record.number("vcmod", 0):
        grid.note("ignored", "A DC line's change to a set current at a low voltage (VCMOD)", name)


def _current_ka(record: CaseRecord, field: str, power_mw: float, voltage_kv: float, series_ohm: float) -> float:
    """The current I for which (V + R I) I is the power."""
    discriminant = voltage_kv**2 + 4 * series_ohm * power_mw
    if discriminant < 0:
        raise record.error(field, f"asks for {abs(power_mw):g} MW, which the line cannot carry at {voltage_kv:g} kV")
    return 2 * power_mw / (voltage_kv + math.sqrt(discriminant))


def _bridges_mva(record: CaseRecord, end: str, voltage_pu: float, dc_kv: float, current_ka: float) -> complex:
    """What a line-commutated converter draws, from its angles at the start and the end of each overlap."""
    if not current_ka:
        return 0j
    sign = 1 if end == RECTIFIER else -1
    bridges, reactance_ohm = record.positive(f"nb{end}"), record.number(f"xc{end}")
    copper_kv = 2 * bridges * record.number(f"rc{end}", 0) * current_ka
    overlap_kv = 3 / math.pi * bridges * reactance_ohm * current_ka
    needed_kv = dc_kv + overlap_kv + sign * copper_kv  # the voltage at no load, times the cosine of the angle
    if needed_kv <= 2 * overlap_kv or needed_kv <= 0 or reactance_ohm < 0:
        raise record.error(f"xc{end}", f"is {reactance_ohm:g} ohms, with which the converter cannot commutate")
    no_load_kv = _no_load_kv(record, end, BRIDGE_RATIO * bridges * voltage_pu, needed_kv)
    start_rad = math.acos(needed_kv / no_load_kv)
    end_rad = math.acos((needed_kv - 2 * overlap_kv) / no_load_kv)
    if end_rad - start_rad < 1e-6:
        tangent = math.tan(start_rad)
    else:
        reactive = 2 * (end_rad - start_rad) + math.sin(2 * start_rad) - math.sin(2 * end_rad)
        tangent = reactive / (math.cos(2 * start_rad) - math.cos(2 * end_rad))
    power_mw = (dc_kv + sign * copper_kv) * current_ka
    return complex(sign * power_mw, power_mw * tangent)


def _no_load_kv(record: CaseRecord, end: str, gain: float, needed_kv: float) -> float:
    """The tap stays where the record has it, unless it must move to keep the angle within its limits."""
    untapped_kv = gain * record.positive(f"ebas{end}") * record.positive(f"tr{end}", 1)
    least_kv, most_kv = (needed_kv / _cosine(record, f"{limit}{end}") for limit in ("anmn", "anmx"))
    stated_kv = untapped_kv / record.positive(f"tap{end}", 1)
    lowest_by_tap_kv = min(untapped_kv / record.positive(f"tmx{end}", 1.5), stated_kv)
    return max(min(stated_kv, most_kv), lowest_by_tap_kv, least_kv)


def _cosine(record: CaseRecord, field: str) -> float:
    angle_deg = record.number(field)
    if not 0 <= angle_deg <= 180:
        raise record.error(field, f"is {angle_deg:g}, and must be from 0 to 180 degrees")
    return math.cos(math.radians(min(angle_deg, 89.9)))


def add_vsc_line(grid: Assembly, record: CaseRecord) -> None:
    buses = {end: grid.bus_of(record, f"ibus{end}") for end in "12"}
    ends = {record.code(f"type{end}", None, CONVERTER_TYPES): end for end in buses}
    if not grid.is_in_service("DC lines", record.whole("mdc", 1) != BLOCKED and IDLE not in ends, *buses.values()):
        return
    if len(ends) < 2:
        raise record.error("type2", "is also that of the first converter; one holds the DC voltage, and one the power")
    name = f"{buses['1']}-{buses['2']}"
    by_power, by_voltage = ends[HOLDS_POWER], ends[HOLDS_DC_VOLTAGE]
    fed_mw, dc_kv = record.number(f"dcset{by_power}"), record.positive(f"dcset{by_voltage}")
    line_ohm, current_ka = record.number("rdc"), 0.0
    for _ in range(10):  # the converter's loss and the current depend on each other
        carried_mw = fed_mw + _loss_mw(record, by_power, current_ka)
        current_ka = _current_ka(record, f"dcset{by_power}", carried_mw, dc_kv, -line_ohm)
    drawn_mw = {by_power: -fed_mw, by_voltage: dc_kv * current_ka + _loss_mw(record, by_voltage, current_ka)}
    drawn_mva = []
    for end, bus in buses.items():
        power_mva = complex(drawn_mw[end])
        least_mvar, most_mvar = record.limit(f"minq{end}", -NO_LIMIT_MVAR), record.limit(f"maxq{end}", NO_LIMIT_MVAR)
        if record.code(f"mode{end}", HOLDS_AC_VOLTAGE, CONVERTER_MODES) == HOLDS_POWER_FACTOR:
            power_mva += 1j * drawn_mw[end] * record.reactive_share(f"acset{end}")
        else:
            grid.add_compensator(
                bus, grid.held_voltage_pu(record, bus, f"acset{end}", f"vsreg{end}"), least_mvar, most_mvar
            )
        if record.number(f"smax{end}", 0) or record.number(f"imax{end}", 0):
            grid.note("ignored", "A converter's limits on power and current (SMAX, IMAX, PWF)", f"bus {bus}")
        drawn_mva.append((bus, power_mva))
    grid.add_dc_line(name, drawn_mva)


def _loss_mw(record: CaseRecord, end: str, current_ka: float) -> float:
    loss_kw = record.number(f"aloss{end}", 0) + record.number(f"bloss{end}", 0) * 1000 * abs(current_ka)
    return max(loss_kw, record.number(f"minloss{end}", 0)) / 1000
