"""A run's folder, and the records in its journal. docs/storage.md describes the format."""

import json
import os
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.blocks import Block, Rows
from gridbench.core.streams import Channel, Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.store import columns, upgrades

FORMAT = 3
MANIFEST, SUMMARY, JOURNAL = "run.json", "summary.json", "journal"
FORWARDED, DISCARDED, CLOCK = "forwarded.json", "discarded.json", "clock.json"
CLEAN_PASS = "without-attacks"  # the folder of a run's first pass
VISITS = "drills"  # holds the folder of each drill that was played on a running bench
BENCH, DRILL, REPORT = "bench.yaml", "drill.yaml", "report.html"
SCHEMA = """
CREATE TABLE groups (id INTEGER PRIMARY KEY, json TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, group_id INTEGER, detector TEXT,
    first_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL, rows INTEGER NOT NULL, data BLOB NOT NULL,
    checksum INTEGER NOT NULL
);
CREATE TABLE state (id INTEGER PRIMARY KEY, json TEXT NOT NULL, records INTEGER NOT NULL);
"""


def segment_path(folder: Path, number: int) -> Path:
    return folder / JOURNAL / f"{number:06d}.sqlite"


def checksum(segment: int, *fields: Any) -> int:
    """Sum a row's other fields with its segment's number, so that a copy under another number is known too."""
    *head, last = fields
    body = last if isinstance(last, bytes) else str(last).encode()
    return zlib.crc32(body, zlib.crc32(json.dumps([segment, *head], default=str).encode()))


def write_json(path: Path, data: Any) -> None:
    """Readers find the old file or the new one, never half of either."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(json.dumps(data, indent=1, allow_nan=False) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def group_to_json(group: Group) -> str:
    return json.dumps(asdict(group))


def group_from_json(text: str) -> Group:
    data = json.loads(text)
    channels = tuple(Channel(**channel | {"limits": tuple(channel["limits"])}) for channel in data["channels"])
    return Group(**data | {"channels": channels})


def pack_rows(rows: Rows) -> bytes:
    """Times are stored against the time that they nearly equal, and attacked values only where touched."""
    stored = rows.columns()
    stored["onset_ns"] = np.where(rows.truth == "", 0, rows.time_ns - rows.onset_ns)
    if isinstance(rows, Block):
        stored["pace_ns"] = rows.pace_ns - rows.device_ns
        stored["seen_device_ns"] = rows.seen_device_ns - rows.device_ns
        stored["seen"] = rows.seen[rows.touched]
    return columns.pack(stored)


def unpack_rows(data: bytes, group: Group, detector: str | None) -> Block | Verdicts:
    stored = columns.unpack(data)
    stored["onset_ns"] = stored["time_ns"] - stored["onset_ns"]
    upgrades.add_columns(stored, is_verdicts=detector is not None)
    if detector is not None:
        return Verdicts(group=group, detector=detector, **stored)
    stored["pace_ns"] += stored["device_ns"]
    stored["seen_device_ns"] += stored["device_ns"]
    attacked = stored["seen"]
    stored["seen"] = stored["clean"].copy()
    stored["seen"][stored["touched"]] = attacked
    return Block(group=group, **stored)
