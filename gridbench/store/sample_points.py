"""Samples as InfluxDB's points, with one field for each channel."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group
from gridbench.store.line_protocol import Tags, bench_tags, key, line, run_tags, stream_heads, string
from gridbench.store.manifest import Manifest
from gridbench.store.stamps import ClockSteps

Measurement = Literal["samples", "attacked"]
MEASUREMENTS: tuple[Measurement, ...] = ("samples", "attacked")
TABLE_CHANNELS = 450  # InfluxDB 3 allows a table 500 columns, its tags among them
DESCRIBE_EVERY_NS = 600 * SECOND_NS  # well within the shortest retention, which is an hour


class SampleTable(NamedTuple):
    name: str
    columns: slice  # of a group's channels


class SamplePoints:
    """Makes the lines of one run's samples, and knows which groups have had to move to tables of their own."""

    def __init__(self, manifest: Manifest) -> None:
        self._bench_tags, self._run_tags = bench_tags(manifest), run_tags(manifest)
        self._moved: set[tuple[Measurement, Group]] = set()

    def move_to_own_tables(self, measurement: Measurement, group: Group) -> None:
        self._moved.add((measurement, group))

    def lines(self, measurement: Measurement, block: Block, steps: ClockSteps) -> list[str]:
        block = replace(block, time_ns=steps.stamps(block.time_ns))
        tables = [SampleTable(measurement, slice(None))]
        if (measurement, block.group) in self._moved:
            tables = _own_tables(measurement, block.group)
        spell = _samples if measurement == "samples" else _attacked
        return [text for table in tables for text in spell(block, table, self._run_tags)]

    def channel_lines(self, group: Group, time_ns: int) -> Iterator[str]:
        """By these a dashboard finds what a bench measures. They name no run, or each would add a series a channel."""
        for channel, name in zip(group.channels, _field_names(group), strict=True):
            tags = self._bench_tags | {"source": group.source, "channel": name}
            yield line("channels", tags, {"unit": channel.unit}, time_ns)


def times_to_describe(block: Block, steps: ClockSteps) -> list[int]:
    """Find the stamps of the `channels` that go with these samples."""
    periods = np.unique(steps.stamps(block.time_ns) // DESCRIBE_EVERY_NS)
    return list((periods * DESCRIBE_EVERY_NS).tolist())


def _field_names(group: Group) -> list[str]:
    """InfluxDB 3 refuses a field that has a tag's name, so such a channel gains an underscore."""
    names = group.channel_names
    for tag in {"bench", "mode"}.intersection(names):
        free = tag
        while free in names:
            free += "_"
        names[names.index(tag)] = free
    return names


def _own_tables(measurement: Measurement, group: Group) -> list[SampleTable]:
    """Each table is named after its channels, so it never gains others, and the next run finds it again."""
    names = _field_names(group)
    parts = (slice(start, start + TABLE_CHANNELS) for start in range(0, len(names), TABLE_CHANNELS))
    return [SampleTable(f"{measurement}_{zlib.crc32(','.join(names[part]).encode()):08x}", part) for part in parts]


def _samples(block: Block, table: SampleTable, tags: Tags) -> Iterator[str]:
    heads = stream_heads(table.name, tags, block.group)
    names = [key(name) for name in _field_names(block.group)[table.columns]]
    whole = "".join(f"{name.replace('%', '%%')}=%r," for name in names)
    measured = block.measured[:, table.columns]
    columns = block.stream, block.time_ns, block.device_ns, block.truth, block.flag, measured
    rows = zip(*(column.tolist() for column in (*columns, ~np.isfinite(measured).all(axis=1))), strict=True)
    for stream, time_ns, device_ns, truth, flag, values, gaps in rows:
        if gaps:
            fields = "".join(f"{name}={v!r}," for name, v in zip(names, values, strict=True) if math.isfinite(v))
        else:
            fields = whole % tuple(values)
        label = (f",truth={string(truth)}" if truth else "") + (f",flag={string(flag)}" if flag else "")
        yield f"{heads[stream]} {fields}device_ns={device_ns}i{label} {time_ns}"


def _attacked(block: Block, table: SampleTable, tags: Tags) -> Iterator[str]:
    block = block.take(block.touched.any(axis=1))
    heads = stream_heads(table.name, tags, block.group)
    names = [key(name) for name in _field_names(block.group)[table.columns]]
    lost = (block.touched & np.isnan(block.seen)).sum(axis=1)
    seen = block.seen[:, table.columns]
    is_sent = block.touched[:, table.columns] & ~np.isnan(seen)
    columns = block.stream, block.time_ns, block.seen_device_ns, lost, seen, is_sent
    for stream, time_ns, device_ns, count, values, sent in zip(*(column.tolist() for column in columns), strict=True):
        fields = "".join(f"{name}={value!r}," for name, value, hit in zip(names, values, sent, strict=True) if hit)
        yield f"{heads[stream]} {fields}device_ns={device_ns}i,lost={count}i {time_ns}"
