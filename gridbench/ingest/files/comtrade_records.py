"""COMTRADE records, as tables. A sample is its number, its time stamp, the analog values and the status bits."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.ingest.files import times, units
from gridbench.ingest.files.cells import check_cells, decoded, read_bytes
from gridbench.ingest.files.comtrade_configuration import AnalogChannel, ComtradeConfiguration, read_configuration
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table import Table

WAVEFORM_SAMPLES = 4  # in a cycle, or more
ANALOG_TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
# The stored value that means "missing", by the type of the data and the revision. So does an empty field.
MISSING_MARKS: dict[str, dict[int, float]] = {
    "ASCII": {1991: 999999, 1999: 99999},
    "BINARY": {1991: -1, 1999: -(2**15), 2013: -(2**15)},
    "BINARY32": dict.fromkeys((1991, 1999, 2013), -(2**31)),
    "FLOAT32": dict.fromkeys((1991, 1999, 2013), float(np.finfo(np.float32).min)),
}
MISSING_STAMP = 2**32 - 1
LONGEST_NS = 2**60
STAMPS_AGREE_WITHIN = 0.02
PADDING = b"\x1a\0\r\n "  # 0x1A ended a file in DOS, and fills the last block of a serial transfer
_SECTION = re.compile(rb"(?im)^--- *file type: *([a-z]+)[^\n]*\n")


class _Part(NamedTuple):
    """A file of the record, or a section of a .cff file."""

    path: Path
    data: bytes
    first_line: int = 1


class _Samples(NamedTuple):
    numbers: Floats
    stamps: Floats  # NaN where missing
    analog: Floats  # (samples, channels), as stored
    status: Any  # (samples, channels)

    def first(self, count: int) -> "_Samples":
        return _Samples(*(array[:count] for array in self))


def companion(path: Path, suffix: str) -> Path | None:
    beside = (path.with_suffix(suffix.lower()), path.with_suffix(suffix.upper()))
    return next((other for other in beside if other.is_file()), None)


def read_comtrade(path: Path, options: ReadOptions) -> Table:
    cfg, dat = _parts(path)
    text = decoded(cfg.path, cfg.data, cfg.first_line, options.encoding)
    record = read_configuration(cfg.path, text, cfg.first_line, options.date_order)
    samples = _ascii(dat, record, options.encoding) if record.data_type == "ASCII" else _binary(dat, record)
    samples = _counted(path, samples, record)
    time_ns = record.start_ns + _elapsed_ns(path, samples, record)
    table = Table(path, np.arange(len(time_ns)) + 1, time_ns=time_ns, read_as=["COMTRADE"], doubts=record.doubts)
    names = table.names_for([*(channel.name for channel in record.analog), *record.status_names])
    if not names:
        raise BadInput(f"{path}: the record has no channels")
    for name, channel, stored in zip(names, record.analog, samples.analog.T, strict=False):
        with np.errstate(over="ignore", invalid="ignore"):
            values = (channel.multiplier * stored + channel.offset) * (channel.to_primary or 1)
        table.numbers[name] = np.where(_is_missing(name, stored, channel, record), np.nan, values)
        table.units[name] = units.symbol(channel.unit)
        if channel.to_primary:
            table.read_as.append(f"{name!r} turned from secondary to primary values")
    for name, bits in zip(names[len(record.analog) :], samples.status.T, strict=True):
        table.numbers[name] = bits.astype(np.float64)
    table.sort_by_time()
    table.rate_hz = options.rate_hz or times.rate_of(np.sort(time_ns))
    table.holds_waveforms = (table.rate_hz or 0) >= WAVEFORM_SAMPLES * (record.nominal_hz or 50)
    return table


def _parts(path: Path) -> tuple[_Part, _Part]:
    if path.suffix.lower() == ".cff":
        data = read_bytes(path).removeprefix("\ufeff".encode())
        heads = list(_SECTION.finditer(data))
        ends = [head.start() for head in heads[1:]] + [len(data)]
        sections = {head[1].upper(): slice(head.end(), end) for head, end in zip(heads, ends, strict=False)}
        if not {b"CFG", b"DAT"} <= sections.keys():
            raise BadInput(f"{path}: a COMTRADE .cff file needs its CFG and DAT sections")
        spans = sections[b"CFG"], sections[b"DAT"]
        cfg, dat = (_Part(path, data[span], data.count(b"\n", 0, span.start) + 1) for span in spans)
        return cfg, dat
    cfg_path = companion(path, ".cfg") or path
    cfg = _Part(cfg_path, read_bytes(cfg_path))
    dat_path = companion(path, ".dat")
    if dat_path is None:
        raise BadInput(f"{path}: a COMTRADE record also needs {path.stem}.dat beside it")
    return cfg, _Part(dat_path, read_bytes(dat_path))


def _ascii(dat: _Part, record: ComtradeConfiguration, encoding: str | None) -> _Samples:
    if b"\0" in dat.data.rstrip(PADDING) and not encoding:
        raise BadInput(f"{dat.path}: the data is binary, but its configuration says ASCII")
    text = decoded(dat.path, dat.data, dat.first_line, encoding).rstrip(PADDING.decode())
    lines = [(number, line) for number, line in enumerate(text.splitlines(), dat.first_line) if line.strip()]
    status_from = 2 + len(record.analog)
    width = status_from + len(record.status_names)
    check_cells(dat.path, len(lines) * (width - 2))
    values = np.empty((len(lines), width))
    for row, (number, line) in enumerate(lines):
        fields = line.split(",")
        if len(fields) < width or "".join(fields[width:]).strip():
            raise BadInput(f"{dat.path}, line {number}: {len(fields)} fields, where the configuration has {width}")
        try:
            values[row] = list(map(float, fields[:width]))
        except ValueError:
            values[row] = [_field(field.strip(), f"{dat.path}, line {number}") for field in fields[:width]]
    return _Samples(values[:, 0], values[:, 1], values[:, 2:status_from], values[:, status_from:])


def _field(field: str, place: str) -> float:
    try:
        return float(field or "nan")
    except ValueError:
        raise BadInput(f"{place}: {field[:40]!r} is not a number") from None


def _binary(dat: _Part, record: ComtradeConfiguration) -> _Samples:
    bit_count = len(record.status_names)
    analog = ("analog", ANALOG_TYPES[record.data_type], (len(record.analog),))
    sample = np.dtype([("number", "<u4"), ("stamp", "<u4"), analog, ("status", "u1", (2 * math.ceil(bit_count / 16),))])
    # A sample may well end in bytes that look like padding, so only those that hold nothing else are dropped.
    count = min(len(dat.data) // sample.itemsize, math.ceil(len(dat.data.rstrip(PADDING)) / sample.itemsize))
    check_cells(dat.path, count * (len(record.analog) + bit_count))
    rows = np.frombuffer(dat.data, sample, count)
    stamps = np.where(rows["stamp"] == MISSING_STAMP, np.nan, rows["stamp"])
    stamps += 2**32 * np.cumsum(np.diff(stamps, prepend=stamps[:1]) < -(2**31))  # they wrap round after 71 minutes
    status = np.unpackbits(rows["status"], axis=1, bitorder="little")[:, :bit_count]
    with np.errstate(invalid="ignore"):
        return _Samples(rows["number"].astype(np.float64), stamps, rows["analog"].astype(np.float64), status)


def _last_samples(record: ComtradeConfiguration, found: int) -> list[int]:
    """Give the last sample at each rate. Some recorders write how many there are at each."""
    stated = [rate.last_sample for rate in record.rates]
    return np.cumsum(stated).tolist() if sum(stated) == found != stated[-1] else stated


def _counted(path: Path, samples: _Samples, record: ComtradeConfiguration) -> _Samples:
    """Hold the samples against their stated number. Any more are believed only if their own numbers run on."""
    found = len(samples.numbers)
    stated = _last_samples(record, found)[-1]
    if found and found == stated:
        return samples
    mismatch = f"has {found:,} whole samples, and its configuration says {stated:,}"
    runs_on = np.diff(samples.numbers) == 1
    if found > stated and runs_on.all():
        record.doubts.append(f"The data {mismatch}. They are numbered from {samples.numbers[0]:g}, and all are read.")
        return samples
    if found > stated > 1 and runs_on[: stated - 1].all():
        record.doubts.append(f"The data {mismatch}. The rest are left out, since their numbers do not run on.")
        return samples.first(stated)
    raise BadInput(f"{path}: its data {mismatch}")


def _elapsed_ns(path: Path, samples: _Samples, record: ComtradeConfiguration) -> Ints:
    """Time the samples by the stated rates, as the standard asks, or by their stamps if it states none."""
    with np.errstate(over="ignore", invalid="ignore"):
        stamped_ns = samples.stamps * record.stamp_ns
        span_ns = stamped_ns[-1] - stamped_ns[0]
        has_rates = all(rate.rate_hz for rate in record.rates)
        if record.is_timed_by_stamps and (span_ns > 0 or not has_rates):
            elapsed_ns = stamped_ns
        else:
            elapsed_ns = _by_rates_ns(samples.numbers, record)
            if span_ns > 0 and abs(span_ns - elapsed_ns[-1]) > STAMPS_AGREE_WITHIN * span_ns:
                record.doubts.append(
                    f"The samples are timed by their stated rate, and span {elapsed_ns[-1] / SECOND_NS:g} s. "
                    f"Their time stamps span {span_ns / SECOND_NS:g} s."
                )
    if not (is_timed := np.abs(elapsed_ns) < LONGEST_NS).all():
        raise BadInput(f"{path}: neither a time stamp nor a rate gives sample {is_timed.argmin() + 1} a possible time")
    return np.rint(elapsed_ns).astype(np.int64)


def _by_rates_ns(numbers: Floats, record: ComtradeConfiguration) -> Floats:
    steps = np.diff(numbers)
    if not (steps > 0).all():
        record.doubts.append("The samples' numbers do not rise, so the samples are timed by their order.")
        steps = np.ones(len(steps))
    last_samples = np.array(_last_samples(record, len(numbers))[:-1], np.float64)
    rates_hz = np.array([rate.rate_hz for rate in record.rates])[np.searchsorted(last_samples, 1 + steps.cumsum())]
    return np.r_[0, np.cumsum(steps * (SECOND_NS / rates_hz))]


def _is_missing(name: str, stored: Floats, channel: AnalogChannel, record: ComtradeConfiguration) -> Flags:
    marks = MISSING_MARKS[record.data_type]
    own_mark = marks.get(record.revision, np.nan)
    is_missing = stored == own_mark
    if own_mark == -1 and is_missing.any():
        record.doubts.append("The standard of 1991 marks a missing value with 0xFFFF, so each stored -1 is missing.")
    # Some recorders keep the mark of another revision. It is believed only where it cannot be a reading.
    strays = stored[~is_missing & ((stored < channel.lowest) | (stored > channel.highest))]
    for mark in set(marks.values()) - {-1}:
        is_far_out = mark < channel.lowest - 1 or mark > channel.highest + 1
        if is_far_out and len(strays) and (strays == mark).all():
            record.doubts.append(f"{mark} in {name!r} is taken as missing: it is the only value beyond the range.")
            is_missing |= stored == mark
    return is_missing
