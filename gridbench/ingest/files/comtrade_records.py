"""COMTRADE records, through the comtrade package."""

import math
import re
from pathlib import Path
from typing import Any

import comtrade
import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput
from gridbench.ingest.files import times
from gridbench.ingest.files.cells import check_cells, read_bytes
from gridbench.ingest.files.layout import UNITS
from gridbench.ingest.files.table import Table, distinct_names

WAVEFORM_SAMPLES = 4  # in a cycle, or more
ANALOG_BYTES = {"BINARY": 2, "BINARY32": 4, "FLOAT32": 4}
_SECTION = re.compile(rb"(?im)^--- *file type: *([a-z]+)[^\n]*\n")
_ZONE = re.compile(r"([-+]?)(\d+)(?:h(\d*))?")


def companion(path: Path, suffix: str) -> Path | None:
    beside = (path.with_suffix(suffix.lower()), path.with_suffix(suffix.upper()))
    return next((other for other in beside if other.is_file()), None)


def read_comtrade(path: Path) -> Table:
    description, data = _parts(path)
    text = description.decode(errors="replace").lstrip("\ufeff")  # only names hold anything but ASCII
    record = comtrade.Comtrade(ignore_warnings=True, use_numpy_arrays=True, use_double_precision=True)
    try:
        _check_counts(path, text)
        record.cfg.read(text)
        _check_whole(path, record.cfg, data)
        record.read(text, data)
    except (comtrade.ComtradeError, ValueError, IndexError, TypeError) as error:
        raise BadInput(f"{path}: not a COMTRADE record that can be read: {error}") from None
    time_ns = _start_ns(record.cfg) + np.rint(np.asarray(record.time) * SECOND_NS).astype(np.int64)
    table = Table(path, np.arange(len(time_ns)) + 1, time_ns=time_ns, read_as=["COMTRADE"])
    table.rate_hz = times.rate_of(time_ns)
    table.holds_waveforms = (table.rate_hz or 0) >= WAVEFORM_SAMPLES * (record.frequency or 50)
    names = distinct_names([*record.analog_channel_ids, *record.status_channel_ids])
    for name, values in zip(names, [*record.analog, *record.status], strict=True):
        table.numbers[name] = np.array(values, np.float64)
    for name, channel in zip(names, record.cfg.analog_channels, strict=False):
        table.units[name] = UNITS.get(channel.uu.casefold(), channel.uu)
        if channel.pors.upper() == "S" and channel.primary > 0 and channel.secondary > 0:
            table.numbers[name] *= channel.primary / channel.secondary
            table.read_as.append(f"{name!r} turned from secondary to primary values")
    return table


def _parts(path: Path) -> tuple[bytes, bytes]:
    if path.suffix.lower() == ".cff":
        _, *pieces = _SECTION.split(read_bytes(path))
        sections = {kind.upper(): content for kind, content in zip(pieces[::2], pieces[1::2], strict=True)}
        if not {b"CFG", b"DAT"} <= sections.keys():
            raise BadInput(f"{path}: a COMTRADE .cff file needs its CFG and DAT sections")
        return sections[b"CFG"], sections[b"DAT"]
    description = read_bytes(companion(path, ".cfg") or path)
    data_path = companion(path, ".dat")
    if data_path is None:
        raise BadInput(f"{path}: a COMTRADE record also needs {path.stem}.dat beside it")
    return description, read_bytes(data_path)


def _check_counts(path: Path, text: str) -> None:
    lines = text.splitlines()
    if max(map(int, re.findall(r"\d+", lines[1]))) > len(lines):
        raise BadInput(f"{path}, line 2: it counts more channels than it describes")


def _check_whole(path: Path, cfg: Any, data: bytes) -> None:
    """The package would fill in what a data file lacks with zeros, and pass over what it has too much."""
    wanted = cfg.sample_rates[-1][1]
    if cfg.ft.upper() in ANALOG_BYTES:
        row_bytes = 8 + ANALOG_BYTES[cfg.ft.upper()] * cfg.analog_count + 2 * math.ceil(cfg.status_count / 16)
        found = len(data) // row_bytes
    else:
        cells = 2 + cfg.analog_count + cfg.status_count
        found = sum(line.count(b",") + 1 >= cells for line in data.splitlines())
    if found != wanted or not found:
        raise BadInput(f"{path}: its data has {found:,} whole samples, and its configuration says {wanted:,}")
    check_cells(path, found * (cfg.analog_count + cfg.status_count))


def _start_ns(cfg: Any) -> int:
    if not 1970 <= cfg.start_timestamp.year <= 2200:
        return 0
    start_ns = int(np.datetime64(cfg.start_timestamp, "ns").astype(np.int64))
    zone = _ZONE.fullmatch(str(cfg._time_code))  # the package reads it, but has no public name for it
    if zone is None:
        return start_ns
    ahead_s = 3600 * int(zone[2]) + 60 * int(zone[3] or 0)
    return start_ns - (-ahead_s if zone[1] == "-" else ahead_s) * SECOND_NS
