"""Which columns give the grid's frequency, and the voltage and the angle that go with each."""

import math
import re

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.streams import Channel, implausible
from gridbench.ingest.files import units
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.table import Table, bare

_FREQUENCY = re.compile(r"(.*[-. _]|.*[:/](?=freq))?(f|hz|\w*freq\w*)([-. _].*)?")
_VOLTAGE = re.compile(r"(?:v|u|volts?|voltage(?:mag)?)(?:_(v|kv|pu))?")
_ANGLE = re.compile(r"(voltage|phase)?[ _]?ang(le)?|phase")
_SOMETHING_ELSE = re.compile(
    r"temp|level|press|humid|\bsoc\b|charge|angle|volt|curr|power|load|speed|flow|percent|%|\b(k?[vwa]|mw|[pqiu])\d*\b"
)
NOMINALS_HZ, NEAR_HZ = (50, 60), 2
LARGEST_DEVIATION_HZ = 10
DEAD_METER_HZ, WILD_HZ = 1, 500
VALUES_AT_ONCE = 100_000  # so that a long recording is not copied whole

Columns = dict[Channel, Floats]


def frequency_columns(table: Table, options: ReadOptions) -> list[str]:
    """Those whose names or units say so. Otherwise all, if the user says so or nothing else could be meant."""
    names = list(table.numbers)
    if options.unit == "none":
        return []
    if options.unit and options.columns:
        return names
    # An FDR's "first" frequency is an analog slot, never the measurement.
    others = [name for name in names if bare(name) != "firstfreq" or options.columns]
    by_name = [name for name in others if is_called_frequency(table, name, options)]
    if by_name:
        return [name for name in by_name if _share_near_nominal(table.numbers[name]) > 0.1] or by_name
    are_angles = options.nominal_hz and all(table.units.get(name) in ("rad", "deg") for name in names)
    if options.unit or are_angles or all(_could_only_be_frequency(table, name) for name in names):
        return names
    return []


def is_called_frequency(table: Table, name: str, options: ReadOptions) -> bool:
    """Go by the column's unit, and then by its name. What is in MHz, Hz/s or pu would be misread as Hz."""
    unit = table.units.get(name, "")
    if unit in ("Hz", "mHz"):
        return True
    is_other_unit = units.known(unit) and unit not in ("rad/s", "rad", "deg") and not options.unit
    return bool(_FREQUENCY.fullmatch(bare(name))) and not is_other_unit


def is_of_a_grid(frequency_hz: Floats) -> bool:
    """Tell a grid's frequency from a drive's. It keeps to 50 or 60 Hz, but for a dead meter and stray readings."""
    running = possible = 0
    near = np.zeros(len(NOMINALS_HZ), int)
    for block in np.array_split(frequency_hz, 1 + frequency_hz.size // VALUES_AT_ONCE, axis=-1):
        running_hz = block[(block > DEAD_METER_HZ) & (block < WILD_HZ)]
        running += len(running_hz)
        possible += int(np.count_nonzero(~implausible(running_hz, None)))
        near += [np.count_nonzero(np.abs(running_hz - hz) < NEAR_HZ) for hz in NOMINALS_HZ]
    return not running or bool(possible >= 0.95 * running and near.max() > 0.25 * running)


def _could_only_be_frequency(table: Table, name: str) -> bool:
    if table.units.get(name) or _SOMETHING_ELSE.search(name.casefold().replace("_", " ")):
        return False
    return _share_near_nominal(table.numbers[name]) > 0.8 or not np.isfinite(table.numbers[name]).any()


def _share_near_nominal(values: Floats) -> float:
    present = values[np.isfinite(values)]
    return max(float(np.mean(np.abs(present - hz) < NEAR_HZ)) for hz in NOMINALS_HZ) if len(present) else 0.0


def prefix_of(name: str) -> str:
    """What comes before the word for frequency, such as `Bus1.`"""
    match = _FREQUENCY.fullmatch(bare(name))
    return name[: len(match[1] or "")] if match and not match[3] else ""


def as_sensor(
    table: Table, name: str, companions: dict[str, str], options: ReadOptions, time_ns: Ints
) -> tuple[Columns, list[str]]:
    """Frequency, voltage and angle, and the columns that gave them. `companions` has each column's short name."""
    column, unit = table.numbers[name], options.unit or table.units.get(name)
    voltage = angle = np.broadcast_to(np.nan, len(column))
    volts, radians = "V", "rad"
    if unit in ("rad", "deg"):
        angle = (np.radians(column) if unit == "deg" else column) % math.tau
        frequency_hz = _nominal_hz(table, options, name, "angles") + _turning_hz(angle, time_ns)
    else:
        frequency_hz = _in_hz(table, name, unit, options)
    voltages = [(title, match) for title, short in companions.items() if (match := _VOLTAGE.fullmatch(bare(short)))]
    angles = [title for title, short in companions.items() if _ANGLE.fullmatch(bare(short))]
    for title, match in voltages[:1]:
        stated = table.units.get(title) or units.symbol(match[1] or "V")
        in_volts = units.converted(table.numbers[title], stated, "V")
        voltage, volts = (table.numbers[title], stated) if in_volts is None else (in_volts, "V")
    for title in angles[:1]:
        angle, radians = _angle(table, title, options, frequency_hz, time_ns)
    columns = {Channel("frequency", "Hz"): frequency_hz, Channel("voltage", volts): voltage}
    return columns | {Channel("angle", radians): angle}, [name, *(title for title, _ in voltages[:1]), *angles[:1]]


def _in_hz(table: Table, name: str, unit: str | None, options: ReadOptions) -> Floats:
    frequency_hz = table.numbers[name]
    if unit in ("mHz", "rad/s"):
        frequency_hz = frequency_hz / (1000 if unit == "mHz" else math.tau)
    present = frequency_hz[np.isfinite(frequency_hz)]
    # A blackout or a dead meter may take much of a file far from the nominal.
    if not len(present) or _share_near_nominal(present) > 0.25 or not implausible(present, None).any():
        return frequency_hz
    if unit is None:
        raise BadInput(
            f"{table.path}: {name!r} is named like a frequency, but is not near 50 or 60; if it holds deviations "
            f"in mHz, {ask('unit', 'mHz')}. Otherwise give its unit, or none if it is no frequency of the grid"
        )
    if np.percentile(np.abs(present), 99) > LARGEST_DEVIATION_HZ:
        return frequency_hz
    return frequency_hz + _nominal_hz(table, options, name, "deviations")


def _nominal_hz(table: Table, options: ReadOptions, name: str, what: str) -> float:
    if options.nominal_hz is None:
        raise BadInput(f"{table.path}: {name!r} holds {what}, with no word of the grid; {ask('nominal_hz', '50')}")
    return options.nominal_hz


def _turning_hz(angle_rad: Floats, time_ns: Ints) -> Floats:
    turn_rad = (np.diff(angle_rad) + math.pi) % math.tau - math.pi
    return np.r_[np.nan, turn_rad / math.tau / (np.diff(time_ns) / SECOND_NS)]


def _angle(table: Table, name: str, options: ReadOptions, frequency_hz: Floats, time_ns: Ints) -> tuple[Floats, str]:
    """In radians, or as it stands and with no unit if nothing shows which it has."""
    column = table.numbers[name]
    unit = options.angle_unit or table.units.get(name) or _unit_shown(column, frequency_hz, time_ns)
    if unit in ("rad", "deg"):
        return (np.radians(column) if unit == "deg" else column) % math.tau, "rad"
    table.doubts.append(f"Nothing shows the unit of {name!r}, so it has none; {ask('angle_unit', 'deg')}, or rad.")
    return column, ""


def _unit_shown(angle: Floats, frequency_hz: Floats, time_ns: Ints) -> str | None:
    """By how far it moves with the frequency, or by where it wraps round."""
    if not np.isfinite(angle).any():
        return "rad"
    off_hz = np.min([np.abs(frequency_hz - nominal_hz) for nominal_hz in NOMINALS_HZ], axis=0)
    for_each_turn = np.abs(np.diff(angle)) / (off_hz[1:] * np.diff(time_ns) / SECOND_NS)
    for_each_turn = for_each_turn[np.isfinite(for_each_turn)]
    span = np.nanmax(angle) - np.nanmin(angle)
    for unit, turn in (("rad", math.tau), ("deg", 360)):
        moves_so = len(for_each_turn) > 10 and np.mean(np.abs(for_each_turn / turn - 1) < 0.3) > 0.5
        wraps_so = span <= 1.001 * turn and (np.abs(np.diff(angle)) > 0.9 * turn).any()
        if moves_so or wraps_so:
            return unit
    return None
