"""A table as streams: which columns are which sensor's frequency, voltage and angle."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput, unknown
from gridbench.ingest.files.numbers import is_missing
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.table import Table, bare
from gridbench.ingest.files.table_reader import read_table
from gridbench.recording import Recording
from gridbench.streams import ABSENT, Channel, Floats, Group, Ints, Labels, as_label
from gridbench.wire import fdr

_FREQUENCY = re.compile(r"(.*[. _])?(f|hz|\w*freq\w*)([. _].*)?")
_VOLTAGE = re.compile(r"v|u|volts?|voltage(mag)?")
_ANGLE = re.compile(r"(voltage|phase)?[ _]?ang(le)?|phase")
_LABEL = ("label", "truth", "class")
SENSORS_NAMED = 6


def read_recording(path: Path, options: ReadOptions | None = None, known: Sequence[Group] = ()) -> Recording:
    """A table that has all the channels of one of the `known` groups is a stream of that group."""
    options = options or ReadOptions()
    return as_recording(read_table(path, options), options, known)


def describe_file(path: Path, options: ReadOptions, known: Sequence[Group]) -> dict[str, Any]:
    """The table as it stands in the file, and how it would be played, or what that still needs."""
    table = read_table(path, options)
    try:
        played = _in_words(as_recording(table, options, known).group.streams)
    except BadInput as error:
        played = str(error).removeprefix(f"{path}: ")
    return {"kind": "table", "file": str(path)} | table.summary() | {"recording": played}


def _in_words(sensors: list[str]) -> str:
    noun = "sensor" if len(sensors) == 1 else "sensors"
    shown = sensors if len(sensors) <= SENSORS_NAMED else [*sensors[:SENSORS_NAMED], "..."]
    return f"{len(sensors)} {noun} ({', '.join(shown)})"


def as_recording(table: Table, options: ReadOptions, known: Sequence[Group] = ()) -> Recording:
    if {"stream", "channel"} <= table.texts.keys():
        raise BadInput(f"{table.path}: this is the export of a run; give the run's folder instead")
    rate_hz = table.rate_hz
    if rate_hz is None:
        cause = "has no time column" if table.time_ns is None else "has too few times to show a rate"
        raise BadInput(f"{table.path}: {cause}; {ask('rate_hz', '10')}")
    time_ns = table.time_ns
    if time_ns is None:
        time_ns = np.rint(np.arange(len(table)) * (SECOND_NS / rate_hz)).astype(np.int64)
    label_column = next((name for name in (*table.texts, *table.numbers) if bare(name) in _LABEL), None)
    labels = np.full(len(table), ABSENT, object) if label_column is None else _labels(table.as_text(label_column))
    table = replace(table, numbers={name: values for name, values in table.numbers.items() if name != label_column})
    if not table.numbers:
        raise BadInput(f"{table.path}: holds labels, and no readings")
    with np.errstate(over="ignore", invalid="ignore"):
        sensors, channels, values = _plant(table, known) or _sensors(table, options, time_ns)
    values[np.isinf(values)] = np.nan
    names = [channel.name for channel in channels]
    source = next((group.source for group in known if group.channel_names == names), "recording")
    group = Group(source, channels, rate_hz, options.nominal_hz, sensors)
    return Recording(group, time_ns, values.swapaxes(0, 1), np.broadcast_to(labels, (len(sensors), len(labels))))


def _labels(cells: list[str]) -> Labels:
    return np.array([ABSENT if is_missing(cell) else as_label(cell) for cell in cells], object)


def _plant(table: Table, known: Sequence[Group]) -> tuple[list[str], tuple[Channel, ...], Floats] | None:
    titles = {bare(title): title for title in table.numbers}
    for group in known:
        is_frequency = group.channel_names == fdr.CHANNEL_NAMES  # which files hold in many other forms
        if not is_frequency and titles.keys() >= set(group.channel_names):
            read = [_plant_column(table, titles[channel.name], channel.unit) for channel in group.channels]
            channels, columns = zip(*read, strict=True)
            return list(group.streams), channels, np.stack(columns, axis=1)[:, None]
    return None


def _plant_column(table: Table, title: str, plant_unit: str) -> tuple[Channel, Floats]:
    """Degrees become radians. Any other unit stays as the file gives it, so that a detector can refuse it."""
    unit = table.stated_unit(title) or plant_unit
    if (unit, plant_unit) == ("deg", "rad"):
        return Channel(bare(title), "rad"), np.radians(table.numbers[title])
    return Channel(bare(title), unit), table.numbers[title]


def _sensors(table: Table, options: ReadOptions, time_ns: Ints) -> tuple[list[str], tuple[Channel, ...], Floats]:
    names = _chosen(table, options)
    values = np.full((len(table), len(names), len(fdr.CHANNELS)), np.nan)
    for sensor, name in enumerate(names):
        column = table.numbers[name]
        unit = options.unit or table.units.get(name)
        if unit in ("rad", "deg"):  # its frequency is how fast it turns
            angle_rad = np.radians(column) if unit == "deg" else column
            turn_rad = (np.diff(angle_rad) + np.pi) % (2 * np.pi) - np.pi
            with np.errstate(divide="ignore", invalid="ignore"):
                drift_hz = turn_rad / (2 * np.pi) / (np.diff(time_ns) / SECOND_NS)
            values[1:, sensor, 0] = _nominal_hz(table, options, name, "angles") + drift_hz
            values[:, sensor, 2] = angle_rad % (2 * np.pi)
            continue
        frequency_hz = column / 1000 if unit == "mHz" else column
        if not _on_grid(frequency_hz) and np.isfinite(column).any():
            if unit is None:
                raise BadInput(f"{table.path}: {name!r} is not near 50 or 60 Hz; {ask('unit', 'mHz')}, or Hz, rad, deg")
            frequency_hz = frequency_hz + _nominal_hz(table, options, name, "deviations")
        values[:, sensor, 0] = frequency_hz
    units = {channel.name: channel.unit for channel in fdr.CHANNELS}
    if len(names) == 1:
        for name, column in table.numbers.items():
            if _VOLTAGE.fullmatch(bare(name)):
                values[:, 0, 1] = column * (1000 if table.units.get(name) == "kV" else 1)
                units["voltage"] = "pu" if table.units.get(name) == "pu" else "V"
            elif _ANGLE.fullmatch(bare(name)):
                in_degrees = table.units.get(name) == "deg" or (name not in table.units and (np.abs(column) > 7).any())
                values[:, 0, 2] = (np.radians(column) if in_degrees else column) % (2 * np.pi)
    return names, tuple(Channel(name, unit) for name, unit in units.items()), values


def _on_grid(values: Floats) -> bool:
    present = values[np.isfinite(values)]
    if not len(present):
        return False
    low, high = np.percentile(present, [10, 90])
    return any(nominal_hz - 2 < low and high < nominal_hz + 2 for nominal_hz in (50, 60))


def _nominal_hz(table: Table, options: ReadOptions, name: str, what: str) -> float:
    if options.nominal_hz is None:
        raise BadInput(f"{table.path}: {name!r} holds {what}, with no word of the grid; {ask('nominal_hz', '50')}")
    return options.nominal_hz


def _chosen(table: Table, options: ReadOptions) -> list[str]:
    names = list(table.numbers)
    if options.columns:
        chosen: dict[str, None] = {}
        for pattern in options.columns:
            folded = pattern.casefold()
            found = [name for name in names if folded == name.casefold() or fnmatchcase(name.casefold(), folded)]
            if not found:
                raise BadInput(f"{table.path}: {unknown('column', pattern, names)}")
            chosen |= dict.fromkeys(found)
        return list(chosen)
    # An FDR's "first" frequency is an analog slot, never the measurement.
    names = [name for name in names if bare(name) != "firstfreq"]
    by_name = [name for name in names if _FREQUENCY.fullmatch(bare(name)) or table.units.get(name) in ("Hz", "mHz")]
    by_value = [name for name in names if _on_grid(table.numbers[name])]
    if by_name:
        return [name for name in by_name if name in by_value] or by_name
    return by_value if by_value and not options.unit else names
