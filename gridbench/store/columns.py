"""Columns as compact bytes, without loss.

zlib( JSON list of [name, shape, form, extra, first, width] for each column, a newline, then each column's bytes )

Numbers are stored as the narrowest integers that hold them exactly, with their bytes grouped by significance.
"""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridbench.core.arrays import distinct

Array = NDArray[Any]

DECIMAL = 10_000  # most wires carry at most four decimals


def pack(columns: Mapping[str, Array]) -> bytes:
    header: list[Any] = []
    parts = []
    for name, column in columns.items():
        if column.dtype.kind == "f" and np.isnan(column).all():  # as most of a verdict's are
            header.append([name, column.shape, "decimal", 0, 0, 0])
            continue
        values = column.T.ravel()
        if len(values) and values.dtype != object and (values == values[0]).all():  # as many more are
            form, extra, integers = _as_integers(values[:1])
            header.append([name, column.shape, form, extra, int(integers[0]), 0])
            continue
        form, extra, integers = _as_integers(values)
        # Differences are small where values move slowly. They wrap around, and so does the sum that undoes them.
        steps = np.diff(integers, prepend=integers[:1])
        folded = ((steps << 1) ^ (steps >> 63)).astype("<i8").view("<u8")
        width = (int(folded.max(initial=0)).bit_length() + 7) // 8
        parts.append(folded.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
        header.append([name, column.shape, form, extra, int(integers[0]) if len(integers) else 0, width])
    return zlib.compress(json.dumps(header, separators=(",", ":")).encode() + b"\n" + b"".join(parts), 1)


def unpack(data: bytes) -> dict[str, Array]:
    header, _, body = zlib.decompress(data).partition(b"\n")
    columns, offset = {}, 0
    for name, shape, form, extra, first, width in json.loads(header):
        count = int(np.prod(shape))
        planes = np.zeros((count, 8), np.uint8)
        planes[:, :width] = np.frombuffer(body, np.uint8, count * width, offset).reshape(width, count).T
        offset += count * width
        steps = _unfolded(planes.view("<u8").ravel())
        columns[name] = _from_integers(form, extra, np.cumsum(steps) + first).reshape(shape[::-1]).T.copy()
    return columns


def unpack_joined(records: Sequence[bytes]) -> dict[str, Array]:
    """Unpack records that have the same columns, end to end. For small ones it is ten times as fast as `unpack`."""
    headers, bodies = zip(*(zlib.decompress(data).split(b"\n", 1) for data in records), strict=True)
    body = np.frombuffer(b"".join(bodies), np.uint8)
    offsets = _starts(np.array([len(one) for one in bodies]))
    columns = {}
    for entries in zip(*json.loads(b"[" + b",".join(headers) + b"]"), strict=True):
        names, shapes, forms, extras, firsts, widths = zip(*entries, strict=True)
        rows, row_shape = np.array([shape[0] for shape in shapes]), shapes[0][1:]
        counts = rows * math.prod(row_shape)
        integers = _summed_steps(body, offsets, counts, np.array(widths)) + np.repeat(firsts, counts)
        offsets = offsets + counts * widths
        values = _joined_values(forms, extras, counts, integers)
        columns[names[0]] = values[_row_by_row(rows, *row_shape)] if row_shape else values
    return columns


def _starts(counts: Array) -> Array:
    return np.cumsum(counts) - counts


def _summed_steps(body: Array, offsets: Array, counts: Array, widths: Array) -> Array:
    """Sum the differences of one column within each record. Each argument but `body` has an entry for each record."""
    record = np.repeat(np.arange(len(counts)), counts)
    record_start = _starts(counts)[record]
    lowest_byte = offsets[record] + np.arange(len(record)) - record_start
    folded = np.zeros(len(record), np.uint64)
    for plane in range(widths.max()):
        has_it = widths[record] > plane
        digits = body[(lowest_byte + plane * counts[record])[has_it]]
        folded[has_it] |= digits.astype(np.uint64) << np.uint64(8 * plane)
    sums = np.cumsum(_unfolded(folded))
    return sums - sums[record_start]


def _joined_values(forms: Sequence[str], extras: Sequence[Any], counts: Array, integers: Array) -> Array:
    if forms[0] == "text":
        first_texts = _starts(np.array([len(texts) for texts in extras]))
        all_texts = [text for texts in extras for text in texts]
        return _from_integers("text", all_texts, integers + np.repeat(first_texts, counts))
    markers = np.repeat([extra or 0 for extra in extras], counts)
    values = _from_integers(forms[0], markers, integers)
    for form in set(forms) - {forms[0]}:  # each record stores its floats in the form that suits them
        has_it = np.repeat([one == form for one in forms], counts)
        values[has_it] = _from_integers(form, markers[has_it], integers[has_it])
    return values


def _row_by_row(rows: Array, channels: int) -> Array:
    """Find the place of each value, by rows and channels, where each record stores one channel after another."""
    record_start, record_rows = np.repeat(_starts(rows), rows), np.repeat(rows, rows)
    in_first_channel = record_start * channels + np.arange(rows.sum()) - record_start
    return in_first_channel[:, None] + record_rows[:, None] * np.arange(channels)


def _unfolded(folded: Array) -> Array:
    return (folded >> np.uint64(1)).astype(np.int64) ^ -(folded & np.uint64(1)).astype(np.int64)


def _as_integers(values: Array) -> tuple[str, Any, Array]:
    if values.dtype == object:
        return "text", *distinct(values.tolist())
    if values.dtype.kind != "f":
        return "bool" if values.dtype == bool else "int", None, values.astype(np.int64)
    with np.errstate(invalid="ignore", over="ignore"):
        missing = np.isnan(values)
        counts = np.where(missing, 0, np.rint(values * DECIMAL)).astype(np.int64)
        if ((counts / DECIMAL == values) | missing).all() and np.abs(counts).max(initial=0) < 2**53:
            marker = int(counts.min(initial=0)) - 1
            return "decimal", marker, np.where(missing, marker, counts)
        if ((values.astype(np.float32) == values) | missing).all():
            return "float32", None, values.astype(np.float32).view(np.int32).astype(np.int64)
    return "float64", None, values.astype(np.float64).view(np.int64)


def _from_integers(form: str, extra: Any, integers: Array) -> Array:
    match form:
        case "text":
            return np.array(extra, dtype=object)[integers]
        case "bool":
            return integers.astype(bool)
        case "decimal":
            return np.where(integers == extra, np.nan, integers / DECIMAL)
        case "float32":
            return integers.astype(np.int32).view(np.float32).astype(np.float64)
        case "float64":
            return integers.view(np.float64)
    return integers
